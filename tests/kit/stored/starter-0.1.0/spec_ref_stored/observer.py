"""MovingAverageMinMaxObserver (`observe`), and its companion MinMaxObserver (`observe_slices`)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme

Pair = tuple[np.ndarray, np.ndarray]

# A piece this long is still in the cache when it is read for its minimum.
ELEMENTS_AT_ONCE = 2**16


def extremes(rows: np.ndarray, rule: str) -> Pair:
    """What each row's high and low follow. NumPy's max and min let a NaN win, as is due."""
    pieces = np.array_split(rows, rows.size // ELEMENTS_AT_ONCE + 1, axis=1)
    found = np.array([(piece.max(axis=1), piece.min(axis=1)) for piece in pieces if piece.size])
    if rule == "affine":
        return found.max(axis=(0, 1)), found.min(axis=(0, 1))
    return (np.abs(found).max(axis=(0, 1)),) * 2


def parameters(
    high: np.ndarray, low: np.ndarray, scheme: Scheme, rounded: Callable[[np.ndarray], np.ndarray]
) -> Pair:
    top, zeros = high.astype(np.float64), np.zeros_like(high)
    if scheme.rule == "cambricon":
        exponent = np.where(np.isfinite(top) & (top > 0), np.frexp(top)[1] - 1, np.log2(top))
        return (exponent - (scheme.bits - 2)).astype(high.dtype), zeros
    if scheme.rule == "symmetric":
        return (top / (2 ** (scheme.bits - 1) - 1)).astype(high.dtype), zeros
    scale = ((top - low) / (2**scheme.bits - 1)).astype(high.dtype)
    steps = np.divide(low, scale, dtype=np.promote_types(low.dtype, np.float32))
    return scale, np.where(scale == 0, 0, -rounded(steps)).astype(high.dtype)


def half_away_from_zero(values: np.ndarray) -> np.ndarray:
    return np.trunc(values.astype(np.float64) + np.copysign(0.5, values))


def observe(
    x: np.ndarray,
    step: np.ndarray,
    moving_max: np.ndarray,
    moving_min: np.ndarray,
    observation: Observation,
) -> Pair:
    if observation.training and int(step[0]) <= observation.last_step:
        kept, buffers = float(np.float32(observation.momentum)), (moving_max, moving_min)
        for buffer, new in zip(buffers, extremes(x.reshape(1, -1), observation.rule), strict=True):
            blend = kept * buffer.astype(np.float64) + (1 - kept) * new.astype(np.float64)
            buffer[...] = np.where(buffer == 0, new, blend)
        if observation.rule != "affine":
            moving_min[...] = moving_max
    return parameters(moving_max, moving_min, observation, half_away_from_zero)


def observe_slices(x: np.ndarray, scheme: Scheme) -> Pair:
    return parameters(*extremes(x, scheme.rule), scheme, np.rint)
