"""InstanceNorm2d: values and gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.expected.instance_norm import Normalization
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds, same
from conformance.numerics.layouts import VIEWS
from conformance.numerics.tolerances import Expected

clause = Chapter("norm", ["InstanceNorm2d"])

# Mean 1 and variance 4, so that every value below is exact.
WORKED_PLANE = [[[[0, 0, 0, 0, 5]]]]
WORKED_NORMALIZED = [-0.5, -0.5, -0.5, -0.5, 2]

SHAPES = {
    "two-values": params(shape=(2, 3, 1, 2)),
    "odd": params(shape=(3, 5, 7, 9)),
    "prime-row": params(shape=(1, 2, 1, 131)),
    "prime-column": params(shape=(2, 1, 257, 1)),
    "aligned": params(shape=(2, 3, 8, 8)),
    "14x14": params(shape=(3, 17, 14, 14)),
    "past-256-by-fours": params(shape=(2, 3, 18, 18)),
    "1024": params(shape=(2, 2, 32, 32)),
    "past-4096": params(shape=(2, 2, 67, 63)),
    "128x128": params(shape=(1, 2, 128, 128)),
    "past-16384-aligned": params(shape=(2, 2, 131, 136)),
    "past-16384-by-fours": params(shape=(1, 2, 130, 134)),
    "past-16384-ragged": params(shape=(2, 2, 131, 137)),
    "past-65536": params(FLOAT32, shape=(1, 2, 263, 269)),
    "past-65535-planes": params(FLOAT32, shape=(263, 251, 1, 5)),
    "million": params(FLOAT32, shape=(3, 5, 272, 260)),
}


def planes(kit: Kit, shape: tuple[int, ...]) -> np.ndarray:
    """Each plane has a mean and spread of its own, and drifts, so that no part stands for all."""
    per_plane = (*shape[:2], 1, 1)
    drift = np.linspace(-1, 1, shape[2] * shape[3]).reshape(shape[2:])
    values = kit.random.standard_normal(shape) + drift + kit.random.uniform(-1, 1, per_plane)
    return kit.array(values * 2 ** kit.random.uniform(-2, 2, per_plane))


def norm(kit: Kit, channels: int, **options: Any) -> tuple[Any, Any, Any]:
    """A module, with the random weight and bias that it was given if it is affine."""
    module = kit.make(channels, **options)
    if not options.get("affine"):
        return module, None, None
    weight = kit.array(kit.random.uniform(0.5, 2, channels) * kit.random.choice([-1, 1], channels))
    bias = kit.normal(channels)
    kit.assign(module.weight, weight)
    kit.assign(module.bias, bias)
    return module, weight, bias


def output_gradient(kit: Kit, x: np.ndarray) -> np.ndarray:
    """Not centred and not independent of x, or two terms of dx would vanish on large planes."""
    return kit.normal(x.shape, 0.3 + 0.5 * np.sign(x - x.mean(axis=(2, 3), keepdims=True)))


@clause(
    "values",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(x=WORKED_PLANE, eps=0.0, literal=WORKED_NORMALIZED),
        "worked-eps": params(x=WORKED_PLANE, eps=12.0, literal=[-0.25, -0.25, -0.25, -0.25, 1]),
        "constant": params(x=[[[[3] * 4] * 2]], literal=[0] * 8),
        **SHAPES,
        "past-65535-samples": params(FLOAT32, shape=(65539, 1, 2, 2)),
        "past-65535-channels": params(FLOAT32, shape=(1, 65539, 3, 1)),
        "large-eps": params(shape=(2, 3, 5, 7), eps=0.5),
        "small-eps": params(FLOAT32, shape=(2, 3, 5, 7), eps=1e-9, size=1e-4),
        "spread-near-eps": params(shape=(2, 3, 5, 7), size=3e-3),
        "large-values": params(FLOAT32, shape=(2, 3, 5, 7), size=1e12),
        "momentum": params(shape=(2, 3, 5, 7), momentum=0.7),
        "eval": params(shape=(2, 3, 5, 7), training=False),
    },
)
def values(
    kit: Kit,
    shape: Any = None,
    x: Any = None,
    literal: Any = None,
    size: float = 1,
    training: bool = True,
    **options: Any,
) -> None:
    """Each plane x[n, c] becomes (x - mean) / sqrt(variance + eps), with its own mean and biased
    variance. Without running statistics, eval mode does the same."""
    x = kit.array(planes(kit, shape) * size if x is None else x)
    module = kit.make(x.shape[1], **options).train(training)
    due = Normalization(x, eps=options.get("eps", 1e-5)).y
    kit.expect(kit.run(module, kit.input(x)), due.worked(literal))


@clause(
    "affine",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(),
        **{
            name: SHAPES[name]
            for name in ("odd", "aligned", "14x14", "past-4096", "past-16384-ragged")
        },
        "past-65535-planes": SHAPES["past-65535-planes"],
        "as-many-channels-as-pixels": params(shape=(4, 4, 2, 2)),
        "large-eps": params(shape=(2, 3, 5, 7), eps=0.5),
        "eval": params(shape=(2, 3, 5, 7), training=False),
        "tracking": params(shape=(2, 3, 5, 7), track_running_stats=True),
    },
)
def affine(kit: Kit, shape: Any = None, training: bool = True, **options: Any) -> None:
    """With affine, the normalised plane of channel c is multiplied by weight[c], and bias[c] is
    added."""
    if shape is None:
        module = kit.make(1, eps=0.0, affine=True)
        kit.assign(module.weight, [-2])
        kit.assign(module.bias, [3])
        x = kit.array(WORKED_PLANE)
        due = Normalization(x, kit.array([-2]), kit.array([3]), 0).y.worked([4, 4, 4, 4, -1])
    else:
        x = planes(kit, shape)
        module, weight, bias = norm(kit, shape[1], affine=True, **options)
        due = Normalization(x, weight, bias, options.get("eps", 1e-5)).y
    kit.expect(kit.run(module.train(training), kit.input(x)), due)


@clause(
    "large-mean",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(shape=None, mean=1000),
        "8x8": params(("float32", "float64"), shape=(2, 3, 8, 8), mean=1e4),
        "ragged": params(shape=(2, 2, 67, 63), mean=-300),
        "past-16384": params(shape=(1, 2, 131, 136), mean=300),
        "far": params(("float64",), shape=(2, 3, 8, 8), mean=1e9),
    },
)
def large_mean(kit: Kit, shape: Any, mean: float) -> None:
    """The error may grow in proportion to the mean over the deviation, but not with its square,
    as that of a variance taken from the mean of squares does."""
    x = kit.normal(shape, mean) if shape else kit.array(np.add(WORKED_PLANE, mean))
    due = Normalization(x, eps=0).y.worked(None if shape else WORKED_NORMALIZED)
    kit.expect(kit.run(kit.make(x.shape[1], eps=0.0), kit.input(x)), due)


@clause(
    "wide-statistics",
    "forward",
    dtypes=("float16",),
    cases={"small": params(side=4), "past-16384": params(side=136)},
)
def wide_statistics(kit: Kit, side: int) -> None:
    """Statistics are taken in float32 or wider: a float16 checkerboard of 512 and -512, whose
    squares overflow float16, gives 1 and -1."""
    signs = (np.indices((1, 1, side, side)).sum(axis=0) % 2) * 2 - 1
    x = kit.array(signs * 512)
    kit.expect(kit.run(kit.make(1), kit.input(x)), Normalization(x).y.worked(signs))


@clause(
    "non-finite",
    "forward",
    dtypes=FLOATS,
    cases={"small": params(shape=(3, 3, 3, 5)), "past-16384": params(shape=(3, 3, 131, 127))},
)
def non_finite(kit: Kit, shape: Any) -> None:
    """A NaN or an infinity anywhere in a plane turns that plane, and no other, to NaN."""
    module, x = kit.make(3), planes(kit, shape)
    clean, allowed = kit.host(kit.run(module, kit.input(x))), Normalization(x).y.allowed
    x = x.copy()
    x[0, 1, 0, 0], x[1, 0, -1, -1], x[1, 2, 1, 2], x[2, 1, 0, 0] = np.nan, np.nan, np.inf, -np.inf
    clean[~np.isfinite(x).all(axis=(2, 3))] = np.nan
    kit.expect(kit.run(module, kit.input(x)), Expected(clean, 2 * allowed))


@clause("no-spread", "forward", dtypes=FLOATS)
def no_spread(kit: Kit) -> None:
    """With eps=0, a constant plane gives NaN."""
    x = kit.input(np.full((1, 1, 2, 2), 2.0).tolist())
    kit.expect(kit.run(kit.make(1, eps=0.0), x), np.full((1, 1, 2, 2), np.nan))


@clause(
    "single-value",
    "forward",
    forward_too=True,
    dtypes=FLOATS,
    cases={"planes": params(samples=2, channels=3), "in-all": params(samples=1, channels=1)},
)
def single_value(kit: Kit, samples: int, channels: int) -> None:
    """A plane of one value normalises to 0, and so gives the bias and no gradient."""
    module, weight, bias = norm(kit, channels, affine=True)
    x, dy = kit.normal((2, samples, channels, 1, 1))
    due, tensor = Normalization(x, weight, bias), kit.input(x, gradient=True)
    y = kit.run(module, tensor)
    kit.expect(y, due.y.worked(np.tile(bias, samples)))
    kit.backward(y, dy)
    kit.expect(tensor.grad, due.gradients(dy)[0].worked([0] * x.size))


@clause(
    "empty-batch",
    "forward",
    cases={"samples": params(shape=(0, 2, 2, 2)), "channels": params(shape=(1, 0, 2, 2))},
)
def empty_batch(kit: Kit, shape: Any) -> None:
    """An input without samples or channels gives an empty output and gradient of its shape."""
    module = kit.make(shape[1], affine=shape[1] > 0)
    x = kit.input(kit.normal(shape), gradient=True)
    y = kit.run(module, x)
    kit.expect(y, np.zeros(shape))
    kit.backward(y, kit.normal(shape))
    kit.expect(x.grad, np.zeros(shape))
    for parameter in module.parameters():
        kit.expect(parameter.grad, [0, 0])


@clause("empty-planes", "forward", dtypes=FLOATS)
def empty_planes(kit: Kit) -> None:
    """An input with empty planes gives an empty output of its shape."""
    kit.expect(kit.run(kit.make(2), kit.input(kit.normal((1, 2, 0, 3)))), np.zeros((1, 2, 0, 3)))


@clause(
    "views",
    "forward",
    dtypes=FLOATS,
    cases={
        **{layout: params(layout=layout, shape=(2, 3, 4, 8)) for layout in VIEWS},
        "misaligned-past-16384": params(layout="misaligned", shape=(1, 2, 130, 128)),
    },
)
def views(kit: Kit, layout: str, shape: Any) -> None:
    """A view of any strides, offset and alignment gives what a dense copy of it does, whether it
    is the input or the output's gradient."""
    module, weight, bias = norm(kit, shape[1], affine=True)
    x = planes(kit, shape)
    dy, bounds = output_gradient(kit, x), Normalization(x, weight, bias)

    def outputs(x_layout: str, dy_layout: str) -> tuple[Any, Any]:
        tensor = kit.input(x, x_layout, gradient=True)
        y = kit.run(module, tensor)
        kit.backward(y, dy, dy_layout)
        return y, tensor.grad

    dense_y, dense_dx = map(kit.host, outputs("dense", "dense"))
    for y, dx in (outputs(layout, "dense"), outputs("dense", layout)):
        kit.expect(y, Expected(dense_y, 2 * bounds.y.allowed))
        kit.expect(dx, Expected(dense_dx, 2 * bounds.gradients(dy)[0].allowed))


