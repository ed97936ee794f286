"""Resampling of one long axis, in segments that threads share.

Tables would be several times the size of a row, so a segment's taps are worked out when it is
reached.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.resample import Axis
from spec_ref_numba import simd, streaming
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import Kernel, kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.resample_line_taps import (
    AREA,
    BLOCK,
    LINEAR,
    Geometry,
    fill,
    geometry_of,
    outputs_before,
)
from spec_ref_numba.resample_taps import MOST_PLAIN_TAPS, Plan
from spec_ref_numba.simd import LANES, gathered, load, moved, multiply_add, pointer, splat

SHORTEST = 4096
# Many rows share the cost of tables, which are quicker until they outgrow the cache.
FEW_ROWS, SHORTEST_OF_MANY = 8, 2**18
# Means of this many values are worth a vector loop in a row of any length.
SHORTEST_WINDOW = 24
# The inputs of a segment of the gradient, at most.
MOST_INPUTS = 4096
# The values in a plain running sum, of which each lane has a sixteenth.
RUN = 256


@part
def _weighted_sum(x: Any, count: int, weight: Any) -> float:
    at, a = 0, splat(0.0, simd.element(weight))
    b = a
    while at + 2 * LANES <= count:
        a = multiply_add(load(x, at), weight, a)
        b = multiply_add(load(x, at + LANES), weight, b)
        at += 2 * LANES
    if at + LANES < count:
        b = multiply_add(load(x, at), weight, b)
        at += LANES
    return simd.total(multiply_add(simd.load_first(x, at, count - at), weight, a + b))


@part
def _long_mean(x: Any, count: int, like: Any) -> float:
    """Within a run the weight is a power of two, which is exact and keeps the sum in range."""
    total, lost, weight, share = 0.0, 0.0, splat(1 / RUN, like), RUN / count
    for start in range(0, count, RUN):
        term = _weighted_sum(moved(x, start), min(RUN, count - start), weight)
        total, lost = added(total, lost, term * share)
    return settled(total, lost)


@part
def _fetch(x: Any, places: Any, at: int, lanes_per_line: int) -> None:
    lane = 0
    while lane < LANES:
        simd.prefetch(x, places[at + lane])
        lane += lanes_per_line


@kernel
def _forward(
    work: Any, xs: Any, ys: Any, geometry: Geometry, span: int, like: Any, streams: bool
) -> None:
    """An item is `span` outputs of one row. Rows vary first, since they share the taps."""
    (rows, old), new, rule, filled = xs.shape, ys.shape[1], geometry[0], -1
    held, weights = np.empty(2 * BLOCK, np.int32), np.full(2 * BLOCK, like)
    places, factors = pointer(held), pointer(weights)
    zero, step = splat(0.0, like), geometry[3]
    lanes_per_line = max(int(simd.LINE_VALUES / step), 1)
    begin, end = claim(work)
    while begin < end:
        segment, row = divmod(begin, rows)
        for _ in range(begin, end):
            start, count = segment * span, min(span, new - segment * span)
            if filled != segment:
                fill(held, weights, start, count, geometry)
                filled = segment
            x, y = moved(pointer(xs), row * old), moved(pointer(ys), row * new + start)
            # What the next item reads at the same point, which is fetched meanwhile.
            ahead = moved(x, old if row + 1 < rows else int(span * step) - row * old)
            if rule == AREA:
                for k in range(count):
                    window, size = moved(x, places[k]), places[BLOCK + k] - places[k] + 1
                    if size <= RUN:
                        mean = _weighted_sum(window, size, splat(factors[k], like))
                    else:
                        mean = _long_mean(window, size, like)
                    simd.store_number(y, k, mean)
            elif rule >= LINEAR:
                for at in range(0, count, LANES):
                    _fetch(ahead, places, at, lanes_per_line)
                    values = multiply_add(gathered(x, places, at), load(factors, at), zero)
                    high = gathered(x, places, BLOCK + at)
                    values = multiply_add(high, load(factors, BLOCK + at), values)
                    simd.put(y, at, values, count, streams)
            else:
                for at in range(0, count, LANES):
                    _fetch(ahead, places, at, lanes_per_line)
                    simd.put(y, at, gathered(x, places, at), count, streams)
            segment, row = (segment, row + 1) if row + 1 < rows else (segment + 1, 0)
        begin, end = claim(work)
    simd.keep_alive(held)
    simd.keep_alive(weights)


@part
def _scatter_one(by_input: Any, g: Any, k: int, rule: int, places: Any, weights: Any) -> None:
    value = simd.rounded(simd.number_at(g, k), simd.working_zero(weights))
    if rule >= LINEAR:
        by_input[places[k]] += value * weights[k]
        by_input[places[BLOCK + k]] += value * weights[BLOCK + k]
    else:
        by_input[places[k]] += value


@part
def _spread(
    by_input: Any, start: int, end: int, g: Any, outputs: int, places: Any, weights: Any
) -> None:
    """For `AREA`, where a window shares at most its first input, with the one before.

    Each is written in whole vectors, and the next overwrites the excess.
    """
    like = simd.working_zero(by_input)
    before, last = like, -1
    for k in range(outputs):
        term = simd.rounded(simd.number_at(g, k), like) * weights[k] + like
        first = max(places[k], start)
        shared = term + (before if first == last else like)
        before, last, at = term, places[BLOCK + k], first
        while at <= min(last, end - 1):
            simd.store(by_input, at, splat(term, like))
            at += LANES
        by_input[first] = shared


@part
def _scatter(by_input: Any, g: Any, outputs: int, rule: int, places: Any, weights: Any) -> None:
    like = simd.working_zero(by_input)
    whole = outputs - outputs % LANES
    for at in range(0, whole, LANES):
        # Additions to one place would wait for each other, so eight are made as one.
        last = at + LANES - 1
        if places[at] != places[last] or (
            rule >= LINEAR and places[BLOCK + at] != places[BLOCK + last]
        ):
            for k in range(LANES):
                _scatter_one(by_input, g, at + k, rule, places, weights)
        elif rule >= LINEAR:
            by_input[places[at]] += simd.total(load(g, at) * load(weights, at))
            by_input[places[BLOCK + at]] += simd.total(load(g, at) * load(weights, BLOCK + at))
        else:
            by_input[places[at]] += simd.total(splat(0.0, like) + load(g, at))
    for k in range(whole, outputs):
        _scatter_one(by_input, g, k, rule, places, weights)


@part
def _copy_last(target: Any, source: Any, count: int) -> None:
    """A vector that overlaps the one before it is quicker than a partial store."""
    if count >= LANES:
        simd.store(target, count - LANES, load(source, count - LANES))
    else:
        simd.store_first(target, 0, load(source, 0), count)


@kernel
def _backward(
    work: Any, dys: Any, dxs: Any, geometry: Geometry, span: int, like: Any, streams: bool
) -> None:
    """An item is `span` inputs of one row, so each sum is made by one thread, in order."""
    (rows, old), new, rule = dxs.shape, dys.shape[1], geometry[0]
    held, weights = np.empty(2 * BLOCK, np.int32), np.full(2 * BLOCK, like)
    # Taps just outside a segment land in spare places on each side.
    scratch = np.full(span + 3 * LANES, like)
    totals, zero = moved(pointer(scratch), LANES), splat(0.0, like)
    places, factors = pointer(held), pointer(weights)
    found, filled, low, high = -1, -1, 0, 0
    begin, end = claim(work)
    while begin < end:
        segment, row = divmod(begin, rows)
        for _ in range(begin, end):
            start, count = segment * span, min(span, old - segment * span)
            if found != segment:
                low = outputs_before(start, 1, geometry)
                high = outputs_before(start + count, 0, geometry)
                found, filled = segment, -1
            by_input = moved(totals, -start)
            for first in range(low, high, BLOCK):
                outputs, g = min(BLOCK, high - first), moved(pointer(dys), row * new + first)
                if filled != first:
                    fill(held, weights, first, outputs, geometry)
                    filled = first
                if rule == AREA:
                    _spread(by_input, start, start + count, g, outputs, places, factors)
                else:
                    _scatter(by_input, g, outputs, rule, places, factors)
            dx, whole = moved(pointer(dxs), row * old + start), count - count % LANES
            if whole < count:
                _copy_last(dx, totals, count)
            for at in range(0, whole, LANES):
                simd.write(dx, at, load(totals, at), streams)
                simd.store(totals, at, zero)
            simd.store(totals, whole, zero)
            segment, row = (segment, row + 1) if row + 1 < rows else (segment + 1, 0)
        begin, end = claim(work)
    simd.keep_alive(held)
    simd.keep_alive(weights)
    simd.keep_alive(scratch)


def _launch(
    x: np.ndarray,
    y: np.ndarray,
    function: Kernel,
    geometry: Geometry,
    span: int,
    like: np.floating,
    read: int,
) -> None:
    """`like` is 0 in the type of the sums. `read` values of each row come into the cache."""
    rows = x.shape[0] * x.shape[1]
    operands, length = (x.reshape(rows, -1), y.reshape(rows, -1)), y.size // rows
    items, moved_bytes = rows * -(-length // span), rows * read * x.itemsize + y.nbytes
    row = length if rows > 1 else span
    streaming.run(function, items, moved_bytes, operands, (geometry, span, like), y, row)


def plan(axes: tuple[Axis, ...], transposed: bool, is_double: bool, is_few: bool) -> Plan | None:
    if len(axes) > 1 or (geometry := geometry_of(axes[0])) is None:
        return None
    _, source, target, *_ = axes[0]
    is_mean = geometry[0] == AREA
    is_long = max(source, target) >= (SHORTEST if is_few else SHORTEST_OF_MANY)
    if not is_long and not (is_mean and source >= SHORTEST_WINDOW * target):
        return None
    # A gradient sums at most about four taps for each unit of the factor.
    has_long_sums = transposed and 4 * target > source * MOST_PLAIN_TAPS
    if has_long_sums and is_double:
        return None
    like = np.float64(0) if has_long_sums or is_double else np.float32(0)
    if transposed:
        # A little under a block of outputs, so that rows share their taps and `_spread` sees all.
        span, read = min((BLOCK - 64) * source // target, MOST_INPUTS), target
    elif is_mean:
        span, read = min(4 * MOST_INPUTS * target // source, BLOCK), source
    else:
        span, read = BLOCK, min(source, simd.LINE_VALUES * target)
    # Whole lines of the cache keep streamed stores aligned. Less than a vector is never streamed.
    span = span // 32 * 32 or min(max(span, 1), LANES - 1)
    return Plan(_launch, (_backward if transposed else _forward, geometry, span, like, read))
