"""Tables and plans for resample_sparse.cu."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spec_ref.kernels import resample as reference
from spec_ref_cupy import memory, sources, tuning
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_AND_WIDTH,
    LOADS_IN_FLIGHT,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
    power_of_two,
)
from spec_ref_cupy.resample_stencil import UNCHANGED, Axes, Tables, in_three_dimensions

FILE = "resample_sparse.cu"
AXIS_NAMES = ("depth", "row", "column")
LINE_BYTES = sources.constant(FILE, "LINE_BYTES")
MOST_LINE_PACKS = sources.constant(FILE, "MOST_LINE_PACKS")
SUMS_PER_THREAD = sources.constant(FILE, "SUMS_PER_THREAD")
MOST_ROWS_PER_THREAD = sources.constant(FILE, "MOST_ROWS_PER_THREAD")
# With at most this many taps an axis, a tile that is one pack wide always fits in shared memory.
MAX_SEPARABLE_TAPS = 32
# Of the taps of depth and height together. A running sum of many more groups would drift.
MAX_ROW_GROUPS = 100
MAX_TABLE_LENGTH = 2**31 - 1
# A tile is narrowed until it has room for these, since neighbouring rows share their inputs.
FEWEST_TILE_ROWS = 16
WIDE_TAPS_PER_THREAD = 8

separable = declare(
    FILE,
    "resample_separable",
    [
        (dtype, read, written)
        for dtype, read in EACH_FLOAT_AND_WIDTH
        for written in sorted({1, read})
    ],
)
wide = declare(FILE, "resample_wide", EACH_FLOAT)


class Tiling(NamedTuple):
    """The C++ struct of this name."""

    rows: int
    source_area: int
    source_width: int
    target_width: int
    plane_rows: int
    across: int
    read_lanes: int
    write_lanes: int
    read_groups: int
    write_groups: int
    tile_rows: int
    pitch: int
    column_taps: int


def _most_taps(matrix: Any) -> int:
    return int(np.diff(matrix.indptr).max())


def _taps(weights: np.ndarray, indices: np.ndarray, accumulator: np.dtype) -> np.ndarray:
    taps = np.zeros(len(weights), np.dtype([("weight", accumulator), ("index", "i4")], True))
    taps["weight"], taps["index"] = weights, indices
    return taps


def grouped_taps(name: str, depth: Any, height: Any, group: int, dtype: np.dtype) -> Tables:
    """Each pair of a depth's and a height's taps is one tap of a row. `depth` may be None."""
    depth = reference.matrix(UNCHANGED) if depth is None else depth
    deep, down = np.repeat(np.diff(depth.indptr), height.shape[0]), np.diff(height.indptr)
    down = np.tile(down, depth.shape[0])
    lengths = -(-deep * down // group) * group
    starts = np.concatenate([[0], np.cumsum(lengths)])
    row = np.repeat(np.arange(len(lengths)), lengths)
    a, b = np.divmod(np.arange(len(row)) - starts[row], down[row])
    is_used = a < deep[row]
    a = depth.indptr[row // height.shape[0]] + a * is_used
    b += height.indptr[row % height.shape[0]]
    indices = np.where(is_used, depth.indices[a] * height.shape[1] + height.indices[b], -1)
    taps = _taps(depth.data[a] * height.data[b] * is_used, indices, memory.accumulator(dtype))
    return {f"{name}_starts": starts.astype(np.int32), f"{name}_taps": taps}


def _padded(cell: Any) -> Any:
    return cell + cell // WARP


def _by_tap(matrix: Any, tile: int, pack: int, accumulator: np.dtype) -> tuple[Tables, int]:
    """The column tables for tiles of `tile` outputs, and the longest span of inputs."""
    outputs, inputs = matrix.shape
    output = np.repeat(np.arange(outputs), np.diff(matrix.indptr))
    first, end = np.full(ceil_div(outputs, tile), inputs), np.zeros(ceil_div(outputs, tile), int)
    np.minimum.at(first, output // tile, matrix.indices // pack * pack)
    np.maximum.at(end, output // tile, (matrix.indices // pack + 1) * pack)
    spans = np.stack([first, np.maximum(end - first, 0)], axis=1).astype(np.int32)
    longest = int(spans[:, 1].max())

    weights = np.zeros((_most_taps(matrix), outputs), accumulator)
    cells = np.full(weights.shape, _padded(longest), np.uint16)
    places = np.arange(len(output)) - matrix.indptr[output], output
    weights[places], cells[places] = matrix.data, _padded(matrix.indices - first[output // tile])
    return {"column_weights": weights, "column_cells": cells, "spans": spans}, longest


def matrices_of(axes: Axes, transposed: bool) -> list[Any]:
    """For the depth, the height and the width."""
    matrices = [reference.matrix(axis) for axis in in_three_dimensions(axes)]
    return [matrix.T.tocsr() if transposed else matrix for matrix in matrices]


def interleaved(matrix: Any, channels: int) -> Any:
    """The same for a row whose pixels each hold `channels`. Taps of weight 0 stay."""
    counts = np.repeat(np.diff(matrix.indptr), channels)
    starts, output = np.append(0, np.cumsum(counts)), np.repeat(np.arange(len(counts)), counts)
    tap = matrix.indptr[output // channels] + np.arange(len(output)) - starts[output]
    indices = matrix.indices[tap] * channels + output % channels
    shape = len(counts), matrix.shape[1] * channels
    return sparse.csr_array((matrix.data[tap], indices, starts), shape=shape)


def has_few_taps(matrices: list[Any], group: int) -> bool:
    """Whether one thread may sum an output's taps, taking its rows in groups of this size."""
    depth, height, _ = matrices
    longest_table = LOADS_IN_FLIGHT * max(depth.nnz, *depth.shape) * max(height.nnz, *height.shape)
    return (
        longest_table <= MAX_TABLE_LENGTH
        and max(map(_most_taps, matrices)) <= MAX_SEPARABLE_TAPS
        and _most_taps(depth) * _most_taps(height) <= MAX_ROW_GROUPS * group
    )


