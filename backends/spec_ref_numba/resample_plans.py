"""Tables for resampling, made once for each geometry. The gradient has the transposed ones.

A tensor is taken as rows along its last axis. One table mixes whole rows, and so stands for all the
other axes at once; a second mixes the values within a row.
"""

from __future__ import annotations

import math
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.resample import Axis, matrix
from spec_ref_numba.compiling import kernel
from spec_ref_numba.simd import LANES

ROWS_AT_ONCE = 4
# Small planes are joined until there are this many rows to work on.
FEWEST_ROWS = 16
TILE_BYTES = 24 * 2**10
# A running sum of more terms than this would drift in the tensor's own precision.
MOST_PLAIN_TAPS = 64
CACHE_BYTES = 64 * 2**20


class Taps(NamedTuple):
    """A sparse matrix by rows. Weights of 0 and repeated sources stay, as NaN spreads by them."""

    starts: np.ndarray
    sources: np.ndarray
    weights: np.ndarray
    source_count: int


class Plan(NamedTuple):
    lengths: tuple[int, ...]
    """Of the result's spatial axes."""
    widens: bool
    """There are more rows after than before, so it is cheaper to mix within rows first."""
    planes: int
    """How many the row table covers."""
    tiles: int
    tables: tuple[Any, ...]
    long_taps: tuple[Taps, ...] = ()
    """Each axis's, in place of the tables, if the sums need `resample_long`."""


def _taps(axis: Axis, transposed: bool) -> Taps:
    weights = matrix(axis).T.tocsr() if transposed else matrix(axis)
    starts, sources = (a.astype(np.int64) for a in (weights.indptr, weights.indices))
    return Taps(starts, sources, weights.data, weights.shape[1])


def _identity(count: int) -> Taps:
    return Taps(np.arange(count + 1), np.arange(count), np.ones(count), count)


def _product(outer: Taps, inner: Taps) -> Taps:
    """Kronecker's. SciPy's would merge repeated sources and drop weights of 0."""
    rows = [np.repeat(np.arange(len(t.starts) - 1), np.diff(t.starts)) for t in (outer, inner)]
    order = np.argsort(np.add.outer(rows[0] * (len(inner.starts) - 1), rows[1]), None, "stable")
    counts = np.outer(np.diff(outer.starts), np.diff(inner.starts))
    return Taps(
        np.concatenate([[0], counts.cumsum()]),
        np.add.outer(outer.sources * inner.source_count, inner.sources).ravel()[order],
        np.outer(outer.weights, inner.weights).ravel()[order],
        outer.source_count * inner.source_count,
    )


