"""The bounds of the kernels `binary` and `reduce`, where their formulas do not give them."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.elementary import FUNCTION_ROUNDINGS, ROUNDINGS
from conformance.numerics.tolerances import unit
from spec_ref.kernels import arithmetic as kernels

# For a negative power of a base that may be 0. An infinite allowance would ask for an exact match.
UNBOUNDED = 1e100


def _power(base: Bounded, exponent: Bounded) -> Bounded:
    """It may be the exponential of a product with a logarithm, or repeated multiplication."""
    a, b = base.value, exponent.value
    value, carried = np.power(a, b), 0.0
    if base.error.any():
        size = np.abs(a)
        ends = (np.power(end, b) for end in (np.maximum(size - base.error, 0), size + base.error))
        carried = np.fmax(*(np.abs(end - np.abs(value)) for end in ends))
        may_vanish = (b < 0) & (size <= base.error) & np.isfinite(base.error)
        carried = np.where(may_vanish, np.maximum(np.abs(value), 1) * UNBOUNDED, carried)
    logarithm, u = np.abs(np.log(np.abs(a))), unit(base.dtype)
    shift = logarithm * exponent.error + ROUNDINGS * u * np.abs(b) * (2 * logarithm + 1)
    relative = np.where(np.isfinite(shift), shift, 0) + FUNCTION_ROUNDINGS * u
    error = np.nan_to_num(carried, posinf=np.inf) + relative * np.abs(value)
    return Bounded(value, np.where(np.isinf(value), 0, error), base.dtype)


def _whole_quotient(x: Bounded, other: Bounded, rounding: np.ufunc) -> Bounded:
    """Next to a whole number either side will do, unless the division is exact."""
    quotient: Any = x / other
    value, u = rounding(quotient.value), unit(x.dtype)
    above, below = (rounding(quotient.value + sign * quotient.error) for sign in (1, -1))
    is_exact = (np.fmod(x.value, other.value) == 0) & (x.error == 0) & (other.error == 0)
    doubt = np.where(is_exact, 0, np.nan_to_num(np.maximum(above - value, value - below)))
    is_stored = value.astype(x.dtype) == value
    error = doubt + np.where(is_stored, 0, u * np.abs(value))
    return Bounded(value, error, x.dtype, doubt > 0)


def _remainder(x: Bounded, other: Bounded) -> Bounded:
    """It may be ``x - trunc(x / other) * other``."""
    times, size = _whole_quotient(x, other, np.trunc), np.abs(other.value)
    error = x.error + np.abs(times.value) * other.error
    error = error + np.where(times.value == 0, 0, ROUNDINGS * unit(x.dtype) * np.abs(x.value))
    error = error + np.where(times.near_tie, size, 0)
    return Bounded(np.fmod(x.value, other.value), error, x.dtype, times.near_tie)


def binary(x: Any, other: Any, function: str) -> Any:
    formula = kernels.binary.forward.formula
    if not isinstance(x, Bounded):
        return np.array(formula(x, other, function), order="C")
    if function in kernels.COMPARISONS:
        return np.array(formula(x.value, other.value, function), order="C")
    if function == "pow":
        return _power(x, other).stored()
    if function == "fmod":
        return _remainder(x, other).stored()
    if function in ("floor_divide", "trunc_divide"):
        return _whole_quotient(x, other, getattr(np, function.partition("_")[0])).stored()
    return formula(x, other, function).stored()


def reduce(x: Any, function: str, count: int) -> Any:
    formula = kernels.reduce.forward.formula
    if not isinstance(x, Bounded):
        return np.array(formula(x, function, count), order="C")
    value = np.array(formula(x.value, function, count), order="C")
    if function.startswith("arg"):
        return value
    if function == "cumsum":
        # One running sum is the plainest kernel, so each term may cost a rounding.
        roundings = np.arange(1, count + 1)[:, None] * ROUNDINGS * unit(x.dtype)
        error = np.cumsum(x.error, 1) + roundings * np.cumsum(np.abs(x.value), 1)
    else:
        reach = np.where(x.value == value, x.error, x.error - np.abs(x.value - value))
        error = np.fmax.reduce(reach, 1, keepdims=True, initial=0)
    return Bounded(value, error, x.dtype).stored()