def plan(
    planes: int, axes: Axes, dtype: np.dtype, skew: int, transposed: bool
) -> tuple[Launch, Tables]:
    matrices = depth, height, width = matrices_of(axes, transposed)
    if has_few_taps(matrices, LOADS_IN_FLIGHT):
        return plan_separable(planes, depth, height, width, dtype, skew)
    return plan_wide(planes, matrices, dtype)


def plan_wide(
    planes: int, matrices: list[Any], dtype: np.dtype, channels: int = 1
) -> tuple[Launch, Tables]:
    """Each pixel of a plane may hold several `channels`."""
    target, source = zip(*(matrix.shape for matrix in matrices), strict=True)
    tables: Tables = {}
    for name, matrix in zip(AXIS_NAMES, matrices, strict=True):
        tables[f"{name}_starts"] = matrix.indptr.astype(np.int32)
        tables[f"{name}_taps"] = _taps(matrix.data, matrix.indices, memory.accumulator(dtype))
    lanes = min(BLOCK, ceil_div(math.prod(map(_most_taps, matrices)), WIDE_TAPS_PER_THREAD))
    outputs = planes * math.prod(target) * channels
    grid = group_each(outputs, lanes)
    if channels > 1:
        # A row of the block reads a sector or more, if there are channels for one.
        least = min(power_of_two(channels), memory.SECTOR_BYTES // dtype.itemsize)
        across = max(BLOCK // power_of_two(lanes), least)
        grid = Grid(ceil_div(outputs, across), across, BLOCK // across)
    launch = wide[dtype,].on(grid, source=source, target=target, outputs=outputs, channels=channels)
    return launch, tables


def plan_separable(
    planes: int, depth: Any, height: Any, width: Any, dtype: np.dtype, skew: int
) -> tuple[Launch, Tables]:
    (outputs, inputs), accumulator = width.shape, memory.accumulator(dtype)
    read = memory.pack_width(dtype, skew, inputs)
    written = 1 if outputs % read else read
    cells = tuning.current.tile_bytes // accumulator.itemsize
    most_lanes = BLOCK
    while True:
        across = ceil_div(outputs // written, most_lanes)
        write_lanes = ceil_div(outputs // written, across)
        columns, longest = _by_tap(width, write_lanes * written, read, accumulator)
        pitch = _padded(longest) + 1
        if pitch * FEWEST_TILE_ROWS <= cells or write_lanes == 1:
            break
        most_lanes //= 2

    plane_rows, write_groups = depth.shape[0] * height.shape[0], BLOCK // write_lanes
    # Whole turns of the threads that gather along the rows, if there is room for one.
    each = min(SUMS_PER_THREAD // written, MOST_ROWS_PER_THREAD)
    room = min(cells // pitch, tuning.current.tile_rows, planes * plane_rows + each - 1)
    turn = write_groups * each
    tile_rows = room // turn * turn or max(room // each, 1) * each
    at_once = min(LINE_BYTES // dtype.itemsize, MOST_LINE_PACKS * read)
    read_lanes = min(ceil_div(longest, at_once), BLOCK)
    tiling = Tiling(
        rows=planes * plane_rows,
        source_area=depth.shape[1] * height.shape[1] * inputs,
        source_width=inputs,
        target_width=outputs,
        plane_rows=plane_rows,
        across=across,
        read_lanes=read_lanes,
        write_lanes=write_lanes,
        read_groups=BLOCK // read_lanes,
        write_groups=write_groups,
        tile_rows=tile_rows,
        pitch=pitch,
        column_taps=_most_taps(width),
    )
    blocks = ceil_div(tiling.rows, tile_rows) * across
    grid = Grid(blocks, BLOCK, 1, tile_rows * pitch * accumulator.itemsize)
    launch = separable[dtype, read, written].on(grid, tiling=tiling)
    return launch, grouped_taps("row", depth, height, LOADS_IN_FLIGHT, dtype) | columns
