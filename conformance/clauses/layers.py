"""What the layers have in common as functions on a device."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from conformance.clauses.module_trees import one_rank, snapshot
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal
from conformance.subjects import COMPANION_LAYERS, FIVE, TENSOR_LAYERS
from spec_ref import DeviceKernels

ALL_LAYERS = (*TENSOR_LAYERS, *COMPANION_LAYERS)
ONE_OPERAND = ("upsample", "UpsamplingNearest2d", "UpsamplingBilinear2d", "MinMaxObserver")

tensor_layer = Chapter("layer", ALL_LAYERS)
any_layer = Chapter("layer", (*FIVE, *COMPANION_LAYERS))
several_operands = Chapter("layer", [name for name in ALL_LAYERS if name not in ONE_OPERAND])

# Past the length of any sensible ring of reused buffers.
CALLS_HELD = 34
ORACLES = {
    f"spec_ref.kernels.{name}"
    for name in ("instance_norm", "resample", "observer", "crop_mirror_normalize", "quantization")
}


@any_layer("outputs-kept", "forward")
def outputs_kept(kit: Kit) -> None:
    """An output keeps its values for as long as it is held, however many calls follow."""
    module, read = kit.module(), kit.subject.read
    held = []
    for _ in range(CALLS_HELD):
        output = kit.run(module, *kit.subject.inputs(kit))
        held.append((output, read(kit, output)))
    for output, first_seen in held:
        equal(read(kit, output), first_seen)


@tensor_layer("views-of-outputs-kept", "forward")
def views_of_outputs_kept(kit: Kit) -> None:
    """A view of an output keeps its values after the output itself is dropped."""
    module, held = kit.module(), []
    for _ in range(CALLS_HELD):
        output = module(*kit.subject.inputs(kit))
        view = (output[0] if isinstance(output, tuple) else output).detach()[:1]
        held.append((view, kit.host(view)))
        del output
    for view, first_seen in held:
        kit.expect(view, first_seen)


@tensor_layer("fresh-results", "forward")
def fresh_results(kit: Kit) -> None:
    """A result follows the input's present values: it is not recalled from an earlier call with
    the same tensor, nor changed by what the caller did to an earlier result."""
    used, untouched, read = kit.module(), kit.module(), kit.subject.read
    (first, *rest), (second, *_) = kit.subject.inputs(kit), kit.subject.inputs(kit)
    reused = first.clone()
    for values in (first, second, second):
        reused.copy_(values)
        output = used(reused, *rest)
        equal(read(kit, output), read(kit, kit.run(untouched, values.clone(), *rest)))
        for tensor in output if isinstance(output, tuple) else (output,):
            tensor.detach().fill_(77)


@several_operands("operands-together", "forward")
def operands_together(kit: Kit) -> None:
    """An input is a RuntimeError if it is global and the other operands are local, or if it is on
    another device than they are. The state is left untouched."""
    module, (x, *rest) = kit.module(), kit.subject.inputs(kit)
    before = snapshot(kit, module)
    strays = [x.to_global(one_rank(kit), kit.flow.sbp.broadcast)]
    for stray in strays + [x.cpu()] * (x.device.type != "cpu"):
        with kit.raises(RuntimeError):
            kit.run(module, stray, *rest)
    equal(snapshot(kit, module), before)


@contextmanager
def noting_host_work(found: list[str]) -> Iterator[None]:
    """Note each call of the oracle, and each copy out of a device with memory of its own."""

    def note(frame: FrameType, event: str, argument: object) -> None:
        if event != "call":
            return
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__")
        if module in ORACLES and name in ("forward", "backward", "of_slices"):
            found.append(f"{module}.{name}")
        elif name == "to_host":
            kernels = frame.f_locals.get("self")
            if isinstance(kernels, DeviceKernels) and not kernels.uses_host_memory:
                found.append(f"{type(kernels).__name__}.to_host")

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(previous)


@tensor_layer("on-device", "forward")
def on_device(kit: Kit) -> None:
    """A layer computes on its input's device, where its outputs and state stay. Off the CPU it
    neither copies tensors to the host nor calls the reference's kernels."""
    module, (x, *rest) = kit.module(), kit.subject.inputs(kit)
    if x.is_floating_point() and kit.class_name != "Quantization":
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
