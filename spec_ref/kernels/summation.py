"""Sums whose error grows with the logarithm of their length. A running sum drifts in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from spec_ref.kernels.rounding import wide

LONGEST_RUN = 8


def total(values: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """In float64."""
    return pairwise_sum(wide(values), axes)


def pairwise_sum(values: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """NumPy adds in pairs only along a contiguous axis, so `axes` are made into one."""
    kept = [axis for axis in range(values.ndim) if axis not in axes]
    count = math.prod(values.shape[axis] for axis in axes)
    rows = values.transpose((*kept, *axes)).reshape((*(values.shape[a] for a in kept), count))
    return (rows if rows.flags.c_contiguous else rows.copy()).sum(axis=-1)


def product(weights: sparse.csr_array, lines: np.ndarray) -> np.ndarray:
    """``weights @ lines``. Long rows are cut into runs, whose sums are added in the same way."""
    if np.diff(weights.indptr).max() <= LONGEST_RUN:
        return weights @ lines
    cuts = np.union1d(weights.indptr, np.arange(0, weights.nnz, LONGEST_RUN))
    count = len(cuts) - 1
    runs = sparse.csr_array((weights.data, weights.indices, cuts), shape=(count, len(lines)))
    rows = sparse.csr_array((np.ones(count), np.arange(count), cuts.searchsorted(weights.indptr)))
    return product(rows, runs @ lines)
