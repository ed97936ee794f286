"""Max and average pooling: which kernel does a geometry and a layout, and its tables."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spec_ref.kernels.arrays import from_channels_last_order, to_channels_last_order
from spec_ref.kernels.pooling import PoolWindow
from spec_ref.kernels.resample import Axis
from spec_ref_numba import buffers, resample
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import loop
from spec_ref_numba.simd import moved, store_number
from spec_ref_numba.templates import First, Work, template, working
from spec_ref_numba.windows import direct, maxima, planewise, ranges
from spec_ref_numba.windows.convolution import planes
from spec_ref_numba.windows.ranges import Tables
from spec_ref_numba.windows.tiles import Geometry, Span, geometry_of
from spec_ref_numba.windows.widening import narrowed

Windows = tuple[PoolWindow, ...]
Shape = tuple[int, ...]

# A running sum of more terms could drift past what is allowed.
LONGEST_RUNNING_SUM = 49
# With shorter rows of outputs, most lanes of a staged tile would be idle.
NARROWEST_STAGED = 3
_SINGLE = PoolWindow(1, False, 1, 1)
_total = loop(lambda x: x, totals=1)


@lru_cache(maxsize=256)
def _staged(lengths: Shape, windows: Windows) -> Geometry | None:
    if windows[0].adaptive:
        return None
    axes = zip(lengths, windows, strict=True)
    geometry = geometry_of(
        [Span(n, w.outputs, w.taps, w.stride, w.dilation, w.padding) for n, w in axes]
    )
    return geometry if geometry[2].outputs >= NARROWEST_STAGED else None


def _three(lengths: Shape, windows: Windows) -> list[tuple[int, PoolWindow]]:
    return [*[(1, _SINGLE)] * (3 - len(lengths)), *zip(lengths, windows, strict=True)]


@lru_cache(maxsize=32)
def _ends(lengths: Shape, windows: Windows) -> Tables:
    return tuple(np.stack(window.ends(n), 1) for n, window in _three(lengths, windows))


def _empty_like(x: np.ndarray, lengths: Shape, dtype: np.dtype) -> np.ndarray:
    """With these spatial lengths, in the layout of `x`."""
    if x.flags.c_contiguous:
        return buffers.empty(x.shape[:2] + lengths, dtype)
    return from_channels_last_order(buffers.empty((len(x), *lengths, x.shape[1]), dtype))


def _dense(array: np.ndarray, like: np.ndarray) -> np.ndarray:
    """As `ranges` takes it, in the layout of `like`."""
    volume = (*[1] * (5 - array.ndim), *array.shape[2:])
    if like.flags.c_contiguous:
        return np.ascontiguousarray(array).reshape(-1, *volume, 1)
    return np.ascontiguousarray(to_channels_last_order(array)).reshape(-1, *volume, array.shape[1])


def _outputs(windows: Windows) -> Shape:
    return tuple(window.outputs for window in windows)


def max_pool(x: np.ndarray, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    y, indices = (
        _empty_like(x, _outputs(windows), dtype) for dtype in (x.dtype, np.dtype(np.int64))
    )
    geometry = _staged(x.shape[2:], windows) if x.flags.c_contiguous else None
    if not (geometry and maxima.pool_into(planes(y), planes(indices), planes(x), geometry)):
        steps = tuple(min(window.dilation, n) for n, window in _three(x.shape[2:], windows))
        ends = _ends(x.shape[2:], windows)
        ranges.maxima_into(_dense(y, x), _dense(indices, x), _dense(x, x), ends, steps)
    return y, indices


def _overlap(lengths: Shape, windows: Windows) -> int:
    """At most so many windows have one input."""
    return math.prod(
        w.outputs // n + 2 if w.adaptive else min(-(-w.taps * w.dilation // w.stride), w.taps)
        for n, w in zip(lengths, windows, strict=True)
    )


def max_pool_backward(
    dy: np.ndarray, x: np.ndarray, indices: np.ndarray, windows: Windows
) -> np.ndarray:
    is_long = _overlap(x.shape[2:], windows) > LONGEST_RUNNING_SUM
    dx = _empty_like(x, x.shape[2:], np.dtype(np.float64) if is_long else working(x.dtype))
    dense = (_dense(array, x) for array in (dx, dy, indices))
    maxima.scatter_into(*(array.reshape(len(array), -1, array.shape[-1]) for array in dense))
    return narrowed(dx, x.dtype)


class Averaging(NamedTuple):
    """The first of these forms that is not None is the quickest."""

    axes: tuple[Axis, ...] | None
    """If the windows share out the axes evenly, as in resampling by area."""
    filter: tuple[Geometry, np.ndarray] | None
    """If they are small, and have one divisor."""
    factors: Tables
    """One over each window's divisor, as a product over the axes."""


