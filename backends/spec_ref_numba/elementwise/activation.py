"""The activations. Each is an expression for its value and one for its slope."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from spec_ref.kernels.activation import (
    GELU_CUBIC,
    GELU_SCALE,
    QUICK_GELU_SCALE,
    SELU_ALPHA,
    SELU_SCALE,
)
from spec_ref.kernels.protocol import UnsupportedOperator
from spec_ref_numba.elementary import (
    decay,
    decay_less_one,
    exp,
    expm1,
    normal_tail,
    sigmoid,
    sigmoid_and_slope,
    softplus,
    tanh,
)
from spec_ref_numba.elementwise.mapping import mapped, update
from spec_ref_numba.lanes import Lanes, at_least, at_most, clip, sign, where
from spec_ref_numba.loops import Formula

Expression = Callable[[Lanes, Lanes, Lanes], Lanes]
"""Of ``x``, alpha and beta."""

# Beyond this every gate is shut or open, and no power of x has overflowed yet.
GATE_REACH = 1000
EXPONENTIAL_COST = 3

RELU = Formula("relu", lambda x: at_least(x, 0))
RELU_BACKWARD = Formula("relu_backward", lambda dy, y: where(y > 0, dy, 0))


def _gated(x: Lanes, gate: Lanes) -> Lanes:
    """The limit at -inf is 0, and not NaN."""
    return at_least(x, -GATE_REACH) * gate


def _indicator(condition: Lanes, like: Lanes) -> Lanes:
    return where(condition, like.like(1), 0)


def _gated_slope(x: Lanes, inner: Lanes, inner_slope: Lanes | float) -> Lanes:
    """Of ``x * sigmoid(inner)``."""
    gate, slope = sigmoid_and_slope(inner)
    return gate + x * inner_slope * slope


def _near(x: Lanes) -> Lanes:
    return clip(x, -GATE_REACH, GATE_REACH)


def _cubic(x: Lanes) -> Lanes:
    return x * (GELU_SCALE + GELU_SCALE * GELU_CUBIC * (x * x))


def _gelu_tanh_slope(x: Lanes) -> Lanes:
    return _gated_slope(x, _cubic(x), GELU_SCALE + 3 * GELU_SCALE * GELU_CUBIC * (x * x))


def _normal_share(x: Lanes) -> Lanes:
    tail = normal_tail(abs(x))
    return where(x > 0, 1 - tail, tail)


def _mish_gate(x: Lanes) -> tuple[Lanes, Lanes]:
    """``tanh(softplus(x))`` and its slope, which are ratios of polynomials in ``exp(x)``."""
    e = exp(at_most(x, 40))
    n = e * (e + 2)
    inverse = 1 / (n + 2)
    return n * inverse, where(x > 40, 0, 4 * inverse * (e * (e + 1) * inverse))


def _mish_slope(x: Lanes) -> Lanes:
    gate, slope = _mish_gate(x)
    return gate + x * slope


def _hard_gate(x: Lanes) -> Lanes:
    return where(x <= -3, 0, at_most(x * (1 / 6) + 0.5, 1))


PIECEWISE: dict[str, tuple[Expression, Expression]] = {
    "leaky_relu": (lambda x, a, b: where(x > 0, x, a * x), lambda x, a, b: where(x > 0, 1, a)),
    "square_relu": (lambda x, a, b: where(x < 0, 0, x * x), lambda x, a, b: 2 * at_least(x, 0)),
    "threshold": (lambda x, a, b: where(x <= a, b, x), lambda x, a, b: _indicator(x > a, x)),
    "hardtanh": (lambda x, a, b: clip(x, a, b), lambda x, a, b: _indicator((a < x) & (x < b), x)),
    "hardshrink": (
        lambda x, a, b: where(abs(x) <= a, 0, x),
        lambda x, a, b: _indicator(abs(x) > a, x),
    ),
    "softshrink": (lambda x, a, b: x - clip(x, -a, a), lambda x, a, b: _indicator(abs(x) > a, x)),
    "hardsigmoid": (
        lambda x, a, b: _hard_gate(x),
        lambda x, a, b: where(abs(x) < 3, x.like(1 / 6), 0),
    ),
    "hardswish": (
        lambda x, a, b: _gated(x, _hard_gate(x)),
        lambda x, a, b: where(x <= -3, 0, where(x < 3, x * (1 / 3) + 0.5, 1)),
    ),
    "softsign": (
        lambda x, a, b: where(abs(x).equals(math.inf), sign(x), x / (1 + abs(x))),
        lambda x, a, b: 1 / ((1 + abs(x)) * (1 + abs(x))),
    ),
}
EXPONENTIAL: dict[str, tuple[Expression, Expression]] = {
    "elu": (
        lambda x, a, b: where(x > 0, x, a * decay_less_one(x)),
        lambda x, a, b: where(x > 0, 1, a * decay(x)),
    ),
    "celu": (
        lambda x, a, b: where(x > 0, x, a * expm1(x / a)),
        lambda x, a, b: where(x > 0, 1, exp(x / a)),
    ),
    "selu": (
        lambda x, a, b: SELU_SCALE * where(x > 0, x, SELU_ALPHA * decay_less_one(x)),
        lambda x, a, b: where(x > 0, SELU_SCALE, SELU_SCALE * SELU_ALPHA * decay(x)),
    ),
    "sigmoid": (lambda x, a, b: sigmoid(x), lambda x, a, b: sigmoid_and_slope(x)[1]),
    "tanh": (lambda x, a, b: tanh(x), lambda x, a, b: 4 * sigmoid_and_slope(2 * x)[1]),
    "softplus": (
        lambda x, a, b: where(a * x > b, x, softplus(a * x) / a),
        lambda x, a, b: where(a * x > b, 1, sigmoid(a * x)),
    ),
    "logsigmoid": (lambda x, a, b: -softplus(-x), lambda x, a, b: sigmoid(-x)),
    "silu": (lambda x, a, b: _gated(x, sigmoid(x)), lambda x, a, b: _gated_slope(_near(x), x, 1)),
    "quick_gelu": (
        lambda x, a, b: _gated(x, sigmoid(QUICK_GELU_SCALE * x)),
        lambda x, a, b: _gated_slope(_near(x), QUICK_GELU_SCALE * x, QUICK_GELU_SCALE),
    ),
    "gelu": (
        lambda x, a, b: _gated(x, _normal_share(x)),
        lambda x, a, b: _normal_share(x) + _near(x) * math.tau**-0.5 * decay(-0.5 * x * x),
    ),
    "gelu_tanh": (
        lambda x, a, b: _gated(x, sigmoid(_cubic(x))),
        lambda x, a, b: _gelu_tanh_slope(_near(x)),
    ),
    "mish": (lambda x, a, b: _gated(x, _mish_gate(x)[0]), lambda x, a, b: _mish_slope(_near(x))),
}


@cache
def _formulas(function: str) -> tuple[Formula, Formula]:
    if function not in PIECEWISE and function not in EXPONENTIAL:
        raise UnsupportedOperator(f"the Numba backend has no activation {function!r}")
    value, slope = (PIECEWISE | EXPONENTIAL)[function]
    cost = 1 if function in PIECEWISE else EXPONENTIAL_COST
    return (
        Formula(function, value, light=True, cost=cost),
        Formula(
            f"{function}_backward", lambda dy, *others: dy * slope(*others), light=True, cost=cost
        ),
    )


def _into(
    out: np.ndarray | None, formula: Formula, x: np.ndarray, numbers: tuple[float, ...] = ()
) -> np.ndarray:
    if out is None or not out.flags.writeable:
        return mapped(formula, (x,), numbers)
    # Both are dense and have the same strides, so these are views in one order.
    update(formula, (out.ravel("K"),), (x.ravel("K"),), numbers)
    return out


def relu(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if x.dtype.kind in "biu":
        return np.asarray(np.maximum(x, x.dtype.type(0)))
    return _into(out, RELU, x)


def relu_backward(dy: np.ndarray, y: np.ndarray) -> np.ndarray:
    return mapped(RELU_BACKWARD, (dy, y))


def forward(
    x: np.ndarray, function: str, alpha: float, beta: float, out: np.ndarray | None = None
) -> np.ndarray:
    return _into(out, _formulas(function)[0], x, (float(alpha), float(beta)))


def backward(dy: np.ndarray, x: np.ndarray, function: str, alpha: float, beta: float) -> np.ndarray:
    return mapped(_formulas(function)[1], (dy, x), (float(alpha), float(beta)))
