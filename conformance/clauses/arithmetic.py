"""Arithmetic and reductions on integers, on mixed dtypes, and at their edges."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import accumulate
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics.tolerances import Expected, storage

INTEGERS = ("uint8", "int8", "int32", "int64")
NAN = math.nan

ON_INTEGERS: dict[str, Callable[[int, int], int]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "floor_divide": lambda a, b: a // b,
    "fmod": lambda a, b: a - b * math.trunc(Fraction(a, b)),
    "maximum": max,
    "minimum": min,
}
ON_LINES: dict[str, Callable[[list[int]], Any]] = {
    "sum": sum,
    "cumsum": lambda line: list(accumulate(line)),
    "amax": max,
    "amin": min,
    "argmax": lambda line: line.index(max(line)),
    "argmin": lambda line: line.index(min(line)),
}
SIGNS = {"positive": params(sign=1), "negative": params(sign=-1)}


def _large(dtype: str) -> int:
    """Of int32 and int64, one that the float of that size cannot hold."""
    return int(np.iinfo(dtype).max) // 4 - 2


def _rounded(dtype: str, values: Any) -> Expected:
    return Expected(values, storage(dtype, np.abs(values)))


@Chapter("arithmetic", list(ON_INTEGERS))("integers", "forward", cases=SIGNS)
def on_integers(kit: Kit, sign: int) -> None:
    """On integers the result is exact, and has their dtype."""
    formula = ON_INTEGERS[kit.class_name]
    for dtype in INTEGERS[sign < 0 :]:
        left, right = [sign * n for n in (_large(dtype), 7, 6, 3)], [1, 2, 3]
        x, other = (kit.input(a.astype(dtype)) for a in np.meshgrid(left, right, indexing="ij"))
        due = [[formula(a, b) for b in right] for a in left]
        kit.expect(kit.run(kit.cls, x, other), due, dtype)


@Chapter("reduction", list(ON_LINES))("integers", "forward")
def reduces_integers(kit: Kit) -> None:
    """On integers the result is exact. Sums and places are int64, and extremes keep the dtype."""
    for dtype in INTEGERS:
        top = min(int(np.iinfo(dtype).max), 2**60 + 2)
        low = 0 if dtype == "uint8" else -top
        lines = [[top - 1, top, top, top - 2], [low + 1, low + 2, low, low + 1]]
        found = kit.run(kit.cls, kit.input(np.array(lines, dtype)), 1)
        own = dtype if kit.class_name in ("amax", "amin") else "int64"
        kit.expect(found, [ON_LINES[kit.class_name](line) for line in lines], own)


@Chapter("div", ["div"])("integers", "forward")
def divides_integers(kit: Kit) -> None:
    """The quotient of integers is float32."""
    for dtype in ("int32", "int64"):
        x, other = (kit.input(np.array(values, dtype)) for values in ([7, -7, 1], [2, 2, -4]))
        kit.expect(kit.run(kit.cls, x, other), _rounded("float32", [3.5, -3.5, -0.25]))
        kit.expect(kit.run(kit.cls, x, 4), _rounded("float32", [1.75, -1.75, 0.25]))


@Chapter("div", ["div"])("rounding", "forward")
def rounding_modes(kit: Kit) -> None:
    """With rounding_mode "trunc" or "floor" the quotient is rounded towards 0 or down, and keeps
    the operands' dtype."""
    for dtype, mode in (("float32", "trunc"), ("float32", "floor"), ("int32", "trunc")):
        x, other = (kit.input(np.array(values, dtype)) for values in ([7, -7, 6], [2, 2, -3]))
        due = [3, -3 if mode == "trunc" else -4, -2]
        kit.expect(kit.run(kit.cls, x, other, rounding_mode=mode), due, dtype)


@Chapter("div", ["div"])("large-integers", "forward")
def truncates_integers(kit: Kit) -> None:
    """With rounding_mode "trunc", a quotient of integers is exact even if no float can hold it."""
    for dtype in ("int32", "int64"):
        large = _large(dtype)
        x, other = (kit.input(np.array(v, dtype)) for v in ([3 * large + 2, -3 * large - 2], [3]))
        kit.expect(kit.run(kit.cls, x, other, rounding_mode="trunc"), [large, -large], dtype)