@kernel
def _windows(starts: Any, sources: Any, weights: Any, room: int) -> Any:
    """Steps for each eight outputs. In a step, each takes its next tap if that is in the window.

    With no `room`, the steps are only counted.
    """
    outputs = len(starts) - 1
    ends = np.zeros((outputs + LANES - 1) // LANES + 1, np.int64)
    bases, lanes = np.zeros(room, np.int64), np.full(room * LANES, -1, np.int32)
    # Adding -0.0 changes nothing, not even the sign of a zero.
    factors, cursor, step = np.full(room * LANES, -0.0), starts.copy(), 0
    for group in range(len(ends) - 1):
        members = range(group * LANES, min((group + 1) * LANES, outputs))
        while True:
            base = -1
            for j in members:
                if cursor[j] < starts[j + 1] and (base < 0 or sources[cursor[j]] < base):
                    base = sources[cursor[j]]
            if base < 0:
                break
            for j in members:
                if cursor[j] < starts[j + 1] and sources[cursor[j]] < base + LANES:
                    if room:
                        bases[step], at = base, step * LANES + j % LANES
                        lanes[at], factors[at] = sources[cursor[j]] - base, weights[cursor[j]]
                    cursor[j] += 1
            step += 1
        ends[group + 1] = step
    return ends, bases, lanes, factors


@kernel
def _tiles(starts: Any, sources: Any, source_count: int, capacity: int) -> Any:
    """Runs of output rows that need at most `capacity` source rows, unless one alone needs more.

    Returns each tile's first row and first entry in `needed`, those source rows, and the place
    of each tap's source among its tile's.
    """
    rows = len(starts) - 1
    firsts, needed = np.zeros((rows + 1, 2), np.int64), np.empty(len(sources), np.int64)
    slots, entry_of = np.empty(len(sources), np.int64), np.full(source_count, -1)
    tile = count = 0
    for row in range(rows):
        taps, new = range(starts[row], starts[row + 1]), 0
        for tap in taps:
            new += entry_of[sources[tap]] < firsts[tile, 1]
        is_full = count - firsts[tile, 1] + new > capacity or row - firsts[tile, 0] >= 16 * capacity
        if is_full and row > firsts[tile, 0]:
            tile += 1
            firsts[tile, 0], firsts[tile, 1] = row, count
        for tap in taps:
            if entry_of[sources[tap]] < firsts[tile, 1]:
                entry_of[sources[tap]], needed[count] = count, sources[tap]
                count += 1
            slots[tap] = entry_of[sources[tap]] - firsts[tile, 1]
    firsts[tile + 1, 0], firsts[tile + 1, 1] = rows, count
    return firsts[: tile + 2].copy(), needed[:count].copy(), slots


def _make(axes: tuple[Axis, ...], transposed: bool, is_double: bool) -> Plan:
    *outer, across = (_taps(axis, transposed) for axis in axes)
    lengths = tuple(len(taps.starts) - 1 for taps in (*outer, across))
    before = math.prod(taps.source_count for taps in outer)
    after = math.prod(lengths[:-1])
    planes = -(-FEWEST_ROWS // min(before, after))
    down = reduce(_product, outer, _identity(planes))
    most_taps = max(np.diff(taps.starts).max() for taps in (down, across))
    if is_double and most_taps > MOST_PLAIN_TAPS:
        return Plan(lengths, False, 0, 0, (), (*outer, across))
    real = np.dtype(np.float64 if is_double or most_taps > MOST_PLAIN_TAPS else np.float32)

    ends = _windows(*across[:3], 0)[0]
    ends, bases, lanes, factors = _windows(*across[:3], max(int(ends[-1]), 1))
    # A sum starts from -0.0 only where it is a copy, so that an unused input's gradient is 0.0.
    start = -0.0 if axes[0].mode == "nearest" and not transposed else 0.0
    common = ends, bases, lanes, factors.astype(real), down.starts, down.weights.astype(real), start
    if before >= after:
        tiles = -(-planes * after // ROWS_AT_ONCE)
        return Plan(lengths, False, planes, tiles, (*common, down.sources, down.source_count))

    fitting = TILE_BYTES // (len(across.starts) * real.itemsize)
    capacity = min(max(fitting // ROWS_AT_ONCE, 4) * ROWS_AT_ONCE, 64)
    firsts, needed, slots = _tiles(down.starts, down.sources, down.source_count, capacity)
    most_needed = int(np.diff(firsts[:, 1]).max())
    tables = (*common, slots, down.source_count, firsts, needed, most_needed)
    return Plan(lengths, True, planes, len(firsts) - 1, tables)


_plans: dict[object, Plan] = {}


def _size(plan: Plan) -> int:
    return 2**16 + sum(getattr(table, "nbytes", 0) for table in chain(plan.tables, *plan.long_taps))


def plan_for(axes: tuple[Axis, ...], transposed: bool, is_double: bool) -> Plan:
    key = axes, transposed, is_double
    plan = _plans.get(key)
    if plan is None:
        plan = _make(*key)
        if sum(map(_size, [plan, *_plans.values()])) > CACHE_BYTES:
            _plans.clear()
        _plans[key] = plan
    return plan
