"""Reading and adding at indices, along the middle one of three axes. Each is the other's gradient.

`index` is int32 or int64 ``(A or 1, M, B or 1)``, and is repeated along an axis of length 1. So a
lookup of whole rows has one index for each row.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.operators import operator


def _rows(index: np.ndarray, outer: int, length: int) -> np.ndarray:
    """What `index` names in ``(outer, length, B)``, seen as rows that are each indexed whole."""
    if (strays := index[(index < 0) | (index >= length)]).size:
        raise IndexError(f"index {strays[0]} is out of range for a length of {length}")
    width = index.shape[2]
    return ((np.arange(outer)[:, None, None] * length + index) * width + np.arange(width)).ravel()


def _nothing_gathered(x: Any, index: Any) -> np.ndarray:
    return np.empty((x.shape[0], index.shape[1], x.shape[2]), x.dtype)


def _nothing_scattered(x: Any, index: Any, length: int) -> np.ndarray:
    return np.zeros((x.shape[0], length, x.shape[2]), x.dtype)


@operator(empty=_nothing_gathered, plumbing=True, rounds_itself=True)
def gather(x: np.ndarray, index: np.ndarray) -> np.ndarray:
    """``y[a, m, b] = x[a, index[a, m, b], b]``, exactly, for `x` ``(A, N, B)`` of any dtype.

    `index` is int32 or int64 ``(A or 1, M, B or 1)``, and is repeated along an axis of length 1.
    `y` is ``(A, M, B)``. An index outside ``0 <= index < N`` is an error, at the latest in
    `synchronize`, or else gives 0.
    """
    outer, length, inner = x.shape
    rows = x.reshape((-1, inner // index.shape[2]))
    return rows[_rows(index, outer, length)].reshape((outer, -1, inner))


@operator(empty=_nothing_scattered, plumbing=True)
def scatter_sum(x: np.ndarray, index: np.ndarray, length: int) -> np.ndarray:
    """From zeros, ``y[a, index[a, m, b], b] += x[a, m, b]``, for `x` ``(A, M, B)`` of any dtype.

    `index` is as in `gather`, and `y` is ``(A, length, B)``. Terms may be added in any order, but
    the same call gives the same bits. Integers wrap round, and the sum of bools is their ``or``. An
    index outside ``0 <= index < length`` is an error, at the latest in `synchronize`, or else its
    term is dropped.
    """
    outer, _, inner = x.shape
    rows = _rows(index, outer, length)
    order = np.argsort(rows, kind="stable")
    starts = np.flatnonzero(np.diff(rows[order], prepend=-1))
    terms = x.reshape((len(rows), -1))[order]
    y = np.zeros((outer * length * index.shape[2], terms.shape[1]), x.dtype)
    # Unlike `add.at`, this adds in pairs.
    y[rows[order[starts]]] = terms if len(starts) == len(rows) else np.add.reduceat(terms, starts)
    return y.reshape((outer, length, inner))