@Chapter("div", ["div"])("by-zero", "forward")
def by_zero(kit: Kit) -> None:
    """A float over 0 is an infinity with the quotient's sign, or NaN if it is 0 itself."""
    found = kit.run(
        kit.cls, kit.input([1, -1, 1, 0]), kit.input(np.array([0, 0, -0.0, 0], np.float32))
    )
    kit.expect(found, [math.inf, -math.inf, -math.inf, NAN])


@Chapter("pow", ["pow"])("integers", "forward")
def integer_powers(kit: Kit) -> None:
    """With a Python int as the exponent or the base, an integer tensor keeps its dtype. A Python
    float makes the result float32."""
    for dtype in ("int32", "int64"):
        x = kit.input(np.array([0, 1, 4, 9], dtype))
        kit.expect(kit.run(kit.cls, x, 3), [0, 1, 64, 729], dtype)
        kit.expect(kit.run(kit.cls, -3, x), [1, -3, 81, -19683], dtype)
        kit.expect(kit.run(kit.cls, x, 0.5), _rounded("float32", [0, 1, 2, 3]))


@Chapter("pow", ["pow"])("negative-exponents", "forward")
def negative_exponents(kit: Kit) -> None:
    """With a Python int as the exponent or the base, a negative power of an integer is 0, unless
    that is 1 or -1."""
    for dtype in ("int32", "int64"):
        x = kit.input(np.array([2, -3, 1, -1], dtype))
        kit.expect(kit.run(kit.cls, x, -3), [0, 0, 1, -1], dtype)
        kit.expect(kit.run(kit.cls, 2, x), [4, 0, 2, 0], dtype)


@Chapter("selection", ["where", "masked_fill", "clamp"])(
    "integers",
    "forward",
    cases={"uint8": params(dtypes=["uint8"]), "signed": params(dtypes=INTEGERS[1:])},
)
def selects_integers(kit: Kit, dtypes: Sequence[str]) -> None:
    """Integers are passed on exactly, in their dtype."""
    mask = kit.input(np.array([False, True]))
    for dtype in dtypes:
        x = kit.input(np.array([_large(dtype), 1], dtype))
        arguments = {
            "where": (mask, kit.input(np.array([5, 5], dtype)), x),
            "masked_fill": (x, mask, 5),
            "clamp": (x, 5),
        }
        kit.expect(kit.run(kit.cls, *arguments[kit.class_name]), [_large(dtype), 5], dtype)


# The dtypes of a vector, of the other operand, and of the result. "0-d" marks one without axes.
PROMOTIONS: dict[str, list[tuple[str, Any, str]]] = {
    "tensors": [
        ("float32", "float64", "float64"),
        ("int64", "float32", "float32"),
        ("int32", "int64", "int64"),
        ("uint8", "int32", "int32"),
    ],
    "numbers": [("int32", 2, "int32"), ("int64", 0.5, "float32"), ("float32", 2, "float32")],
    "0-d": [("float32", "0-d float64", "float32"), ("int32", "0-d int64", "int32")],
    "0-d-float": [("int32", "0-d float32", "float32")],
}
mixing = Chapter("arithmetic", ["add", "mul", "div"], vectors=False)


@mixing("promotion", "forward", cases={name: params(kind=name) for name in PROMOTIONS})
def promotion(kit: Kit, kind: str) -> None:
    """Two tensors give the wider dtype, and a float is wider than any integer. A number or a 0-d
    tensor widens a tensor with axes only from integer to float. A quotient is always a float."""
    formula = getattr(np, {"mul": "multiply", "div": "divide"}.get(kit.class_name, "add"))
    for own, other, dtype in PROMOTIONS[kind]:
        operand = value = other
        if isinstance(other, str):
            value = np.array(0.5 if "float" in other else 2, other.removeprefix("0-d "))
            operand = kit.input(value if "0-d" in other else value[None])
        found = kit.run(kit.cls, kit.input(np.array([3, 4], own)), operand)
        due = "float32" if kit.class_name == "div" and "int" in dtype else dtype
        kit.expect(found, formula([3.0, 4.0], value), due)


