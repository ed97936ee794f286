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
    FULL_PACKS,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
)
from spec_ref_cupy.windows.volumes import MAX_PLACES, Shape

FILE = "small_windows.cu"
TAPS, MOST_THREADS, PARAMETERS, SUMMED_COLUMNS = (
    sources.constant(FILE, name)
    for name in ("TAPS", "MOST_THREADS", "PARAMETERS", "SUMMED_COLUMNS")
)
HALO = TAPS - 1
Kind = sources.enum(FILE, "Pooling")
STRIDES = (1, 2)
POOL_STRIDE = 2
MAX_SHARED_BYTES = 48 * 1024
INDEX_BYTES, FLOAT_BYTES = 8, 4
# A block of the gradient takes more samples in turn while each multiprocessor has so many blocks.
BLOCKS_EACH, MOST_SAMPLES = 4, 16


def _band(dtype: np.dtype, stride_of_gradient: int = 1) -> int:
    """Its rows. A convolution's gradient at a stride of 2 has registers for only 8."""
    return 2 * memory.full_pack(dtype) if stride_of_gradient == 1 else 8


# float64 takes the general kernels.
NARROW = [(dtype, width) for dtype, width in FULL_PACKS if dtype.itemsize <= FLOAT_BYTES]
POOLED = [(dtype, width, _band(dtype)) for dtype, width in NARROW]

