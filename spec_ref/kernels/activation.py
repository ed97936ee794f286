"""Activation functions of each element on its own."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # Its submodules load on first use.

from spec_ref.kernels.operators import operator

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805
QUICK_GELU_SCALE = 1.702
GELU_SCALE, GELU_CUBIC = math.sqrt(8 / math.pi), 0.044715


@operator(sharding="elementwise")
def relu(x: np.ndarray) -> np.ndarray:
    """``y = max(x, 0)`` for `x` of any shape, 0-d too. NaN stays NaN."""
    return np.maximum(x, 0)


@relu.gradient()
def relu_backward(dy: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`dx` is `dy` where ``y > 0``, and 0 elsewhere. All three have one shape."""
    return np.where(y > 0, dy, 0)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _sigmoid_slope(x: Any) -> Any:
    return _sigmoid(x) * _sigmoid(-x)


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _times(x: Any, factor: Any) -> Any:
    """The factor decays faster than `x` grows, so the limit at an infinity is 0, and not NaN."""
    return np.where(factor == 0, 0, x * factor)


def _cubic(x: Any) -> Any:
    """``(1 + tanh(z)) / 2`` is the sigmoid of ``2 z``, and this is that of GELU's tanh form."""
    return GELU_SCALE * x * (1 + GELU_CUBIC * x * x)


def _silu_slope(x: Any) -> Any:
    return _sigmoid(x) + _times(x, _sigmoid_slope(x))


class Function(NamedTuple):
    """Each takes ``x``, alpha and beta."""

    value: Callable[[Any, float, float], Any]
    slope: Callable[[Any, float, float], Any]


FUNCTIONS = {
    "leaky_relu": Function(
        lambda x, a, b: np.where(x > 0, x, a * x),
        lambda x, a, b: np.where(x > 0, 1, a),
    ),
    "square_relu": Function(
        lambda x, a, b: np.square(np.maximum(x, 0)),
        lambda x, a, b: 2 * np.maximum(x, 0),
    ),
    "threshold": Function(
        lambda x, a, b: np.where(x <= a, b, x),
        lambda x, a, b: x > a,
    ),
    "hardtanh": Function(
        lambda x, a, b: np.clip(x, a, b),
        lambda x, a, b: (a < x) & (x < b),
    ),
    "hardshrink": Function(
        lambda x, a, b: np.where(np.abs(x) <= a, 0, x),
        lambda x, a, b: np.abs(x) > a,
    ),
    "softshrink": Function(
        lambda x, a, b: x - np.clip(x, -a, a),
        lambda x, a, b: np.abs(x) > a,
    ),
    "hardsigmoid": Function(
        lambda x, a, b: np.clip(x / 6 + 0.5, 0, 1),
        lambda x, a, b: (np.abs(x) < 3) / 6,
    ),
    "hardswish": Function(
        lambda x, a, b: np.where(x <= -3, 0, x * np.minimum(x / 6 + 0.5, 1)),
        lambda x, a, b: np.where(x <= -3, 0, np.where(x < 3, x / 3 + 0.5, 1)),
    ),
    "elu": Function(
        lambda x, a, b: np.where(x > 0, x, a * np.expm1(x)),
        lambda x, a, b: np.where(x > 0, 1, a * np.exp(x)),
    ),
    "celu": Function(
        lambda x, a, b: np.where(x > 0, x, a * np.expm1(x / a)),
        lambda x, a, b: np.where(x > 0, 1, np.exp(x / a)),
    ),
    "selu": Function(
        lambda x, a, b: SELU_SCALE * np.where(x > 0, x, SELU_ALPHA * np.expm1(x)),
        lambda x, a, b: SELU_SCALE * np.where(x > 0, 1, SELU_ALPHA * np.exp(x)),
    ),
    "sigmoid": Function(
        lambda x, a, b: _sigmoid(x),
        lambda x, a, b: _sigmoid_slope(x),
    ),
    "tanh": Function(
        lambda x, a, b: np.tanh(x),
        lambda x, a, b: 1 / np.square(np.cosh(x)),
    ),
    "softsign": Function(
        lambda x, a, b: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))),
        lambda x, a, b: 1 / np.square(1 + np.abs(x)),
    ),
    "softplus": Function(
        lambda x, a, b: np.where(a * x > b, x, _softplus(a * x) / a),
        lambda x, a, b: np.where(a * x > b, 1, _sigmoid(a * x)),
    ),
    "logsigmoid": Function(
        lambda x, a, b: -_softplus(-x),
        lambda x, a, b: _sigmoid(-x),
    ),
    "silu": Function(
        lambda x, a, b: _times(x, _sigmoid(x)),
        lambda x, a, b: _silu_slope(x),
    ),
    "quick_gelu": Function(
        lambda x, a, b: _times(x, _sigmoid(QUICK_GELU_SCALE * x)),
        lambda x, a, b: _silu_slope(QUICK_GELU_SCALE * x),
    ),
    "gelu": Function(
        lambda x, a, b: _times(x, scipy.special.ndtr(x)),
        lambda x, a, b: scipy.special.ndtr(x) + _times(x, np.exp(-x * x / 2)) / math.tau**0.5,
    ),
    "gelu_tanh": Function(
        lambda x, a, b: _times(x, _sigmoid(_cubic(x))),
        lambda x, a, b: (
            _sigmoid(_cubic(x))
            + _times(GELU_SCALE * x * (1 + 3 * GELU_CUBIC * x * x), _sigmoid_slope(_cubic(x)))
        ),
    ),
    "mish": Function(
        lambda x, a, b: _times(x, np.tanh(_softplus(x))),
        lambda x, a, b: np.tanh(_softplus(x)) + _times(x, _sigmoid(x) / np.cosh(_softplus(x)) ** 2),
    ),
}


