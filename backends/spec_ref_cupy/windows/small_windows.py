"""Launches for small_windows.cu. A plan is None where its kernel does not apply."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.convolution import Window
from spec_ref.kernels.pooling import PoolWindow
from spec_ref_cupy import memory, sources
from spec_ref_cupy.launcher import (
    BLOCK,
    FLOATS,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
)
from spec_ref_cupy.windows.volumes import MAX_PLACES, Shape

FILE = "small_windows.cu"
MOST_THREADS, MOST_THREADS_OF_LARGE, SUMMED_COLUMNS = (
    sources.constant(FILE, name)
    for name in ("MOST_THREADS", "MOST_THREADS_OF_LARGE", "SUMMED_COLUMNS")
)
Kind = sources.enum(FILE, "Pooling")
# The taps and strides that have kernels.
POOLED = (2, 2), (3, 2), (3, 1)
CONVOLVED = (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)
MAX_SHARED_BYTES = 48 * 1024
INDEX_BYTES, FLOAT_BYTES = 8, 4
# A block of the gradient takes more samples in turn while each multiprocessor has so many blocks.
BLOCKS_EACH, MOST_SAMPLES = 4, 16


class Form(NamedTuple):
    """The arguments of a kernel's template."""

    dtype: np.dtype
    width: int
    stride: int
    band: int
    taps: int


def _form(dtype: np.dtype, taps: int, stride: int, is_filters_gradient: bool = False) -> Form:
    # Large filters, and a filter's gradient at a stride of 2, leave registers for only 8 rows.
    is_short = taps > 3 or (is_filters_gradient and stride > 1)
    width = memory.full_pack(dtype)
    return Form(dtype, width, stride, 8 if is_short else 2 * width, taps)


# float64 takes the general kernels.
NARROW = [dtype for dtype in FLOATS if dtype.itemsize <= FLOAT_BYTES]

pools = declare(FILE, "pool_small", [_form(t, *each) for t in NARROW for each in POOLED])
pool_gradients = declare(FILE, "pool_small_backward", pools)
convolutions = declare(
    FILE, "depthwise_small", [_form(t, *each) for t in NARROW for each in CONVOLVED]
)
convolution_gradients = declare(
    FILE, "depthwise_small_backward", [_form(t, *each, True) for t in NARROW for each in CONVOLVED]
)


class Patch(NamedTuple):
    """A thread's part of one tensor: ``Planes`` and the template arguments of ``Patch``."""

    height: int
    width: int
    top: int
    left: int
    rows: int
    down: int
    across: int

    def most_in_tile(self, bands: int, per_plane: int) -> int:
        """The elements that so many bands may span, if a block's first is a multiple of that."""
        planes = ceil_div(bands, per_plane)
        planes += bool(bands % per_plane and per_plane % bands)
        left_over = max(self.height - per_plane * self.down, 0)
        rows = (bands - 1) * self.down + self.rows + (planes - 1) * left_over
        return min(rows, planes * self.height) * self.width


class Tiling(NamedTuple):
    grid: Grid
    values: dict[str, Any]
    """The arguments that all the kernels have."""
    extra_offset: int
    """Of the third tile."""


class Layout(NamedTuple):
    """How the threads cover one plane."""

    inputs: Patch
    outputs: Patch
    per_plane: int
    columns: int


def _forward_layout(
    x_shape: Shape, y_shape: Shape, form: Form, padding: Sequence[int], wide: int = 1
) -> Layout:
    (_, _, stride, band, taps), (height, width) = form, x_shape[2:]
    (rows, columns), down = y_shape[2:], band // stride
    top, left = (-margin for margin in padding)
    inputs = Patch(height, width, top, left, band - stride + taps, band, wide * stride)
    outputs = Patch(rows, columns, 0, 0, down, down, wide)
    return Layout(inputs, outputs, ceil_div(rows, down), ceil_div(columns, wide))