@lru_cache(maxsize=32)
def _averaging(
    lengths: Shape, windows: Windows, count_include_pad: bool, divisor: int
) -> Averaging:
    factors = []
    for (n, window), ends in zip(_three(lengths, windows), _ends(lengths, windows), strict=True):
        room = n + 2 * window.padding - np.arange(window.outputs) * window.stride
        counts = np.minimum(window.taps, room) if count_include_pad else ends[:, 1] - ends[:, 0] + 1
        factors.append(np.full(window.outputs, 1.0) if divisor else 1 / counts)
    factors[0] /= divisor or 1
    geometry, taps = _staged(lengths, windows), math.prod(window.taps for window in windows)
    if geometry and taps <= LONGEST_RUNNING_SUM and not any(map(np.ptp, factors)):
        weights = np.full((1, taps), math.prod(each[0] for each in factors))
        return Averaging(None, (geometry, weights), tuple(factors))
    axes = list(zip(lengths, windows, strict=True))
    if not divisor and all(
        w.adaptive or (w.taps == n and w.outputs == 1 and not w.padding) for n, w in axes
    ):
        return Averaging(tuple(Axis("area", n, w.outputs) for n, w in axes), None, ())
    return Averaging(None, None, tuple(factors))


@template
def _means(work: Work, x: First, y: First, size: int) -> None:
    begin, end = claim(work)
    while begin < end:
        for plane in range(begin, end):
            store_number(y, plane, _total(size, (), (moved(x, plane * size),))[0] / size)
        begin, end = claim(work)


def _ones(lengths: Shape) -> Tables:
    return tuple(np.ones(length) for length in (*[1] * (3 - len(lengths)), *lengths))


def average_pool(
    x: np.ndarray, windows: Windows, count_include_pad: bool, divisor: int
) -> np.ndarray:
    lengths = x.shape[2:]
    axes, filter, factors = _averaging(lengths, windows, count_include_pad, divisor)
    if axes and x.flags.c_contiguous and math.prod(_outputs(windows)) == 1:
        means, size = _empty_like(x, _outputs(windows), x.dtype), math.prod(lengths)
        _means[x.dtype].run(means.size, x.nbytes, x, means, size)
        return means
    if axes:
        return resample.resample(x, axes, False)
    y, dtype = _empty_like(x, _outputs(windows), x.dtype), working(x.dtype)
    if filter and x.flags.c_contiguous:
        weights, bias = filter[1].astype(dtype), np.zeros(1, dtype)
        direct.convolve_into(
            planes(y)[:, :, None], planes(x)[:, :, None], weights[None], bias, filter[0]
        )
    else:
        ranges.sums_into(
            _dense(y, x), _dense(x, x), _ends(lengths, windows), _ones(lengths), factors
        )
    return y


@lru_cache(maxsize=32)
def _transposed_ends(lengths: Shape, windows: Windows) -> Tables:
    """The first and last window that has each input."""
    tables = []
    for (n, _), (first, last) in zip(
        _three(lengths, windows), map(np.transpose, _ends(lengths, windows)), strict=True
    ):
        inputs = np.arange(n)
        tables.append(
            np.stack([last.searchsorted(inputs), first.searchsorted(inputs, "right") - 1], 1)
        )
    return tuple(tables)


def average_pool_backward(
    dy: np.ndarray, x_shape: Shape, windows: Windows, count_include_pad: bool, divisor: int
) -> np.ndarray:
    lengths, dtype = x_shape[2:], working(dy.dtype)
    axes, filter, factors = _averaging(lengths, windows, count_include_pad, divisor)
    if axes:
        return resample.resample(dy, axes, True)
    if filter and dy.flags.c_contiguous:
        dx, weights = buffers.empty(x_shape, dtype), filter[1].astype(dtype)
        planewise.spread_into(planes(dx), planes(dy), weights, np.zeros(1, dtype), filter[0])
        return narrowed(dx, dy.dtype)
    dx, ends = _empty_like(dy, lengths, dy.dtype), _transposed_ends(lengths, windows)
    ranges.sums_into(_dense(dx, dy), _dense(dy, dy), ends, factors, _ones(lengths))
    return dx
