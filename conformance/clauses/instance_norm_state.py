"""InstanceNorm2d: its arguments, parameters and running statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.instance_norm import WORKED_PLANE, clause, norm, output_gradient, planes
from conformance.clauses.module_trees import snapshot, tensors
from conformance.expected.instance_norm import Normalization, running_update
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, params
from conformance.numerics.checks import equal, same, same_items
from conformance.numerics.tolerances import Expected

KINDS = {
    "plain": params(affine=False, track_running_stats=False),
    "affine": params(affine=True, track_running_stats=False),
    "tracking": params(affine=False, track_running_stats=True),
    "both": params(affine=True, track_running_stats=True),
}
PARAMETERS = {"weight": [1, 1, 1], "bias": [0, 0, 0]}
BUFFERS = {"running_mean": [0, 0, 0], "running_var": [1, 1, 1], "num_batches_tracked": 0}


@clause("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """The arguments are num_features, eps=1e-05, momentum=0.1, affine=False and
    track_running_stats=False, and each is kept as an attribute of its name."""
    names = ("num_features", "eps", "momentum", "affine", "track_running_stats")
    equal([getattr(kit.make(3), name) for name in names], [3, 1e-5, 0.1, False, False])
    for values in ([4, 0.5, 0.25, True, False], [2, 0.0, None, False, True]):
        for module in (kit.make(*values), kit.make(**dict(zip(names, values, strict=True)))):
            equal([getattr(module, name) for name in names], values)


@clause("text", "__repr__", "extra_repr")
def text(kit: Kit) -> None:
    """The text shows all five arguments."""
    due = "4, eps=0.5, momentum=None, affine=False, track_running_stats=True"
    got = getattr(kit.make(4, 0.5, None, False, True), kit.member)()
    equal(got, due if kit.member == "extra_repr" else f"InstanceNorm2d({due})")


@clause("initial-state", "__init__", cases=KINDS)
def initial_state(kit: Kit, affine: bool, track_running_stats: bool) -> None:
    """With affine there are parameters weight (ones) and bias (zeros). With track_running_stats
    there are buffers running_mean (zeros), running_var (ones) and num_batches_tracked (an int64
    0 of shape ()). Those that are absent are None."""
    module = kit.make(3, affine=affine, track_running_stats=track_running_stats)
    due: dict[str, Any] = {
        **(PARAMETERS if affine else {}),
        **(BUFFERS if track_running_stats else {}),
    }
    equal(list(module.state_dict()), list(due))
    equal(
        [name for name, p in module.named_parameters() if p.requires_grad],
        list(PARAMETERS) * affine,
    )
    for name in (*PARAMETERS, *BUFFERS):
        if name in due:
            kit.expect(getattr(module, name), due[name], "int64" if "num" in name else "float32")
        else:
            same(getattr(module, name), None)


@clause("reset", "reset_parameters", "reset_running_stats", cases=KINDS)
def reset(kit: Kit, **options: Any) -> None:
    """reset_running_stats restores the buffers' first values, and reset_parameters those of the
    parameters too. Both work in place and return None."""
    module = kit.make(3, **options)
    before = tensors(module)
    for name, tensor in before.items():
        kit.assign(tensor, np.array(7, np.int64) if "num" in name else [7, 7, 7])
    same(getattr(module, kit.member)(), None)
    same_items(tensors(module).values(), before.values())
    restored = BUFFERS | (PARAMETERS if kit.member == "reset_parameters" else {})
    equal(snapshot(kit, module), {name: restored.get(name, [7, 7, 7]) for name in before})


@clause("load-without-counter", "_load_from_state_dict", "load_state_dict")
def load_without_counter(kit: Kit) -> None:
    """A state dict that lacks num_batches_tracked loads, even strictly, and sets it to 0."""
    parent = kit.nn.Module()
    parent.norm = module = kit.make(1, track_running_stats=True)
    state = {"norm.running_mean": kit.tensor([2]), "norm.running_var": kit.tensor([3])}
    parent.load_state_dict({**state, "norm.num_batches_tracked": kit.tensor(7, "int64")})
    kit.expect(module.num_batches_tracked, 7, "int64")
    parent.load_state_dict(state)
    equal(
        snapshot(kit, module), {"running_mean": [2], "running_var": [3], "num_batches_tracked": 0}
    )


def statistics(kit: Kit, module: Any) -> tuple[np.ndarray, np.ndarray]:
    return kit.host(module.running_mean), kit.host(module.running_var)


@clause(
    "running-update",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(shapes=[None], momentum=0.25),
        "default-momentum": params(shapes=[(3, 3, 5, 7), (1, 3, 2, 1), (2, 3, 8, 8)]),
        "affine": params(shapes=[(2, 3, 5, 7)] * 2, momentum=0.6, affine=True, eps=0.5),
        "momentum-1": params(shapes=[(2, 3, 5, 7)] * 2, momentum=1.0),
        "momentum-0": params(shapes=[(2, 3, 5, 7)], momentum=0.0),
        "past-4096": params(shapes=[(2, 3, 67, 63)], momentum=0.5),
        "past-16384": params(shapes=[(3, 3, 131, 127)], momentum=0.5),
        "many-samples": params(FLOAT32, shapes=[(4099, 3, 2, 2)], momentum=0.5),
    },
)
def running_statistics(kit: Kit, shapes: list[Any], **options: Any) -> None:
    """In training, each running statistic becomes (1 - momentum) * old + momentum * new. The new
    value is the batch's mean of the planes' means, or of their unbiased variances. The output
    still uses each plane's own, and num_batches_tracked stays 0."""
    module, weight, bias = norm(kit, 3 if shapes[0] else 1, track_running_stats=True, **options)
    buffers = module.running_mean, module.running_var
    for shape in shapes:
        x = planes(kit, shape) if shape else kit.array(WORKED_PLANE)
        mean, variance = running_update(x, *statistics(kit, module), options.get("momentum", 0.1))
        y = kit.run(module, kit.input(x, gradient=True))
        kit.expect(module.running_mean, mean.worked(None if shape else [0.25]))
        kit.expect(module.running_var, variance.worked(None if shape else [2.0]))
        kit.expect(y, Normalization(x, weight, bias, options.get("eps", 1e-5)).y)
    same_items((module.running_mean, module.running_var), buffers)
    equal([buffer.requires_grad for buffer in buffers], [False, False])
    kit.expect(module.num_batches_tracked, 0, "int64")


