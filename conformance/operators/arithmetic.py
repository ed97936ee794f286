"""Functions of two operands that broadcast."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Form, LayerSpec, Raises
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space
from spec_ref.kernels import arithmetic as kernels

SINGLE, WITH_HALF = ("float32",), ("float16", "float32")
LENGTHS = {
    "batch": Extent(2, 1, 1024),
    "rows": Extent(3, 2, 1024),
    "columns": Extent(3, 4, 2**14),
}
# Each operand's axes: the batch, the rows, the columns, or one of length 1. None is a number.
ARRANGEMENTS = {
    "alike": ("brc", "brc"),
    "number": ("brc", None),
    "row": ("brc", "c"),
    "number-first": (None, "brc"),
    "both-broadcast": ("1r1", "b1c"),
    "0-d": ("", "b1rc"),
}
OF_TENSORS = [name for name, axes in ARRANGEMENTS.items() if None not in axes]
Draw = Callable[[Noise, Sequence[int]], np.ndarray]


def shape_of(axes: str, point: Point) -> list[int]:
    lengths = {name[0]: point[name] for name in LENGTHS} | {"1": 1}
    return [lengths[axis] for axis in axes]


def spread_out(noise: Noise, shape: Sequence[int]) -> np.ndarray:
    return noise.normal(shape, spread=3)


def _positive(noise: Noise, shape: Sequence[int]) -> np.ndarray:
    return noise.array(np.abs(noise.normal(shape)) + 0.5)


def away_from_zero(noise: Noise, shape: Sequence[int]) -> np.ndarray:
    values = noise.normal(shape).astype(np.float64)
    return noise.array(values + np.copysign(0.5, values))


def _exponent(noise: Noise, shape: Sequence[int]) -> np.ndarray:
    """Small however the noise is stretched. Near overflow, a gradient depends on its grouping."""
    return noise.uniform(shape, -3, 3)


def _pairs(left: Draw, right: Draw) -> Callable[[Point, Noise], Sample]:
    def build(point: Point, noise: Noise) -> Sample:
        first, second = ARRANGEMENTS[point["operands"]]
        x, other = (
            left(noise, shape_of(first or "", point)),
            right(noise, shape_of(second or "", point)),
        )
        if first is None:
            return Sample({"number": float(x), "reflected": True}, {"x": other})
        if second is None:
            return Sample({"number": float(other)}, {"x": x})
        return Sample({}, {"x": x, "other": other})

    return build


def broadcast_elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    """No shapes can broadcast to more, even if the call turns out to be refused."""
    shapes = [value.shape[::-1] for value in step.values() if isinstance(value, np.ndarray)]
    axes = range(max(map(len, shapes), default=0))
    return math.prod(max(shape[axis] for shape in shapes if axis < len(shape)) for axis in axes)


def _spelled(spelling: Callable[..., Any]) -> Form:
    """``spelling(flow, left, right, **options)`` as a form of the tensors."""

    def form(
        flow: Any, x: Any, other: Any, number: Any = None, reflected: bool = False, **options: Any
    ) -> Any:
        operands = (x, number if other is None else other)
        return spelling(flow, *operands[:: -1 if reflected else 1], **options)

    return form


def _forms(name: str, symbol: str, in_place: bool) -> dict[str, Form | None]:
    """Where a spelling does not apply, such as a method of a number, the function stands in."""

    def on_tensor(spelling: Callable[[Any, Any], Any], overwrites: bool) -> Form:
        def call(flow: Any, left: Any, right: Any) -> Any:
            shapes = [tuple(getattr(operand, "shape", ())) for operand in (left, right)]
            if isinstance(left, float) or (
                overwrites and np.broadcast_shapes(*shapes) != shapes[0]
            ):
                return _function(name)(flow, left, right)
            if not overwrites:
                return spelling(left, right)
            spelling(target := left.clone(), right)
            return target

        return _spelled(call)

    forms: dict[str, Form | None] = {
        f"Tensor.{name}": on_tensor(lambda a, b: getattr(a, name)(b), overwrites=False)
    }
    if symbol:
        forms[f"Tensor.__{symbol}__"] = _spelled(lambda flow, a, b: getattr(operator, symbol)(a, b))
    if in_place:
        forms[f"Tensor.{name}_"] = on_tensor(lambda a, b: getattr(a, f"{name}_")(b), True)
        forms[f"Tensor.__i{symbol}__"] = on_tensor(getattr(operator, f"i{symbol}"), True)
    return forms


def _function(name: str) -> Callable[..., Any]:
    return lambda flow, left, right, **options: getattr(flow, name)(left, right, **options)


def _binary(
    name: str,
    statement: str,
    worked: Mapping[str, Example],
    *,
    symbol: str = "",
    in_place: bool = False,
    draws: tuple[Draw, Draw] = (spread_out, spread_out),
    operands: Sequence[str] = tuple(ARRANGEMENTS),
    specials: Mapping[str, Any] | None = None,
    space: Mapping[str, Any] | None = None,
    **more: Any,
) -> None:
    """`symbol` is its operator's name in Python's `operator`."""
    usual: dict[str, Any] = {"operator": kernels.binary, "brief": True, "dtypes": SINGLE}
    LayerSpec(
        path=name,
        profile="tensor",
        is_module=False,
        statement=statement + " The operands broadcast." * ("row" in operands),
        inputs=("x", "other"),
        gradients=("x", "other"),
        axes=tuple(LENGTHS),
        call=_spelled(_function(name)),
        forms=_forms(name, symbol, in_place),
        worked=worked,
        elements_made=broadcast_elements,
        space=Space(
            build=_pairs(*draws),
            choices={"operands": list(operands), **LENGTHS},
            specials=specials or {},
            **space or {},
        ),
        **usual | more,
    )


def _pair(x: Any, other: Any, **options: Any) -> Sample:
    return Sample(options, {"x": x, "other": other})


def _tied(sample: Sample, noise: Noise) -> None:
    for values in sample.operands().values():
        values.flat[::2] = 2


MISMATCH = {"shapes": Raises(RuntimeError, _pair([1, 2, 3], [1, 2]))}
MATRIX, ROW, DY = [[1, 2], [3, 4]], [4, -8], [1, 2, 3, 4]
PLUMBING: dict[str, Any] = {
    "operator": None,
    "in_place": True,
    "specials": {"other": (0.0, np.inf)},
}
EVERY_DTYPE = LayerSpec.dtypes

_binary(
    "add",
    "The result is x + alpha * other.",
    {"alpha": Example(_pair(MATRIX, ROW, alpha=2), DY, y=[9, -14, 11, -12], dx=DY, dother=[8, 12])},
    symbol="add",
    dtypes=EVERY_DTYPE,
    errors=MISMATCH,
    **PLUMBING,
)
_binary(
    "sub",
    "The result is x - alpha * other.",
    {"alpha": Example(_pair(MATRIX, ROW, alpha=2), DY, y=[-7, 18, -5, 20], dother=[-8, -12])},
    symbol="sub",
    **PLUMBING,
)
_binary(
    "mul",
    "The result is x * other.",
    {"row": Example(_pair(MATRIX, ROW), DY, y=[4, -16, 12, -32], dother=[10, 20])},
    symbol="mul",
    dtypes=EVERY_DTYPE,
    **PLUMBING,
)
_binary(
    "div",
    "The result is x / other.",
    {
        "row": Example(
            _pair(MATRIX, ROW),
            DY,
            y=[0.25, -0.25, 0.75, -0.5],
            dx=[0.25, -0.25, 0.75, -0.5],
            dother=[-0.625, -0.3125],
        )
    },
    symbol="truediv",
    in_place=True,
    draws=(spread_out, away_from_zero),
    specials={"x": (0.0, "tiny", "large", np.inf, np.nan), "other": (1.0, "large")},
    space={"huge": {"rows": {"rows": 64, "columns": 64}}},
    brief=False,
    dtypes=EVERY_DTYPE,
    variant=lambda function: function.replace("_", "-"),
    errors=MISMATCH,
)
_binary(
    "floor_divide",
    "The result is x / other, rounded down. Next to a whole number that the quotient does not "
    "equal, either side is allowed.",
    {"signs": Example(_pair([7, -7, 7, 6, 49], [2, 2, -2, -3, 7]), y=[3, -4, -4, -2, 7])},
    symbol="floordiv",
    draws=(spread_out, away_from_zero),
    operands=["alike", "number"],  # OneFlow does not broadcast here.
    specials={"x": FINITE, "other": (1.0, -1.0, "large")},
    differentiable=False,
)
_binary(
    "fmod",
    "The result is the remainder of x / other, with the sign of x. So is that of %.",
    {"signs": Example(_pair([7, -7, 7], [2, 2, -3]), 1, y=[1, -1, 1], dother=[-3, 3, 2])},
    symbol="mod",
    draws=(spread_out, away_from_zero),
    operands=[name for name in ARRANGEMENTS if name != "number-first"],
    specials={"x": (0.0, 1.0, -1.0, "tiny"), "other": (1.0, -1.0, "large")},
)
_binary(
    "pow",
    "The result is x to the power of other.",
    {
        "powers": Example(
            _pair([2, 4, 1], [3, -0.5, 7]),
            1,
            y=[8, 0.5, 1],
            dx=[12, -0.0625, 7],
            dother=[8 * math.log(2), math.log(2), 0],
        ),
        "negative-base": Example(
            Sample({"number": 3.0}, {"x": [-2, 0, 0.5]}), 1, y=[-8, 0, 0.125], dx=[12, 0, 0.75]
        ),
    },
    symbol="pow",
    draws=(_positive, _exponent),
    specials={"x": (1.0, 2.0, 0.5), "other": (0.0, 1.0, -1.0, 2.0, 0.5)},
    dtypes=WITH_HALF,
)
for _name, _word, _y, _dx in (
    ("maximum", "larger", [2, 2, 3], [0, 1, 2]),
    ("minimum", "smaller", [1, 2, 2], [2, 1, 0]),
):
    _binary(
        _name,
        f"The result is the {_word} of x and other. At a tie each gets half of the gradient.",
        {"tie": Example(_pair([1, 2, 3], [2, 2, 2]), 2, y=_y, dx=_dx, dother=_dx[::-1])},
        operands=OF_TENSORS,
        specials={"x": (0.0, np.inf, -np.inf), "other": (0.0,), "ties": _tied},
        dtypes=WITH_HALF if _name == "maximum" else SINGLE,
    )
