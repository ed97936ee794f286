"""What the declarations of the batch, group, layer and RMS norms cannot say."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.module_trees import tensors
from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.model.spaces import Noise
from conformance.numerics.checks import equal, holds, same_items, warns
from conformance.numerics.tolerances import Expected
from conformance.operators import SUBJECTS
from conformance.sweeps import points
from conformance.sweeps.channels_last import LARGE_MEAN
from spec_ref import UnsupportedOperator

NORMS = [name for name, subject in SUBJECTS.items() if subject.profile == "normalization"]
OVER_BATCH = [name for name in NORMS if "BatchNorm" in name]
FIRST_VALUES = {
    "weight": 1,
    "bias": 0,
    "running_mean": 0,
    "running_var": 1,
    "num_batches_tracked": 0,
}


def about(*classes: str) -> Chapter:
    return Chapter("normalization", classes, vectors=False)


def _close(values: Any) -> Expected:
    return Expected(values, 1e-5 * (1 + np.abs(values)))


def _expect_filled(kit: Kit, module: Any, values: dict[str, int]) -> None:
    for name, tensor in tensors(module).items():
        kit.expect_values(kit.host(tensor), np.full(tuple(tensor.shape), values[name]))


@about(*NORMS)("initial-state", "__init__")
def initial_state(kit: Kit) -> None:
    """A weight and a running variance start at 1, and all other state at 0. The weight and the
    bias are trainable."""
    module = kit.module()
    _expect_filled(kit, module, FIRST_VALUES)
    holds(all(p.requires_grad for p in module.parameters()), "parameters that require gradients")


def _check_reset(kit: Kit, kept: tuple[str, ...] = ()) -> None:
    module = kit.module()
    held = list(tensors(module).values())
    for tensor in held:
        kit.assign(tensor, np.full_like(kit.host(tensor), 7))
    getattr(module, kit.member)()
    same_items(tensors(module).values(), held)
    _expect_filled(kit, module, FIRST_VALUES | dict.fromkeys(kept, 7))


@about(*OVER_BATCH, "GroupNorm", "LayerNorm")("reset-parameters", "reset_parameters")
def reset_parameters(kit: Kit) -> None:
    """All state takes its first values again, in place."""
    _check_reset(kit)


@about(*OVER_BATCH)("reset-running-stats", "reset_running_stats")
def reset_running_stats(kit: Kit) -> None:
    """The buffers take their first values again, in place. The parameters keep theirs."""
    _check_reset(kit, kept=("weight", "bias"))


@about("GroupNorm", "RMSNorm")("device-and-dtype", "__init__")
def device_and_dtype(kit: Kit) -> None:
    """The parameters are made on the given device, in the given dtype."""
    where = {"device": kit.device, "dtype": kit.flow.float64}
    for parameter in kit.construct(kit.cls, **kit.typical_arguments(), **where).parameters():
        kit.on_device(parameter)
        equal(str(parameter.dtype).rpartition(".")[2], "float64")


@about("RMSLayerNorm")("deprecated", "__init__")
def deprecated(kit: Kit) -> None:
    """It warns once that it is deprecated, and keeps eps as variance_epsilon."""
    with warns(1):
        module = kit.make(3, eps=0.5)
    equal(module.variance_epsilon, 0.5)


@about("BatchNorm2d", "FusedBatchNorm2d", "GroupNorm", "LayerNorm", "RMSNorm")(
    "empty-batch", "forward"
)
def empty_batch(kit: Kit) -> None:
    """A batch of no samples gives one of no samples, and leaves the running statistics alone."""
    module, x = kit.module(), kit.host(kit.typical_inputs()[0])[:0]
    kit.expect(kit.run(module, kit.input(x)), x)
    _expect_filled(kit, module, FIRST_VALUES | {"num_batches_tracked": 1})


@about("BatchNorm1d", "GroupNorm", "LayerNorm")("function-defaults", "forward")
def function_defaults(kit: Kit) -> None:
    """In nn.functional too, eps is 1e-05 by default, and the momentum of batch_norm is 0.1."""
    functions, gap = kit.nn.functional, 2.0**-8
    x, due = kit.input([[[-gap, gap]]]), np.array([[[-gap, gap]]]) / np.sqrt(gap**2 + 1e-5)
    if kit.class_name == "BatchNorm1d":
        mean, variance, weight, bias = (kit.tensor([value]) for value in (1.0, 1.0, 1.0, 0.0))
        y = kit.run(functions.batch_norm, x, mean, variance, weight, bias, True)
        kit.expect(mean, Expected([0.9], 1e-6))
    elif kit.class_name == "GroupNorm":
        y = kit.run(functions.group_norm, x, 1)
    else:
        y = kit.run(functions.layer_norm, x, (2,))
    kit.expect(y, Expected(due, 1e-5))


def _check_large_mean(kit: Kit, **call: Any) -> None:
    space, noise = kit.subject.space, Noise(kit.random, kit.dtype, mean=LARGE_MEAN)
    assert space is not None
    for point in points.few_sizes(space, next(iter(space.variants))):
        runs.check(kit, space.build(point, noise), **call)


centred = about("BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm")


@centred("large-mean", "forward")
def large_mean(kit: Kit) -> None:
    """Where the mean is thousands of deviations, the error grows only in proportion to it, at any
    size. Two passes or Welford's method achieve that. The mean of squares less the squared mean
    does not."""
    _check_large_mean(kit)


@centred("large-mean-backward", "forward")
def large_mean_backward(kit: Kit) -> None:
    """Where the mean is thousands of deviations, the gradients' errors too grow only in proportion
    to it."""
    _check_large_mean(kit, dy={"seed": 0}, judges_forward=False)


def _check_huge_values(kit: Kit, **call: Any) -> None:
    space, noise = kit.subject.space, Noise(kit.random, kit.dtype, spread=2.0**40)
    assert space is not None
    for point in points.each_option(space, ""):
        runs.check(kit, space.build(point, noise), **call)


over_last_axes = about("LayerNorm", "RMSNorm", "RMSLayerNorm")


@over_last_axes("huge-values", "forward")
def huge_values(kit: Kit) -> None:
    """The input may be as large as 2^40."""
    _check_huge_values(kit)


@over_last_axes("huge-values-backward", "forward")
def huge_values_backward(kit: Kit) -> None:
    """The gradients are right for an input as large as 2^40, though the cube of its variance is
    past the range of float32."""
    _check_huge_values(kit, dy={"seed": 0}, judges_forward=False)


FUNCTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "BatchNorm1d": ("batch_norm", {"running_mean": None, "running_var": None, "training": True}),
    "GroupNorm": ("group_norm", {"num_groups": 1}),
    "LayerNorm": ("layer_norm", {"normalized_shape": (2,)}),
}


@about(*FUNCTIONS)(
    "one-parameter", "forward", cases={name: params(given=name) for name in ("weight", "bias")}
)
def one_parameter(kit: Kit, given: str) -> None:
    """Its function applies a weight without a bias, and a bias without a weight."""
    name, options = FUNCTIONS[kit.class_name]
    x = kit.array([[1, 3], [3, 1]]).reshape((2, 2, 1) if name == "group_norm" else (2, 2))
    named = {**options, given: kit.input([2, 5]), "eps": 3.0}
    y = kit.run(getattr(kit.nn.functional, name), kit.input(x), **named)
    due = {"weight": [[-1, 2.5], [1, -2.5]], "bias": [[1.5, 5.5], [2.5, 4.5]]}[given]
    kit.expect(y, _close(np.reshape(due, x.shape)))


@about("LayerNorm")("no-batch", "forward")
def no_batch(kit: Kit) -> None:
    """An input with only the normalised axes gives its norm, or else an exception."""
    try:
        y = kit.run(kit.make(2, eps=3.0), kit.input([1, 3]))
    except UnsupportedOperator:
        raise
    except (AssertionError, ValueError, RuntimeError):
        return
    kit.expect(y, _close([-0.5, 0.5]))


@about("SyncBatchNorm")("convert", "convert_sync_batchnorm")
def convert(kit: Kit) -> None:
    """Each BatchNorm in a tree becomes a SyncBatchNorm with its settings and its very tensors.
    The root is returned, converted if it is one itself. Other modules stay."""
    nn, settings = kit.nn, ("num_features", "eps", "momentum", "affine", "track_running_stats")
    norms = [nn.BatchNorm1d(2, 0.5, 0.25), nn.BatchNorm3d(3, affine=False), nn.BatchNorm2d(4)]
    tree = nn.Sequential(norms[0], nn.Sequential(kept := nn.InstanceNorm2d(3), norms[1]))
    same_items([kit.cls.convert_sync_batchnorm(tree), tree[1][0]], [tree, kept])
    converted = tree[0], tree[1][1], kit.cls.convert_sync_batchnorm(norms[2])
    for old, new in zip(norms, converted, strict=True):
        holds(isinstance(new, kit.cls), f"a SyncBatchNorm in the place of {old}")
        equal(*([getattr(module, name) for name in settings] for module in (new, old)))
        same_items(tensors(new).values(), tensors(old).values())
