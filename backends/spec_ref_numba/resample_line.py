"""Resampling of one long axis, in segments that threads share.

Tables would be several times the size of a row, so each segment's taps are worked out when it is
reached, in float64. They are the same as those of `spec_ref.kernels.resample`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.resample import Axis
from spec_ref_numba import simd, streaming
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import Kernel, kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.resample_taps import MOST_PLAIN_TAPS, Plan
from spec_ref_numba.simd import LANES, gathered, load, moved, multiply_add, pointer, splat

NEAREST_BY_SIZE, NEAREST_BY_STEP, LINEAR, LINEAR_ALIGNED, AREA = range(5)
SHORTEST = 4096
# A mean of a whole row is worth a vector loop much sooner.
SHORTEST_POOLED = 65
# The outputs whose taps are held at once, and the inputs of a segment at most.
BLOCK, MOST_INPUTS = 2048, 4096
# The values in a plain running sum.
RUN = 512

Geometry = tuple[int, float, float, float]
"""The rule, the source's and the target's lengths, and the step."""


@part
def _taps(rule: int, j: float, geometry: Geometry) -> tuple[float, float, float, float]:
    """The first and last inputs of output `j`, and their weights. In `AREA` all have the first."""
    _, source, target, step = geometry
    # Half a unit keeps the quotients from whole numbers, so a product with this is exact enough.
    inverse = 1 / target
    if rule == NEAREST_BY_SIZE:
        first = np.floor((j * source + 0.5) * inverse)
        return first, first, 1.0, 1.0
    if rule == NEAREST_BY_STEP:
        first = min(np.float64(np.floor(np.float32(j * step))), source - 1)
        return first, first, 1.0, 1.0
    if rule == AREA:
        first = np.floor((j * source + 0.5) * inverse)
        last = np.floor(((j + 1) * source - 0.5) * inverse)
        return first, last, 1 / (last - first + 1), 0.0
    if rule == LINEAR:
        position = max((j + 0.5) * step - 0.5, 0.0)
    else:
        position = j * (source - 1) / max(target - 1, 1.0)
    first = np.floor(position)
    low, high = 1 - (position - first), 1 - (first + 1 - position)
    return min(first, source - 1), min(first + 1, source - 1), low, high


@part
def _fill_by(rule: int, places: Any, weights: Any, start: int, count: int, geometry: Any) -> None:
    """The last output is repeated to fill a vector. Only int32 converts to and from vectors."""
    for k in range((count + LANES - 1) // LANES * LANES):
        j = min(start + np.float64(np.int32(k)), geometry[2] - 1)
        first, last, low, high = _taps(rule, j, geometry)
        places[k] = np.int32(first)
        if rule >= LINEAR:
            places[BLOCK + k], weights[k], weights[BLOCK + k] = np.int32(last), low, high


@kernel
def _fill(places: Any, weights: Any, start: int, count: int, geometry: Geometry) -> None:
    """Each rule gets a loop of its own, so that it is vectorised."""
    rule, to, by = geometry[0], pointer(places), pointer(weights)
    if rule == NEAREST_BY_SIZE:
        _fill_by(NEAREST_BY_SIZE, to, by, start, count, geometry)
    elif rule == NEAREST_BY_STEP:
        _fill_by(NEAREST_BY_STEP, to, by, start, count, geometry)
    elif rule == LINEAR:
        _fill_by(LINEAR, to, by, start, count, geometry)
    elif rule == LINEAR_ALIGNED:
        _fill_by(LINEAR_ALIGNED, to, by, start, count, geometry)
    else:
        _fill_by(AREA, to, by, start, count, geometry)


@part
def _mean(x: Any, count: int) -> float:
    zero, weight = splat(0.0, 0.0), splat(1 / count, 0.0)
    if count <= LANES:
        return simd.total(multiply_add(simd.load_first(x, 0, count), weight, zero))
    quarter, fourfold = splat(0.25, simd.working_zero(x)), splat(4 / count, 0.0)
    total = lost = 0.0
    for start in range(0, count, RUN):
        at, end, a = start, min(start + RUN, count), zero
        while at + 4 * LANES <= end:
            # Widening is slow, so four vectors are added first, in quarters that cannot overflow.
            one = multiply_add(load(x, at), quarter, load(x, at + LANES) * quarter)
            two = multiply_add(load(x, at + 2 * LANES), quarter, load(x, at + 3 * LANES) * quarter)
            a = multiply_add(one + two, fourfold, a)
            at += 4 * LANES
        while at < end:
            a = multiply_add(simd.load_first(x, at, min(end - at, LANES)), weight, a)
            at += LANES
        total, lost = added(total, lost, simd.total(a))
    return settled(total, lost)


@kernel
def _forward(
    work: Any, xs: Any, ys: Any, geometry: Geometry, span: int, like: Any, streams: bool
) -> None:
    """An item is `span` outputs of one row. Rows vary first, since they share the taps."""
    (rows, old), new, rule, filled = xs.shape, ys.shape[1], geometry[0], -1
    held, weights = np.empty(2 * BLOCK, np.int32), np.full(2 * BLOCK, like)
    places, factors = pointer(held), pointer(weights)
    zero = splat(0.0, like)
    begin, end = claim(work)
    while begin < end:
        segment, row = divmod(begin, rows)
        for _ in range(begin, end):
            start, count = segment * span, min(span, new - segment * span)
            if filled != segment:
                _fill(held, weights, start, count, geometry)
                filled = segment
            x, y = moved(pointer(xs), row * old), moved(pointer(ys), row * new + start)
            if rule == AREA:
                for k in range(count):
                    factors[k] = _mean(moved(x, places[k]), places[BLOCK + k] - places[k] + 1)
            for at in range(0, count, LANES):
                if rule == AREA:
                    values = load(factors, at)
                elif rule >= LINEAR:
                    values = multiply_add(gathered(x, places, at), load(factors, at), zero)
                    high = gathered(x, places, BLOCK + at)
                    values = multiply_add(high, load(factors, BLOCK + at), values)
                else:
                    values = gathered(x, places, at)
                simd.put(y, at, values, count, streams)
            segment, row = (segment, row + 1) if row + 1 < rows else (segment + 1, 0)
        begin, end = claim(work)
    simd.keep_alive(held)
    simd.keep_alive(weights)


@part
def _outputs_before(place: int, tap: int, geometry: Geometry) -> int:
    """How many have their first (0) or last (1) tap before the input `place`."""
    rule, _, target, step = geometry
    # A bisection, whose first two probes are likely to enclose the answer closely.
    low, high, guess = 0, int(target), int((place - 3) / step) - 1
    while low < high:
        middle = guess if low <= guess < high else (low + high) // 2
        if _taps(rule, np.float64(middle), geometry)[tap] < place:
            low = middle + 1
        else:
            high = middle
        guess = int((place + 3) / step) + 1
    return low


@part
def _scatter_one(by_input: Any, g: Any, k: int, rule: int, places: Any, weights: Any) -> None:
    value = simd.rounded(simd.number_at(g, k), simd.working_zero(weights))
    if rule >= LINEAR:
        by_input[places[k]] += value * weights[k]
        by_input[places[BLOCK + k]] += value * weights[BLOCK + k]
    else:
        by_input[places[k]] += value


@part
def _scatter(
    totals: Any, start: int, count: int, g: Any, outputs: int, rule: int, places: Any, weights: Any
) -> None:
    """Into the totals of `count` inputs from `start`, which have a spare place on each side."""
    by_input, like = moved(totals, -start), simd.working_zero(totals)
    if rule == AREA:
        for k in range(outputs):
            term = splat(simd.number_at(g, k) * weights[k], like)
            first, end = max(places[k], start), min(places[BLOCK + k] + 1, start + count)
            while first + LANES <= end:
                simd.store(by_input, first, load(by_input, first) + term)
                first += LANES
            while first < end:
                by_input[first] += simd.element(term)
                first += 1
        return
    whole = outputs - outputs % LANES
    for at in range(0, whole, LANES):
        # Additions to one place would wait for each other, so eight are made as one.
        if places[at] != places[at + LANES - 1]:
            for k in range(LANES):
                _scatter_one(by_input, g, at + k, rule, places, weights)
        elif rule >= LINEAR:
            by_input[places[at]] += simd.total(load(g, at) * load(weights, at))
            by_input[places[BLOCK + at]] += simd.total(load(g, at) * load(weights, BLOCK + at))
        else:
            by_input[places[at]] += simd.total(splat(0.0, like) + load(g, at))
    for k in range(whole, outputs):
        _scatter_one(by_input, g, k, rule, places, weights)


@kernel
def _backward(
    work: Any, dys: Any, dxs: Any, geometry: Geometry, span: int, like: Any, streams: bool
) -> None:
    """An item is `span` inputs of one row, so each sum is made by one thread, in order."""
    (rows, old), new, rule = dxs.shape, dys.shape[1], geometry[0]
    held, weights = np.empty(2 * BLOCK, np.int32), np.full(2 * BLOCK, like)
    scratch = np.full(span + 3 * LANES, like)
    totals, zero = moved(pointer(scratch), LANES), splat(0.0, like)
    found, filled, low, high = -1, -1, 0, 0
    begin, end = claim(work)
    while begin < end:
        segment, row = divmod(begin, rows)
        for _ in range(begin, end):
            start, count = segment * span, min(span, old - segment * span)
            if found != segment:
                low = _outputs_before(start, 1, geometry)
                high = _outputs_before(start + count, 0, geometry)
                found, filled = segment, -1
            for first in range(low, high, BLOCK):
                outputs, g = min(BLOCK, high - first), moved(pointer(dys), row * new + first)
                if filled != first:
                    _fill(held, weights, first, outputs, geometry)
                    filled = first
                _scatter(totals, start, count, g, outputs, rule, pointer(held), pointer(weights))
            dx = moved(pointer(dxs), row * old + start)
            for at in range(0, count, LANES):
                simd.put(dx, at, load(totals, at), count, streams)
                simd.store(totals, at, zero)
            totals[count] = 0.0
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


def _rule(axis: Axis) -> int:
    if axis.mode == "nearest":
        return NEAREST_BY_SIZE if axis.scale is None else NEAREST_BY_STEP
    return AREA if axis.mode == "area" else LINEAR_ALIGNED if axis.align_corners else LINEAR


def plan(axes: tuple[Axis, ...], transposed: bool, is_double: bool) -> Plan | None:
    axis = axes[0]
    mode, source, target = axis[:3]
    shortest = SHORTEST_POOLED if mode == "area" and target == 1 else SHORTEST
    if len(axes) > 1 or mode == "cubic" or max(source, target) < shortest:
        return None
    # Beyond these a place is no int32, or a quotient in float64 may cross a whole number.
    if source >= 2**31 or source * target >= 2**50:
        return None
    # A gradient sums at most about four taps for each unit of the factor.
    has_long_sums = transposed and 4 * target > source * MOST_PLAIN_TAPS
    if has_long_sums and is_double:
        return None
    like = np.float64(0) if has_long_sums or is_double else np.float32(0)
    if transposed:
        # A little under a block of outputs, so that rows can share their taps.
        span, read = min((BLOCK - 64) * source // target, MOST_INPUTS), target
    else:
        span = min(4 * MOST_INPUTS * target // source, BLOCK)
        span, read = (span, source) if mode == "area" else (BLOCK, min(source, 16 * target))
    geometry = _rule(axis), float(source), float(target), axis.step
    # Whole lines of the cache keep streamed stores aligned. Fewer values are never streamed.
    span = span // 32 * 32 or min(max(span, 1), LANES - 1)
    return Plan(_launch, (_backward if transposed else _forward, geometry, span, like, read))