@clause(
    "gradients",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(shape=None, affine=True),
        **{name: params(case.dtypes, **case.values, affine=True) for name, case in SHAPES.items()},
        "plain": params(shape=(3, 5, 7, 9)),
        "plain-past-16384": params(shape=(1, 2, 131, 137)),
        "large-eps": params(shape=(2, 3, 5, 7), affine=True, eps=0.5),
        "tracking": params(shape=(2, 3, 5, 7), affine=True, track_running_stats=True),
    },
)
def gradients(kit: Kit, shape: Any, **options: Any) -> None:
    """With u the normalised plane and h = dy * weight, dx = (h - mean(h) - u * mean(h * u)) /
    sqrt(variance + eps). The weight's gradient sums dy * u, and the bias's sums dy."""
    literals: list[Any] = [None] * 3
    if shape is None:
        module, weight, bias = kit.make(1, eps=0.0, **options), kit.array([2]), kit.array([0])
        kit.assign(module.weight, weight)
        x, dy = kit.array(WORKED_PLANE), kit.array([[[[1, 0, 0, 0, 0]]]])
        literals = [[0.75, -0.25, -0.25, -0.25, 0], [-0.5], [1]]
    else:
        module, weight, bias = norm(kit, shape[1], **options)
        x = planes(kit, shape)
        dy = output_gradient(kit, x)
    tensor = kit.input(x, gradient=True)
    kit.backward(kit.run(module, tensor), dy)
    due = Normalization(x, weight, bias, options.get("eps", 1e-5) if shape else 0).gradients(dy)
    dx, dweight, dbias = map(Expected.worked, due, literals)
    kit.expect(tensor.grad, dx)
    if weight is not None:
        kit.expect(module.weight.grad, dweight)
        kit.expect(module.bias.grad, dbias)


