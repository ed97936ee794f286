"""Gathering, and its gradient. Each sum of a scatter is one thread's, in the order of its terms."""

from __future__ import annotations

import numpy as np

from spec_ref_numba import buffers, launch
from spec_ref_numba.copying import WORDS, copy_bytes
from spec_ref_numba.elementwise.arithmetic import cast, fill
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import loop
from spec_ref_numba.simd import moved, number_at
from spec_ref_numba.templates import (
    BYTE,
    FLOATS,
    INTEGER,
    Bytes,
    First,
    Integers,
    Work,
    Working,
    template,
    working,
)

SHARES_PER_THREAD = 2

_add = loop(lambda total, term: total + term)


@template
def _first_stray(index: Integers, count: int, length: int) -> int:
    for at in range(count):
        if not 0 <= index[at] < length:
            return at
    return -1


@template
def _gather_rows(
    work: Work, x: Bytes, index: Integers, y: Bytes, length: int, count: int, pitch: int, size: int
) -> None:
    """An item is a row of `y`, of `size` bytes. `pitch` is the index's first stride."""
    begin, end = claim(work)
    while begin < end:
        a, m = begin // count, begin % count
        for row in range(begin, end):
            source = moved(x, (a * length + index[a * pitch + m]) * size)
            copy_bytes(moved(y, row * size), source, size)
            a, m = (a, m + 1) if m + 1 < count else (a + 1, 0)
        begin, end = claim(work)


@template
def _gather_elements(
    work: Work, x: First, index: Integers, y: First, length: int, count: int, pitch: int, inner: int
) -> None:
    begin, end = claim(work)
    while begin < end:
        a, m = begin // count, begin % count
        for row in range(begin, end):
            places = moved(index, a * pitch + m * inner)
            for b in range(inner):
                y[row * inner + b] = x[(a * length + places[b]) * inner + b]
            a, m = (a, m + 1) if m + 1 < count else (a + 1, 0)
        begin, end = claim(work)


@template
def _scatter(
    work: Work,
    x: First,
    index: Integers,
    y: Working,
    length: int,
    count: int,
    pitch: int,
    inner: int,
    shares: int,
    by_rows: bool,
) -> None:
    """An item is one share of ``y[a]``: some of its rows, or if not `by_rows` of its columns."""
    extent = length if by_rows else inner
    item, end = claim(work)
    while item < end:
        a, share = item // shares, item % shares
        low, high = extent * share // shares, extent * (share + 1) // shares
        sums, places = moved(y, a * length * inner), moved(index, a * pitch)
        for m in range(count):
            terms = moved(x, (a * count + m) * inner)
            if not by_rows:
                for b in range(low, high):
                    sums[places[m * inner + b] * inner + b] += number_at(terms, b)
            elif low <= places[m] < high:
                row = moved(sums, places[m] * inner)
                _add(inner, (row,), (row, terms))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


def _checked(index: np.ndarray, length: int) -> tuple[np.ndarray, int]:
    """As int64, and with its first stride in elements."""
    index = index.astype(INTEGER, copy=False)
    if (at := _first_stray[()].call(index, index.size, length)) >= 0:
        raise IndexError(f"index {index.flat[at]} is out of range for a length of {length}")
    return index, index.size // len(index) if len(index) > 1 else 0


def gather(x: np.ndarray, index: np.ndarray) -> np.ndarray:
    (outer, length, inner), count = x.shape, index.shape[1]
    index, pitch = _checked(index, length)
    if x.dtype.hasobject:
        return np.take_along_axis(x, index, 1)
    y = buffers.empty((outer, count, inner), x.dtype)
    if index.shape[2] == inner:
        kernel, size = _gather_elements[WORDS.get(x.itemsize, BYTE)], inner
    else:
        kernel, size = _gather_rows[()], inner * x.itemsize
    kernel.run(outer * count, 2 * y.nbytes + index.nbytes, x, index, y, length, count, pitch, size)
    return y


def scatter_sum(x: np.ndarray, index: np.ndarray, length: int) -> np.ndarray:
    (outer, count, inner), dtype = x.shape, x.dtype
    index, pitch = _checked(index, length)
    y = buffers.empty((outer, length, inner), working(dtype) if dtype in FLOATS else dtype)
    fill(y, 0)
    if dtype not in FLOATS:
        np.add.at(y, (np.arange(outer)[:, None, None], index, np.arange(inner)), x)
        return y
    by_rows = index.shape[2] < inner
    shares = min(-(-SHARES_PER_THREAD * launch.THREADS // outer), length if by_rows else inner)
    settings = length, count, pitch, inner, shares, by_rows
    _scatter[dtype].run(outer * shares, 3 * x.nbytes, x, index, y, *settings)
    return y if y.dtype == dtype else cast(y, dtype)
