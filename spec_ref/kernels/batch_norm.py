"""Batch normalisation of ``x`` with shape ``(N, C, L)``, each channel over its ``N * L`` values."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum


def _channel_mean(values: np.ndarray) -> np.ndarray:
    return pairwise_sum(values, (0, 2))[:, None] / (values.shape[0] * values.shape[2])


@operator(state=("running_mean", "running_var"), promotes=True)
def batch_norm(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    running_mean: np.ndarray | None,
    running_var: np.ndarray | None,
    momentum: float,
    eps: float,
    training: bool,
) -> tuple[np.ndarray, Any]:
    """Normalise each channel of `x`, which is ``(N, C, L)``, to `y` of that shape and `saved`.

    ``y = (x - mean) / sqrt(variance + eps) * weight + bias``. The other four arrays are ``(C,)``.
    A `weight` of None counts as 1, and a `bias` of None as 0. The two buffers are None together.

    - With `training`, use the mean and the biased variance of the channel's ``n = N * L`` values.
      If there are buffers, update each in place to ``old + momentum * (new - old)``, where the new
      variance is unbiased: times ``n / (n - 1)``.
    - Without it, use `running_mean` and `running_var`, and leave them as they are.
    """
    if training:
        mean = _channel_mean(x)
        variance = _channel_mean(np.square(x - mean))
        if running_mean is not None and running_var is not None:
            count = x.shape[0] * x.shape[2]
            unbiased = variance * (count / (count - 1))
            running_mean[...] = running_mean + momentum * (mean[:, 0] - running_mean)
            running_var[...] = running_var + momentum * (unbiased[:, 0] - running_var)
    else:
        assert running_mean is not None and running_var is not None
        mean, variance = running_mean[:, None], running_var[:, None]

    deviation = np.sqrt(variance + eps)
    normalized = (x - mean) / deviation
    y = normalized.copy() if weight is None else normalized * weight[:, None]
    return (y if bias is None else y + bias[:, None]), (normalized, deviation)


@batch_norm.gradient(of=("x", "weight", "bias"))
def batch_norm_backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    saved: Any,
    training: bool,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give `dx`, shaped like `dy` and `x`; and `dweight` and `dbias`, which are ``(C,)``.

    With ``deviation = sqrt(variance + eps)`` and ``z = (x - mean) / deviation`` as they were in the
    forward call, and sums over the channel's ``n`` values:

    - ``dweight = sum(dy * z)`` and ``dbias = sum(dy)``.
    - With `training`, ``dx = (dy - (dbias + z * dweight) / n) / deviation * weight``.
    - Without it, ``dx = dy / deviation * weight``.
    """
    (normalized, deviation), count = saved, x.shape[0] * x.shape[2]
    dweight, dbias = pairwise_sum(dy * normalized, (0, 2)), pairwise_sum(dy, (0, 2))
    if training:
        # The batch's mean and variance depend on x too.
        dy = dy - (dbias[:, None] + normalized * dweight[:, None]) / count
    dx = dy / deviation
    return (dx if weight is None else dx * weight[:, None]), dweight, dbias
