"""The stages of instance norm on a plane, or on a piece of a long one, of 8 values or more."""

from __future__ import annotations

import math
from typing import Any

from spec_ref_numba import simd
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import part
from spec_ref_numba.simd import LANES, load, load_first, multiply_add, splat

# float32 sums drift, so one of this many values is added to a float64 total.
RUN = 1024


@part
def _rough_mean(x: Any, length: int, like: Any) -> float:
    """Of four vectors from along the plane."""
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
def is_ordinary(variance: float) -> bool:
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
    at = 0
    while at + 2 * LANES <= length:
        simd.prefetch(ahead, at)
        simd.write(y, at, multiply_add(load(x, at) - c, a, b), streams)
        simd.write(y, at + LANES, multiply_add(load(x, at + LANES) - c, a, b), streams)
        at += 2 * LANES
    if at + LANES < length:
        simd.write(y, at, multiply_add(load(x, at) - c, a, b), streams)
    simd.write(y, length - LANES, multiply_add(load(x, length - LANES) - c, a, b), streams)


@part
def parameter(values: Any, channel: int, absent: float) -> float:
    return simd.number_at(simd.pointer(values), channel) if len(values) else absent


@part
def moments(x: Any, length: int, eps: float, ahead: Any) -> tuple[float, float]:
    """The mean and the variance."""
    mean, variance = _moments(x, length, simd.working_zero(x), ahead)
    return (mean, variance) if is_ordinary(variance + eps) else _moments(x, length, 0.0, ahead)


@part
def normalize(
    y: Any,
    x: Any,
    length: int,
    mean: float,
    variance: float,
    gain: float,
    shift: float,
    ahead: Any,
    streams: bool,
) -> None:
    """Here and below, `variance` includes eps."""
    scale = gain / math.sqrt(variance)
    if is_ordinary(variance):
        _affine(y, x, length, mean, scale, shift, simd.working_zero(x), ahead, streams)
    else:
        _affine(y, x, length, mean, scale, shift, 0.0, ahead, streams)


@part
def _gradient_sums(
    g: Any, x: Any, length: int, mean: float, like: Any, ahead: Any
) -> tuple[float, float]:
    centre = simd.rounded(mean, like)
    plain, products = _sums(g, splat(0.0, like), x, splat(centre, like), length, ahead)
    return products - (mean - centre) * plain, plain


@part
def gradient_terms(
    g: Any, x: Any, length: int, mean: float, variance: float, ahead: Any
) -> tuple[float, float]:
    """These values' terms of the weight's and the bias's gradients."""
    if is_ordinary(variance):
        products, plain = _gradient_sums(g, x, length, mean, simd.working_zero(x), ahead)
    else:
        products, plain = _gradient_sums(g, x, length, mean, 0.0, ahead)
    return products * (1 / math.sqrt(variance)), plain


@part
def _input_gradient(
    dx: Any,
    g: Any,
    x: Any,
    length: int,
    factors: tuple[float, float, float, float],
    like: Any,
    ahead: int,
    streams: bool,
) -> None:
    """``dx = scale * (g - g_mean) + slope * (x - mean)``."""
    scale, g_mean, slope, mean = factors
    centre = simd.rounded(mean, like)
    a, b, d = splat(scale, like), splat(slope, like), splat((centre - mean) * slope, like)
    c, m = splat(centre, like), splat(g_mean, like)
    for start in range(0, length, LANES):
        at = min(start, length - LANES)
        simd.prefetch(x if start & LANES else g, ahead + (start & -2 * LANES))
        simd.write(
            dx, at, multiply_add(load(g, at) - m, a, multiply_add(load(x, at) - c, b, d)), streams
        )


@part
def input_gradient(
    dx: Any,
    g: Any,
    x: Any,
    length: int,
    mean: float,
    variance: float,
    gain: float,
    mean_terms: tuple[float, float],
    frozen: bool,
    ahead: int,
    streams: bool,
) -> None:
    """`mean_terms` are the whole plane's `gradient_terms`, over its length."""
    if frozen:
        normalize(dx, g, length, 0.0, variance, gain, 0.0, simd.moved(g, ahead), streams)
        return
    inverse = 1 / math.sqrt(variance)
    factors = gain * inverse, mean_terms[1], -gain * inverse * inverse * mean_terms[0], mean
    if is_ordinary(variance):
        _input_gradient(dx, g, x, length, factors, simd.working_zero(x), ahead, streams)
    else:
        _input_gradient(dx, g, x, length, factors, 0.0, ahead, streams)
