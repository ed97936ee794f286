"""The observers: one pass for the extremes, then a few numbers' worth of arithmetic."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref.kernels.observer import Observation, quantization_parameters
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.rounding import ieee
from spec_ref_numba import simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim, run
from spec_ref_numba.simd import LANES, larger, load, moved, noting_nan, pointer, smaller

# Not a power of two, or the four streams would compete for the same sets of the cache.
PIECE = 2**17 + 320
# In values. Left to its own prefetching, a Zen 5 reads a tenth slower.
AHEAD = 256


@part
def _extremes(x: Any, count: int) -> tuple[float, float]:
    """Four streams at once keep more reads in flight than one does."""
    like = simd.working_zero(x)
    high = low = simd.splat(simd.number_at(x, 0), like)
    noted, quarter = simd.splat(0.0, like), count // (4 * LANES) * LANES
    for at in range(0, quarter, LANES):
        for stream in range(4):
            simd.prefetch(x, at + stream * quarter + AHEAD)
        a, b = load(x, at), load(x, at + quarter)
        c, d = load(x, at + 2 * quarter), load(x, at + 3 * quarter)
        high = larger(larger(larger(a, b), larger(c, d)), high)
        low = smaller(smaller(smaller(a, b), smaller(c, d)), low)
        noted = noting_nan(noting_nan(noted, a, b), c, d)
    top, bottom, has_nan = -math.inf, math.inf, math.isnan(simd.total(noted))
    for k in range(LANES):
        top, bottom = max(top, simd.lane(high, k)), min(bottom, simd.lane(low, k))
    for at in range(4 * quarter, count):
        value = simd.number_at(x, at)
        top, bottom, has_nan = max(top, value), min(bottom, value), has_nan or math.isnan(value)
    return (math.nan, math.nan) if has_nan else (top, bottom)


@kernel
def _scan(work: Any, xs: Any, found: Any) -> None:
    length, pieces = xs.shape[1], found.shape[2]
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            row, piece = divmod(item, pieces)
            start = moved(pointer(xs), row * length + piece * PIECE)
            extremes = _extremes(start, min(PIECE, length - piece * PIECE))
            found[0, row, piece], found[1, row, piece] = extremes
        begin, end = claim(work)


def _extremes_of_pieces(x: np.ndarray) -> np.ndarray:
    """The maxima and the minima, each of shape ``(slices, pieces)``."""
    slices, length = x.shape
    found = np.empty((2, slices, -(-length // PIECE)))
    run(_scan, found[0].size, x.nbytes, (x,), (found,))
    return found


def of_slices(x: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray]:
    maxima, minima = _extremes_of_pieces(x)
    high, low = maxima.max(axis=1).astype(x.dtype), minima.min(axis=1).astype(x.dtype)
    if scheme.rule != "affine":
        high = np.maximum(np.abs(high), np.abs(low))
    return quantization_parameters(high, low, scheme, ties_to_even=True)


@ieee
def forward(
    x: np.ndarray, step: np.ndarray, high: np.ndarray, low: np.ndarray, observation: Observation
) -> tuple[np.ndarray, np.ndarray]:
    if observation.training and int(step[0]) <= observation.last_step:
        found = _extremes_of_pieces(x.reshape(1, -1))
        kept = float(np.float32(observation.momentum))

        def blended(old: np.ndarray, new: float) -> float:
            return kept * float(old[0]) + (1 - kept) * new if old[0] != 0 else new

        if observation.rule == "affine":
            high[0], low[0] = blended(high, found[0].max()), blended(low, found[1].min())
        else:
            high[0] = low[0] = blended(high, np.abs(found).max())
    return quantization_parameters(high, low, observation)