@clause("gradient-is-derivative", "forward", vectors=False)
def gradient_is_derivative(kit: Kit) -> None:
    """The gradient is the derivative of the forward pass, as central differences measure it."""
    module, _, _ = norm(kit, 2, affine=True, eps=0.1)
    x, dy, step = kit.normal((2, 2, 2, 3)), kit.normal((2, 2, 2, 3)), 2.0**-7
    tensor = kit.input(x, gradient=True)
    kit.backward(kit.run(module, tensor), dy)
    # Planes are independent, so one pair of calls moves the same pixel of them all.
    slopes = np.zeros(x.shape)
    for pixel in np.ndindex(2, 3):
        nudge = np.zeros((2, 3), np.float32)
        nudge[pixel] = step
        up, down = (kit.host(kit.run(module, kit.input(x + d))) for d in (nudge, -nudge))
        slopes[(..., *pixel)] = ((up - down) * dy).sum(axis=(2, 3)) / (2 * step)
    kit.expect(tensor.grad, Expected(slopes, 5e-3))


@clause(
    "gradient-subsets",
    "forward",
    cases={
        f"{name}{size}": params(wanted=name, shape=shape)
        for name in ("x", "weight", "bias")
        for size, shape in {"": (2, 3, 4, 5), "-past-16384": (1, 2, 131, 127)}.items()
    },
)
def gradient_subsets(kit: Kit, wanted: str, shape: Any) -> None:
    """Only a tensor that requires a gradient gets one. It is the same whichever others do, and a
    second backward pass adds to it."""
    module, weight, bias = norm(kit, shape[1], affine=True)
    x = planes(kit, shape)
    dy = output_gradient(kit, x)
    leaves = {"x": kit.input(x, gradient=True), "weight": module.weight, "bias": module.bias}
    kit.backward(kit.run(module, leaves["x"]), dy)
    once = kit.host(leaves[wanted].grad)
    for name, leaf in leaves.items():
        if name != wanted:
            leaf.grad = None
            leaf.requires_grad = False
    kit.backward(kit.run(module, leaves["x"]), dy)
    bounds = dict(zip(leaves, Normalization(x, weight, bias).gradients(dy), strict=True))
    kit.expect(leaves[wanted].grad, Expected(2 * once, 3 * bounds[wanted].allowed))
    equal([name for name, leaf in leaves.items() if leaf.grad is not None], [wanted])


