"""Instance norm. A block of planes goes through every stage while it is in the cache.

Within a stage the planes are independent, so the CPU overlaps the slow ends of their sums.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.rounding import ieee
from spec_ref.kernels.summation import total
from spec_ref_numba import buffers, simd
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim, run
from spec_ref_numba.simd import LANES, load, load_first, moved, multiply_add, pointer, splat

BLOCK_VALUES = 1024
# float32 sums drift, so one of this many values is added to a float64 total.
RUN = 1024


Saved = tuple[np.ndarray, float, bool]
"""Each plane's mean and variance in float64, eps, and whether those statistics were frozen."""


@part
def _rough_mean(x: Any, length: int, like: Any) -> float:
    """Of four vectors from along the plane."""
    if length < LANES:
        return simd.total(splat(0.0, like) + load_first(x, 0, length)) / length
    last = length - LANES
    ends = splat(0.0, like) + load(x, 0) + load(x, last)
    return simd.total(ends + load(x, last // 3) + load(x, last - last // 3)) / (4 * LANES)


@part
def _sums(g: Any, g_centre: Any, x: Any, x_centre: Any, length: int, ahead: Any) -> Any:
    """Of ``g - g_centre``, and of that times ``x - x_centre``. It fetches `ahead` meanwhile."""
    plain = products = plain_lost = products_lost = 0.0
    for start in range(0, length, RUN):
        at, end = start, min(start + RUN, length)
        a = b = p = q = splat(0.0, simd.element(x_centre))
        while at + 2 * LANES <= end:
            simd.prefetch(ahead, at)
            u, v = load(g, at) - g_centre, load(g, at + LANES) - g_centre
            a, p = a + u, multiply_add(u, load(x, at) - x_centre, p)
            b, q = b + v, multiply_add(v, load(x, at + LANES) - x_centre, q)
            at += 2 * LANES
        while at < end:
            count = min(end - at, LANES)
            u = simd.keep_first(load_first(g, at, count) - g_centre, count)
            a, p = a + u, multiply_add(u, load_first(x, at, count) - x_centre, p)
            at += LANES
        if length <= RUN:
            return simd.total(a + b), simd.total(p + q)
        plain, plain_lost = added(plain, plain_lost, simd.total(a + b))
        products, products_lost = added(products, products_lost, simd.total(p + q))
    return settled(plain, plain_lost), settled(products, products_lost)


@part
def _moments(x: Any, length: int, like: Any, ahead: Any) -> tuple[float, float]:
    """Sums about a rough mean, and again about a better one if the variance would cancel."""
    mean, variance = _rough_mean(x, length, like), 0.0
    for _ in range(3):
        centre = simd.rounded(mean, like)
        spread = splat(centre, like)
        first, second = _sums(x, spread, x, spread, length, ahead)
        correction = first * (1 / length)
        variance = second * (1 / length) - correction * correction
        mean = centre + correction if math.isfinite(mean) else mean
        if not correction * correction > variance:
            break
    return mean, 0.0 if variance < 0 else variance


@part
def _is_ordinary(variance: float) -> bool:
    """Otherwise squares may have left float32's range, and the plane is done in float64."""
    return 1e-30 < variance < 1e30


@part
def _affine(
    y: Any,
    x: Any,
    length: int,
    mean: float,
    scale: float,
    shift: float,
    like: Any,
    ahead: Any,
    streams: bool,
) -> None:
    """``y = (x - mean) * scale + shift``. It fetches `ahead` meanwhile."""
    centre = simd.rounded(mean, like)
    c, a = splat(centre, like), splat(scale, like)
    b = splat(shift if centre == mean else shift - (mean - centre) * scale, like)
    if length < LANES:
        simd.store_first(y, 0, multiply_add(load_first(x, 0, length) - c, a, b), length)
        return
    at = 0
    while at + 2 * LANES <= length:
        simd.prefetch(ahead, at)
        simd.write(y, at, multiply_add(load(x, at) - c, a, b), streams)
        simd.write(y, at + LANES, multiply_add(load(x, at + LANES) - c, a, b), streams)
        at += 2 * LANES
    if at + LANES < length:
        simd.write(y, at, multiply_add(load(x, at) - c, a, b), streams)
    simd.write(y, length - LANES, multiply_add(load(x, length - LANES) - c, a, b), streams)


@kernel
def _forward(
    work: Any,
    xs: Any,
    ys: Any,
    weight: Any,
    bias: Any,
    saved: Any,
    eps: float,
    frozen: bool,
    streams: bool,
) -> None:
    _, channels, length = xs.shape
    x, y, moments = pointer(xs), pointer(ys), pointer(saved)
    like, block = simd.working_zero(x), max(BLOCK_VALUES // length, 1)
    begin, end = claim(work)
    while begin < end:
        planes = range(begin, min(begin + block, end))
        if not frozen:
            for p in planes:
                plane = moved(x, p * length)
                ahead = plane if streams else moved(y, p * length)
                mean, variance = _moments(plane, length, like, ahead)
                if not _is_ordinary(variance + eps):
                    mean, variance = _moments(plane, length, 0.0, ahead)
                moments[2 * p], moments[2 * p + 1] = mean, variance
        channel = begin % channels
        for p in planes:
            mean, variance = moments[2 * p], moments[2 * p + 1] + eps
            gain = simd.number_at(pointer(weight), channel) if len(weight) else 1.0
            shift = simd.number_at(pointer(bias), channel) if len(bias) else 0.0
            target, plane = moved(y, p * length), moved(x, p * length)
            scale, ahead = gain / math.sqrt(variance), moved(plane, block * length)
            if _is_ordinary(variance):
                _affine(target, plane, length, mean, scale, shift, like, ahead, streams)
            else:
                _affine(target, plane, length, mean, scale, shift, 0.0, ahead, streams)
            channel = channel + 1 if channel + 1 < channels else 0
        begin, end = (begin + block, end) if begin + block < end else claim(work)


@part
def _plane_gradient(
    dx: Any,
    g: Any,
    x: Any,
    length: int,
    mean: float,
    variance: float,
    gain: float,
    frozen: bool,
    like: Any,
    streams: bool,
) -> tuple[float, float]:
    """Writes dx, and returns the plane's terms of the weight's and the bias's gradients."""
    centre, inverse = simd.rounded(mean, like), 1 / math.sqrt(variance)
    c, residue, scale = splat(centre, like), mean - centre, gain * inverse
    plain, products = _sums(g, splat(0.0, like), x, c, length, x if streams else dx)
    along = (products - residue * plain) * inverse
    if frozen:
        _affine(dx, g, length, 0.0, scale, 0.0, like, moved(g, length), streams)
        return along, plain

    # dx = scale * (g - mean(g)) + slope * (x - mean)
    slope = -scale * inverse * along / length
    a, b, d = splat(scale, like), splat(slope, like), splat(-residue * slope, like)
    m, ahead = splat(plain / length, like), max(length, BLOCK_VALUES)
    if length < LANES:
        rest = multiply_add(load_first(x, 0, length) - c, b, d)
        simd.store_first(dx, 0, multiply_add(load_first(g, 0, length) - m, a, rest), length)
        return along, plain
    for start in range(0, length, LANES):
        at = min(start, length - LANES)
        simd.prefetch(x if start & LANES else g, ahead + (start & -2 * LANES))
        simd.write(
            dx, at, multiply_add(load(g, at) - m, a, multiply_add(load(x, at) - c, b, d)), streams
        )
    return along, plain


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
    streams: bool,
) -> None:
    _, channels, length = xs.shape
    moments, sums, like = pointer(saved), pointer(terms), simd.working_zero(pointer(xs))
    begin, end = claim(work)
    while begin < end:
        for p in range(begin, end):
            dx, g = moved(pointer(dxs), p * length), moved(pointer(dys), p * length)
            x, mean, variance = (
                moved(pointer(xs), p * length),
                moments[2 * p],
                moments[2 * p + 1] + eps,
            )
            gain = simd.number_at(pointer(weight), p % channels) if len(weight) else 1.0
            if _is_ordinary(variance):
                pair = _plane_gradient(
                    dx, g, x, length, mean, variance, gain, frozen, like, streams
                )
            else:
                pair = _plane_gradient(dx, g, x, length, mean, variance, gain, frozen, 0.0, streams)
            sums[2 * p], sums[2 * p + 1] = pair
        begin, end = claim(work)


_ABSENT = {code: np.empty(0, code) for code in "efd"}


def _optional(parameter: np.ndarray | None, x: np.ndarray) -> np.ndarray:
    """An empty array for None, so that one compiled kernel serves both."""
    return _ABSENT[x.dtype.char] if parameter is None else parameter


def forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    eps: float,
    running: RunningStatistics | None,
) -> tuple[np.ndarray, Saved]:
    samples, channels, length = x.shape
    y, moments = buffers.empty(x.shape, x.dtype), np.empty((samples, channels, 2))
    frozen = running is not None and running.frozen
    if running is not None and frozen:
        moments[..., 0], moments[..., 1] = running.mean, running.variance
    operands = x, y, _optional(weight, x), _optional(bias, x)
    run(
        _forward,
        samples * channels,
        2 * x.nbytes,
        operands,
        (moments, eps, frozen, buffers.streams(y, length)),
    )
    if running is not None and not frozen:
        _update(running, moments, length)
    return y, (moments, eps, frozen)


def _over_batch(pairs: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A running float64 sum is quicker, and exact enough for a narrower result."""
    return total(pairs, (0,)) if dtype == np.float64 else pairs.sum(axis=0)


@ieee
def _update(running: RunningStatistics, moments: np.ndarray, length: int) -> None:
    batch = _over_batch(moments, running.mean.dtype) / len(moments) * (1, length / (length - 1))
    for buffer, new in zip((running.mean, running.variance), batch.T, strict=True):
        buffer[...] = (1 - running.momentum) * buffer.astype(np.float64) + running.momentum * new


@ieee
def backward(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray | None, saved: Saved
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    moments, eps, frozen = saved
    dx, terms = buffers.empty(x.shape, x.dtype), np.empty_like(moments)
    operands = dy, x, dx, _optional(weight, x)
    run(
        _backward,
        terms.size // 2,
        3 * x.nbytes,
        operands,
        (moments, terms, eps, frozen, buffers.streams(dx, x.shape[2])),
    )
    dweight, dbias = (sums.astype(x.dtype) for sums in _over_batch(terms, x.dtype).T)
    return dx, dweight, dbias
