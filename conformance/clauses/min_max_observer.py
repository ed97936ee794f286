"""MinMaxObserver."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.observer import AFFINE, BITS, CAMBRICON, EACH_RULE
from conformance.expected import quantization as expected
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds
from conformance.numerics.layouts import VIEWS

clause = Chapter("min-max", ["MinMaxObserver"])

SLICES: dict[str, Any] = {"per_layer_quantization": False}


def observed(
    kit: Kit, x: Any, result: Any = (None, None), layout: str = "dense", **options: Any
) -> None:
    """`result` has the outputs, if they are known."""
    x = kit.array(x)
    outputs = kit.run(kit.make(**options), kit.input(x, layout))
    holds(isinstance(outputs, tuple) and len(outputs) == 2, "a tuple of scale and zero point")
    scale, zero_point = expected.observed(x, **options)
    kit.expect(outputs[0], scale.worked(result[0]))
    kit.expect(outputs[1], zero_point if result[1] is None else np.ravel(result[1]))


@clause("values", "forward", dtypes=FLOATS)
def values(kit: Kit) -> None:
    """The scale and zero point have shape (1,) and the input's dtype. They follow the moving
    observer's three formulas, from this input's own max(abs(x)), or max(x) and min(x)."""
    observed(kit, [-254, 1], (2, 0))
    observed(kit, -7, (7, 0), quantization_bit=2)
    observed(kit, [-1, 2.5], (3.5 / 255, 73), **AFFINE)
    # In bfloat16 the scale's own rounding moves such a zero point, so it is held to its bound.
    below, above = (None, None) if kit.dtype == "bfloat16" else (-255, 510)
    observed(kit, [1, 2], (1 / 255, below), **AFFINE)
    observed(kit, [-2, -1], (1 / 255, above), **AFFINE)
    observed(kit, [0.3, -0.1], (-8, 0), **CAMBRICON)
    observed(kit, [-8, 1], (1, 0), quantization_bit=4, **CAMBRICON, **AFFINE)
    for bits in BITS:
        for rule in EACH_RULE.values():
            observed(kit, kit.normal((3, 5), spread=3), quantization_bit=bits, **rule.values)


@clause("zero-point-ties", "forward", dtypes=FLOATS)
def zero_point_ties(kit: Kit) -> None:
    """The zero point rounds ties to even, unlike the moving observer's."""
    ties = {-0.5: 0, -1.5: 2, -2.5: 2, 0.5: 0, 1.5: -2}
    for low, due in ties.items():
        observed(kit, [low, low + 3], (1, due), quantization_bit=2, **AFFINE)
    rows = [[low, low + 3] for low in ties]
    observed(kit, rows, ([1] * 5, list(ties.values())), quantization_bit=2, **AFFINE, **SLICES)