@clause("interleaved-calls", "forward")
def interleaved_calls(kit: Kit) -> None:
    """A call's gradient does not depend on calls made between it and its backward pass, and under
    no_grad the values are the same but nothing is recorded."""
    module, weight, bias = norm(kit, 3, affine=True)
    x, dy = planes(kit, (2, 3, 4, 5)), kit.normal((2, 3, 4, 5))
    bounds = Normalization(x, weight, bias)
    alone, interrupted = kit.input(x, gradient=True), kit.input(x, gradient=True)
    kit.backward(kit.run(module, alone), dy)
    y = kit.run(module, interrupted)
    for shape in ((2, 3, 4, 5), (1, 3, 9, 2)):
        kit.run(module, kit.input(planes(kit, shape), gradient=True))
    kit.backward(y, dy)
    kit.expect(
        interrupted.grad, Expected(kit.host(alone.grad), 2 * bounds.gradients(dy)[0].allowed)
    )
    with kit.flow.no_grad():
        unrecorded = kit.run(module, alone)
    same(unrecorded.requires_grad, False)
    kit.expect(unrecorded, Expected(kit.host(y), 2 * bounds.y.allowed))


@clause(
    "mixed-dtypes",
    "forward",
    dtypes=("float64",),
    cases={
        "narrow-input": params(narrow="input"),
        "narrow-parameters": params(narrow="parameters"),
    },
)
def mixed_dtypes(kit: Kit, narrow: str) -> None:
    """With float32 on one side and float64 on the other, the output is float64, and each gradient
    has its own tensor's dtype."""
    x_dtype, weight_dtype = ("float32", "float64") if narrow == "input" else ("float64", "float32")
    module = kit.make(1, eps=0.0, affine=True).to(getattr(kit.flow, weight_dtype))
    x = kit.input(np.array(WORKED_PLANE, x_dtype), gradient=True)
    y = kit.run(module, x)
    kit.expect(y, Expected([[[WORKED_NORMALIZED]]], 1e-6))
    kit.backward(y, kit.array([[[[1, 0, 0, 0, 0]]]]))
    kit.expect(x.grad, Expected([[[[0.375, -0.125, -0.125, -0.125, 0]]]], 1e-6), x_dtype)
    kit.expect(module.weight.grad, Expected([-0.5], 1e-6), weight_dtype)


