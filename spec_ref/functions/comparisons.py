"""Comparisons and logic. Their results are bool."""

from __future__ import annotations

import math
from functools import partial

from spec_ref.core import dtypes
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import method
from spec_ref.functions.operands import (
    Operand,
    as_tensors,
    binary,
    elementwise,
    floating,
    result_type,
    widened,
)

__all__ = [
    "allclose",
    "eq",
    "equal",
    "ge",
    "gt",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "ne",
]


def _compared(function: str, left: Operand, right: Operand) -> Tensor:
    dtype = result_type(left, right)
    if not dtype.is_floating_point and getattr(left, "dtype", 0) is not getattr(right, "dtype", 1):
        # In a narrow dtype a number could wrap, and 300 would equal a uint8's 44.
        dtype = dtypes.int64
    a, b = as_tensors(dtype, left, right)
    return elementwise(partial(binary, function), left=a, right=b)


@method()
def eq(input: Operand, other: Operand) -> Tensor:
    """``input == other``. NaN equals nothing, not even itself."""
    return _compared("equal", input, other)


@method()
def ne(input: Operand, other: Operand) -> Tensor:
    """``input != other``."""
    return _compared("not_equal", input, other)


@method("__eq__")
def _equals(input: Tensor, other: Operand | None) -> Tensor | bool:
    return False if other is None else eq(input, other)


@method("__ne__")
def _differs(input: Tensor, other: Operand | None) -> Tensor | bool:
    return True if other is None else ne(input, other)


@method("lt", "__lt__")
def lt(input: Operand, other: Operand) -> Tensor:
    """``input < other``. Like the other orderings, it is false if either is NaN."""
    return _compared("less", input, other)


@method("le", "__le__")
def le(input: Operand, other: Operand) -> Tensor:
    """``input <= other``."""
    return _compared("less_equal", input, other)


@method("gt", "__gt__")
def gt(input: Operand, other: Operand) -> Tensor:
    """``input > other``."""
    return _compared("less", other, input)


@method("ge", "__ge__")
def ge(input: Operand, other: Operand) -> Tensor:
    """``input >= other``."""
    return _compared("less_equal", other, input)


def _logical(function: str, *operands: Operand) -> Tensor:
    result_type(*operands)
    truths = (o.to(dtypes.bool_) if isinstance(o, Tensor) else bool(o) for o in operands)
    a, b = as_tensors(dtypes.bool_, *truths)
    return elementwise(partial(binary, function), left=a, right=b)


@method("logical_and", "__and__", "__rand__")
def logical_and(input: Operand, other: Operand) -> Tensor:
    """Whether neither is 0. ``&`` is this function, even of integers."""
    return _logical("minimum", input, other)


@method("logical_or", "__or__", "__ror__")
def logical_or(input: Operand, other: Operand) -> Tensor:
    """Whether either is not 0. ``|`` is this function, even of integers."""
    return _logical("maximum", input, other)


@method("logical_xor", "__xor__", "__rxor__")
def logical_xor(input: Operand, other: Operand) -> Tensor:
    """Whether just one is 0. ``^`` is this function, even of integers."""
    return _logical("not_equal", input, other)


@method()
def logical_not(input: Tensor) -> Tensor:
    """Whether each element is 0. ``~`` is this function, for bool only."""
    return _logical("equal", input, False)


@method("__invert__")
def _inverted(input: Tensor) -> Tensor:
    if input.dtype is not dtypes.bool_:
        raise RuntimeError(f"~ needs a bool tensor, got {input.dtype}; use logical_not")
    return logical_not(input)


@method()
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
    return ne(require_tensor(input, "input"), input)


@method()
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite, with either sign."""
    return logical_or(eq(require_tensor(input, "input"), math.inf), eq(input, -math.inf))


@method()
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
    return logical_and(lt(require_tensor(input, "input"), math.inf), gt(input, -math.inf))


@method()
def isclose(
    input: Tensor, other: Tensor, atol: float = 1e-8, rtol: float = 1e-5, equal_nan: bool = False
) -> Tensor:
    """Whether ``|input - other| <= atol + rtol * |other|``. An infinity is close only to itself."""
    dtype = floating(result_type(require_tensor(input, "input"), require_tensor(other, "other")))
    a, b = (widened(tensor.detach().to(dtype)) for tensor in (input, other))
    gap, size = (value.maximum(-value) for value in (a - b, b))
    close = logical_or(eq(a, b), logical_and(isfinite(gap), le(gap, atol + rtol * size)))
    return logical_or(close, logical_and(isnan(a), isnan(b))) if equal_nan else close


@method()
def allclose(
    input: Tensor, other: Tensor, atol: float = 1e-8, rtol: float = 1e-5, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return not logical_not(isclose(input, other, atol, rtol, equal_nan)).sum()


@method()
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape and equal elements."""
    if require_tensor(input, "input").shape != require_tensor(other, "other").shape:
        return False
    return not ne(input, other).sum()
