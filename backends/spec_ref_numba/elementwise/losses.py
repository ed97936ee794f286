"""The losses that compare each element with its own target."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from spec_ref.kernels.elementwise_loss import LEAST_LOGARITHM, LEAST_VARIANCE
from spec_ref.kernels.rounding import ieee
from spec_ref_numba.elementary import exp, log, log1p, sigmoid, softplus
from spec_ref_numba.elementwise.mapping import mapped, mapped_to, summed
from spec_ref_numba.elementwise.reductions import reduce
from spec_ref_numba.lanes import Lanes, at_least, clip, sign, where
from spec_ref_numba.loops import Formula
from spec_ref_numba.templates import FLOATS

Expression = Callable[[Lanes, Lanes, Lanes, Lanes], Any]
"""Of ``x``, the target, the weight of a positive target, and beta."""

_ONE = {dtype: np.ones((), dtype) for dtype in FLOATS}


def _opposed(slope: Lanes) -> tuple[Lanes, Lanes]:
    return slope, -slope


def _smooth_l1(gap: Lanes, beta: Lanes) -> Lanes:
    return where(gap < beta, gap * (0.5 * gap / beta), gap - 0.5 * beta)


def _floored(logarithm: Lanes) -> Lanes:
    return at_least(logarithm, LEAST_LOGARITHM)


# Each loss, and its slopes along x and along the target.
KINDS: dict[str, tuple[Expression, Expression]] = {
    "l1": (lambda x, t, p, b: abs(x - t), lambda x, t, p, b: _opposed(sign(x - t))),
    "mse": (lambda x, t, p, b: (x - t) * (x - t), lambda x, t, p, b: _opposed(2 * (x - t))),
    "smooth_l1": (
        lambda x, t, p, b: _smooth_l1(abs(x - t), b),
        lambda x, t, p, b: _opposed(clip((x - t) / b, -1, 1)),
    ),
    "bce": (
        lambda x, t, p, b: (t - 1) * _floored(log1p(-x)) - t * _floored(log(x)),
        lambda x, t, p, b: ((x - t) / at_least(x * (1 - x), LEAST_VARIANCE), log1p(-x) - log(x)),
    ),
    "bce_with_logits": (
        lambda x, t, p, b: (1 - t) * softplus(x) + p * t * softplus(-x),
        lambda x, t, p, b: (
            (1 - t) * sigmoid(x) - p * t * sigmoid(-x),
            p * softplus(-x) - softplus(x),
        ),
    ),
    "kl_div": (
        lambda x, t, p, b: where(t > 0, t * (log(t) - x), 0),
        lambda x, t, p, b: (where(t > 0, -t, 0), where(t > 0, log(t) + 1 - x, 0)),
    ),
    "kl_div_log_target": (
        lambda x, t, p, b: exp(t) * (t - x),
        lambda x, t, p, b: (-exp(t), exp(t) * (t + 1 - x)),
    ),
}


def _cost(kind: str) -> int:
    return 1 if kind in ("l1", "mse", "smooth_l1") else 3


@cache
def _forward(kind: str, totals: int) -> Formula:
    def weighted(x: Lanes, t: Lanes, weight: Lanes, positive: Lanes, beta: Lanes) -> Lanes:
        return KINDS[kind][0](x, t, positive, beta) * weight

    return Formula(f"{kind}_{totals}", weighted, totals, cost=_cost(kind))


@cache
def _backward(kind: str, gradients: int) -> Formula:
    def scaled(x: Lanes, t: Lanes, weight: Lanes, positive: Lanes, *others: Lanes) -> list[Lanes]:
        dy, beta, share = others
        slopes = KINDS[kind][1](x, t, positive, beta)[:gradients]
        return [slope * (dy * weight * share) for slope in slopes]

    return Formula(f"{kind}_backward_{gradients}", scaled, cost=_cost(kind))


def _operands(*arrays: Any) -> tuple[np.ndarray, ...]:
    return tuple(_ONE[arrays[0].dtype] if array is None else array for array in arrays)


def _divisor(x: np.ndarray, reduction: str) -> int:
    return {"mean": x.size, "batchmean": math.prod(x.shape[:1])}.get(reduction, 1)


def _require_probabilities(x: np.ndarray) -> None:
    least, most = (reduce(x.reshape(1, -1, 1), end, 1).item() for end in ("min", "max"))
    if not 0 <= least <= most <= 1:
        raise RuntimeError("the input of a binary cross entropy must be from 0 to 1")


@ieee
def forward(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    pos_weight: np.ndarray | None,
    kind: str,
    beta: float,
    reduction: str,
) -> np.ndarray:
    if kind == "bce":
        _require_probabilities(x)
    operands = _operands(x, target, weight, pos_weight)
    if reduction == "none":
        return mapped(_forward(kind, 0), operands, (float(beta),))
    total = summed(_forward(kind, 1), operands, (float(beta),)).sum()
    return np.array(total / _divisor(x, reduction)).astype(x.dtype)


def backward(
    dy: np.ndarray,
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    pos_weight: np.ndarray | None,
    kind: str,
    beta: float,
    reduction: str,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    count, operands = 2 if parameter_gradients else 1, _operands(x, target, weight, pos_weight, dy)
    numbers = float(beta), 1 / _divisor(x, reduction)
    found = mapped_to((x.dtype,) * count, _backward(kind, count), operands, numbers)
    return found[0], found[1] if parameter_gradients else None