@clause(
    "whole-input",
    "forward",
    dtypes=FLOATS,
    cases={
        "prime": params(count=131),
        "past-4096": params(count=4099),
        "million": params(FLOAT32, count=1_048_583),
    },
)
def whole_input(kit: Kit, count: int) -> None:
    """Every element counts, wherever the extremes lie, and nothing else does."""
    background = kit.random.uniform(-1, 1, count)
    for top in (count - 1, 0, count // 2):
        x = background.copy()
        x[top], x[(top + count // 3) % count] = 4, -2
        observed(kit, x, (2, 1), quantization_bit=2, **AFFINE)
        observed(kit, -x, (4, 0), quantization_bit=2)
    for sign in (1, -1):
        observed(kit, (background + 9) * sign, **AFFINE)


@clause(
    "slices",
    "forward",
    dtypes=FLOATS,
    cases={
        "1d": params(shape=(5,)),
        "one-slice": params(shape=(1, 9)),
        "short": params(shape=(37, 3)),
        "filters": params(shape=(6, 3, 3, 3)),
        "aligned": params(shape=(9, 64)),
        "past-4096": params(shape=(3, 67, 63)),
        "past-131072": params(FLOAT32, shape=(3, 132_001)),
        "past-65535-slices": params(FLOAT32, shape=(65539, 2)),
    },
)
def slices(kit: Kit, shape: tuple[int, ...]) -> None:
    """With per_layer_quantization=False, each slice along axis 0 is observed on its own, and the
    results have shape (N,)."""
    observed(kit, [[-4, 1], [2, 3]], ([4, 3], [0, 0]), quantization_bit=2, **SLICES)
    count = shape[0]
    rows = kit.random.uniform(-1, 1, shape).reshape(count, -1)
    rows[::2, -1], rows[1::2, 0] = 3, -3
    x = (rows * kit.random.uniform(1, 8, (count, 1))).reshape(shape)
    observed(kit, x, quantization_bit=5, **SLICES)
    if len(shape) > 1:
        observed(kit, x, **AFFINE, **SLICES)


@clause(
    "views", "forward", dtypes=FLOATS, cases={layout: params(layout=layout) for layout in VIEWS}
)
def views(kit: Kit, layout: str) -> None:
    """A view of any strides, offset and alignment is observed without what lies around it."""
    for per_layer in (True, False):
        observed(
            kit, kit.normal((3, 4, 8)), layout=layout, per_layer_quantization=per_layer, **AFFINE
        )


@clause("no-memory", "forward")
def no_memory(kit: Kit) -> None:
    """A call depends on no earlier one, nor on the mode, and its results require no gradient."""
    module = kit.make(quantization_bit=2)
    for size, training in ((8, True), (2, True), (4, False)):
        outputs = kit.run(module.train(training), kit.input([size, -1], gradient=True))
        kit.expect(outputs[0], [size])
        equal([output.requires_grad for output in outputs], [False, False])


@clause("extremes", "forward", dtypes=FLOATS)
def extremes(kit: Kit) -> None:
    """Zeros give a symmetric scale of 0 and a cambricon scale of -inf. An infinity gives an
    infinite scale."""
    observed(kit, [0, 0], (0, 0))
    observed(kit, [0, 0], (-np.inf, 0), **CAMBRICON)
    observed(kit, [1, -np.inf], (np.inf, 0))


@clause("constant-input", "forward", dtypes=FLOATS)
def constant_input(kit: Kit) -> None:
    """A constant input or slice gives an affine scale of 0, and then the zero point is 0."""
    observed(kit, [2, 2], (0, 0), **AFFINE)
    observed(kit, [[0, 0], [-1, 2]], ([0, 1], [0, 1]), quantization_bit=2, **AFFINE, **SLICES)


@clause("nan", "forward", dtypes=FLOATS)
def nan(kit: Kit) -> None:
    """A NaN at any place makes the scale NaN: that of its own slice, and no other."""
    for options in ({}, AFFINE):
        for place in (0, 20, 69):
            x = kit.normal((3, 70))
            x[1, place] = np.nan
            observed(kit, x, (np.nan, None), **options)
            observed(kit, x, **options, **SLICES)


@clause("cambricon-exponent", "forward", dtypes=FLOATS)
def cambricon_exponent(kit: Kit) -> None:
    """The exponent is exact: the last float below a power of two belongs to the power before."""
    observed(kit, np.nextafter(kit.array([8]), kit.array([0])), (-4, 0), **CAMBRICON)


@clause("integers", "forward")
def integers(kit: Kit) -> None:
    """Integer input is a RuntimeError."""
    with kit.raises(RuntimeError):
        kit.run(kit.make(), kit.input(np.array([1, 2], np.int32)))


@clause(
    "unfit-input",
    "forward",
    cases={
        "empty": params(shape=(0, 2), error=RuntimeError),
        "slices-of-0d": params(shape=(), error=RuntimeError, **SLICES),
        "cambricon-slices": params(shape=(2, 2), error=NotImplementedError, **CAMBRICON, **SLICES),
    },
)
def unfit_input(kit: Kit, shape: Any, error: type[Exception], **options: Any) -> None:
    """An empty input, and slices of a 0-d one, are RuntimeErrors. Slices with the cambricon formula
    are a NotImplementedError."""
    with kit.raises(error):
        kit.run(kit.make(**options), kit.input(np.ones(shape, np.float32)))