@operator(sharding="elementwise")
def activation(x: np.ndarray, function: str, alpha: float, beta: float) -> np.ndarray:
    """`function` of each element of `x`, which has any shape, 0-d too. NaN stays NaN.

    For a function that it lacks, a kernel raises `UnsupportedOperator`, or in C returns
    ``OFC_UNSUPPORTED``. A parameter that the function does not use is 0. `y` is:

    - ``leaky_relu``: `x` where ``x > 0``, else ``alpha * x``
    - ``square_relu``: ``max(x, 0) ** 2``
    - ``threshold``: `beta` where ``x <= alpha``, else `x`
    - ``hardtanh``: ``clip(x, alpha, beta)``
    - ``hardshrink``: 0 where ``abs(x) <= alpha``, else `x`
    - ``softshrink``: ``x - clip(x, -alpha, alpha)``
    - ``hardsigmoid``: ``clip(x / 6 + 0.5, 0, 1)``
    - ``hardswish``: ``x * hardsigmoid(x)``
    - ``elu``: `x` where ``x > 0``, else ``alpha * (exp(x) - 1)``
    - ``celu``: `x` where ``x > 0``, else ``alpha * (exp(x / alpha) - 1)``
    - ``selu``: 1.0507009873554805 times ``elu`` with an alpha of 1.6732632423543772
    - ``sigmoid``: ``1 / (1 + exp(-x))``
    - ``tanh``: ``tanh(x)``
    - ``softsign``: ``x / (1 + abs(x))``
    - ``softplus``: `x` where ``alpha * x > beta``, else ``log(1 + exp(alpha * x)) / alpha``
    - ``logsigmoid``: ``-log(1 + exp(-x))``
    - ``silu``: ``x * sigmoid(x)``
    - ``quick_gelu``: ``x * sigmoid(1.702 * x)``
    - ``gelu``: ``x * (1 + erf(x / sqrt(2))) / 2``
    - ``gelu_tanh``: ``x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))) / 2``
    - ``mish``: ``x * tanh(log(1 + exp(x)))``

    An exponential that overflows must not spoil a finite result. At an infinity, `y` is the
    function's limit, but NaN will do for ``softsign``, for the last five, and for ``hardswish`` at
    -inf.
    """
    return FUNCTIONS[function].value(x, alpha, beta)


@activation.gradient()
def activation_backward(
    dy: np.ndarray, x: np.ndarray, function: str, alpha: float, beta: float
) -> np.ndarray:
    """`dx` is `dy` times the derivative of `function` at `x`. All three have one shape.

    At a kink, the derivative of ``leaky_relu``, ``elu`` and ``selu`` is that from the left. That of
    ``hardswish`` is 0 at -3 and 1 at 3. That of any other function with a flat piece is 0. On a
    flat piece `dx` is 0, though NaN will do if `dy` is not finite. Where `x` is NaN, any `dx` will
    do, and so it will at an infinity for ``softsign`` and for the last five functions.
    """
    return dy * FUNCTIONS[function].slope(x, alpha, beta)
