"""Instance norm. The layout and the length of a plane alone decide which kernels do it."""

from __future__ import annotations

from types import ModuleType

import numpy as np

from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.rounding import ieee
from spec_ref.kernels.summation import total
from spec_ref_numba import (
    buffers,
    instance_norm_channels_last,
    instance_norm_long,
    instance_norm_medium,
    instance_norm_short,
)

Saved = tuple[np.ndarray, float, bool]
"""Each plane's mean and variance in float64, eps, and whether those statistics were frozen."""

_ABSENT = {dtype: np.empty(0, dtype) for dtype in map(np.dtype, ALL_FLOAT_DTYPES)}


def _optional(parameter: np.ndarray | None, x: np.ndarray) -> np.ndarray:
    """An empty array for None, so that one compiled kernel serves both."""
    return _ABSENT[x.dtype] if parameter is None else parameter


def _prepared(x: np.ndarray) -> tuple[ModuleType, np.ndarray, np.ndarray]:
    """The kernels for `x`, and in their layout an array like it and two numbers for each plane."""
    samples, channels, length = shape = x.shape
    if not x.flags.c_contiguous:
        like = buffers.empty((samples, length, channels), x.dtype).transpose(0, 2, 1)
        pairs = np.empty((2, samples, channels)).transpose(1, 2, 0)
        return instance_norm_channels_last, like, pairs
    kernels: ModuleType = instance_norm_short
    if length > instance_norm_short.LONGEST:
        kernels = (
            instance_norm_medium if length < instance_norm_long.SHORTEST else instance_norm_long
        )
    return kernels, buffers.empty(shape, x.dtype), np.empty((samples, channels, 2))


def forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    eps: float,
    running: RunningStatistics | None,
) -> tuple[np.ndarray, Saved]:
    kernels, y, moments = _prepared(x)
    frozen = running is not None and running.frozen
    if running is not None and frozen:
        moments[..., 0], moments[..., 1] = running.mean, running.variance
    operands = x, y, _optional(weight, x), _optional(bias, x)
    kernels.forward(operands, (moments, eps, frozen))
    if running is not None and not frozen:
        _update(running, moments, x.shape[2])
    return y, (moments, eps, frozen)


def _over_batch(pairs: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A running float64 sum is quicker, and exact enough for a narrower result."""
    return total(pairs, (0,)) if dtype == np.float64 else pairs.sum(axis=0)


@ieee
def _update(running: RunningStatistics, moments: np.ndarray, length: int) -> None:
    batch = _over_batch(moments, running.mean.dtype) / len(moments) * (1, length / (length - 1))
    for buffer, new in zip((running.mean, running.variance), batch.T, strict=True):
        buffer[...] = (1 - running.momentum) * buffer.astype(np.float64) + running.momentum * new


@ieee
def backward(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray | None, saved: Saved
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    moments, eps, frozen = saved
    kernels, dx, terms = _prepared(x)
    operands = dy, x, dx, _optional(weight, x)
    kernels.backward(operands, (moments, terms, eps, frozen))
    dweight, dbias = (sums.astype(x.dtype) for sums in _over_batch(terms, x.dtype).T)
    return dx, dweight, dbias
