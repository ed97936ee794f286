"""Resampling that reads each tap by itself: for strong shrinking, and for a few very wide rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from spec_ref_numba import simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim, run
from spec_ref_numba.resample_taps import Plan, Taps, identity, product, sum_type
from spec_ref_numba.simd import LANES, LINE_VALUES, load, moved, multiply_add, pointer, splat
from spec_ref_numba.transposing import block_at

# Bicubic's.
MOST_TAPS = 4
SEGMENT_GROUPS = 512
# `resample_rows` could neither share so few rows of this width, nor keep them in the cache.
FEW_ROWS, VERY_WIDE = 16, 2**16


@part
def _segment(
    y: Any,
    width: int,
    groups: Any,
    rows: Any,
    depth: int,
    across: Any,
    taps: int,
    start: Any,
) -> None:
    """Some groups of eight outputs, from `depth` rows. The next output row's are fetched too."""
    x, sources, weights, next_x, next_sources = rows
    columns, factors, pace = across
    for group in groups:
        total, first = start, group * taps * LANES
        for k in range(depth):
            ahead = moved(next_x, next_sources[k])
            if pace:
                at, end = np.int64(columns[first]), columns[first] + pace
                while at < end:
                    simd.prefetch(ahead, at)
                    at += LINE_VALUES
            else:
                for lane in range(LANES):
                    simd.prefetch(ahead, columns[first + lane])
            source, mixed = moved(x, sources[k]), start
            for tap in range(taps):
                at = first + tap * LANES
                mixed = multiply_add(simd.gathered(source, columns, at), load(factors, at), mixed)
            total = multiply_add(mixed, splat(weights[k], simd.element(start)), total)
        simd.put(y, block_at(group * LANES, width), total, width, False)


@kernel
def _resample(
    work: Any,
    xs: Any,
    ys: Any,
    columns: Any,
    factors: Any,
    sources: Any,
    weights: Any,
    plane_size: int,
    pace: int,
    zero: float,
) -> None:
    """An item is a segment of an output row. `sources` are where its rows start in a plane."""
    new, (count, depth) = ys.shape[1], sources.shape
    groups, taps, _ = columns.shape
    start, segments = splat(zero, simd.working_zero(pointer(weights))), -(-groups // SEGMENT_GROUPS)
    across = pointer(columns), pointer(factors), pace
    begin, end = claim(work)
    while begin < end:
        (plane, row), segment = divmod(begin // segments, count), begin % segments
        for _ in range(begin, end):
            next_plane, next_row = (plane, row + 1) if row + 1 < count else (plane + 1, 0)
            rows = (
                moved(pointer(xs), plane * plane_size),
                moved(pointer(sources), row * depth),
                moved(pointer(weights), row * depth),
                moved(pointer(xs), next_plane * plane_size),
                moved(pointer(sources), next_row * depth),
            )
            y, first = moved(pointer(ys), (plane * count + row) * new), segment * SEGMENT_GROUPS
            mine = range(first, min(first + SEGMENT_GROUPS, groups))
            # Loops of one or two turns cost more than their work unless they are unrolled.
            if depth == 1 and taps == 1:
                _segment(y, new, mine, rows, 1, across, 1, start)
            elif depth == 1 and taps == 2:
                _segment(y, new, mine, rows, 1, across, 2, start)
            elif depth == 2 and taps == 2:
                _segment(y, new, mine, rows, 2, across, 2, start)
            else:
                _segment(y, new, mine, rows, depth, across, taps, start)
            segment += 1
            if segment == segments:
                plane, row, segment = next_plane, next_row, 0
        begin, end = claim(work)


def _launch(x: np.ndarray, y: np.ndarray, old: int, new: int, read: int, *tables: Any) -> None:
    """`read` values of the input come into the cache for each row of the output."""
    rows, segments = y.size // new, -(-new // (SEGMENT_GROUPS * LANES))
    operands = x.reshape(-1, old), y.reshape(rows, new)
    run(_resample, rows * segments, rows * read * x.itemsize + y.nbytes, operands, tables)


def _by_group(table: np.ndarray, count: int) -> np.ndarray:
    """By group, tap and lane. The last group overlaps another, or repeats its last output."""
    firsts = np.arange(0, count, LANES).clip(0, max(count - LANES, 0))
    outputs = np.minimum(firsts[:, None] + np.arange(LANES), count - 1)
    return table.reshape(count, -1)[outputs].transpose(0, 2, 1).copy()


def _is_suited(outer: Sequence[Taps], across: Taps) -> bool:
    old, new = across.source_count, across.count
    is_regular = all(
        t.most <= MOST_TAPS and len(t.sources) == t.most * t.count for t in (*outer, across)
    )
    if not is_regular or old >= 2**31:
        return False
    if max(old, new) >= VERY_WIDE and math.prod(t.count for t in outer) <= FEW_ROWS:
        return True
    # Mixing whole rows reads 8 values at once, so it wins where the taps are many.
    taps = max(math.prod(t.most for t in outer), 2) * across.most
    least_step = taps * max(across.most - 1, 1)
    return old >= least_step * new and all(t.count <= t.source_count for t in outer)


def plan(taps: Sequence[Taps], start: float, is_double: bool) -> Plan | None:
    *outer, across = taps
    if not _is_suited(outer, across):
        return None
    old, new = across.source_count, across.count
    down, real = reduce(product, outer, identity(1)), sum_type(taps, is_double)
    columns = _by_group(across.sources.astype(np.int32), new)
    factors = _by_group(across.weights.astype(real), new)
    sources = down.sources.reshape(down.count, -1) * old
    weights = down.weights.reshape(down.count, -1).astype(real)
    # The inputs that a group spans, if it is quicker to fetch them all than to skip some.
    pace = -(-old * LANES // max(new, LANES)) if old <= new * LINE_VALUES else 0
    tables = columns, factors, sources, weights, down.source_count * old, pace, start
    return Plan(_launch, (old, new, down.most * min(old, new * LINE_VALUES), *tables))
