"""Chooses a pooling's kernel, and launches those of pooling.cu."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.pooling import PoolWindow
from spec_ref_cupy import memory, uploading
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_WHOLE_OR_SINGLY,
    WARP,
    Grid,
    ceil_div,
    declare,
    group_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows import small_windows, whole_planes
from spec_ref_cupy.windows.small_windows import Kind
from spec_ref_cupy.windows.volumes import Shape, in_3d, volume

FILE = "pooling.cu"
INDEX = np.dtype(np.int64)
WHOLE_AXIS = PoolWindow(1)
# For each multiprocessor. With fewer, bands shrink, and then windows are split and blocks shrink.
ENOUGH_THREADS, ENOUGH_BLOCKS = 1024, 2
MOST_ROWS, FEWEST_TAPS = 8, 32
# A running sum of so many terms is within the allowed error.
MOST_PLAIN_TERMS = 25
# A pixel of indices must be under 4 GB.
MAX_CHANNELS = 2**29 - 1

Windows = tuple[PoolWindow, ...]

pools = declare(FILE, "pool", EACH_FLOAT_WHOLE_OR_SINGLY)
merges = declare(FILE, "pool_merge", EACH_FLOAT)
gradients = declare(FILE, "pool_backward", EACH_FLOAT_WHOLE_OR_SINGLY)


class Pooling(NamedTuple):
    x_shape: Shape
    windows: Windows
    dtype: np.dtype
    is_contiguous: bool
    averaging: tuple[bool, int] | None
    """`count_include_pad` and `divisor`, or None for maxima."""

    @property
    def y_shape(self) -> Shape:
        return *self.x_shape[:2], *(window.outputs for window in self.windows)

    @property
    def kind(self) -> int:
        return Kind.AVERAGES if self.averaging else Kind.MAXIMA

    def axes(self) -> list[tuple[PoolWindow, int]]:
        return list(zip(in_3d(self.windows, WHOLE_AXIS), volume(self.x_shape[2:]), strict=True))

    def ends(self) -> list[tuple[np.ndarray, np.ndarray]]:
        return [window.ends(length) for window, length in self.axes()]

    def shares(self) -> list[np.ndarray] | None:
        """For each axis, a factor of each window. Their product is one over its divisor."""
        if self.averaging is None:
            return None
        (counts_padding, divisor), found = self.averaging, []
        for (w, length), (first, last) in zip(self.axes(), self.ends(), strict=True):
            counts = np.ones(w.outputs) if divisor else last - first + 1
            if counts_padding and not (divisor or w.adaptive):
                room = length + 2 * w.padding - np.arange(w.outputs) * w.stride
                counts = np.minimum(room, w.taps)
            found.append(1 / counts)
        return [found[0] / (divisor or 1), *found[1:]]

    def allocating(self, shape: Shape, dtype: np.dtype) -> Callable[[], Array]:
        strides = None if self.is_contiguous else memory.channels_last_strides(shape, dtype)
        return partial(cupy.ndarray, shape, dtype, None, strides)


def _split(threads: int, taps: list[int], multiprocessors: int) -> Shape:
    """``Split``. Neighbouring threads take neighbouring taps of a row, where they can."""
    bits = [0] * len(taps)
    for axis in reversed(range(len(taps))):
        while (
            4 << bits[axis] <= taps[axis]
            and threads << sum(bits) < ENOUGH_THREADS * multiprocessors
            and math.prod(taps) >> sum(bits) >= 2 * FEWEST_TAPS
        ):
            bits[axis] += 1
    return tuple(bits)


def _tables(pooling: Pooling, ends: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Any]:
    pairs = np.concatenate([np.stack(pair, 1) for pair in ends])
    # No kernel could count down to -1 in unsigned numbers.
    pairs[pairs[:, 0] > pairs[:, 1]] = 1, 0
    shares, dtype = pooling.shares(), memory.accumulator(pooling.dtype)
    joined = None if shares is None else np.concatenate(shares).astype(dtype)
    return uploading.upload_tables({"ends": pairs.astype(np.uint32), "shares": joined})


def _width(pooling: Pooling, skew: int) -> int:
    width = memory.full_pack(pooling.dtype)
    return 1 if pooling.is_contiguous or skew or pooling.x_shape[1] % width else width


def _items(
    pooling: Pooling, shape: Shape, width: int, multiprocessors: int, parts: int = 1
) -> tuple[Grid, Shape]:
    """The grid and the ``Items`` that make a tensor of this shape."""
    inner, (depth, height, columns) = 1 if pooling.is_contiguous else shape[1], volume(shape[2:])
    if inner > MAX_CHANNELS:
        raise RuntimeError(f"on CUDA a channels-last pooling has at most {MAX_CHANNELS} channels")
    packs = math.prod(shape) // width
    bands = ceil_div(height, min(max(packs // (ENOUGH_THREADS * multiprocessors), 1), MOST_ROWS))
    count = packs // height * bands * parts
    lanes = min(max(count // (ENOUGH_BLOCKS * multiprocessors * WARP), 1) * WARP, BLOCK)
    divisors = inner // width, depth * bands * columns, bands, columns
    items = count, *divisors, depth, height, ceil_div(height, bands), inner
    return Grid(ceil_div(count, lanes), lanes), items


def _plan_forward(pooling: Pooling, width: int, multiprocessors: int) -> Callable[..., None]:
    ends, dtype, outputs = pooling.ends(), pooling.dtype, math.prod(pooling.y_shape)
    gaps = tuple(1 if w.adaptive else min(w.dilation, length) for w, length in pooling.axes())
    taps = [int((b - a).max()) // gap + 1 for (a, b), gap in zip(ends, gaps, strict=True)]
    split = _split(outputs // width, taps, multiprocessors)
    parts = 1 << sum(split)
    grid, items = _items(pooling, pooling.y_shape, width, multiprocessors, parts)
    size = volume(pooling.x_shape[2:])
    launch = pools[dtype, width].on(
        grid, items=items, size=size, dilation=gaps, split=split, pooling=pooling.kind
    )
    first = partial(launch, **_tables(pooling, ends))
    if parts == 1:
        return partial(first, partials=None)
    merge = merges[dtype,].on(group_each(outputs, min(parts, BLOCK)), outputs=outputs, parts=parts)

    def in_parts(x: Array, y: Array, indices: Array | None) -> None:
        partials = memory.scratch(memory.pair_bytes(outputs * parts, dtype))
        first(x=x, y=None, indices=None, partials=partials)
        merge(partials=partials, y=y, indices=indices)

    return in_parts


def _plan_backward(pooling: Pooling, width: int, multiprocessors: int) -> Callable[..., None]:
    ends = []
    for (first, last), (_, length) in zip(pooling.ends(), pooling.axes(), strict=True):
        # Next to the padding, the ends of dilated windows are out of order.
        first, last = np.minimum.accumulate(first[::-1])[::-1], np.maximum.accumulate(last)
        inputs = np.arange(length)
        ends.append((last.searchsorted(inputs), first.searchsorted(inputs, "right") - 1))
    if math.prod(int((last - first).max()) + 1 for first, last in ends) > MOST_PLAIN_TERMS:
        width = 1
    grid, items = _items(pooling, pooling.x_shape, width, multiprocessors)
    launch = gradients[pooling.dtype, width].on(
        grid, items=items, size=volume(pooling.y_shape[2:]), pooling=pooling.kind
    )
    return partial(launch, **_tables(pooling, ends))


def _plan_small(pooling: Pooling, backward: bool) -> Callable[..., None] | None:
    shares = pooling.shares()
    if not pooling.is_contiguous or any(np.ptp(factors) for factors in shares or ()):
        return None
    scale = None if shares is None else math.prod(factors[0] for factors in shares)
    return small_windows.plan_pool(pooling.x_shape, pooling.windows, pooling.dtype, scale, backward)


@planner
def _plan(pooling: Pooling, skew: int, backward: bool, device: int) -> Callable[..., Any]:
    """The kernel as a function of its arrays. Its tables are on that device."""
    if pooling.averaging and pooling.is_contiguous and _is_global(pooling):
        scale = 1 / math.prod(pooling.x_shape[2:])
        if backward:
            return lambda dy, _: whole_planes.filled(pooling.x_shape, dy, scale)
        return lambda x: (whole_planes.means(x, scale), None)

    general = _plan_backward if backward else _plan_forward
    launch = _plan_small(pooling, backward) or general(
        pooling, _width(pooling, skew), memory.multiprocessors(device)
    )
    new = pooling.allocating(pooling.x_shape if backward else pooling.y_shape, pooling.dtype)
    new_indices = pooling.allocating(pooling.y_shape, INDEX)

    def pooled(x: Array) -> tuple[Array, Array | None]:
        y, indices = new(), None if pooling.averaging else new_indices()
        launch(x=x, y=y, indices=indices)
        return y, indices

    def gathered(dy: Array, indices: Array | None) -> Array:
        launch(dy=dy, indices=indices, dx=(dx := new()))
        return dx

    return gathered if backward else pooled


def _is_global(pooling: Pooling) -> bool:
    """Whether one window is the whole plane, and its divisor that plane's size."""
    axes = zip(pooling.windows, pooling.x_shape[2:], strict=True)
    is_whole = (w.outputs == 1 and (w.adaptive or (w.taps, w.padding) == (n, 0)) for w, n in axes)
    return all(is_whole) and not (pooling.averaging and pooling.averaging[1])


