"""Instance norm on short planes: eight at a time, one in each lane, in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref_numba import simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.instance_norm_parts import parameter
from spec_ref_numba.launch import claim, run
from spec_ref_numba.simd import LANES, load, moved, multiply_add, pointer, splat, store
from spec_ref_numba.transposing import SPARE, block_at, from_lanes, to_lanes

LONGEST = 32
ROWS = LONGEST * LANES
AHEAD = 1024


@part
def _take(rows: Any, planes: Any, length: int, room: int, spare: Any) -> None:
    for at in range(0, LANES * length, 2 * LANES):
        simd.prefetch(planes, AHEAD + at)
    for start in range(0, length, LANES):
        to_lanes(rows, LANES, planes, length, block_at(start, length), room, spare)


@part
def _sums(g: Any, g_centre: Any, x: Any, x_centre: Any, length: int) -> Any:
    """Of ``g - g_centre``, and of that times ``x - x_centre``."""
    a = b = p = q = splat(0.0, 0.0)
    for at in range(0, length * LANES, LANES):
        u = load(g, at) - g_centre
        # Two sums take turns, which halves both their latency and their drift.
        a, b = b, a + u
        p, q = q, multiply_add(u, load(x, at) - x_centre, p)
    return a + b, p + q


@part
def _gather_parameter(target: Any, values: Any, first: int, channels: int, absent: float) -> None:
    channel = first % channels
    for k in range(LANES):
        target[k] = parameter(values, channel, absent)
        channel = channel + 1 if channel + 1 < channels else 0


@part
def _read_pairs(firsts: Any, seconds: Any, pairs: Any, count: int) -> None:
    for k in range(count):
        firsts[k], seconds[k] = pairs[2 * k], pairs[2 * k + 1]


@kernel
def _forward(
    work: Any, xs: Any, ys: Any, weight: Any, bias: Any, saved: Any, eps: float, frozen: bool
) -> None:
    samples, channels, length = xs.shape
    scratch, numbers = simd.working_space(pointer(xs), ROWS + SPARE), np.zeros(4 * LANES)
    x, spare = pointer(scratch), moved(pointer(scratch), ROWS)
    means, variances = pointer(numbers), moved(pointer(numbers), LANES)
    gains, shifts = moved(means, 2 * LANES), moved(means, 3 * LANES)
    zero, share = splat(0.0, 0.0), splat(1 / length, 0.0)
    begin, end = claim(work)
    while begin < end:
        last = min(end * LANES, samples * channels)
        for p in range(begin * LANES, last, LANES):
            count, room = min(last - p, LANES), (last - p) * length
            moments = moved(pointer(saved), 2 * p)
            _gather_parameter(gains, weight, p, channels, 1.0)
            _gather_parameter(shifts, bias, p, channels, 0.0)
            _take(x, moved(pointer(xs), p * length), length, room, spare)
            if frozen:
                _read_pairs(means, variances, moments, count)
                mean, variance = load(means, 0), load(variances, 0)
            else:
                centre = _sums(x, zero, x, zero, length)[0] * share
                first, second = _sums(x, centre, x, centre, length)
                correction = first * share
                mean = centre + correction
                variance = simd.larger(zero, second * share - correction * correction)
                for k in range(count):
                    rough = simd.lane(centre, k)
                    moments[2 * k] = simd.lane(mean, k) if math.isfinite(rough) else rough
                    moments[2 * k + 1] = simd.lane(variance, k)
            scale = load(gains, 0) / simd.square_root(variance + splat(eps, 0.0))
            shift = load(shifts, 0)
            for at in range(0, length * LANES, LANES):
                store(x, at, multiply_add(load(x, at) - mean, scale, shift))
            from_lanes(moved(pointer(ys), p * length), length, x, LANES, room, spare)
        begin, end = claim(work)
    simd.keep_alive(scratch)
    simd.keep_alive(numbers)


@kernel
def _backward(
    work: Any,
    dys: Any,
    xs: Any,
    dxs: Any,
    weight: Any,
    saved: Any,
    terms: Any,
    eps: float,
    frozen: bool,
) -> None:
    samples, channels, length = xs.shape
    scratch, numbers = simd.working_space(pointer(xs), 2 * ROWS + SPARE), np.zeros(3 * LANES)
    x, g, spare = pointer(scratch), moved(pointer(scratch), ROWS), moved(pointer(scratch), 2 * ROWS)
    means = pointer(numbers)
    variances, gains = moved(means, LANES), moved(means, 2 * LANES)
    zero, share = splat(0.0, 0.0), splat(1 / length, 0.0)
    begin, end = claim(work)
    while begin < end:
        last = min(end * LANES, samples * channels)
        for p in range(begin * LANES, last, LANES):
            count, room = min(last - p, LANES), (last - p) * length
            _read_pairs(means, variances, moved(pointer(saved), 2 * p), count)
            _gather_parameter(gains, weight, p, channels, 1.0)
            _take(x, moved(pointer(xs), p * length), length, room, spare)
            _take(g, moved(pointer(dys), p * length), length, room, spare)
            mean = load(means, 0)
            inverse = splat(1.0, 0.0) / simd.square_root(load(variances, 0) + splat(eps, 0.0))
            plain, products = _sums(g, zero, x, mean, length)
            along, scale = products * inverse, load(gains, 0) * inverse
            sums = moved(pointer(terms), 2 * p)
            for k in range(count):
                sums[2 * k], sums[2 * k + 1] = simd.lane(along, k), simd.lane(plain, k)
            g_mean, slope = plain * share, zero - scale * inverse * along * share
            for at in range(0, length * LANES, LANES):
                if frozen:
                    store(g, at, load(g, at) * scale)
                else:
                    rest = (load(x, at) - mean) * slope
                    store(g, at, multiply_add(load(g, at) - g_mean, scale, rest))
            from_lanes(moved(pointer(dxs), p * length), length, g, LANES, room, spare)
        begin, end = claim(work)
    simd.keep_alive(scratch)
    simd.keep_alive(numbers)


def forward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    x, moments = operands[0], settings[0]
    groups = -(-x.shape[0] * x.shape[1] // LANES)
    run(_forward, groups, 2 * x.nbytes + moments.nbytes, operands, settings)


def backward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    dy, moments = operands[0], settings[0]
    groups = -(-dy.shape[0] * dy.shape[1] // LANES)
    run(_backward, groups, 3 * dy.nbytes + 2 * moments.nbytes, operands, settings)
