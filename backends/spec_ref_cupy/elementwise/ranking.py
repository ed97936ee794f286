"""Launches for ranking.cu."""

from __future__ import annotations

import math
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref_cupy import memory, sources, walks
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    FLOATS,
    FULL_PACKS,
    REDUCING,
    Launch,
    ceil_div,
    declare,
    thread_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.walks import WIDE_INTEGER, Numbers

FILE = "ranking.cu"
FIRST_RUN = sources.constant(FILE, "FIRST_RUN")
ENTRY_BYTES = 16
# The runs that one launch joins. Those of one entry need no search, so it takes more of them.
WAYS, WAYS_OF_SINGLE_ENTRIES = 4, 32
# A thread reads at least so many rows, which keeps its entries small beside them.
FEWEST_ROWS = 32
# Lines are cut into chunks only until there are this many threads, which fill any GPU.
ENOUGH_THREADS = 2**17
MOST_ROWS = 2**30

first_of_chunks = declare(FILE, "first_of_chunks", [*FULL_PACKS, (WIDE_INTEGER, 1)], REDUCING)
(sort_runs,) = declare(FILE, "sort_runs", [(WIDE_INTEGER,)]).values()
(merge_runs,) = declare(FILE, "merge_runs", [(WIDE_INTEGER,)]).values()


class Lines(NamedTuple):
    """The C++ struct of this name."""

    outer: int
    length: int
    inner: int
    wanted: int
    flip: int
    number: int
    gives_places: bool


class Runs(NamedTuple):
    """The C++ struct of this name."""

    runs: int
    slots: int
    span: int
    total: int


def _runs(total: int, span: int, wanted: int) -> Runs:
    return Runs(ceil_div(total, span), min(span, wanted), span, total)


def _first_of_chunks(lines: Lines, dtype: np.dtype, skew: int) -> Launch:
    is_folded, width = lines.inner == 1, memory.full_pack(dtype)
    if skew or dtype not in FLOATS or (lines.length if is_folded else lines.inner) % width:
        dtype, width = WIDE_INTEGER, 1
    rows, columns = (
        (lines.length // width, 1) if is_folded else (lines.length, lines.inner // width)
    )
    chunks = min(ceil_div(rows, FEWEST_ROWS), ceil_div(ENOUGH_THREADS, lines.outer * columns))
    # Even one of many lines needs enough threads side by side to read whole sectors.
    side_by_side = min(ceil_div(2 * memory.SECTOR_BYTES, columns * width * 4), rows // FEWEST_ROWS)
    chunks = max(chunks, side_by_side, ceil_div(rows, MOST_ROWS))
    return first_of_chunks[dtype, width].on(
        thread_each(lines.outer * chunks * columns),
        lines=lines,
        packs=(columns, rows, is_folded),
        runs=_runs(chunks, 1, 1),
    )


@planner
def plan(shape: Numbers, dtype: np.dtype, skew: int, function: str, wanted: int) -> list[Launch]:
    outer, length, inner = shape
    flip, gives_places = -function.endswith("min"), function.startswith("arg")
    lines = Lines(outer, length, inner, wanted, flip, walks.number(dtype), gives_places)
    if wanted == 1:
        launches = [_first_of_chunks(lines, dtype, skew)]
    else:
        runs = _runs(length, FIRST_RUN, wanted)
        grid = thread_each(math.prod(shape))
        launches = [sort_runs.on(grid, lines=lines, length=length, runs=runs)]
    ways = WAYS if wanted > 1 else WAYS_OF_SINGLE_ENTRIES
    while (old := launches[-1].values["runs"]).runs > 1:
        grid = thread_each(outer * inner * old.runs * old.slots)
        runs = _runs(old.total, old.span * ways, wanted)
        launches.append(merge_runs.on(grid, lines=lines, old=old, ways=ways, runs=runs))
    return launches


def _run(x: Array, function: str, wanted: int, y: Array | None) -> Array:
    """Fills `y`, or without one gives each line's entries."""
    launches = plan(x.shape, x.dtype, x.data.ptr % memory.PACK_BYTES, function, wanted)
    earlier: dict[str, Array] = {}
    for launch in launches:
        if y is not None and launch is launches[-1]:
            launch(entries=None, y=y, x=x, **earlier)
            return y
        runs = launch.values["runs"]
        entries = memory.scratch(x.shape[0] * x.shape[2] * runs.runs * runs.slots * ENTRY_BYTES)
        launch(entries=entries, y=None, x=x, **earlier)
        earlier = {"sorted": entries}
    return earlier["sorted"]


def extremes(x: Array, function: str, count: int) -> Array:
    dtype = np.int64 if function.startswith("arg") else x.dtype
    return _run(x, function, count, cupy.ndarray((x.shape[0], count, x.shape[2]), dtype))


def sorted_entries(index: Array) -> Array:
    """All those of each line, from the smallest index up."""
    return _run(index, "argmin", index.shape[1], None)