def _backward_layout(x_shape: Shape, y_shape: Shape, form: Form, padding: Sequence[int]) -> Layout:
    (_, _, stride, band, taps), (height, width) = form, x_shape[2:]
    (rows, columns), down, earlier = y_shape[2:], band // stride, (taps - 1) // stride
    # A band starts on a multiple of the stride, counting from the padding.
    top, left = (-(margin % stride) for margin in padding)
    first_row, first_column = (margin // stride - earlier for margin in padding)
    inputs = Patch(height, width, top, left, band, band, stride)
    outputs = Patch(rows, columns, first_row, first_column, down + earlier, down, 1)
    return Layout(inputs, outputs, ceil_div(height - top, band), ceil_div(width - left, stride))


def _tiling(
    planes: int, layout: Layout, itemsize: int, index_bytes: int = 0, parameters: int = 0
) -> Tiling | None:
    """There is a third tile for the indices, if they have bytes, or for the `x` that the gradients
    of `parameters` need."""
    (inputs, outputs, per_plane, columns), pack = layout, memory.PACK_BYTES
    count, patches = planes * per_plane, (inputs, outputs)
    if max(count, inputs.height * inputs.width) + MAX_SHARED_BYTES > MAX_PLACES:
        return None
    most_threads = MOST_THREADS_OF_LARGE if parameters > 3 * 3 + 1 else MOST_THREADS
    for wanted in (BLOCK, BLOCK // 2):
        bands = min(max(wanted // columns, 1), count)
        held = [patch.most_in_tile(bands, per_plane) for patch in patches]
        movers = (ceil_div(n, p.rows * p.across) for n, p in zip(held, patches, strict=True))
        threads = ceil_div(max(bands * columns, *movers), WARP) * WARP
        sizes = [n * itemsize for n in held]
        sizes.append(sizes[0] if parameters else held[1] * index_bytes)
        second, third, shared_bytes = accumulate((ceil_div(n, pack) + 1) * pack for n in sizes)
        shared_bytes = max(shared_bytes, threads * parameters * FLOAT_BYTES)
        if threads <= most_threads and shared_bytes <= MAX_SHARED_BYTES:
            values = {
                "bands": (per_plane, columns, count, bands),
                "inputs": (*inputs[:4], 0, inputs.width * itemsize),
                "outputs": (*outputs[:4], second, outputs.width * itemsize),
            }
            return Tiling(Grid(ceil_div(count, bands), threads, 1, shared_bytes), values, third)
    return None


def _pooling_form(windows: Sequence[PoolWindow], dtype: np.dtype) -> Form | None:
    if dtype not in NARROW or len(windows) != 2 or windows[0].adaptive:
        return None
    (down, across), stride = (w.taps for w in windows), windows[0].stride
    if any((w.stride, w.dilation) != (stride, 1) for w in windows):
        return None
    if down == across and (down, stride) in POOLED:
        return _form(dtype, down, stride)
    # That kernel also takes smaller windows.
    return _form(dtype, 3, 2) if stride == 2 and max(down, across) <= 3 else None


def plan_pool(
    x_shape: Shape,
    windows: Sequence[PoolWindow],
    dtype: np.dtype,
    scale: float | None,
    backward: bool,
) -> Launch | None:
    """`scale` is the reciprocal of every window's divisor, or None for maxima."""
    if (form := _pooling_form(windows, dtype)) is None:
        return None
    y_shape, padding = (*x_shape[:2], *(w.outputs for w in windows)), [w.padding for w in windows]
    layout = (_backward_layout if backward else _forward_layout)(x_shape, y_shape, form, padding)
    index_bytes = INDEX_BYTES * (backward and scale is None)
    if (tiling := _tiling(math.prod(x_shape[:2]), layout, dtype.itemsize, index_bytes)) is None:
        return None
    values = tiling.values | {"taps_down": windows[0].taps, "taps_across": windows[1].taps}
    values |= {"pooling": Kind.MAXIMA if scale is None else Kind.AVERAGES, "scale": scale or 0}
    if backward:
        return pool_gradients[form].on(tiling.grid, indices_offset=tiling.extra_offset, **values)
    return pools[form].on(tiling.grid, **values)


def _depthwise_form(
    taps: Shape, windows: Sequence[Window], dtype: np.dtype, backward: bool
) -> Form | None:
    side, stride = taps[0], windows[0].stride
    fits = (w[:2] == (stride, 1) and max(w.before, w.after) <= side // 2 for w in windows)
    if taps != (side, side) or (side, stride) not in CONVOLVED or dtype not in NARROW:
        return None
    return _form(dtype, side, stride, backward) if all(fits) else None


def plan_depthwise(
    x_shape: Shape, y_shape: Shape, taps: Shape, windows: Sequence[Window], dtype: np.dtype
) -> Launch | None:
    if (form := _depthwise_form(taps, windows, dtype, False)) is None:
        return None
    wide = FLOAT_BYTES // dtype.itemsize if form.stride == 1 else 1
    layout = _forward_layout(x_shape, y_shape, form, [w.before for w in windows], wide)
    if (tiling := _tiling(math.prod(x_shape[:2]), layout, dtype.itemsize)) is None:
        return None
    return convolutions[form].on(tiling.grid, channels=x_shape[1], **tiling.values)


def plan_depthwise_backward(
    x_shape: Shape,
    y_shape: Shape,
    taps: Shape,
    windows: Sequence[Window],
    dtype: np.dtype,
    multiprocessors: int,
) -> tuple[Launch, Shape] | None:
    """And the shape of its partial sums, with their first three axes as one."""
    (samples, channels), padding = x_shape[:2], [w.before for w in windows]
    if (form := _depthwise_form(taps, windows, dtype, True)) is None or samples > MAX_PLACES:
        return None
    layout, parameters = _backward_layout(x_shape, y_shape, form, padding), math.prod(taps) + 1
    if (tiling := _tiling(channels, layout, dtype.itemsize, parameters=parameters)) is None:
        return None
    blocks, (_, _, per_plane, columns) = tiling.grid.blocks, layout
    room = max(samples * blocks // (BLOCKS_EACH * multiprocessors), 1)
    turns = ceil_div(samples, min(room, MOST_SAMPLES))
    parts = ceil_div(columns, SUMMED_COLUMNS)
    sizes = math.prod(x_shape[1:]), math.prod(y_shape[1:])
    launch = convolution_gradients[form].on(
        tiling.grid._replace(blocks=blocks * turns),
        x_offset=tiling.extra_offset,
        samples=(*sizes, blocks, samples, ceil_div(samples, turns)),
        parts=parts,
        channels=channels,
        **tiling.values,
    )
    return launch, (turns * per_plane * parts, channels, parameters)
