"""Convolution at a stride of 1 without unfolding: one matrix product for each tap.

A band of padded rows is turned, so that each position has its channels side by side. A tap's
operand is then that matrix from some row on. The results at the padding are made too, and dropped.
Arrays are shaped as in `products`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba import copying
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import THREADS, claim
from spec_ref_numba.simd import LANES, keep_alive, moved, pointer
from spec_ref_numba.transposing import turn
from spec_ref_numba.windows import blas
from spec_ref_numba.windows.staging import copy_rows, fill
from spec_ref_numba.windows.tiles import Geometry, Span, even_share

# BLAS packs a tap's weights for each band, so a band needs about so many positions.
POSITIONS, FEWEST_POSITIONS = 900, 400
# With fewer, a product is mostly overhead. With more, unfolding costs little beside it.
FEWEST_CHANNELS, MOST_CHANNELS = 32, 256
# These bound the dropped share of a row, and the scratch.
MOST_DROPPED, MOST_MARGIN = 1 / 12, 4096


def _reach(span: Span) -> int:
    return span.dilation * (span.taps - 1)


def suits(geometry: Geometry, channels: int, filters: int) -> bool:
    deep, down, along = geometry
    pitch = along.outputs + _reach(along)
    return (
        deep == Span()
        and down.stride == along.stride == 1
        and down.taps * along.taps > 1
        and FEWEST_CHANNELS <= min(channels, filters) <= max(channels, filters) <= MOST_CHANNELS
        and down.outputs * along.outputs >= FEWEST_POSITIONS
        and along.before >= 0
        and min(along.inputs, along.outputs, pitch - along.before) >= LANES
        and _reach(along) <= MOST_DROPPED * along.outputs
        and pitch * (_reach(down) + 1) <= MOST_MARGIN
    )


@kernel
def _convolve(
    work: Any, y: Any, x: Any, weight: Any, bias: Any, spans: Any, band: int, routines: Any
) -> None:
    """`weight` is ``(groups, taps, filters * channels)``. An item is a band of one sample."""
    (_, groups, filters, outputs), (_, _, channels, inputs) = y.shape, x.shape
    (height, rows, taps_down, _, gap_down, above), (width, columns, taps, _, gap, before) = spans
    pitch, margin, bands = columns + gap * (taps - 1), gap_down * (taps_down - 1), -(-rows // band)
    turned = np.zeros((band + margin) * pitch * channels, x.dtype)
    sums = np.empty(band * pitch * filters, x.dtype)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            matrix, top = item // bands, item % bands * band
            group, count = matrix % groups, min(band, rows - top)
            for row in range(count + margin):
                target = moved(pointer(turned), (row * pitch + before) * channels)
                used, source = min(width, pitch - before), top + row - above
                if 0 <= source < height:
                    planes = moved(pointer(x), matrix * channels * inputs + source * width)
                    turn(target, channels, planes, inputs, channels, used)
                else:
                    fill(target, used * channels, 0.0)
            places = (count - 1) * pitch + columns
            copy_rows(
                pointer(sums), filters, moved(pointer(bias), group * filters), 0, places, filters
            )
            for tap in range(taps_down * taps):
                shift = tap // taps * gap_down * pitch + tap % taps * gap
                own = moved(pointer(weight), (group * weight.shape[1] + tap) * weight.shape[2])
                blas.multiply(
                    routines,
                    (places, channels, filters),
                    (moved(pointer(turned), shift * channels), channels, False),
                    (own, channels, True),
                    (pointer(sums), filters, True),
                )
            for row in range(count):
                planes = moved(pointer(y), matrix * filters * outputs + (top + row) * columns)
                found = moved(pointer(sums), row * pitch * filters)
                turn(planes, outputs, found, filters, columns, filters)
        begin, end = claim(work)
    keep_alive((turned, sums))


def convolve_into(
    y: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> None:
    _, down, along = geometry
    (samples, groups), bands = y.shape[:2], -(-y.shape[3] // POSITIONS)
    if samples * groups % THREADS:
        bands += -bands % THREADS
    band = even_share(down.outputs, bands)
    by_tap = copying.dense(weight.reshape(groups, -1, down.taps * along.taps).swapaxes(1, 2))
    items, spans = samples * groups * -(-down.outputs // band), (tuple(down), tuple(along))
    blas.run(_convolve, items, y.size * weight.shape[2], (y, x, by_tap, bias), (spans, band))
