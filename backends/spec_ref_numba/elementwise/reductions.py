"""Sums over any axes, and the other reductions.

A pass adds runs of terms whose lengths depend on the shape alone. Further passes add those sums.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.rounding import ieee
from spec_ref_numba import buffers, copying, loops, tiling
from spec_ref_numba.elementwise.arithmetic import cast
from spec_ref_numba.lanes import is_nan, where
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import column_sums, loop
from spec_ref_numba.simd import moved, store_number
from spec_ref_numba.templates import (
    FLOAT64,
    FLOATS,
    Doubles,
    First,
    Second,
    Variant,
    Work,
    stack_space,
    template,
    working,
)
from spec_ref_numba.tiling import Axis

PIECE_VALUES = 2**15
# So many rows are added in registers, and so many in one pass.
BLOCK_ROWS, PIECE_ROWS = 8, 128
BAND = 1024

_row_total = loop(lambda x: x, totals=1, light=True)
_wide_row_total = loop(lambda x: x, totals=1, wide=True)
_add_columns = column_sums(lambda x: x)
_extreme = loop(
    lambda x, sign: (x * sign, where(is_nan(x), x.like(1), 0)), totals=2, largest=True, light=True
)


@template
def _sum_rows(
    work: Work, x: First, y: Second, outer: int, kept: int, length: int, rows: int, piece: int
) -> None:
    """From ``(outer, kept, length)`` to a sum of each `rows` by `piece` values."""
    pieces = (length + piece - 1) // piece
    item, end = claim(work)
    while item < end:
        line, at = (item // pieces, item % pieces * piece) if pieces > 1 else (item, 0)
        first, k = (line // kept * rows, line % kept) if outer > 1 else (0, line)
        start = moved(x, (first * kept + k) * length + at)
        extent = min(rows, outer - first), min(piece, length - at)
        (found,) = _row_total(extent, (), ((start, kept * length),))
        if found - found != 0:  # Perhaps only a partial sum in float32 has overflowed.
            (found,) = _wide_row_total(extent, (), ((start, kept * length),))
        store_number(y, item, found)
        item, end = (item + 1, end) if item + 1 < end else claim(work)


@template
def _sum_columns(work: Work, x: First, y: Second, length: int, inner: int, like: Doubles) -> None:
    """From ``(outer, length, inner)`` to a row of sums for each `PIECE_ROWS` rows."""
    sums = stack_space(like, BAND)
    bands, pieces = (inner + BAND - 1) // BAND, (length + PIECE_ROWS - 1) // PIECE_ROWS
    item, end = claim(work)
    while item < end:
        line, at = item // bands, item % bands * BAND
        width, first = min(BAND, inner - at), line % pieces * PIECE_ROWS
        start, rows = (
            (line // pieces * length + first) * inner + at,
            min(PIECE_ROWS, length - first),
        )
        loops.fill(width, (sums,), (sums, 0.0))
        for row in range(0, rows, BLOCK_ROWS):
            block = moved(x, start + row * inner), inner
            _add_columns((min(BLOCK_ROWS, rows - row), width), (sums,), (block,))
        loops.convert(width, (moved(y, line * inner + at),), (sums,))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


@template
def _extremes(work: Work, x: First, y: First, length: int, sign: float) -> None:
    row, end = claim(work)
    while row < end:
        largest, has_nan = _extreme(length, (), (moved(x, row * length), sign))
        store_number(y, row, math.nan if has_nan else largest * sign)
        row, end = (row + 1, end) if row + 1 < end else claim(work)


class _Pass(NamedTuple):
    kernel: Variant
    items: int
    settings: tuple[Any, ...]
    size: int
    dtype: np.dtype


def _runs(lengths: list[int], summed: list[bool]) -> tuple[list[int], list[bool]]:
    """Neighbouring axes of one kind are merged."""
    runs: list[int] = []
    kinds: list[bool] = []
    for length, kind in zip(lengths, summed, strict=True):
        if length > 1 and kinds[-1:] == [kind]:
            runs[-1] *= length
        elif length > 1:
            runs.append(length)
            kinds.append(kind)
    return runs, kinds


def _passes(lengths: list[int], summed: list[bool], dtype: np.dtype) -> list[_Pass]:
    """For a contiguous array. Each takes the last axis that is still to be summed."""
    passes: list[_Pass] = []
    lengths, summed = _runs(lengths, summed)
    while any(summed):
        settings: tuple[Any, ...]
        if summed[-1]:
            length, outer = lengths[-1], lengths[0] if len(lengths) == 3 else 1
            kept, rows = math.prod(lengths[:-1]) // outer, max(PIECE_VALUES // length, 1)
            lengths[-1] = -(-length // PIECE_VALUES)
            if outer > 1:
                lengths[0] = -(-outer // rows)
            kernel, items = _sum_rows, math.prod(lengths)
            settings = outer, kept, length, rows, PIECE_VALUES
        else:
            settings = (*lengths[-2:], None)
            lengths[-2] = -(-lengths[-2] // PIECE_ROWS)
            kernel, items = _sum_columns, math.prod(lengths[:-1]) * -(-lengths[-1] // BAND)
        lengths, summed = _runs(lengths, summed)
        source, result = FLOAT64 if passes else dtype, FLOAT64 if any(summed) else dtype
        passes.append(_Pass(kernel[source, result], items, settings, math.prod(lengths), result))
    return passes


@lru_cache(1024)
def _plan(
    shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype, axes: tuple[int, ...]
) -> tuple[list[_Pass], tuple[int, ...]] | None:
    """The passes and the result's shape; or None, if the array must be copied first."""
    summed = [axis in axes or axis - len(shape) in axes for axis in range(len(shape))]
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    kept = [axis for axis in order if not summed[axis] and shape[axis] > 1]
    whole = tiling.merged([Axis(shape[axis], (strides[axis],)) for axis in order])
    if kept != sorted(kept) or any(axis.strides != (dtype.itemsize,) for axis in whole):
        return None
    passes = _passes([shape[axis] for axis in order], [summed[axis] for axis in order], dtype)
    return passes, tuple(1 if gone else n for n, gone in zip(shape, summed, strict=True))


