"""Launches for indexing.cu."""

from __future__ import annotations

import math
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref_cupy import memory, sources, walks
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import ranking
from spec_ref_cupy.launcher import (
    BLOCK,
    FLOATS,
    FULL_PACKS,
    LOADS_IN_FLIGHT,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
    power_of_two,
    thread_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.walks import WIDE_FLOAT, WIDE_INTEGER, Numbers

FILE = "indexing.cu"
# A run of terms shorter than this is never worth a launch of its own.
SHORTEST_SEGMENT = 128
PACKS_PER_LANE, FEWEST_LANES = 8, 8
# They fill a multiprocessor.
FULL_THREADS = 1024
# Where so many elements share a search, a table of the results costs little beside them.
SHARERS_OF_A_START = 32

(gathering,) = declare(FILE, "gather", [(memory.WORDS[4], 4)]).values()
(find_starts,) = declare(FILE, "find_starts", [(WIDE_INTEGER,)]).values()
scatters = declare(FILE, "scatter_sum", [*FULL_PACKS, (WIDE_FLOAT, 1), (WIDE_INTEGER, 1)])


@planner
def plan_gather(
    shape: Numbers, itemsize: int, skew: int, index_shape: Numbers, index_dtype: np.dtype
) -> Launch:
    (outer, length, inner), (index_outer, indices, columns) = shape, index_shape
    word = math.gcd(inner // columns * itemsize, skew, memory.PACK_BYTES)
    words = inner * itemsize // word
    count = outer * indices * words
    strides = indices * columns * (index_outer > 1), columns, int(columns > 1)
    codes = sources.enum(FILE, "WordSize")[f"BYTES_{word}"], walks.number(index_dtype)
    lanes = min(BLOCK, ceil_div(count, LOADS_IN_FLIGHT * WARP) * WARP)
    grid = Grid(ceil_div(count, LOADS_IN_FLIGHT * lanes), lanes)
    return gathering.on(grid, lookup=(words, indices, count, length, *strides, *codes))


def gather(x: Array, index: Array) -> Array:
    skew = x.data.ptr % memory.PACK_BYTES
    y = cupy.ndarray((x.shape[0], index.shape[1], x.shape[2]), x.dtype)
    plan_gather(x.shape, x.itemsize, skew, index.shape, index.dtype)(y=y, x=x, index=index)
    return y


class ScatterPlan(NamedTuple):
    find_starts: Launch | None
    starts: int
    add_segments: Launch | None
    segment_sums: int
    add_runs: Launch


@planner
def plan_scatter(
    shape: Numbers,
    dtype: np.dtype,
    skew: int,
    index_shape: Numbers,
    length: int,
    multiprocessors: int,
) -> ScatterPlan:
    (outer, indices, inner), (index_outer, _, columns) = shape, index_shape
    width, pack = inner // columns, memory.full_pack(dtype)
    is_packed = dtype in FLOATS and not skew and width % pack == 0
    arguments = (dtype, pack) if is_packed else (walks.widest(dtype), 1)
    segment = max(power_of_two(math.isqrt(indices)), SHORTEST_SEGMENT)
    segments, packs = indices // segment, width // arguments[1]

    def adding(rows: int, runs: str) -> Launch:
        # Where there is work enough, a lane takes several packs for each run that it finds.
        is_large = outer * rows * columns * packs >= multiprocessors * FULL_THREADS * PACKS_PER_LANE
        packs_per_lane = PACKS_PER_LANE if is_large and runs != "SEGMENTS" else 1
        lanes = max(ceil_div(packs, packs_per_lane), min(packs, FEWEST_LANES))
        lanes = min(power_of_two(lanes), WARP)
        piece_width = lanes * arguments[1] * packs_per_lane
        pieces = ceil_div(width, piece_width)
        sizes = outer, indices, width, piece_width, columns * (index_outer > 1), segments
        codes = segment.bit_length() - 1, walks.number(dtype), sources.enum(FILE, "Runs")[runs]
        grid = group_each(outer * rows * columns * pieces, lanes)
        return scatters[arguments].on(grid, scatter=(pieces, columns, rows, *sizes, *codes))

    lines, finding = index_outer * columns, None
    starts = lines * (length + 1)
    if outer // index_outer * width >= SHARERS_OF_A_START:
        grid = thread_each(starts)
        finding = find_starts.on(grid, lines=lines, indices=indices, ends=length + 1)
    return ScatterPlan(
        finding,
        starts,
        adding(segments, "SEGMENTS") if segments else None,
        outer * segments * inner,
        adding(length, "FROM_STARTS" if finding else "BY_SEARCH"),
    )


def scatter_sum(x: Array, index: Array, length: int) -> Array:
    skew, multiprocessors = x.data.ptr % memory.PACK_BYTES, memory.multiprocessors(x.device.id)
    plan = plan_scatter(x.shape, x.dtype, skew, index.shape, length, multiprocessors)
    entries, starts, segment_sums = ranking.sorted_entries(index), None, None
    if plan.find_starts:
        starts = cupy.ndarray(plan.starts, np.int64)
        plan.find_starts(starts=starts, sorted=entries)
    if plan.add_segments:
        segment_sums = cupy.ndarray(plan.segment_sums, walks.widest(x.dtype))
        plan.add_segments(y=None, segment_sums=segment_sums, x=x, sorted=entries, starts=None)
    y = cupy.ndarray((x.shape[0], length, x.shape[2]), x.dtype)
    plan.add_runs(y=y, segment_sums=segment_sums, x=x, sorted=entries, starts=starts)
    return y
