"""Resampling that skips much of each row, as in strong shrinking: only the taps are read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from spec_ref_numba import simd
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim, run
from spec_ref_numba.resample_taps import Plan, Taps, identity, product, sum_type
from spec_ref_numba.simd import LANES, load, moved, multiply_add, pointer, splat

# Bicubic's.
MOST_TAPS = 4
LINE_BYTES = 64


@kernel
def _resample(
    work: Any,
    xs: Any,
    ys: Any,
    columns: Any,
    factors: Any,
    sources: Any,
    weights: Any,
    source_rows: int,
    zero: float,
) -> None:
    """An item is a row of the output. `columns` and `factors` are by group of eight, then tap."""
    old, new, (rows, depth), (groups, taps, _) = (
        xs.shape[1],
        ys.shape[1],
        sources.shape,
        columns.shape,
    )
    places, like = pointer(columns), simd.working_zero(pointer(weights))
    start, line = splat(zero, like), LINE_BYTES // xs.itemsize
    # Where every line of a row is needed, the next row's are fetched meanwhile.
    pace = -(-old // groups) if old <= new * line else 0
    begin, end = claim(work)
    while begin < end:
        plane, row = divmod(begin, rows)
        for item in range(begin, end):
            x, y = moved(pointer(xs), plane * source_rows * old), moved(pointer(ys), item * new)
            mine, weight = (
                moved(pointer(sources), row * depth),
                moved(pointer(weights), row * depth),
            )
            plane, row = (plane, row + 1) if row + 1 < rows else (plane + 1, 0)
            next_x = moved(pointer(xs), plane * source_rows * old)
            following = moved(pointer(sources), row * depth)
            for group in range(groups):
                total = start
                for k in range(depth):
                    ahead, at = moved(next_x, following[k] * old + group * pace), 0
                    while at < pace:
                        simd.prefetch(ahead, at)
                        at += line
                    source, mixed = moved(x, mine[k] * old), start
                    for tap in range(group * taps, (group + 1) * taps):
                        values = simd.gathered(source, places, tap * LANES)
                        mixed = multiply_add(values, load(pointer(factors), tap * LANES), mixed)
                    total = multiply_add(mixed, splat(weight[k], like), total)
                simd.put(y, group * LANES, total, new, False)
        begin, end = claim(work)


def _launch(x: np.ndarray, y: np.ndarray, old: int, new: int, read: int, *tables: Any) -> None:
    """`read` values of the input come into the cache for each row of the output."""
    rows = y.size // new
    operands = x.reshape(-1, old), y.reshape(rows, new)
    run(_resample, rows, rows * read * x.itemsize + y.nbytes, operands, tables)


def _by_group(table: np.ndarray, taps: int) -> np.ndarray:
    """The last output is repeated to fill its group."""
    by_output = table.reshape(-1, taps)
    padded = np.pad(by_output, ((0, -len(by_output) % LANES), (0, 0)), "edge")
    return padded.reshape(-1, LANES, taps).transpose(0, 2, 1).copy()


def plan(taps: Sequence[Taps], start: float, is_double: bool) -> Plan | None:
    *outer, across = taps
    old, new = across.source_count, across.count
    if not all(t.most <= MOST_TAPS and len(t.sources) == t.most * t.count for t in taps):
        return None
    if old < 2 * across.most * new or any(t.count > t.source_count for t in outer):
        return None
    down, real = reduce(product, outer, identity(1)), sum_type(taps, is_double)
    # Mixing whole rows reads 8 values at once, so it wins where many rows are mixed.
    if old < down.most * across.most * new:
        return None
    columns, factors = (_by_group(t, across.most) for t in (across.sources, across.weights))
    sources, weights = (t.reshape(down.count, -1) for t in (down.sources, down.weights))
    read = down.most * min(old, new * LINE_BYTES // 4)
    tables = columns, factors.astype(real), sources, weights.astype(real), down.source_count, start
    return Plan(_launch, (old, new, read, *tables))