def total(array: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """As the plumbing `sum`."""
    if array.dtype not in FLOATS or not array.size:
        exact = FLOAT64 if array.dtype in FLOATS else np.int64
        return np.asarray(array.sum(axes, exact, keepdims=True), order="C").astype(array.dtype)
    if (plan := _plan(array.shape, array.strides, array.dtype, axes)) is None:
        return total(copying.dense(array), axes)
    passes, shape = plan
    for kernel, items, settings, size, dtype in passes:
        sums = buffers.empty((size,), dtype)
        kernel.run(items, 2 * array.nbytes, array, sums, *settings)
        array = sums
    return array.reshape(shape) if passes else copying.dense(array)


def _ranked(x: np.ndarray, descending: bool) -> np.ndarray:
    """NumPy sorts NaN last, so the reverse of a line is sorted for the reverse of this order."""
    if not descending:
        x = -x if x.dtype.kind == "f" else ~x
    return x.shape[1] - 1 - np.argsort(x[:, ::-1], 1, kind="stable")[:, ::-1]


@ieee
def reduce(x: np.ndarray, function: str, count: int) -> np.ndarray:
    (outer, length, inner), dtype = x.shape, x.dtype
    if function in ("max", "min") and inner == 1 and dtype in FLOATS:
        y = buffers.empty((outer, 1, 1), dtype)
        _extremes[dtype].run(outer, x.nbytes, x, y, length, 1.0 if function == "max" else -1.0)
        return y
    if dtype in FLOATS and dtype.itemsize == 2:
        x = cast(x, working(dtype))
    if function == "cumsum":
        y = np.cumsum(x, 1, x.dtype)
    elif count == 1:
        y = getattr(x, function)(1, keepdims=True)
    else:
        y = _ranked(x, function == "argmax")[:, :count]
    is_narrowed = x.dtype != dtype and not function.startswith("arg")
    return cast(y, dtype) if is_narrowed else np.ascontiguousarray(y)
