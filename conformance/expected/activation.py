"""Allowed errors of the activations, of softmax and of the plain functions.

An activation has many sound forms, so its bound is stated for the function and not for one formula:
roundings of the result, roundings of the argument, and a floor for the forms that cancel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.elementary import FUNCTION_ROUNDINGS, LOGARITHM_FLOOR, ROUNDINGS
from conformance.numerics.tolerances import storage, unit
from spec_ref.kernels import unary as plain
from spec_ref.kernels.activation import FUNCTIONS, SELU_ALPHA, SELU_SCALE
from spec_ref.kernels.floats import finfo
from spec_ref.kernels.softmax import row_sums

SELECTIONS = ("threshold", "hardtanh", "hardshrink")
GATED = ("silu", "quick_gelu", "gelu", "gelu_tanh", "mish")
FLAT_IN_PART = (*SELECTIONS, "softshrink", "hardsigmoid", "hardswish", "square_relu")
# Beyond this every gate is shut or open in float64, so its error is no longer multiplied by x.
GATE_REACH = 40
# Beyond this, a softmax must take off the maximum before it rounds anything.
LARGEST_UNSHIFTED = 2.0**14


def _floor(function: str, x: np.ndarray, alpha: float) -> Any:
    """The absolute error of the forms that cancel, in units of `u`."""
    if function in GATED:
        # The gate may be formed as (1 + tanh) / 2, or from a polynomial for erf.
        gate = LOGARITHM_FLOOR if function == "mish" else FUNCTION_ROUNDINGS
        return gate * np.minimum(np.abs(x), GATE_REACH)
    if function == "softplus":
        return LOGARITHM_FLOOR / np.abs(alpha)
    if function in ("elu", "celu", "selu"):
        return FUNCTION_ROUNDINGS * _saturation(function, alpha) * (x < 0)
    return {
        "sigmoid": FUNCTION_ROUNDINGS,
        "tanh": FUNCTION_ROUNDINGS,
        "logsigmoid": LOGARITHM_FLOOR,
    }.get(function, 0)


def _saturation(function: str, alpha: float) -> float:
    return SELU_SCALE * SELU_ALPHA if function == "selu" else abs(alpha)


def _slope_floor(function: str, x: Bounded, alpha: float) -> Any:
    """The absolute error of a derivative. Several are usually formed from the stored result."""
    u, reach = unit(x.dtype), np.abs(x.value)
    from_result = float(finfo(x.dtype).eps) / 2 + FUNCTION_ROUNDINGS * u
    if function in GATED:
        # The tanh form multiplies 1 - tanh**2 by a cubic, until tanh is 1.
        cubic = (reach < 10) * reach**3 / 8 if function == "gelu_tanh" else 0
        return 2 * FUNCTION_ROUNDINGS * u * (1 + np.minimum(reach, GATE_REACH) + cubic)
    if function in ("elu", "celu", "selu"):
        return from_result * (1 if function == "celu" else _saturation(function, alpha))
    return {
        "sigmoid": from_result,
        "tanh": 2 * from_result,
        "softsign": 2 * FUNCTION_ROUNDINGS * u,
        "softplus": FUNCTION_ROUNDINGS * u,
        "logsigmoid": FUNCTION_ROUNDINGS * u,
        "hardswish": FUNCTION_ROUNDINGS * u * (reach < 3),
    }.get(function, 0)


def _doubt(function: str, x: Bounded, alpha: float, beta: float) -> Any:
    """How far off `x` may be. A kink that the dtype cannot hold may be rounded to either side."""
    kinks = {
        "threshold": [alpha],
        "hardtanh": [alpha, beta],
        "hardshrink": [-alpha, alpha],
        "softshrink": [-alpha, alpha],
        "softplus": [beta / alpha] if alpha else [],
    }
    doubt = x.error
    for kink in kinks.get(function, ()):
        if (rounded := float(np.array(kink).astype(x.dtype))) != kink:
            doubt = doubt + (x.value == rounded) * 2 * abs(rounded - kink)
    return doubt


def _swing(function: Callable[[Any], Any], x: Any, value: Any, doubt: Any) -> Any:
    """How much the function changes if `x` is off by `doubt`."""
    if not np.any(doubt):
        return 0.0
    above, below = (np.abs(function(x + sign * doubt) - value) for sign in (1, -1))
    return np.nan_to_num(np.maximum(above, below))


def _left_open(result: Bounded, where: Any) -> Bounded:
    """Any value will do at these places. See `Bounded.undefined`."""
    value, error = np.where(where, 0, result.value), np.where(where, np.nan, result.error)
    return Bounded(value, error, result.dtype, result.near_tie | where)


def _with_exact_infinities(result: Bounded, x: Bounded) -> Bounded:
    """An infinity that is a function's own value, and no overflow of a sum, must not be NaN."""
    is_exact = np.isinf(result.value) & np.isfinite(x.error)
    return Bounded(result.value, np.where(is_exact, 0, result.error), x.dtype, result.near_tie)