@clause(
    "running-eval",
    "forward",
    forward_too=True,
    dtypes=FLOATS,
    cases={
        "worked": params(shape=None, eps=3.0),
        "plain": params(shape=(2, 3, 5, 7)),
        "affine": params(shape=(2, 3, 8, 8), affine=True, eps=0.5),
        "14x14": params(shape=(2, 3, 14, 14), affine=True),
        "single-value": params(shape=(2, 3, 1, 1), affine=True),
        "past-16384": params(shape=(1, 3, 131, 127), affine=True),
    },
)
def running_eval(kit: Kit, shape: Any, **options: Any) -> None:
    """In eval mode, running_mean and running_var stand for the plane's statistics. They are
    constants in the gradient, and are left unchanged."""
    module, weight, bias = norm(kit, 3 if shape else 1, track_running_stats=True, **options)
    x = planes(kit, shape) if shape else kit.array(WORKED_PLANE)
    mean = kit.normal(3) if shape else kit.array([-1])
    variance = kit.array(kit.random.uniform(0.3, 3, 3) if shape else [13])
    kit.assign(module.running_mean, mean)
    kit.assign(module.running_var, variance)
    due = Normalization(x, weight, bias, options.get("eps", 1e-5), frozen=(mean, variance))

    tensor, dy = kit.input(x, gradient=True), output_gradient(kit, x)
    y = kit.run(module.eval(), tensor)
    kit.expect(y, due.y.worked(None if shape else [0.25, 0.25, 0.25, 0.25, 1.5]))
    kit.backward(y, dy)
    dx, dweight, dbias = due.gradients(dy)
    kit.expect(tensor.grad, dx.worked(None if shape else dy / 4))
    if weight is not None:
        kit.expect(module.weight.grad, dweight)
        kit.expect(module.bias.grad, dbias)
    kit.expect(module.running_mean, mean)
    kit.expect(module.running_var, variance)


@clause("running-train-then-eval", "forward")
def running_train_then_eval(kit: Kit) -> None:
    """Each call follows the module's present mode: eval uses what training has tracked so far,
    and training afterwards goes on from there."""
    module = kit.make(1, eps=2.0, momentum=0.25, track_running_stats=True)
    x = kit.array(WORKED_PLANE)
    for mean, variance in ((0.25, 2.0), (0.4375, 2.75)):
        kit.run(module.train(), kit.input(x))
        bounds = Normalization(x, eps=2.0, frozen=(np.array([mean]), np.array([variance]))).y
        due = bounds._replace(allowed=4 * bounds.allowed).worked((x - mean) / np.sqrt(variance + 2))
        kit.expect(kit.run(module.eval(), kit.input(x)), due)


@clause("running-narrow-buffers", "forward", dtypes=("float64",))
def running_narrow_buffers(kit: Kit) -> None:
    """Buffers that are narrower than the input are updated too, and keep their dtype."""
    module = kit.make(1, momentum=0.25, track_running_stats=True).float()
    kit.run(module, kit.input(WORKED_PLANE))
    kit.expect(module.running_mean, Expected([0.25], 1e-6), "float32")
    kit.expect(module.running_var, Expected([2], 1e-6), "float32")


@clause("running-without-momentum", "forward")
def running_without_momentum(kit: Kit) -> None:
    """With momentum=None, training leaves the running statistics alone."""
    module = kit.make(3, momentum=None, track_running_stats=True)
    kit.run(module, kit.input(planes(kit, (2, 3, 4, 5))))
    equal(snapshot(kit, module), BUFFERS)


@clause("running-empty-batch", "forward")
def running_empty_batch(kit: Kit) -> None:
    """An empty batch leaves the running statistics alone."""
    module = kit.make(3, track_running_stats=True)
    kit.run(module, kit.input(kit.normal((0, 3, 2, 2))))
    equal(snapshot(kit, module), BUFFERS)


@clause("running-single-value", "forward")
def running_single_value(kit: Kit) -> None:
    """An update from planes of one value is a ValueError, and changes nothing."""
    module = kit.make(3, track_running_stats=True)
    with kit.raises(ValueError):
        kit.run(module, kit.input(kit.normal((2, 3, 1, 1))))
    equal(snapshot(kit, module), BUFFERS)
