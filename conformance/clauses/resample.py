"""Upsample, under its name ``functional.upsample``: values and gradients."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformance.expected import resample as expected
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Arguments, Chapter, params
from conformance.numerics.checks import Mismatch, equal
from conformance.numerics.layouts import VIEWS
from conformance.numerics.tolerances import Expected, summation
from spec_ref.kernels.resample import Axis

clause = Chapter("resample", ["upsample"])

RANKS = {
    "nearest": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "bicubic": (2,),
    "trilinear": (3,),
}
INTERPOLATING = ("linear", "bilinear", "bicubic", "trilinear")

# For one, two and three spatial axes: a name, the input's shape, and a size or a factor.
GEOMETRIES: dict[int, dict[str, tuple[tuple[int, ...], dict[str, Any]]]] = {
    1: {
        "doubled": ((2, 3, 8), {"scale_factor": 2}),
        "up": ((2, 3, 7), {"size": 19}),
        "down": ((2, 3, 23), {"size": 5}),
        "factor": ((1, 2, 13), {"scale_factor": 1.7}),
        "from-1": ((2, 2, 1), {"size": 5}),
        "to-1": ((2, 2, 6), {"size": 1}),
        "to-2": ((2, 2, 6), {"size": 2}),
        "past-4096": ((1, 2, 4099), {"size": 6151}),
    },
    2: {
        "doubled": ((2, 3, 5, 8), {"scale_factor": 2}),
        "doubled-odd": ((2, 3, 5, 7), {"scale_factor": 2.0}),
        "doubled-row": ((1, 2, 1, 16), {"size": (2, 32)}),
        "tripled": ((1, 2, 5, 8), {"scale_factor": 3}),
        "halved": ((2, 2, 6, 16), {"scale_factor": 0.5}),
        "quartered": ((1, 2, 4, 4), {"scale_factor": 0.25}),
        "up": ((2, 3, 5, 7), {"size": (11, 13)}),
        "up-aligned": ((1, 3, 5, 16), {"size": [7, 24]}),
        "down": ((2, 3, 17, 19), {"size": 5}),
        "up-and-down": ((2, 2, 5, 13), {"size": (12, 4)}),
        "factors": ((2, 2, 7, 11), {"scale_factor": (1.7, 0.6)}),
        "one-axis": ((1, 2, 5, 6), {"size": (5, 17)}),
        "unchanged": ((1, 2, 5, 6), {"size": (5, 6)}),
        "from-1": ((2, 2, 1, 1), {"size": (3, 4)}),
        "to-1": ((2, 2, 5, 6), {"size": (1, 1)}),
        "to-2": ((2, 2, 5, 6), {"size": 2}),
        "past-4096": ((1, 2, 67, 63), {"size": (101, 149)}),
        "far-up": ((1, 2, 2, 3), {"size": (71, 131)}),
        "far-down": ((1, 2, 71, 131), {"size": (1, 3)}),
    },
    3: {
        "doubled": ((1, 2, 3, 4, 8), {"scale_factor": 2}),
        "up": ((2, 2, 3, 4, 5), {"size": (5, 7, 11)}),
        "up-and-down": ((1, 2, 7, 3, 9), {"size": (3, 8, 4)}),
        "factors": ((1, 2, 5, 7, 3), {"scale_factor": (1.5, 0.6, 2.5)}),
        "to-2": ((1, 2, 3, 4, 5), {"size": 2}),
        "from-and-to-1": ((2, 1, 1, 4, 3), {"size": (3, 1, 5)}),
    },
}
LARGE: dict[int, dict[str, tuple[tuple[int, ...], dict[str, Any]]]] = {
    1: {"past-65535-planes": ((263, 251, 2), {"size": 3})},
    2: {
        "past-65535-planes": ((263, 251, 1, 2), {"size": (2, 3)}),
        "past-65535-planes-doubled": ((65539, 1, 1, 4), {"scale_factor": 2}),
        "past-65535-rows": ((1, 1, 32771, 2), {"size": (65542, 3)}),
        "million": ((2, 2, 259, 256), {"scale_factor": 2}),
        "171-to-300": ((1, 3, 171, 171), {"size": (300, 300)}),
    },
    3: {"past-65535-planes": ((263, 251, 1, 1, 2), {"size": (1, 2, 3)})},
}


def usual_rank(mode: str) -> int:
    return 2 if 2 in RANKS[mode] else RANKS[mode][0]


def _sweep(*modes: str) -> Iterator[tuple[str, Arguments]]:
    for mode in modes:
        for rank in RANKS[mode]:
            for name, (shape, amount) in GEOMETRIES[rank].items():
                label, options = (
                    f"{mode}-{rank + 2}d-{name}",
                    {"shape": shape, "mode": mode, **amount},
                )
                yield label, params(**options)
                if mode in INTERPOLATING:
                    yield f"{label}-aligned-corners", params(**options, align_corners=True)
            if rank == usual_rank(mode):
                for name, (shape, amount) in LARGE[rank].items():
                    yield (
                        f"{mode}-{rank + 2}d-{name}",
                        params(FLOAT32, shape=shape, mode=mode, **amount),
                    )


def sweep(*modes: str) -> dict[str, Arguments]:
    return dict(_sweep(*modes))


def signal(kit: Kit, shape: tuple[int, ...]) -> np.ndarray:
    """Not centred, or long averages would vanish and hide a wrong factor."""
    return kit.normal(shape, mean=1)


def check_values(
    kit: Kit, shape: Any = None, x: Any = None, literal: Any = None, **options: Any
) -> None:
    x = signal(kit, shape) if x is None else kit.array(x)
    due = expected.forward(x, expected.axes_for(x.shape, **options))
    kit.expect(kit.run(kit.make(**options), kit.input(x)), due.worked(literal))


@clause(
    "nearest",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked-size": params(x=[[[1, 2, 3]]], size=5, literal=[1, 1, 2, 2, 3]),
        "worked-factor": params(x=[[[1, 2, 3]]], scale_factor=1.9, literal=[1, 1, 2, 2, 3]),
        "worked-4d": params(x=[[[[1, 2], [3, 4]]]], size=(3, 1), literal=[1, 1, 3]),
        "non-finite": params(
            x=[[[np.nan, np.inf, 1]]], size=4, literal=[np.nan, np.nan, np.inf, 1]
        ),
        **sweep("nearest"),
    },
)
def nearest(kit: Kit, **case: Any) -> None:
    """Along each axis, nearest copies input floor(j * r) to output j, exactly. The step r is the
    input's length over the output's for a size, and 1 / scale_factor for a factor."""
    check_values(kit, **case)


@clause(
    "linear",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(x=[[[0, 4]]], scale_factor=2, mode="linear", literal=[0, 1, 3, 4]),
        "worked-aligned-corners": params(
            x=[[[0, 4]]], size=5, mode="linear", align_corners=True, literal=[0, 1, 2, 3, 4]
        ),
        "worked-factor": params(
            x=[[[0, 8, 16]]], scale_factor=1.6, mode="linear", literal=[0, 3.5, 8.5, 13.5]
        ),
        "worked-bilinear": params(
            x=[[[[0, 4], [8, 12]]]],
            size=(1, 4),
            mode="bilinear",
            align_corners=False,
            literal=[4, 5, 7, 8],
        ),
        "worked-trilinear": params(
            x=[[[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]]], size=1, mode="trilinear", literal=[3.5]
        ),
        **sweep("linear", "bilinear", "trilinear"),
    },
)
def linear(kit: Kit, **case: Any) -> None:
    """Along each axis, the linear modes blend the two inputs around position (j + 0.5) * r - 0.5,
    held within the axis. With align_corners the position is j * (n - 1) / (m - 1), or 0 for a
    single output."""
    check_values(kit, **case)


@clause(
    "cubic",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(
            x=[[[[0, 256]]]], size=(1, 4), mode="bicubic", literal=[-27, 58, 198, 283]
        ),
        "worked-aligned-corners": params(
            x=[[[[0], [32], [0]]]],
            size=(5, 1),
            mode="bicubic",
            align_corners=True,
            literal=[0, 19, 32, 19, 0],
        ),
        **sweep("bicubic"),
    },
)
def cubic(kit: Kit, **case: Any) -> None:
    """Along each axis, bicubic weighs the four inputs around the position by Keys' kernel with
    a = -0.75. The position may be negative, edge inputs repeat, and overshoot is kept."""
    check_values(kit, **case)


@clause(
    "area",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked-down": params(x=[[[0, 3, 6, 12, 24]]], size=3, mode="area", literal=[1.5, 7, 18]),
        "worked-up": params(x=[[[2, 4]]], scale_factor=1.9, mode="area", literal=[2, 3, 4]),
        "large-values": params(x=[[[[3e4] * 4] * 4]], size=1, mode="area", literal=[3e4]),
        **sweep("area"),
    },
)
def area(kit: Kit, **case: Any) -> None:
    """Along each axis, area gives output j the mean of inputs floor(j * n / m) up to, but without,
    ceil((j + 1) * n / m). A factor only sets m."""
    check_values(kit, **case)


def ramp(kit: Kit, length: int, rank: int, axis: int, gradient: bool = False) -> Any:
    """0, 1, 2, ... along one spatial axis."""
    shape = [1] * (rank + 2)
    shape[axis + 2] = length
    return kit.input(kit.array(np.arange(length).reshape(shape)), gradient=gradient)


def along(rank: int, axis: int, amount: float) -> Any:
    amounts = tuple(amount if place == axis else type(amount)(1) for place in range(rank))
    return amounts if rank > 1 else amount


AXES = {
    f"{rank + 2}d-axis-{axis + 2}": params(rank=rank, axis=axis)
    for rank in (1, 2, 3)
    for axis in range(rank)
}
# At some output of each, j * n / m is whole, but a rounded step puts the product just below it.
DELICATE_LENGTHS = [
    (26, 64),
    (30, 22),
    (26, 22),
    (2, 82),
    (14, 46),
    (21, 69),
    (39, 33),
    (42, 74),
    (6, 74),
    (84, 20),
    (122, 14),
    (49, 49 * 3),
    (1000, 1500),
]


@clause("nearest-index", "forward", forward_too=True, cases=AXES)
def nearest_index(kit: Kit, rank: int, axis: int) -> None:
    """For a size, nearest takes input j * n // m in exact arithmetic, at every rank, and sends the
    gradient back to that input."""
    small = [(n, m) for n in range(1, 14, 3) for m in range(1, 16, 2)]
    for n, m in DELICATE_LENGTHS + small:
        x, chosen = ramp(kit, n, rank, axis, gradient=True), np.arange(m) * n // m
        y = kit.run(kit.make(size=along(rank, axis, m)), x)
        kit.expect_values(kit.host(y).ravel(), chosen)
        if x.requires_grad:
            kit.backward(y, kit.array(np.ones(tuple(y.shape))))
            kit.expect_values(kit.host(x.grad).ravel(), np.bincount(chosen, minlength=n))


@clause("nearest-index-by-factor", "forward", cases=AXES)
def nearest_index_by_factor(kit: Kit, rank: int, axis: int) -> None:
    """For a factor s, nearest takes input floor(j * (1 / s)), with the product formed in float64
    and then rounded to float32: at s = 0.28, output 7 is input 25."""
    for n, factor in [
        (100, 0.28),
        (50, 1.1),
        (64, 0.7),
        (45, 2.2),
        (90, 0.3),
        (40, 1.3),
        (33, 3.3),
    ]:
        y = kit.run(kit.make(scale_factor=along(rank, axis, factor)), ramp(kit, n, rank, axis))
        products = (np.arange(int(n * factor)) * (1 / factor)).astype(np.float32)
        kit.expect_values(kit.host(y).ravel(), np.floor(products))


@clause("nearest-near-doubling", "forward")
def nearest_near_doubling(kit: Kit) -> None:
    """A factor sets the step even where lengths happen to double: 3 at 2.2 takes 0 0 0 1 1 2."""
    x, chosen = kit.normal((1, 2, 3, 3)), [0, 0, 0, 1, 1, 2]
    kit.expect(kit.run(kit.make(scale_factor=2.2), kit.input(x)), x[..., chosen, :][..., chosen])


@clause("output-length", "forward", cases={mode: params(mode=mode) for mode in RANKS})
def output_length(kit: Kit, mode: str) -> None:
    """A factor s turns a length n into floor(n * s), in float64."""
    rank = RANKS[mode][-1]
    lengths = [
        (10, 0.7999999999999999, 7),
        (100, 0.29, 28),
        (100, 1.15, 114),
        (10, 0.7, 7),
        (7, 1.5, 10),
        (5, 0.2, 1),
    ]
    for axis in range(rank):
        for n, factor, due in lengths:
            module = kit.make(scale_factor=along(rank, axis, factor), mode=mode)
            equal(kit.host(kit.run(module, ramp(kit, n, rank, axis))).size, due)


@clause(
    "length-unchanged",
    "forward",
    forward_too=True,
    vectors=False,
    cases={
        "nearest": params(mode="nearest", y=[0, 0, 1, 2], dx=[3, 4, 8, 0]),
        "linear": params(mode="linear", y=[0, 0.75, 19 / 12, 29 / 12], dx=[1.5, 19 / 6, 7, 10 / 3]),
    },
)
def length_unchanged(kit: Kit, mode: str, y: list[float], dx: list[float]) -> None:
    """Where a factor other than 1 leaves every length unchanged, the output is a plain copy or
    follows the formula, and the gradient is that of whichever it is. The reference copies in 3D
    and 4D, and follows the formula in 5D."""
    x, dy = ramp(kit, 4, 1, 0, gradient=True), kit.array([[[1, 2, 4, 8]]])
    output = kit.run(kit.make(scale_factor=1.2, mode=mode), x)
    try:
        kit.expect(output, [[[0, 1, 2, 3]]])
        gradient = Expected(dy)
    except Mismatch:
        kit.expect(output, Expected([[y]], 2e-6))
        formula = [Axis(mode, source=4, target=4, scale=1.2)]
        gradient = expected.backward(dy, formula).worked(dx)
    kit.backward(output, dy)
    kit.expect(x.grad, gradient)


@clause(
    "non-finite",
    "forward",
    forward_too=True,
    vectors=False,
    dtypes=FLOATS,
    cases={
        **{f"{mode}-doubled": params(mode=mode, size=16) for mode in RANKS},
        **{f"{mode}-halved": params(mode=mode, size=4) for mode in ("bilinear", "area")},
    },
)
def non_finite(kit: Kit, mode: str, size: int) -> None:
    """A NaN or an infinity reaches the outputs that have it as a tap, and no others. The same
    holds for gradients. An infinity may come out as NaN, since a kernel may subtract taps."""

    def expect(result: Any, due: Expected) -> None:
        lost = np.isinf(due.values) & np.isnan(kit.host(result)) & (mode in INTERPOLATING)
        kit.expect(result, due.worked(np.where(lost, np.nan, due.values)))

    def spikes(length: int) -> np.ndarray:
        channels = np.zeros((3,) + (length,) * rank)
        for channel, value in zip(channels, (np.nan, np.inf, -np.inf), strict=True):
            channel[(length // 2,) * rank] = value
        return kit.array(channels[None])

    rank = usual_rank(mode)
    module, x = kit.make(size=size, mode=mode), spikes(8)
    axes = expected.axes_for(x.shape, size=size, mode=mode)
    tensor = kit.input(x, gradient=True)
    y = kit.run(module, tensor)
    expect(y, expected.forward(x, axes))
    taps = {"nearest": 2, "area": 2, "bicubic": 8}.get(mode, 4) if size == 16 else 1
    equal(np.count_nonzero(kit.host(y)), 3 * taps**rank)
    dy = spikes(size)
    kit.backward(y, dy)
    expect(tensor.grad, expected.backward(dy, axes))


@clause("zero-weight", "forward", vectors=False, dtypes=FLOATS)
def zero_weight(kit: Kit) -> None:
    """A tap of weight 0 still counts, so an infinity under it gives NaN."""
    y = kit.run(kit.make(size=5, mode="linear", align_corners=True), kit.input([[[1, np.inf, 3]]]))
    kit.expect(y, [[[np.nan, np.inf, np.inf, np.inf, 3]]])


@clause(
    "gradients",
    "forward",
    dtypes=FLOATS,
    cases={
        "worked": params(
            shape=(1, 1, 2), scale_factor=2, mode="linear", dy=[[[1, 2, 4, 8]]], literal=[3.5, 11.5]
        ),
        "worked-nearest": params(
            shape=(1, 1, 4, 4), scale_factor=0.25, dy=[[[[3]]]], literal=[3] + [0] * 15
        ),
        **sweep(*RANKS),
    },
)
def gradients(kit: Kit, shape: Any, dy: Any = None, literal: Any = None, **options: Any) -> None:
    """The backward pass is the transpose of the forward one. Taps on the same input add up, and
    an input that no output uses gets 0."""
    x = kit.input(signal(kit, shape), gradient=True)
    y = kit.run(kit.make(**options), x)
    dy = signal(kit, tuple(y.shape)) if dy is None else kit.array(dy)
    kit.backward(y, dy)
    kit.expect(x.grad, expected.backward(dy, expected.axes_for(shape, **options)).worked(literal))


TYPICAL = {mode: params(mode=mode, shape=(2, 3, *(3, 5, 8)[-usual_rank(mode) :])) for mode in RANKS}


@clause("adjoint", "forward", cases=TYPICAL)
def adjoint(kit: Kit, mode: str, shape: Any) -> None:
    """For any x and dy, the sum of y * dy equals the sum of x * dx, even when other calls come
    between the forward and backward passes."""
    for factor in (0.4, 1.7, 2):
        module, x = kit.make(scale_factor=factor, mode=mode), np.abs(signal(kit, shape))
        tensor = kit.input(x, gradient=True)
        y = kit.run(module, tensor)
        kit.run(module, kit.input(signal(kit, tuple(n + 1 for n in shape)), gradient=True))
        dy = np.abs(signal(kit, tuple(y.shape)))
        kit.backward(y, dy)
        forward, backward = (
            np.vdot(kit.host(t).astype(float), v) for t, v in ((y, dy), (tensor.grad, x))
        )
        kit.expect_values(backward, Expected(forward, summation(kit.dtype, 64) * abs(forward)))


@clause(
    "views",
    "forward",
    dtypes=FLOATS,
    cases={
        f"{mode}-{layout}": params(
            None if mode == "bilinear" else FLOAT32, **case.values, layout=layout
        )
        for mode, case in TYPICAL.items()
        for layout in VIEWS
    },
)
def views(kit: Kit, mode: str, shape: Any, layout: str) -> None:
    """A view of any strides, offset and alignment gives what a dense copy of it does, whether it
    is the input or the output's gradient."""
    for factor in (2, 1.5):
        module, x = kit.make(scale_factor=factor, mode=mode), signal(kit, shape)
        axes = expected.axes_for(shape, scale_factor=factor, mode=mode)
        dense, view = kit.input(x, gradient=True), kit.input(x, layout, gradient=True)
        dense_y, y = kit.run(module, dense), kit.run(module, view)
        kit.expect(y, Expected(kit.host(dense_y), 2 * expected.forward(x, axes).allowed))
        dy = signal(kit, tuple(y.shape))
        kit.backward(dense_y, dy)
        kit.backward(y, dy, layout)
        kit.expect(
            view.grad, Expected(kit.host(dense.grad), 2 * expected.backward(dy, axes).allowed)
        )


@clause("empty-batch", "forward", cases=TYPICAL)
def empty_batch(kit: Kit, mode: str, shape: Any) -> None:
    """An input without samples or channels gives an empty output of the right shape."""
    for leading in ((0, 2), (2, 0)):
        y = kit.run(kit.make(scale_factor=2, mode=mode), kit.input(kit.normal(leading + shape[2:])))
        kit.expect(y, np.zeros(leading + tuple(2 * n for n in shape[2:])))
