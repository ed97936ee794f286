"""What the resampling kernels' plans are made from. The gradient has the transposed taps."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.resample import Axis, matrix

# A running sum of more terms than this would drift in the tensor's own precision.
MOST_PLAIN_TAPS = 64


class Plan(NamedTuple):
    """``launch(x, y, *tables)`` resamples `x` into `y`."""

    launch: Callable[..., None]
    tables: tuple[Any, ...]

    @property
    def size(self) -> int:
        """In bytes, with an allowance that bounds the number of small plans too."""
        return 2**16 + sum(getattr(table, "nbytes", 0) for table in self.tables)


@dataclass(frozen=True)
class Taps:
    """A sparse matrix by rows. Weights of 0 and repeated sources stay, as NaN spreads by them."""

    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    source_count: int

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    @property
    def most(self) -> int:
        """The taps of the row that has most."""
        return int(np.diff(self.starts).max())

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.starts, self.sources, self.weights

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays)


def taps_of(axis: Axis, transposed: bool) -> Taps:
    weights = matrix(axis).T.tocsr() if transposed else matrix(axis)
    starts, sources = (a.astype(np.int64) for a in (weights.indptr, weights.indices))
    return Taps(starts, sources, weights.data, weights.shape[1])


def identity(count: int) -> Taps:
    return Taps(np.arange(count + 1), np.arange(count), np.ones(count), count)


def product(outer: Taps, inner: Taps) -> Taps:
    """Kronecker's. SciPy's would merge repeated sources and drop weights of 0."""
    rows = [np.repeat(np.arange(t.count), np.diff(t.starts)) for t in (outer, inner)]
    order = np.argsort(np.add.outer(rows[0] * inner.count, rows[1]), None, "stable")
    counts = np.outer(np.diff(outer.starts), np.diff(inner.starts))
    return Taps(
        np.concatenate([[0], counts.cumsum()]),
        np.add.outer(outer.sources * inner.source_count, inner.sources).ravel()[order],
        np.outer(outer.weights, inner.weights).ravel()[order],
        outer.source_count * inner.source_count,
    )


def sum_type(stages: Iterable[Taps], is_double: bool) -> np.dtype | None:
    """What running sums of these taps are made in. None if no type is wide enough."""
    if max(taps.most for taps in stages) <= MOST_PLAIN_TAPS:
        return np.dtype(np.float64 if is_double else np.float32)
    return None if is_double else np.dtype(np.float64)
