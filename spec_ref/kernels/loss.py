"""Losses. ``reduction`` is ``"none"``, ``"sum"`` or ``"mean"``."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum


def _log_softmax(x: np.ndarray) -> np.ndarray:
    shifted = x - x.max(axis=1, keepdims=True)
    return shifted - np.log(pairwise_sum(np.exp(shifted), (1,)))[:, None]


def _total(values: np.ndarray) -> np.ndarray:
    return pairwise_sum(values, range(values.ndim))


def _class_weights(x: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    weight = np.ones_like(x, shape=x.shape[1]) if weight is None else weight
    return weight.reshape((-1, *[1] * (x.ndim - 2)))


def _shares(
    x: np.ndarray, target: np.ndarray, weights: np.ndarray, ignore_index: int, smoothing: float
) -> tuple[np.ndarray, Any, Any]:
    """The share of each class in each loss, which of the losses count, and a mean's divisor."""
    classes = x.shape[1]
    if is_floating(target.dtype):
        return weights * (target * (1 - smoothing) + smoothing / classes), True, x.size // classes
    counts = target.astype(np.int64)[:, None] != ignore_index
    is_target = (target[:, None] == np.arange(classes).reshape(weights.shape)) & counts
    if (strays := target[(counts & ~is_target.any(axis=1, keepdims=True))[:, 0]]).size:
        raise IndexError(f"target has the class {strays[0]}, but there are {classes} classes")
    chosen = np.where(is_target, weights, 0)
    return chosen * (1 - smoothing) + weights * (smoothing / classes), counts, _total(chosen)


def _no_loss(x: Any, target: Any, *settings: Any) -> np.ndarray:
    if (reduction := settings[-1]) == "none":
        return np.empty((x.shape[0], *x.shape[2:]), x.dtype)
    return np.array(np.nan if reduction == "mean" else 0, x.dtype)


@operator(empty=_no_loss)
def cross_entropy(
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> np.ndarray:
    """The loss `y` of the scores `x`, which are ``(N, C, *rest)``.

    `target` is int32 or int64 classes ``(N, *rest)``, or probabilities shaped like `x`. `weight` is
    ``(C,)``, or None for 1. With ``t`` the probabilities, or 1 at the class and 0 elsewhere, class
    ``c`` has ``share = weight[c] * (t[c] * (1 - label_smoothing) + label_smoothing / C)``. A loss
    is the sum of ``-share * log(softmax(x)[c])`` over the classes whose share is not 0. A target of
    the class `ignore_index` has a loss of 0. `reduction` is one of:

    - ``"none"``: `y` is the losses, ``(N, *rest)``.
    - ``"sum"``: `y` is their sum, and 0-d.
    - ``"mean"``: that sum, divided by the sum of ``weight[class]`` over the targets that are not
      ignored; or with probabilities, by the number of losses.

    A class out of range is an error, at the latest in `synchronize`, or else counts as ignored.
    """
    weights = _class_weights(x, weight)
    shares, counts, divisor = _shares(x, target, weights, ignore_index, label_smoothing)
    # A class without a share may be masked by a score of -inf.
    terms = np.where(counts & (shares != 0), shares * -_log_softmax(x), 0)
    losses = pairwise_sum(terms, (1,))
    if reduction == "none":
        return losses
    return _total(losses) / divisor if reduction == "mean" else _total(losses)


@cross_entropy.gradient(of=("x", "target"))
def cross_entropy_backward(
    dy: np.ndarray,
    x: np.ndarray,
    target: np.ndarray,
    weight: np.ndarray | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray | None]:
    """From `dy`, shaped like `y`, give `dx`; and `dtarget`, which only probabilities can need.

    Both are shaped like `x`. With ``g`` the loss's `dy`, divided as the loss is for ``"mean"``:

    - ``dx = g * (softmax(x) * sum(shares) - share)``, or 0 for a target that is ignored.
    - ``dtarget = -g * weight * (1 - label_smoothing) * log(softmax(x))``.
    """
    weights, logarithms = _class_weights(x, weight), _log_softmax(x)
    shares, counts, divisor = _shares(x, target, weights, ignore_index, label_smoothing)
    scale = dy[:, None] if reduction == "none" else dy / divisor if reduction == "mean" else dy
    slopes = np.exp(logarithms) * pairwise_sum(shares, (1,))[:, None] - shares
    dtarget = -logarithms * weights * (1 - label_smoothing) * scale if parameter_gradients else None
    return np.where(counts, slopes * scale, 0), dtarget