def _kernel(pooling: Pooling, source: Array, backward: bool) -> Callable[..., Any]:
    return _plan(pooling, source.data.ptr % memory.PACK_BYTES, backward, source.data.device_id)


def maxima(x: Array, windows: Windows) -> tuple[Array, Array]:
    """The indices have the layout of `x`, as the gradient expects."""
    return _kernel(Pooling(x.shape, windows, x.dtype, x.flags.c_contiguous, None), x, False)(x)


def maxima_backward(dy: Array, x: Array, indices: Array, windows: Windows) -> Array:
    pooling = Pooling(x.shape, windows, x.dtype, x.flags.c_contiguous, None)
    return _kernel(pooling, dy, True)(dy, indices)


def averages(x: Array, windows: Windows, count_include_pad: bool, divisor: int) -> Array:
    pooling = Pooling(x.shape, windows, x.dtype, x.flags.c_contiguous, (count_include_pad, divisor))
    return _kernel(pooling, x, False)(x)[0]


def averages_backward(
    dy: Array, x_shape: Shape, windows: Windows, count_include_pad: bool, divisor: int
) -> Array:
    averaging = count_include_pad, divisor
    pooling = Pooling(tuple(x_shape), windows, dy.dtype, dy.flags.c_contiguous, averaging)
    return _kernel(pooling, dy, True)(dy, None)
