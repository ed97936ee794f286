"""What the layers have in common as functions on a device."""

from __future__ import annotations

from conformance.clauses.module_trees import one_rank, snapshot
from conformance.harness.host_work import noting_host_work
from conformance.harness.kit import Kit
from conformance.model.clause import DEFAULT_PROFILES, Chapter
from conformance.numerics.checks import equal
from conformance.operators import FIVE, SUBJECTS

LAYERS = {
    n: s for n, s in SUBJECTS.items() if s.operator and s.computes and s.is_module and not s.brief
}

tensor_layer = Chapter("layer", list(LAYERS), vectors=False)
any_layer = Chapter("layer", list(dict.fromkeys([*FIVE, *LAYERS])), vectors=False)
several_operands = Chapter(
    "layer",
    [name for name, s in LAYERS.items() if len(s.inputs) > 1 or s.parameters],
    vectors=False,
)

# Past the length of any sensible ring of reused buffers.
CALLS_HELD = 34


@any_layer("outputs-kept", "forward")
def outputs_kept(kit: Kit) -> None:
    """An output keeps its values for as long as it is held, however many calls follow."""
    module, held = kit.module(), []
    for _ in range(CALLS_HELD):
        output = kit.run(module, *kit.typical_inputs())
        held.append((output, kit.read(output)))
    for output, first_seen in held:
        equal(kit.read(output), first_seen)


@tensor_layer("views-of-outputs-kept", "forward")
def views_of_outputs_kept(kit: Kit) -> None:
    """A view of an output keeps its values after the output itself is dropped."""
    module, held = kit.module(), []
    for _ in range(CALLS_HELD):
        output = module(*kit.typical_inputs())
        view = (output[0] if isinstance(output, tuple) else output).detach()
        view = view[:1] if view.ndim else view.reshape(1)
        held.append((view, kit.host(view)))
        del output
    for view, first_seen in held:
        kit.expect(view, first_seen)


@tensor_layer("fresh-results", "forward")
def fresh_results(kit: Kit) -> None:
    """A result follows the input's present values: it is not recalled from an earlier call with
    the same tensor, nor changed by what the caller did to an earlier result."""
    used, untouched = kit.module(), kit.module()
    untouched.load_state_dict(used.state_dict())
    (first, *rest), (second, *_) = kit.typical_inputs(), kit.typical_inputs()
    reused = first.clone()
    for values in (first, second, second):
        reused.copy_(values)
        output = used(reused, *rest)
        equal(kit.read(output), kit.read(kit.run(untouched, values.clone(), *rest)))
        for tensor in output if isinstance(output, tuple) else (output,):
            tensor.detach().fill_(77)


@several_operands("operands-together", "forward")
def operands_together(kit: Kit) -> None:
    """An input is a RuntimeError if it is global and the other operands are local, or if it is on
    another device than they are. The state is left untouched."""
    module, (x, *rest) = kit.module(), kit.typical_inputs()
    before = snapshot(kit, module)
    strays = [x.to_global(one_rank(kit), kit.flow.sbp.broadcast)]
    for stray in strays + [x.cpu()] * (x.device.type != "cpu"):
        with kit.raises(RuntimeError):
            kit.run(module, stray, *rest)
    equal(snapshot(kit, module), before)


# It judges both directions at once. Other profiles have only their sweeps, which judge them apart.
@Chapter("layer", [n for n, s in LAYERS.items() if s.profile in DEFAULT_PROFILES], vectors=False)(
    "on-device", "forward"
)
def on_device(kit: Kit) -> None:
    """A layer computes on its input's device, where its outputs and state stay. Off the CPU it
    neither copies tensors to the host nor calls the reference's kernels."""
    module, (x, *rest) = kit.module(), kit.typical_inputs()
    if x.is_floating_point() and kit.subject.differentiable:
        x.requires_grad_()
    found: list[str] = []
    with noting_host_work(found):
        result = module(x, *rest)
    outputs = result if isinstance(result, tuple) else (result,)
    if outputs[0].requires_grad:
        seed = kit.tensor(kit.normal(tuple(result.shape)))
        with noting_host_work(found):
            result.backward(seed)
        outputs += (x.grad,)
    for tensor in (*outputs, *module.parameters(), *module.buffers()):
        kit.on_device(tensor)
        kit.host(tensor)
    if x.device.type != "cpu":
        equal(found, [])
