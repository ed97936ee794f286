"""Resampling of any geometry, as rows along the last axis.

One table mixes whole rows, and so stands for all the other axes at once. That is plain vector work.
A second mixes the values within a row, which takes a permutation for each tap, so it is done on
whichever side has fewer rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from spec_ref_numba import simd, streaming
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim, run
from spec_ref_numba.resample_row_tables import tiles_for, windows_for
from spec_ref_numba.resample_taps import MOST_PLAIN_TAPS, Plan, Taps, identity, product, sum_type
from spec_ref_numba.simd import (
    LANES,
    load,
    moved,
    multiply_add,
    picked,
    pointer,
    splat,
    store,
    write,
)

ROWS_AT_ONCE = 4
ROWS_AHEAD = 2 * ROWS_AT_ONCE
# Small planes are joined until there are this many rows to work on.
FEWEST_ROWS = 16
TILE_BYTES = 24 * 2**10
MOST_JOINED_TAPS = 2**21


@part
def _within_rows(
    target: Any,
    width: int,
    count: int,
    source: Any,
    pitch: int,
    tables: Any,
    start: Any,
    ahead: Any,
) -> None:
    """`count` rows of `width`, from four padded rows that lie `pitch` apart.

    This touches no main memory, so each step also fetches a little of the input from `ahead` on.
    """
    ends, bases, lanes, factors, pace = tables
    for group in range((width + LANES - 1) // LANES):
        a = b = c = d = start
        for step in range(ends[group], ends[group + 1]):
            window, at = moved(source, bases[step]), step * LANES
            factor = load(factors, at)
            simd.prefetch(ahead, step * pace)
            a = multiply_add(picked(load(window, 0), lanes, at), factor, a)
            b = multiply_add(picked(load(window, pitch), lanes, at), factor, b)
            c = multiply_add(picked(load(window, 2 * pitch), lanes, at), factor, c)
            d = multiply_add(picked(load(window, 3 * pitch), lanes, at), factor, d)
        simd.put(target, group * LANES, a, width, False)
        if count > 1:
            simd.put(moved(target, width), group * LANES, b, width, False)
        if count > 2:
            simd.put(moved(target, 2 * width), group * LANES, c, width, False)
        if count > 3:
            simd.put(moved(target, 3 * width), group * LANES, d, width, False)


@part
def mix_rows(
    target: Any,
    width: int,
    source: Any,
    pitch: int,
    rows: Any,
    weights: Any,
    taps: Any,
    start: Any,
    streams: bool,
) -> None:
    """One row, as the weighted sum of those `rows` of `source` that `taps` select."""
    like, at = simd.element(start), 0
    while at + 4 * LANES <= width:
        a = b = c = d = start
        for tap in taps:
            row, weight = moved(source, rows[tap] * pitch + at), splat(weights[tap], like)
            a = multiply_add(load(row, 0), weight, a)
            b = multiply_add(load(row, LANES), weight, b)
            c = multiply_add(load(row, 2 * LANES), weight, c)
            d = multiply_add(load(row, 3 * LANES), weight, d)
        write(target, at, a, streams)
        write(target, at + LANES, b, streams)
        write(target, at + 2 * LANES, c, streams)
        write(target, at + 3 * LANES, d, streams)
        at += 4 * LANES
    while at < width:
        # The last vector overlaps the one before it, which is quicker than a partial store.
        a, place = start, max(min(at, width - LANES), 0)
        for tap in taps:
            row = moved(source, rows[tap] * pitch + place)
            values = load(row, 0) if width >= LANES else simd.load_first(row, 0, width)
            a = multiply_add(values, splat(weights[tap], like), a)
        if width >= LANES:
            write(target, place, a, streams)
        else:
            simd.store_first(target, 0, a, width)
        at += LANES


@part
def _copy_row(target: Any, source: Any, width: int) -> None:
    """`target` is padded."""
    whole = width - width % LANES
    for at in range(0, whole, LANES):
        store(target, at, load(source, at))
    if whole < width:
        store(target, whole, simd.load_first(source, whole, width - whole))


@part
def _padded(width: int) -> int:
    return (width + LANES - 1) // LANES * LANES


@part
def _tables(ends: Any, bases: Any, lanes: Any, factors: Any, fetched: int) -> Any:
    """For `_within_rows`, which is to fetch about this many values in a call."""
    pace = min(fetched // len(bases) + 1, 2 * LANES)
    return pointer(ends), pointer(bases), pointer(lanes), pointer(factors), pace


@kernel
def _narrow(
    work: Any,
    xs: Any,
    ys: Any,
    ends: Any,
    bases: Any,
    lanes: Any,
    factors: Any,
    starts: Any,
    weights: Any,
    zero: float,
    sources: Any,
    source_rows: int,
) -> None:
    """Rows are mixed first, four at a time."""
    old, new, rows, first_tap = xs.shape[1], ys.shape[1], len(starts) - 1, pointer(starts)
    start, pitch = splat(zero, simd.working_zero(pointer(weights))), _padded(old)
    tiles = (rows + ROWS_AT_ONCE - 1) // ROWS_AT_ONCE
    within = _tables(ends, bases, lanes, factors, old * source_rows // tiles)
    scratch = np.zeros(ROWS_AT_ONCE * pitch + LANES, weights.dtype)
    mixed = pointer(scratch)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            block, first = item // tiles, item % tiles * ROWS_AT_ONCE
            x, row = moved(pointer(xs), block * source_rows * old), block * rows + first
            count = min(ROWS_AT_ONCE, rows - first, len(ys) - row)
            for k in range(count):
                taps = range(first_tap[first + k], first_tap[first + k + 1])
                mix_rows(
                    moved(mixed, k * pitch),
                    old,
                    x,
                    old,
                    pointer(sources),
                    pointer(weights),
                    taps,
                    start,
                    False,
                )
            if count > 0:
                # The next row that has not been read, past any that are skipped.
                tap = first_tap[first + count]
                unread = max(sources[max(tap - 1, 0)] + 1, sources[min(tap, len(sources) - 1)])
                ahead = moved(x, unread * old)
                _within_rows(
                    moved(pointer(ys), row * new), new, count, mixed, pitch, within, start, ahead
                )
        begin, end = claim(work)
    simd.keep_alive(scratch)


@kernel
def _widen(
    work: Any,
    xs: Any,
    ys: Any,
    ends: Any,
    bases: Any,
    lanes: Any,
    factors: Any,
    starts: Any,
    weights: Any,
    zero: float,
    slots: Any,
    source_rows: int,
    firsts: Any,
    needed: Any,
    most_needed: int,
    streams: bool,
) -> None:
    """The source rows of a tile are resampled first, into scratch space that stays in the cache."""
    old, new, rows, first_tap = xs.shape[1], ys.shape[1], len(starts) - 1, pointer(starts)
    start, tiles = splat(zero, simd.working_zero(pointer(weights))), len(firsts) - 1
    old_pitch, pitch = _padded(old), _padded(new)
    within = _tables(ends, bases, lanes, factors, ROWS_AT_ONCE * old)
    scratch = np.zeros(most_needed * pitch + ROWS_AT_ONCE * old_pitch + LANES, weights.dtype)
    resampled, copied = pointer(scratch), moved(pointer(scratch), most_needed * pitch)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            block, tile = item // tiles, item % tiles
            first_needed, last_needed = firsts[tile, 1], firsts[tile + 1, 1]
            for entry in range(first_needed, last_needed, ROWS_AT_ONCE):
                count = min(ROWS_AT_ONCE, last_needed - entry)
                for k in range(count):
                    # The last block may have fewer planes than the table covers.
                    row = min(block * source_rows + needed[entry + k], len(xs) - 1)
                    _copy_row(moved(copied, k * old_pitch), moved(pointer(xs), row * old), old)
                target = moved(resampled, (entry - first_needed) * pitch)
                ahead = moved(pointer(xs), (row + ROWS_AHEAD) * old)
                _within_rows(target, pitch, count, copied, old_pitch, within, start, ahead)
            for row in range(firsts[tile, 0], min(firsts[tile + 1, 0], len(ys) - block * rows)):
                y, taps = (
                    moved(pointer(ys), (block * rows + row) * new),
                    range(first_tap[row], first_tap[row + 1]),
                )
                mix_rows(
                    y, new, resampled, pitch, pointer(slots), pointer(weights), taps, start, streams
                )
        begin, end = claim(work)
    simd.keep_alive(scratch)


def _launch(
    x: np.ndarray,
    y: np.ndarray,
    old: int,
    new: int,
    planes: int,
    tiles: int,
    widens: bool,
    *tables: Any,
) -> None:
    """The table of rows covers so many `planes`, in so many `tiles`."""
    items = -(-x.shape[0] * x.shape[1] // planes) * tiles
    rows = x.reshape(-1, old), y.reshape(-1, new)
    if widens:
        streaming.run(_widen, items, x.nbytes + y.nbytes, rows, tables, y, new)
    else:
        run(_narrow, items, x.nbytes + y.nbytes, rows, tables)


def _joined_if_thin(taps: Sequence[Taps]) -> Sequence[Taps]:
    """Rows of a few values would leave most lanes idle, so the last two axes are taken as one."""
    if len(taps) < 2 or max(taps[-1].source_count, taps[-1].count) > LANES // 2:
        return taps
    *outer, down, across = taps
    is_cheap = len(down.sources) * len(across.sources) <= MOST_JOINED_TAPS
    if is_cheap and down.most * across.most <= MOST_PLAIN_TAPS:
        return [*outer, product(down, across)]
    return taps


def plan(taps: Sequence[Taps], start: float, is_double: bool) -> Plan | None:
    *outer, across = _joined_if_thin(taps)
    before, after = math.prod(t.source_count for t in outer), math.prod(t.count for t in outer)
    planes = -(-FEWEST_ROWS // min(before, after))
    down = reduce(product, outer, identity(planes))
    if (real := sum_type((down, across), is_double)) is None:
        return None
    widths = across.source_count, across.count
    common = *windows_for(across, real), down.starts, down.weights.astype(real), start
    if before >= after:
        tiles = -(-planes * after // ROWS_AT_ONCE)
        tables = (*common, down.sources, down.source_count)
        return Plan(_launch, (*widths, planes, tiles, False, *tables))

    fitting = TILE_BYTES // (len(across.starts) * real.itemsize)
    capacity = min(max(fitting // ROWS_AT_ONCE, 4) * ROWS_AT_ONCE, 64)
    firsts, needed, slots = tiles_for(down.starts, down.sources, down.source_count, capacity)
    most_needed = int(np.diff(firsts[:, 1]).max())
    tables = (*common, slots, down.source_count, firsts, needed, most_needed)
    return Plan(_launch, (*widths, planes, len(firsts) - 1, True, *tables))
