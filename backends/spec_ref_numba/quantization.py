"""The quantisers: one pass, in pieces that do not cross a slice."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.quantization import Scheme, step_sizes
from spec_ref_numba import buffers, simd, streaming
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import LANES, larger, moved, pointer, smaller, splat

PIECE = 2**14


@part
def _quantized(x: Any, step: Any, offset: Any, low: Any, high: Any, restore: bool) -> Any:
    # A true division: a product with 1 / step would move values across ties.
    quotient = x / step
    if simd.element(step) == 0:
        quotient = simd.zeroed_like(quotient, x)
    level = smaller(high, larger(low, simd.nearest_whole(quotient + offset)))
    return (level - offset) * step if restore else level


@kernel
def _quantize(
    work: Any,
    xs: Any,
    ys: Any,
    steps: Any,
    offsets: Any,
    levels: tuple[float, float],
    restore: bool,
    streams: bool,
) -> None:
    length, like = xs.shape[1], simd.working_zero(pointer(xs))
    pieces, low, high = -(-length // PIECE), splat(levels[0], like), splat(levels[1], like)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            row, piece = divmod(item, pieces)
            start, count = row * length + piece * PIECE, min(PIECE, length - piece * PIECE)
            x, y = moved(pointer(xs), start), moved(pointer(ys), start)
            step, offset = splat(steps[row], like), splat(offsets[row], like)
            whole = count // LANES * LANES
            for at in range(0, whole, LANES):
                result = _quantized(simd.load(x, at), step, offset, low, high, restore)
                simd.write(y, at, result, streams)
            if whole < count:
                rest = simd.load_first(x, whole, count - whole)
                result = _quantized(rest, step, offset, low, high, restore)
                simd.store_first(y, whole, result, count - whole)
        begin, end = claim(work)


def forward(
    x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray | None, scheme: Scheme, restore: bool
) -> np.ndarray:
    (slices, length), y = x.shape, buffers.empty(x.shape, x.dtype)
    steps, (low, high) = step_sizes(scale, scheme), scheme.levels
    offsets = np.zeros_like(steps) if zero_point is None else zero_point.astype(steps.dtype)
    settings = steps, offsets, (float(low), float(high)), restore
    items, row = slices * -(-length // PIECE), length if slices > 1 else PIECE
    streaming.run(_quantize, items, 2 * x.nbytes, (x, y), settings, y, row)
    return y
