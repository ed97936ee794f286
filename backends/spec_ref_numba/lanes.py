"""Formulas on vectors, written as plain Python. Each operation on `Lanes` emits an instruction.

A formula runs while its kernel is compiled. Numba never sees it, so it costs almost no time to
compile, and it works at any width and in both float32 and float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from spec_ref_numba.simd import DOUBLE, FLOAT, called, suffix

Method = Callable[["Lanes", Any], "Lanes"]


def _arithmetic(on_floats: str, on_integers: str, is_reflected: bool = False) -> Method:
    def method(self: Lanes, other: Any) -> Lanes:
        operands = [self.value, self.like(other).value][:: -1 if is_reflected else 1]
        if not self.is_floating:
            return self.holding(getattr(self.builder, on_integers)(*operands))
        # A product and a sum may be fused, and nothing else may be rearranged.
        return self.holding(getattr(self.builder, on_floats)(*operands, flags=["contract"]))

    return method


def _comparison(relation: str) -> Method:
    def method(self: Lanes, other: Any) -> Lanes:
        compare = self.builder.fcmp_ordered if self.is_floating else self.builder.icmp_signed
        return self.holding(compare(relation, self.value, self.like(other).value))

    return method


class Lanes:
    """Floats, integers that wrap round, or the truth values of a comparison."""

    def __init__(self, builder: ir.IRBuilder, value: Any) -> None:
        self.builder, self.value = builder, value

    @property
    def is_floating(self) -> bool:
        return self.value.type.element in (FLOAT, DOUBLE)

    @property
    def is_double(self) -> bool:
        return bool(self.value.type.element == DOUBLE)

    def holding(self, value: Any) -> Lanes:
        return Lanes(self.builder, value)

    def like(self, other: Any) -> Lanes:
        """A Python number in every lane. `Lanes` stay as they are."""
        if isinstance(other, Lanes):
            return other
        number = float(other) if self.is_floating else other
        return self.holding(self.value.type([number] * self.value.type.count))

    def converted(self, instruction: str, element: Any) -> Lanes:
        due = ir.VectorType(element, self.value.type.count)
        return self.holding(getattr(self.builder, instruction)(self.value, due))

    def bits(self) -> Lanes:
        return self.converted("bitcast", ir.IntType(64 if self.is_double else 32))

    def as_floats(self) -> Lanes:
        """The reverse of `bits`."""
        return self.converted("bitcast", DOUBLE if self.value.type.element.width == 64 else FLOAT)

    def applied(self, intrinsic: str, *others: Any) -> Lanes:
        vector, values = self.value.type, (self.like(other).value for other in others)
        name = f"llvm.{intrinsic}.{suffix(vector)}"
        return self.holding(called(self.builder, name, vector, self.value, *values))

    def __neg__(self) -> Lanes:
        return self.holding(self.builder.fneg(self.value))

    def __abs__(self) -> Lanes:
        return self.applied("fabs")

    def __invert__(self) -> Lanes:
        return self.holding(self.builder.not_(self.value))

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", True)
    __and__, __or__, __xor__ = (
        _arithmetic("", "and_"),
        _arithmetic("", "or_"),
        _arithmetic("", "xor"),
    )
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals = _comparison("==")


def where(condition: Lanes, chosen: Any, other: Any) -> Lanes:
    """One of the two may be a Python number."""
    model = chosen if isinstance(chosen, Lanes) else other
    values = model.like(chosen).value, model.like(other).value
    return condition.holding(condition.builder.select(condition.value, *values))


def is_nan(x: Lanes) -> Lanes:
    return ~x.equals(x)


def at_least(x: Lanes, low: Any) -> Lanes:
    """A NaN of `x` stays, as in `at_most`."""
    return where(x < low, low, x)


def at_most(x: Lanes, high: Any) -> Lanes:
    return where(x > high, high, x)


def clip(x: Lanes, low: Any, high: Any) -> Lanes:
    return at_most(at_least(x, low), high)


def maximum(x: Lanes, other: Lanes) -> Lanes:
    """NaN if either is, as in `minimum`."""
    return where(is_nan(other), other, at_least(x, other))


def minimum(x: Lanes, other: Lanes) -> Lanes:
    return where(is_nan(other), other, at_most(x, other))


def sign(x: Lanes) -> Lanes:
    """0 for NaN."""
    return where(x > 0, 1, where(x < 0, -1, x.like(0)))


def sqrt(x: Lanes) -> Lanes:
    return x.applied("sqrt")


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result
