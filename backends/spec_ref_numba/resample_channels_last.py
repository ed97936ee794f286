"""Resampling of channels-last arrays, where every step mixes whole runs of channels.

An item is a segment of one output row. The source rows are mixed first, at just the positions that
the segment reads, and then those positions are mixed into each output's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from spec_ref_numba import simd, streaming
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.resample_row_tables import tiles_for
from spec_ref_numba.resample_rows import mix_rows
from spec_ref_numba.resample_taps import Plan, Taps, identity, product, sum_type
from spec_ref_numba.simd import LANES, load, moved, multiply_add, pointer, splat

SEGMENT_BYTES = 32 * 2**10
FEWEST_POSITIONS = 16
# In values. What is fetched further ahead would leave the cache before it is read.
LONGEST_LEAD = 2**16


@part
def _mix_few(
    target: Any,
    width: int,
    source: Any,
    pitch: int,
    taps: Any,
    count: int,
    start: Any,
    streams: bool,
) -> None:
    """`count` is a constant of at most 4, so the taps stay in registers."""
    (places, weights), like = taps, simd.element(start)
    a, b = moved(source, places[0] * pitch), moved(source, places[min(1, count - 1)] * pitch)
    c, d = (
        moved(source, places[min(2, count - 1)] * pitch),
        moved(source, places[count - 1] * pitch),
    )
    p, q = splat(weights[0], like), splat(weights[min(1, count - 1)], like)
    r, s = splat(weights[min(2, count - 1)], like), splat(weights[count - 1], like)
    at, last = 0, width - LANES
    while True:
        total = multiply_add(load(a, at), p, start)
        if count > 1:
            total = multiply_add(load(b, at), q, total)
        if count > 2:
            total = multiply_add(load(c, at), r, total)
        if count > 3:
            total = multiply_add(load(d, at), s, total)
        simd.write(target, at, total, streams)
        if at == last:
            break
        # The last vector overlaps the one before it, which is quicker than a partial store.
        at = min(at + LANES, last)


@part
def _mix(
    target: Any,
    width: int,
    source: Any,
    pitch: int,
    table: Any,
    output: int,
    start: Any,
    streams: bool,
) -> None:
    """One run of values, as the weighted sum of the runs of `source` that `table` names."""
    starts, places, weights = table
    first, count = starts[output], starts[output + 1] - starts[output]
    taps, few = (moved(places, first), moved(weights, first)), count if width >= LANES else 0
    if few == 1:
        _mix_few(target, width, source, pitch, taps, 1, start, streams)
    elif few == 2:
        _mix_few(target, width, source, pitch, taps, 2, start, streams)
    elif few == 4:
        _mix_few(target, width, source, pitch, taps, 4, start, streams)
    else:
        mix_rows(target, width, source, pitch, taps[0], taps[1], range(count), start, streams)


@part
def _across(
    y: Any,
    outputs: Any,
    source: Any,
    channels: int,
    table: Any,
    start: Any,
    fetched: Any,
    streams: bool,
) -> None:
    """Each output also fetches its share of the input that later rows will read."""
    ahead, pace, line = fetched
    for output in outputs:
        at = 0
        while at < pace:
            simd.prefetch(ahead, output * pace + at)
            at += line
        _mix(moved(y, output * channels), channels, source, channels, table, output, start, streams)


@kernel
def _resample(
    work: Any,
    xs: Any,
    ys: Any,
    row_starts: Any,
    rows: Any,
    row_weights: Any,
    starts: Any,
    places: Any,
    factors: Any,
    segments: Any,
    runs: Any,
    most_needed: int,
    lead: int,
    pace: int,
    zero: float,
    streams: bool,
) -> None:
    """A segment has its first output and its first run; a run, its first position and length.

    Without `runs`, an output row has a single source row, which is read where it lies.
    """
    (_, source_rows, old, channels), (_, count, new, _) = xs.shape, ys.shape
    start, pitch = splat(zero, simd.working_zero(pointer(factors))), old * channels
    scratch = np.empty(most_needed * channels + LANES, factors.dtype)
    mixed, tables = pointer(scratch), (pointer(starts), pointer(places), pointer(factors))
    down = pointer(row_starts), pointer(rows), pointer(row_weights)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            line, segment = divmod(item, len(segments) - 1)
            sample, row = divmod(line, count)
            x = moved(pointer(xs), sample * source_rows * pitch)
            y = moved(pointer(ys), line * new * channels)
            fetched = moved(x, lead + row * source_rows * pitch // count), pace, 64 // xs.itemsize
            outputs = range(segments[segment, 0], segments[segment + 1, 0])
            if len(runs) == 0:
                source = moved(x, rows[row] * pitch)
                _across(y, outputs, source, channels, tables, start, fetched, streams)
                continue
            target = mixed
            for run in range(segments[segment, 1], segments[segment + 1, 1]):
                source, width = moved(x, runs[run, 0] * channels), runs[run, 1] * channels
                _mix(target, width, source, pitch, down, row, start, False)
                target = moved(target, width)
            _across(y, outputs, mixed, channels, tables, start, fetched, streams)
        begin, end = claim(work)
    simd.keep_alive(scratch)


def _launch(
    x: np.ndarray, y: np.ndarray, old: int, new: int, channels: int, segments: int, *tables: Any
) -> None:
    operands = x.reshape(len(x), -1, old, channels), y.reshape(len(y), -1, new, channels)
    items = y.size // (new * channels) * segments
    streaming.run(_resample, items, x.nbytes + y.nbytes, operands, tables, y, channels)


def _runs(needed: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first and the length of each run of neighbours in `needed`, and each segment's first."""
    cuts = np.union1d(np.flatnonzero(np.diff(needed) != 1) + 1, firsts)
    return np.stack([needed[cuts[:-1]], np.diff(cuts)], axis=1), cuts.searchsorted(firsts)


def _fetching(down: Taps, across: Taps, channels: int) -> tuple[int, int]:
    """How far ahead to fetch the input, and how many values for each output."""
    pitch, step = across.source_count * channels, down.source_count / down.count
    rows = np.repeat(np.arange(down.count), np.diff(down.starts))
    lead = int((down.sources + 1 - rows * step).max() * pitch)
    skips = any(len(np.unique(taps.sources)) < taps.source_count for taps in (down, across))
    return lead, 0 if skips or lead > LONGEST_LEAD else math.ceil(step * pitch / across.count)


def plan(taps: Sequence[Taps], channels: int, start: float, is_double: bool) -> Plan | None:
    *outer, across = taps
    down = reduce(product, outer, identity(1))
    if (real := sum_type((down, across), is_double)) is None:
        return None
    capacity = max(SEGMENT_BYTES // (channels * real.itemsize), FEWEST_POSITIONS)
    segments, needed, places = tiles_for(
        across.starts, across.sources, across.source_count, capacity
    )
    most_needed = int(np.diff(segments[:, 1]).max())
    runs, segments[:, 1] = _runs(needed, segments[:, 1])
    if (np.diff(down.starts) == 1).all() and (down.weights == 1).all():
        places, runs, most_needed = across.sources, runs[:0], 0
    tables = (
        *(down.starts, down.sources, down.weights.astype(real)),
        *(across.starts, places, across.weights.astype(real)),
        *(segments, runs, most_needed, *_fetching(down, across, channels), start),
    )
    return Plan(_launch, (across.source_count, across.count, channels, len(segments) - 1, *tables))