@mixing("wide-numbers", "forward", dtypes=("float16",))
def wide_numbers(kit: Kit) -> None:
    """A Python number is not rounded to 16 bits before use, so it may lie beyond their range."""
    x, number, due = {
        "add": (-60000, 70000.0, 10000),
        "mul": (60000, 1e-8, 6e-4),
        "div": (60000, 70000, 6 / 7),
    }[kit.class_name]
    kit.expect(kit.run(kit.cls, kit.input([x]), number), _rounded(kit.dtype, [due]))


@Chapter("arithmetic", ["maximum", "minimum"])("nan", "forward")
def nan_wins(kit: Kit) -> None:
    """If either operand is NaN, so is the result."""
    kit.expect(kit.run(kit.cls, kit.input([NAN, 1, 2]), kit.input([1, NAN, 2])), [NAN, NAN, 2])


extremes = Chapter("reduction", ["amax", "amin", "argmax", "argmin"])


@extremes("nan", "forward")
def nan_is_extreme(kit: Kit) -> None:
    """The extreme of a line that has NaN is NaN, and its place is that of the first."""
    found = kit.run(kit.cls, kit.input([[NAN, 1, 2], [1, NAN, NAN], [1, 2, NAN]]), 1)
    kit.expect(found, *(([0, 1, 2], "int64") if "arg" in kit.class_name else ([NAN] * 3, "")))


@extremes("infinities", "forward")
def infinities(kit: Kit) -> None:
    """A line of infinities has one as its extreme, with either sign."""
    inf = math.inf if "max" in kit.class_name else -math.inf
    found = kit.run(kit.cls, kit.input([[-inf, -inf], [-inf, 1], [1, inf]]), 1)
    kit.expect(found, *(([0, 1, 1], "int64") if "arg" in kit.class_name else ([-inf, 1, inf], "")))


@Chapter("reduction", ["amax", "argmax"], vectors=False)("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """Where another axis is empty, the result is too, and has its usual dtype and other lengths."""
    found = kit.run(kit.cls, kit.input(np.zeros((0, 2, 3), np.float32)), 1)
    kit.expect(found, np.zeros((0, 3)), "int64" if kit.class_name == "argmax" else "")


@Chapter("reduction", ["max", "min"])("ties-backward", "forward")
def ties(kit: Kit) -> None:
    """Along a dim too, tied elements share the gradient evenly."""
    x = kit.input([[2, 2]], gradient=True)
    kit.backward(kit.run(kit.cls, x, 1).values, kit.array([4]))
    kit.expect(x.grad, [[2, 2]])


@Chapter("reduction", ["sum", "mean"], vectors=False)("of-nothing", "forward")
def of_nothing(kit: Kit) -> None:
    """The sum of no elements is 0, and so is their mean."""
    x = kit.input(np.zeros((0, 2), np.float32))
    kit.expect(kit.run(kit.cls, x, 1), np.zeros(0))
    kit.expect(kit.run(kit.cls, x, 0), [0, 0])
    kit.expect(kit.run(kit.cls, x), 0)


@Chapter("arithmetic", ["pow", "std", "norm"], vectors=False)("at-zero-backward", "forward")
def at_zero(kit: Kit) -> None:
    """Where x is all zeros, the gradients of x ** 0, of std and of norm are 0."""
    x = kit.input([[0, 0]], gradient=True)
    y = kit.run(kit.cls, x, *{"pow": [0], "std": [1], "norm": [2, 1]}[kit.class_name])
    kit.backward(y, kit.array(np.ones(tuple(y.shape))))
    kit.expect(x.grad, [[0, 0]])


@Chapter("vector-norm", ["norm"], vectors=False)("matrices", "forward")
def matrix_norms(kit: Kit) -> None:
    """Over two axes, a p of 1 gives the largest sum of magnitudes in a column, and infinity the
    largest in a row. Their negatives give the smallest."""
    x = kit.input([[1, -2], [-4, 8]])
    for p, due in ((1, 10), (-1, 5), (math.inf, 12), (-math.inf, 3)):
        kit.expect(kit.run(kit.cls, x, p, (0, 1)), due)
