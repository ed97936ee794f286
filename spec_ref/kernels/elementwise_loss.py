"""The losses that compare each element with its own target."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum

LEAST_LOGARITHM, LEAST_VARIANCE = -100, 1e-12


def _softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _losses(x: np.ndarray, t: np.ndarray, pos_weight: Any, kind: str, beta: float) -> np.ndarray:
    if kind == "l1":
        return np.abs(x - t)
    if kind == "mse":
        return np.square(x - t)
    if kind == "smooth_l1":
        gap = np.abs(x - t)
        return np.where(gap < beta, np.square(gap) / (2 * beta), gap - beta / 2)
    if kind == "bce":
        if (~((x >= 0) & (x <= 1))).any():
            raise RuntimeError("the input of a binary cross entropy must be from 0 to 1")
        yes, no = (np.maximum(each, LEAST_LOGARITHM) for each in (np.log(x), np.log1p(-x)))
        return (t - 1) * no - t * yes
    if kind == "bce_with_logits":
        positive = t if pos_weight is None else pos_weight * t
        return (1 - t) * _softplus(x) + positive * _softplus(-x)
    if kind == "kl_div":
        return np.where(t > 0, t * (np.log(t) - x), 0)
    return np.exp(t) * (t - x)


def slopes(x: np.ndarray, t: np.ndarray, pos_weight: Any, kind: str, beta: float) -> Any:
    """Of a loss, along `x` and along its target."""
    if kind == "bce":
        return (x - t) / np.maximum(x * (1 - x), LEAST_VARIANCE), np.log1p(-x) - np.log(x)
    if kind == "bce_with_logits":
        pos_weight = 1 if pos_weight is None else pos_weight
        along_x = (1 - t) / (1 + np.exp(-x)) - pos_weight * t / (1 + np.exp(x))
        return along_x, pos_weight * _softplus(-x) - _softplus(x)
    if kind == "kl_div":
        return np.where(t > 0, -t, 0), np.where(t > 0, np.log(t) + 1 - x, 0)
    if kind == "kl_div_log_target":
        return -np.exp(t), np.exp(t) * (t + 1 - x)
    if kind == "l1":
        along_x = np.where(x > t, 1, np.where(x < t, -1, np.zeros_like(x)))
    else:
        along_x = 2 * (x - t) if kind == "mse" else np.clip((x - t) / beta, -1, 1)
    return along_x, -along_x


def _divisor(x: np.ndarray, reduction: str) -> int:
    return x.size if reduction == "mean" else len(x) if reduction == "batchmean" else 1


def loss_gradients(dy: np.ndarray, x: np.ndarray, weight: Any, reduction: str) -> np.ndarray:
    """Of each loss, before it is weighted and reduced."""
    return (dy if weight is None else dy * weight) / _divisor(x, reduction)


def _no_losses(x: Any, *others: Any) -> np.ndarray:
    return np.empty(x.shape, x.dtype) if others[-1] == "none" else np.zeros((), x.dtype)


@operator(empty=_no_losses, promotes=True)
def elementwise_loss(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    pos_weight: np.ndarray | None,
    kind: str,
    beta: float,
    reduction: str,
) -> np.ndarray:
    """The loss `y` of `x`. All four arrays have one shape, and a weight that is None is 1.

    With ``t`` the target and ``d = x - t``, each loss is `weight` times this, by `kind`:

    - ``"l1"``: ``abs(d)``.
    - ``"mse"``: ``d * d``.
    - ``"smooth_l1"``: ``d * d / (2 * beta)`` where ``abs(d) < beta``, else ``abs(d) - beta / 2``.
      `beta` is positive. No other kind reads it.
    - ``"bce"``: ``-t * max(log(x), -100) - (1 - t) * max(log(1 - x), -100)``. An `x` that is not
      from 0 to 1 is an error, at the latest in `synchronize`, or else its loss is NaN.
    - ``"bce_with_logits"``: ``(1 - t) * softplus(x) + pos_weight * t * softplus(-x)``, where
      ``softplus(x) = max(x, 0) + log(1 + exp(-abs(x)))``. No other kind has a `pos_weight`.
    - ``"kl_div"``: ``t * (log(t) - x)`` where ``t > 0``, else 0.
    - ``"kl_div_log_target"``: ``exp(t) * (t - x)``.

    If `reduction` is ``"none"``, `y` is the losses. Otherwise it is 0-d: their ``"sum"``, their
    ``"mean"``, or for ``"batchmean"`` their sum divided by ``x.shape[0]``.
    """
    losses = _losses(x, target, pos_weight, kind, beta)
    losses = losses if weight is None else losses * weight
    if reduction == "none":
        return losses
    return pairwise_sum(losses, range(x.ndim)) / _divisor(x, reduction)


@elementwise_loss.gradient(of=("x", "target"))
def elementwise_loss_backward(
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
    """From `dy`, shaped like `y`, give `dx` and `dtarget`, which are shaped like `x`.

    Each is ``dy * weight``, divided as the sum is, times its own of these two slopes:

    - ``"l1"``: ``sign(d)``, which is 0 at 0; and minus that.
    - ``"mse"``: ``2 * d``; and minus that.
    - ``"smooth_l1"``: ``clip(d / beta, -1, 1)``; and minus that.
    - ``"bce"``: ``d / max(x * (1 - x), 1e-12)``; and ``log(1 - x) - log(x)``.
    - ``"bce_with_logits"``: ``(1 - t) * sigmoid(x) - pos_weight * t * sigmoid(-x)``; and
      ``pos_weight * softplus(-x) - softplus(x)``.
    - ``"kl_div"``: ``-t``; and ``log(t) + 1 - x``. Both are 0 unless ``t > 0``.
    - ``"kl_div_log_target"``: ``-exp(t)``; and ``exp(t) * (t + 1 - x)``.
    """
    scale = loss_gradients(dy, x, weight, reduction)
    along_x, along_target = slopes(x, target, pos_weight, kind, beta)
    return along_x * scale, along_target * scale if parameter_gradients else None
