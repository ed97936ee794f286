"""Copies between any two views, on several threads if they are large."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from spec_ref_numba import buffers, simd, streaming, tiling
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import LANES, Pointer, load, moved, pointer, write
from spec_ref_numba.templates import BYTE, Bytes, First, Integers, Work, stack_space, template
from spec_ref_numba.tiling import Axis, locate, strides_at
from spec_ref_numba.transposing import emit_transpose

LINE = 64
SMALLEST_SHARED = 4 * 2**20
# NumPy copies less than this sooner than a kernel can be called.
SMALLEST_TILED = 16 * 2**10
SMALLEST_DENSE = 2**19
SHORTEST_ROW_BYTES = 16
TRANSPOSED_TILE = 64, 64


@simd.instruction(lambda *given: types.void)
def copy_bytes(builder: ir.IRBuilder, target: Pointer, source: Pointer, count: Any) -> None:
    cgutils.raw_memcpy(builder, target.value, source.value, count, 1)


@simd.instruction(lambda *given: types.void)
def _transpose_bits(builder: ir.IRBuilder, target: Any, down: Any, source: Any, pitch: Any) -> None:
    emit_transpose(builder, Pointer(target.value, None), down, Pointer(source.value, None), pitch)


@template
def _copy_rows(work: Work, target: Bytes, source: Bytes, layout: Integers, itemsize: int) -> None:
    """The strides are in bytes."""
    offsets, (pitches, _) = stack_space(layout, 2), strides_at(layout)
    tile, end = claim(work)
    while tile < end:
        rows, length = locate(layout, tile, offsets)
        for row in range(rows):
            to, start = offsets[0] + row * layout[pitches], offsets[1] + row * layout[pitches + 1]
            copy_bytes(moved(target, to), moved(source, start), length * itemsize)
        tile, end = (tile + 1, end) if tile + 1 < end else claim(work)


@template
def _transpose(work: Work, target: First, source: First, layout: Integers, itemsize: int) -> None:
    """The target's rows are dense, and so are the source's columns. Both have 8 values or more.

    A last block of eight overlaps those before it, even another tile's, with the same values.
    """
    offsets, (pitches, steps) = stack_space(layout, 2), strides_at(layout)
    down, across = layout[pitches], layout[steps + 1]
    tile, end = claim(work)
    while tile < end:
        rows, length = locate(layout, tile, offsets)
        for first_row in range(0, rows, LANES):
            row = min(first_row, rows - LANES)
            for first in range(0, length, LANES):
                at = min(first, length - LANES)
                to, start = offsets[0] + row * down + at, offsets[1] + row + at * across
                _transpose_bits(moved(target, to), down, moved(source, start), across)
        tile, end = (tile + 1, end) if tile + 1 < end else claim(work)


@template
def _copy_singly(work: Work, target: First, source: First, layout: Integers, itemsize: int) -> None:
    offsets, (pitches, steps) = stack_space(layout, 2), strides_at(layout)
    target_step, source_step = layout[steps], layout[steps + 1]
    tile, end = claim(work)
    while tile < end:
        rows, length = locate(layout, tile, offsets)
        for row in range(rows):
            to = moved(target, offsets[0] + row * layout[pitches])
            start = moved(source, offsets[1] + row * layout[pitches + 1])
            for at in range(length):
                to[at * target_step] = start[at * source_step]
        tile, end = (tile + 1, end) if tile + 1 < end else claim(work)


@kernel
def _copy(work: Any, target: Any, source: Any, streams: bool) -> None:
    """Each item is a line of the cache. The floats are only moved, so any bits are safe."""
    begin, end = claim(work)
    while begin < end:
        for at in range(2 * LANES * begin, 2 * LANES * end, LANES):
            write(pointer(target), at, load(pointer(source), at), streams)
        begin, end = claim(work)


def _copy_lines(destination: np.ndarray, source: np.ndarray) -> None:
    target, origin = (array.reshape(-1).view(BYTE) for array in (destination, source))
    head = -target.ctypes.data % LINE
    lines = (len(target) - head) // LINE
    tail = head + lines * LINE
    target[:head], target[tail:] = origin[:head], origin[tail:]
    floats = tuple(array[head:tail].view(np.float32) for array in (target, origin))
    streaming.run(_copy, lines, 2 * source.nbytes, floats, (), floats[0], 2 * LANES)


WORDS = {2: np.dtype(np.uint16), 4: np.dtype(np.float32), 8: np.dtype(np.float64)}
"""What stands for any dtype of each size, in a kernel that only moves it."""


@lru_cache(1024)
def _plan(shape: tuple[int, ...], itemsize: int, *strides: tuple[int, ...]) -> Any:
    """The kernel, its layout and its number of tiles; or None, if NumPy's loop is as good."""
    axes = map(Axis, shape, zip(*strides, strict=True))
    *outer, last = tiling.merged(sorted(axes, key=lambda axis: -axis.strides[0]))
    if last.strides == (itemsize, itemsize) and last.length * itemsize >= SHORTEST_ROW_BYTES:
        return _copy_rows[()], *tiling.layout_of([*outer, last])
    if itemsize not in WORDS or np.any(np.remainder(strides, itemsize)):
        return None
    order = [Axis(n, (a // itemsize, b // itemsize)) for n, (a, b) in (*outer, last)]
    long = [place for place, axis in enumerate(order) if axis.length >= LANES]
    column = next((place for place in long[:-1] if order[place].strides[1] == 1), None)
    if column is not None and last.strides[0] == itemsize and last.length >= LANES:
        order = [*order[:column], *order[column + 1 : -1], order[column], order[-1]]
        return _transpose[WORDS[itemsize]], *tiling.layout_of(order, TRANSPOSED_TILE)
    if not long:
        return None
    # A tile spans the two innermost long axes. Short ones, as in a pixel shuffle, go outside it.
    inner = [order[place] for place in long[-2:]]
    order = [axis for place, axis in enumerate(order) if place not in long[-2:]] + inner
    return _copy_singly[WORDS[itemsize]], *tiling.layout_of(order)


def copy_into(destination: np.ndarray, source: np.ndarray) -> None:
    size = source.nbytes
    is_plain = size < SMALLEST_TILED or (
        destination.flags.c_contiguous and source.flags.c_contiguous
    )
    if (
        (is_plain and size < SMALLEST_DENSE)
        or source.dtype.hasobject
        or not destination.flags.writeable
        or (destination.shape, destination.dtype) != (source.shape, source.dtype)
        or np.may_share_memory(destination, source)
    ):
        destination[...] = source
    elif is_plain and size >= SMALLEST_SHARED:
        _copy_lines(destination, source)
    elif plan := _plan(source.shape, source.itemsize, destination.strides, source.strides):
        copy, layout, tiles = plan
        copy.run(tiles, 2 * size, destination, source, layout, source.itemsize)
    else:
        destination[...] = source


def dense(array: np.ndarray) -> np.ndarray:
    """A contiguous copy."""
    copy = buffers.empty(array.shape, array.dtype)
    copy_into(copy, array)
    return copy