@clause("flat-planes", "_forward", dtypes=FLOATS)
def flat_planes(kit: Kit) -> None:
    """_forward normalises an (N, C, L) tensor over its last axis, then applies weight and bias."""
    plane = kit.array(WORKED_PLANE[0])
    y = kit.run(kit.make(1, eps=0.0)._forward, kit.input(plane))
    kit.expect(y, Normalization(plane, eps=0).y.worked(WORKED_NORMALIZED))
    module, weight, bias = norm(kit, 3, affine=True)
    x = kit.normal((2, 3, 37), 1)
    kit.expect(kit.run(module._forward, kit.input(x)), Normalization(x, weight, bias).y)


@clause("flat-planes-override", "_forward")
def flat_planes_override(kit: Kit) -> None:
    """forward hands its input to the module's own _forward as (N, C, H * W), and gives the result
    the input's shape."""
    shapes: list[Any] = []

    def doubled(self: Any, planes: Any) -> Any:
        shapes.append(tuple(planes.shape))
        return planes * 2

    x = kit.normal((3, 2, 4, 5))
    kit.expect(kit.run(kit.module(_forward=doubled), kit.input(x)), 2 * x)
    equal(shapes, [(3, 2, 20)])


@clause("rank", "forward", "_check_input_dim", cases={f"{n}d": params(rank=n) for n in (2, 3, 5)})
def rank_check(kit: Kit, rank: int) -> None:
    """Input of any rank but 4 is a ValueError that reads: expected 4D input (got 3D input)."""
    module = kit.make(2)
    with kit.raises(ValueError, naming=(f"expected 4D input (got {rank}D input)",)):
        kit.run(getattr(module, kit.member), kit.input(kit.normal((2,) * rank)))
    same(module._check_input_dim(kit.input(kit.normal((2,) * 4))), None)


@clause(
    "channels",
    "forward",
    cases={"affine": params(affine=True), "tracking": params(track_running_stats=True)},
)
def channels(kit: Kit, **options: Any) -> None:
    """With parameters or buffers, an input whose channels are not num_features is a ValueError."""
    for shape in ((1, 2, 1, 3), (1, 1, 2, 2), (1, 4, 2, 2)):
        with kit.raises(ValueError):
            kit.run(kit.make(3, **options), kit.input(kit.normal(shape)))


@clause("any-channels", "forward")
def any_channels(kit: Kit) -> None:
    """Without parameters or buffers, num_features is not compared with the input."""
    y = kit.run(kit.make(7, eps=0.0), kit.input(WORKED_PLANE))
    kit.expect(y, Normalization(kit.array(WORKED_PLANE), eps=0).y.worked(WORKED_NORMALIZED))


@clause("integers", "forward")
def integers(kit: Kit) -> None:
    """Integer input is a RuntimeError."""
    module = kit.make(1)
    with kit.raises(RuntimeError):
        kit.run(module, kit.input(np.array(WORKED_PLANE, np.int32)))
    holds(kit.run(module, kit.input(WORKED_PLANE)).is_floating_point(), "the module still works")