def activation(x: Bounded, function: str, alpha: float, beta: float) -> Bounded:
    def formula(values: Any) -> Any:
        return FUNCTIONS[function].value(values, alpha, beta)

    y, u = formula(x.value), unit(x.dtype)
    swing = _swing(formula, x.value, y, _doubt(function, x, alpha, beta))
    if function in SELECTIONS:  # Only a parameter is rounded.
        own = np.where(y.astype(x.dtype) == y, 0, storage(x.dtype, np.abs(y)))
    else:
        scaled = np.nan_to_num(np.abs(x.value * FUNCTIONS[function].slope(x.value, alpha, beta)))
        own = u * (FUNCTION_ROUNDINGS * (np.abs(y) + scaled) + _floor(function, x.value, alpha))
    result = Bounded(y, own + swing, x.dtype, swing > x.error * 4)
    if function not in GATED:  # A gate that is a ratio of polynomials is NaN at an infinity.
        result = _with_exact_infinities(result, x)
    if function in (*GATED, "hardswish", "softsign", "leaky_relu"):
        result = _left_open(result, np.isinf(x.value) & np.isfinite(y))
    return result.stored()


def activation_backward(
    dy: Bounded, x: Bounded, function: str, alpha: float, beta: float
) -> Bounded:
    def formula(values: Any) -> Any:
        return np.asarray(FUNCTIONS[function].slope(values, alpha, beta), np.float64)

    slope = formula(x.value)
    swing = _swing(formula, x.value, slope, _doubt(function, x, alpha, beta))
    own = FUNCTION_ROUNDINGS * unit(x.dtype) * np.abs(slope) + _slope_floor(function, x, alpha)
    dx = dy * Bounded(slope, own + swing, x.dtype)
    is_open = np.isnan(x.value) | (np.isinf(x.value) & (function in (*GATED, "softsign")))
    if function in FLAT_IN_PART:
        is_open |= (slope == 0) & ~np.isfinite(dy.value)
    return _left_open(Bounded(dx.value, dx.error, x.dtype, swing > own), is_open).stored()


def _row_sums(terms: Any) -> Any:
    """Where a row is not contiguous, kernels keep one running sum for each, side by side."""
    _, length, inner = terms.shape
    total: Any = row_sums(terms)
    running = length * unit(terms.dtype) * row_sums(np.abs(terms.value)) if inner > 1 else 0
    return Bounded(total.value, total.error + running, terms.dtype)


def softmax(x: Bounded, log: bool) -> Bounded:
    """The maximum cancels, so its own error does not count. Nor does that of a masked element."""
    top = x.value.max(1, keepdims=True)
    gap = x.value - top
    # A kernel may scale x and the maximum apart, or add the maximum to the logarithm of the sum.
    size = np.abs(gap) + np.minimum(np.abs(top), LARGEST_UNSHIFTED)
    shifted = Bounded(gap, x.error + ROUNDINGS * unit(x.dtype) * size, x.dtype)
    powers: Any = np.exp(shifted)
    total = _row_sums(powers)
    y = shifted - np.log(total) if log else powers / total
    # NaN and +inf must give NaN, but need not spread it along their row.
    is_open = ~(top < np.inf) & (x.value < np.inf)
    return _left_open(_with_exact_infinities(y, x), is_open).stored()


def softmax_backward(dy: Any, y: Any, log: bool) -> Bounded:
    """Where the result was left open, so is the gradient of its whole row."""
    dx = dy - np.exp(y) * _row_sums(dy) if log else y * (dy - _row_sums(dy * y))
    return _left_open(dx, y.undefined().any(1, keepdims=True)).stored()


def unary(x: Bounded, function: str) -> Bounded:
    return _with_exact_infinities(plain.FUNCTIONS[function](x), x).stored()