pools = declare(FILE, "pool_small", POOLED)
pool_gradients = declare(FILE, "pool_small_backward", POOLED)
convolutions = declare(
    FILE, "depthwise_small", [(t, v, s, _band(t)) for t, v in NARROW for s in STRIDES]
)
convolution_gradients = declare(
    FILE, "depthwise_small_backward", [(t, v, s, _band(t, s)) for t, v in NARROW for s in STRIDES]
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


def _tiling(
    planes: int,
    x_shape: Shape,
    y_shape: Shape,
    dtype: np.dtype,
    stride: int,
    band: int,
    padding: Sequence[int],
    backward: bool,
    index_bytes: int = 0,
    saves_x: bool = False,
) -> Tiling | None:
    """There is a third tile for the indices, if they have bytes, or for the saved `x`."""
    (height, width), (rows, columns), down = x_shape[2:], y_shape[2:], band // stride
    if backward:
        # A band starts on a multiple of the stride, counting from the padding.
        top, left = (-(margin % stride) for margin in padding)
        first = ((margin - HALO) // stride for margin in padding)
        inputs = Patch(height, width, top, left, band, band, stride)
        outputs = Patch(rows, columns, next(first), next(first), (band + HALO) // stride, down, 1)
        per_plane, columns = ceil_div(height - top, band), ceil_div(width - left, stride)
    else:
        inputs = Patch(height, width, -padding[0], -padding[1], band - stride + TAPS, band, stride)
        outputs = Patch(rows, columns, 0, 0, down, down, 1)
        per_plane = ceil_div(rows, down)
    count = planes * per_plane
    bands = min(max(BLOCK // columns, 1), count)
    held = [patch.most_in_tile(bands, per_plane) for patch in (inputs, outputs)]
    movers = (ceil_div(n, p.rows * p.across) for n, p in zip(held, (inputs, outputs), strict=True))
    threads = ceil_div(max(bands * columns, *movers), WARP) * WARP
    sizes = [n * dtype.itemsize for n in held]
    sizes.append(sizes[0] if saves_x else held[1] * index_bytes)
    pack = memory.PACK_BYTES
    second, third, shared_bytes = accumulate((ceil_div(n, pack) + 1) * pack for n in sizes)
    shared_bytes = max(shared_bytes, saves_x * threads * PARAMETERS * FLOAT_BYTES)
    if threads > MOST_THREADS or shared_bytes > MAX_SHARED_BYTES:
        return None
    if max(count, height * width) + MAX_SHARED_BYTES > MAX_PLACES:
        return None
    values = {
        "bands": (per_plane, columns, count, bands),
        "inputs": (*inputs[:4], 0, inputs.width * dtype.itemsize),
        "outputs": (*outputs[:4], second, outputs.width * dtype.itemsize),
    }
    return Tiling(Grid(ceil_div(count, bands), threads, 1, shared_bytes), values, third)


def plan_pool(
    x_shape: Shape,
    windows: Sequence[PoolWindow],
    dtype: np.dtype,
    scale: float | None,
    backward: bool,
) -> Launch | None:
    """`scale` is the reciprocal of every window's divisor, or None for maxima."""
    key = dtype, memory.full_pack(dtype), _band(dtype)
    fits = (w.taps <= TAPS and (w.stride, w.dilation) == (POOL_STRIDE, 1) for w in windows)
    if key not in pools or len(windows) != 2 or windows[0].adaptive or not all(fits):
        return None
    y_shape, padding = (*x_shape[:2], *(w.outputs for w in windows)), [w.padding for w in windows]
    geometry = math.prod(x_shape[:2]), x_shape, y_shape, dtype, POOL_STRIDE, key[-1], padding
    tiling = _tiling(*geometry, backward, index_bytes=INDEX_BYTES * (backward and scale is None))
    if tiling is None:
        return None
    values = tiling.values | {"taps_down": windows[0].taps, "taps_across": windows[1].taps}
    values |= {"pooling": Kind.MAXIMA if scale is None else Kind.AVERAGES, "scale": scale or 0}
    if backward:
        return pool_gradients[key].on(tiling.grid, indices_offset=tiling.extra_offset, **values)
    return pools[key].on(tiling.grid, **values)


class _Arguments(NamedTuple):
    """Those of a depthwise kernel's template."""

    dtype: np.dtype
    width: int
    stride: int
    band: int


def _variant(
    taps: Shape, windows: Sequence[Window], dtype: np.dtype, backward: bool
) -> _Arguments | None:
    stride = windows[0].stride
    fits = (w[:2] == (stride, 1) and max(w.before, w.after) <= 1 for w in windows)
    if taps != (TAPS, TAPS) or stride not in STRIDES or dtype.itemsize > FLOAT_BYTES:
        return None
    band = _band(dtype, stride if backward else 1)
    return _Arguments(dtype, memory.full_pack(dtype), stride, band) if all(fits) else None


def plan_depthwise(
    x_shape: Shape, y_shape: Shape, taps: Shape, windows: Sequence[Window], dtype: np.dtype
) -> Launch | None:
    if (key := _variant(taps, windows, dtype, False)) is None:
        return None
    planes, padding = math.prod(x_shape[:2]), [w.before for w in windows]
    tiling = _tiling(planes, x_shape, y_shape, dtype, key.stride, key.band, padding, False)
    if tiling is None:
        return None
    return convolutions[key].on(tiling.grid, channels=x_shape[1], **tiling.values)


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
    if (key := _variant(taps, windows, dtype, True)) is None or samples > MAX_PLACES:
        return None
    geometry = channels, x_shape, y_shape, dtype, key.stride, key.band, padding
    tiling = _tiling(*geometry, backward=True, saves_x=True)
    if tiling is None:
        return None
    blocks, (per_plane, columns, *_) = tiling.grid.blocks, tiling.values["bands"]
    room = max(samples * blocks // (BLOCKS_EACH * multiprocessors), 1)
    turns = ceil_div(samples, min(room, MOST_SAMPLES))
    parts = ceil_div(columns, SUMMED_COLUMNS)
    sizes = math.prod(x_shape[1:]), math.prod(y_shape[1:])
    launch = convolution_gradients[key].on(
        tiling.grid._replace(blocks=blocks * turns),
        x_offset=tiling.extra_offset,
        samples=(*sizes, blocks, samples, ceil_div(samples, turns)),
        parts=parts,
        channels=channels,
        **tiling.values,
    )
    return launch, (turns * per_plane * parts, channels, PARAMETERS)
