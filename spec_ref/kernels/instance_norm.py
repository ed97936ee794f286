"""Instance normalisation of ``x`` with shape ``(N, C, L)``. A *plane* is one ``x[n, c]``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.rounding import ieee, wide
from spec_ref.kernels.summation import total


@dataclass(frozen=True)
class RunningStatistics:
    """A norm's buffers. Both are contiguous ``(C,)``, in the dtype of `x`."""

    mean: Any
    """The running mean."""
    variance: Any
    """The running variance."""
    momentum: float
    """The weight of the new batch in an update."""
    frozen: bool
    """Normalise by the buffers, and leave them as they are. Otherwise update them in place."""


class Statistics(NamedTuple):
    """What the forward pass leaves for the backward pass."""

    normalized: np.ndarray
    deviation: np.ndarray
    frozen: bool


def moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each plane's mean, the plane less that mean, and its biased variance."""
    # Measuring again from a rough mean makes a constant plane centre to exactly zero.
    rough = (x / x.shape[-1]).sum(axis=-1, keepdims=True)
    origin = np.where(np.isfinite(rough), rough, 0.0)
    offset = (x - origin).mean(axis=-1, keepdims=True)
    centred = (x - origin) - offset
    return origin + offset, centred, np.square(centred).mean(axis=-1, keepdims=True)


@ieee
def forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    eps: float,
    running: RunningStatistics | None = None,
) -> tuple[np.ndarray, Statistics]:
    frozen = running is not None and running.frozen
    if running is not None and frozen:
        centred = wide(x) - wide(running.mean)[:, None]
        variance = wide(running.variance)[:, None]
    else:
        mean, centred, variance = moments(wide(x))
        if running is not None:
            length = x.shape[-1]
            _blend(running.mean, mean, running.momentum)
            _blend(running.variance, variance * length / (length - 1), running.momentum)

    deviation = np.sqrt(variance + eps)
    y = normalized = centred / deviation
    if weight is not None:
        y = y * wide(weight)[:, None]
    if bias is not None:
        y = y + wide(bias)[:, None]
    return y.astype(x.dtype), Statistics(normalized, deviation, frozen)


def _blend(buffer: np.ndarray, per_plane: np.ndarray, momentum: float) -> None:
    mean = total(per_plane, (0, 2)) / len(per_plane)
    buffer[...] = (1 - momentum) * wide(buffer) + momentum * mean


@ieee
def backward(
    dy: np.ndarray, weight: np.ndarray | None, statistics: Statistics
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of ``x``, ``weight`` and ``bias``."""
    normalized, deviation, frozen = statistics
    g = wide(dy)
    h = g if weight is None else g * wide(weight)[:, None]
    if not frozen:
        # The plane's own mean and variance depend on x too.
        along_mean = h.mean(axis=-1, keepdims=True)
        along_variance = normalized * (h * normalized).mean(axis=-1, keepdims=True)
        h = h - along_mean - along_variance
    dx = h / deviation
    dweight = total(g * normalized, (0, 2))
    dbias = total(g, (0, 2))
    return dx.astype(dy.dtype), dweight.astype(dy.dtype), dbias.astype(dy.dtype)


@operator(
    "instance_norm",
    sharding="rows",
    state=("running.mean", "running.variance"),
    promotes=True,
    rounds_itself=True,
)
def instance_norm_forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    eps: float,
    running: RunningStatistics | None,
) -> tuple[np.ndarray, Any]:
    """Normalise each plane of `x`, which is ``(N, C, L)``, to `y` of that shape and `saved`.

    ``y = (x - mean) / sqrt(variance + eps) * weight + bias``, by the mean and the biased variance
    of the plane ``x[n, c]``. Take the variance about the mean: one pass over the values and their
    squares cancels. `weight` and `bias` are ``(C,)``, or None for 1 and for 0.

    - If `running` is None, that is all.
    - If it is frozen, use its mean and variance for the channel instead of the plane's.
    - Otherwise also update each buffer in place to ``(1 - momentum) * old + momentum * new``. Here
      ``new`` is the average over the ``N`` samples of the planes' means, or of their variances
      times ``L / (L - 1)``.
    """
    return forward(x, weight, bias, eps, running)


@instance_norm_forward.gradient(of=("x", "weight", "bias"))
def instance_norm_backward(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray | None, saved: Any, parameter_gradients: bool
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Give `dx`, shaped like `dy` and `x`; and `dweight` and `dbias`, which are ``(C,)``.

    With ``deviation = sqrt(variance + eps)`` and ``z = (x - mean) / deviation`` as they were in the
    forward call, which must leave in `saved` what is needed of them:

    - ``dweight = sum(dy * z)`` and ``dbias = sum(dy)``, over all planes of the channel.
    - ``dx = (dy - mean(dy) - z * mean(dy * z)) / deviation * weight``, with means over the plane.
    - If the statistics were frozen, ``dx = dy / deviation * weight`` instead.
    """
    return backward(dy, weight, saved)
