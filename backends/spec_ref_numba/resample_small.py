"""Resampling of small planes: 32 at a time, one in each lane.

Scratch space has a row for each value of a plane: the inputs, then the result of each stage. Every
later row is a weighted sum of earlier ones, so one table covers all the axes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from spec_ref_numba import simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim, run
from spec_ref_numba.resample_taps import MOST_PLAIN_TAPS, Plan, Taps, identity, product, sum_type
from spec_ref_numba.simd import LANES, load, moved, multiply_add, pointer, splat, store
from spec_ref_numba.transposing import SPARE, block_at, from_lanes, to_lanes

PLANES = 4 * LANES
MOST_VALUES = 1024
# Rows that are this wide on both sides fill vectors well enough by themselves.
WIDE = 2 * LANES
# Beginning and storing a row takes about as long as this many taps.
ROW_COST = 2


@part
def _fetch(planes: Any, row: int) -> None:
    simd.prefetch(planes, row * PLANES)
    simd.prefetch(planes, row * PLANES + simd.LINE_VALUES)


@part
def _mix(target: Any, values: Any, taps: Any, count: int, start: Any) -> None:
    places, factors = taps
    a = b = c = d = start
    for tap in range(count):
        source, weight = moved(values, places[tap]), splat(factors[tap], simd.element(start))
        a = multiply_add(load(source, 0), weight, a)
        b = multiply_add(load(source, LANES), weight, b)
        c = multiply_add(load(source, 2 * LANES), weight, c)
        d = multiply_add(load(source, 3 * LANES), weight, d)
    store(target, 0, a)
    store(target, LANES, b)
    store(target, 2 * LANES, c)
    store(target, 3 * LANES, d)


@kernel
def _resample(
    work: Any,
    xs: Any,
    ys: Any,
    blocks: Any,
    starts: Any,
    sources: Any,
    weights: Any,
    zero: float,
) -> None:
    """Only those `blocks` of eight inputs that some tap reads are loaded."""
    old, new, rows = xs.shape[1], ys.shape[1], len(starts) - 1
    first_input = max(old, LANES)
    scratch = np.empty((first_input + rows + LANES) * PLANES + SPARE, weights.dtype)
    values, spare = pointer(scratch), moved(pointer(scratch), len(scratch) - SPARE)
    results = moved(values, (first_input + rows - new) * PLANES)
    first_tap, places, factors = pointer(starts), pointer(sources), pointer(weights)
    start = splat(zero, simd.working_zero(factors))
    # Idle lanes must not hold subnormal numbers, which are slow.
    for at in range(0, first_input * PLANES, LANES):
        store(values, at, start)
    begin, end = claim(work)
    while begin < end:
        last = min(end * PLANES, len(xs))
        for first in range(begin * PLANES, last, PLANES):
            groups = range(first, min(first + PLANES, last), LANES)
            for p in groups:
                x, lanes = moved(pointer(xs), p * old), moved(values, p - first)
                for block in range(len(blocks)):
                    at = block_at(blocks[block] * LANES, old)
                    to_lanes(lanes, PLANES, x, old, at, (len(xs) - p) * old, spare)
            next_x = moved(pointer(xs), (first + PLANES) * old)
            y = moved(pointer(ys), first * new)
            for row in range(rows):
                # Nothing here touches main memory, so what comes next is fetched meanwhile.
                if row < old:
                    _fetch(next_x, row)
                if row < new:
                    _fetch(y, row)
                tap, target = first_tap[row], moved(values, (first_input + row) * PLANES)
                taps, count = (moved(places, tap), moved(factors, tap)), first_tap[row + 1] - tap
                # A loop of one or two turns costs more than its work unless it is unrolled.
                if count == 1:
                    _mix(target, values, taps, 1, start)
                elif count == 2:
                    _mix(target, values, taps, 2, start)
                else:
                    _mix(target, values, taps, count, start)
            for p in groups:
                y, lanes = moved(pointer(ys), p * new), moved(results, p - first)
                from_lanes(y, new, lanes, PLANES, (last - p) * new, spare)
        begin, end = claim(work)
    simd.keep_alive(scratch)


def _launch(x: np.ndarray, y: np.ndarray, *tables: Any) -> None:
    planes = x.shape[0] * x.shape[1]
    operands = x.reshape(planes, -1), y.reshape(planes, -1)
    run(_resample, -(-planes // PLANES), x.nbytes + y.nbytes, operands, tables)


def _stages(taps: Sequence[Taps]) -> list[Taps]:
    """An axis at a time, first the one that shrinks most; or all at once, if that is less work."""
    lengths, stages = [t.source_count for t in taps], []
    for axis in sorted(range(len(taps)), key=lambda k: taps[k].count / taps[k].source_count):
        before, after = (identity(math.prod(n)) for n in (lengths[:axis], lengths[axis + 1 :]))
        stages.append(product(product(before, taps[axis]), after))
        lengths[axis] = taps[axis].count
    apart = sum(len(stage.sources) + ROW_COST * stage.count for stage in stages)
    together = math.prod(len(t.sources) for t in taps) + ROW_COST * stages[-1].count
    if together < apart and math.prod(t.most for t in taps) <= MOST_PLAIN_TAPS:
        return [reduce(product, taps)]
    return stages


def plan(taps: Sequence[Taps], start: float, is_double: bool) -> Plan | None:
    old, new = math.prod(t.source_count for t in taps), math.prod(t.count for t in taps)
    is_small = max(old, new) <= MOST_VALUES and min(taps[-1].source_count, taps[-1].count) < WIDE
    if not is_small or (real := sum_type(taps, is_double)) is None:
        return None
    stages = _stages(taps)
    firsts = np.cumsum([0, max(old, LANES), *(stage.count for stage in stages)])
    counts = np.concatenate([[0], *(np.diff(stage.starts) for stage in stages)])
    sources = np.concatenate([s.sources + first for s, first in zip(stages, firsts, strict=False)])
    weights = np.concatenate([stage.weights for stage in stages]).astype(real)
    blocks = np.unique(stages[0].sources // LANES)
    return Plan(_launch, (blocks, counts.cumsum(), sources * PLANES, weights, start))
