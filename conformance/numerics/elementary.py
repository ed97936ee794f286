"""The allowed errors of the elementary and special functions, for `Bounded`.

Each rule takes the exact result, the unit roundoff and the operand, and gives the error. The rules
go by the function's name, so that SciPy is loaded only by a formula that uses it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

# For each operation, in units of `u`. A division is often a reciprocal and a product.
ROUNDINGS, FUNCTION_ROUNDINGS = 2, 8
# A vectorised logarithm has an absolute error, even where its result is near 0. See NN-49.
LOGARITHM_FLOOR = 32
# The usual short polynomial for erf is off by 1.5e-7 before its own roundings.
ERF_FLOOR = 16
# Rational forms of erfinv lose several digits' worth of roundings in float32.
ERFINV_ROUNDINGS = 16


def _root(value: Any, u: float, a: Any) -> Any:
    carried = np.fmin(a.error / value, np.sqrt(a.error))
    return carried + ROUNDINGS * u * value


def _exponential(value: Any, u: float, a: Any) -> Any:
    # A fast exponential scales its argument first, and flushes a subnormal result.
    shift = a.error + ROUNDINGS * u * np.abs(a.value)
    flushed = np.finfo(np.promote_types(a.dtype, np.float32)).smallest_normal
    return np.where(value == 0, 0, value * (np.expm1(shift) + FUNCTION_ROUNDINGS * u)) + flushed


def _expm1(value: Any, u: float, a: Any) -> Any:
    """It may be an exponential less 1."""
    return _exponential(np.exp(a.value), u, a) + ROUNDINGS * u * np.abs(value)


def _logarithm(value: Any, u: float, a: Any) -> Any:
    return a.error / np.abs(a.value) + (FUNCTION_ROUNDINGS * np.abs(value) + LOGARITHM_FLOOR) * u


def _log1p(value: Any, u: float, a: Any) -> Any:
    """It may be the logarithm of a sum."""
    own = (FUNCTION_ROUNDINGS * np.abs(value) + LOGARITHM_FLOOR) * u
    return a.error / np.abs(1 + a.value) + own


def _tanh(value: Any, u: float, a: Any) -> Any:
    """It is often formed from an exponential, so its error does not shrink near 0."""
    return np.nan_to_num(a.error * (1 - value**2)) + FUNCTION_ROUNDINGS * u


def _sigmoid(value: Any, u: float, a: Any) -> Any:
    """It is often formed from tanh, so its error does not shrink in the tail."""
    return np.nan_to_num(a.error * value * (1 - value)) + FUNCTION_ROUNDINGS * u


def _wave(value: Any, u: float, a: Any) -> Any:
    """The argument is reduced by a multiple of pi that has a rounding error of its own."""
    return np.minimum(a.error + (ROUNDINGS * np.abs(a.value) + FUNCTION_ROUNDINGS) * u, 2)


def _arc(value: Any, u: float, a: Any) -> Any:
    """It may be a right angle less the arcsine, so its error does not shrink near 1."""
    ends = (np.arccos(np.clip(a.value + sign * a.error, -1, 1)) for sign in (1, -1))
    return np.fmax(*(np.abs(end - value) for end in ends)) + FUNCTION_ROUNDINGS * u * (value + 1)


def _erf(value: Any, u: float, a: Any) -> Any:
    nearest = np.maximum(np.abs(a.value) - a.error, 0)
    return np.nan_to_num(a.error * np.exp(-(nearest**2))) * 2 / math.sqrt(math.pi) + ERF_FLOOR * u


def _erfinv(value: Any, u: float, a: Any) -> Any:
    """It is often refined by a Newton step, which takes on the rounding of erf."""
    slope = math.sqrt(math.pi) / 2 * np.exp(value**2)
    shift = a.error + ROUNDINGS * u * np.abs(a.value)
    return slope * shift + ERFINV_ROUNDINGS * u * np.abs(value)


def _step(function: np.ufunc) -> Callable[..., Any]:
    """It is exact, but for an operand that may lie on either side of a step."""

    def rule(value: Any, u: float, a: Any) -> Any:
        above, below = function(a.value + a.error) - value, value - function(a.value - a.error)
        return np.nan_to_num(np.maximum(above, below))

    return rule


RULES_BY_NAME: dict[str, Callable[..., Any]] = {
    "sqrt": _root,
    "exp": _exponential,
    "expm1": _expm1,
    "log": _logarithm,
    "log1p": _log1p,
    "log2": lambda value, u, a: _logarithm(value * math.log(2), u, a) / math.log(2),
    "tanh": _tanh,
    "expit": _sigmoid,
    "sin": _wave,
    "cos": _wave,
    "arccos": _arc,
    "erf": _erf,
    "erfinv": _erfinv,
    **{step.__name__: _step(step) for step in (np.sign, np.floor, np.ceil, np.rint, np.trunc)},
    **dict.fromkeys(("isnan", "isinf", "isfinite"), lambda value, u, a: 0.0),
}
