"""Tables and plans for resample_sparse.cu."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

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
)
from spec_ref_cupy.resample_stencil import Axes, Tables, in_three_dimensions

FILE = "resample_sparse.cu"
AXIS_NAMES = ("depth", "row", "column")
LINE_BYTES = sources.constant(FILE, "LINE_BYTES")
MOST_LINE_PACKS = sources.constant(FILE, "MOST_LINE_PACKS")
SUMS_PER_THREAD = sources.constant(FILE, "SUMS_PER_THREAD")
MOST_ROWS_PER_THREAD = sources.constant(FILE, "MOST_ROWS_PER_THREAD")
# With at most this many taps an axis, a tile that is one pack wide always fits in shared memory.
MAX_SEPARABLE_TAPS = 32
# Of depth and height together. A running sum of many more would drift.
MAX_ROW_TAPS = 400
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


def _row_tables(depth: Any, height: Any, accumulator: np.dtype) -> Tables:
    """Each pair of a depth's and a height's taps is one tap of a row. They come in fours."""
    deep, down = np.repeat(np.diff(depth.indptr), height.shape[0]), np.diff(height.indptr)
    down = np.tile(down, depth.shape[0])
    lengths = -(-deep * down // LOADS_IN_FLIGHT) * LOADS_IN_FLIGHT
    starts = np.concatenate([[0], np.cumsum(lengths)])
    row = np.repeat(np.arange(len(lengths)), lengths)
    a, b = np.divmod(np.arange(len(row)) - starts[row], down[row])
    is_used = a < deep[row]
    a = depth.indptr[row // height.shape[0]] + a * is_used
    b += height.indptr[row % height.shape[0]]
    indices = np.where(is_used, depth.indices[a] * height.shape[1] + height.indices[b], -1)
    taps = _taps(depth.data[a] * height.data[b] * is_used, indices, accumulator)
    return {"row_starts": starts.astype(np.int32), "row_taps": taps}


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


def plan(
    planes: int, axes: Axes, dtype: np.dtype, skew: int, transposed: bool
) -> tuple[Launch, Tables]:
    matrices = [reference.matrix(axis) for axis in in_three_dimensions(axes)]
    matrices = [matrix.T.tocsr() if transposed else matrix for matrix in matrices]
    depth, height, width = matrices
    fits_tables = (
        LOADS_IN_FLIGHT * max(depth.nnz, *depth.shape) * max(height.nnz, *height.shape)
        <= MAX_TABLE_LENGTH
    )
    has_few_taps = (
        max(map(_most_taps, matrices)) <= MAX_SEPARABLE_TAPS
        and _most_taps(depth) * _most_taps(height) <= MAX_ROW_TAPS
    )
    if fits_tables and has_few_taps:
        return _plan_separable(planes, depth, height, width, dtype, skew)
    return _plan_wide(planes, matrices, dtype)


def _plan_wide(planes: int, matrices: list[Any], dtype: np.dtype) -> tuple[Launch, Tables]:
    target, source = zip(*(matrix.shape for matrix in matrices), strict=True)
    tables: Tables = {}
    for name, matrix in zip(AXIS_NAMES, matrices, strict=True):
        tables[f"{name}_starts"] = matrix.indptr.astype(np.int32)
        tables[f"{name}_taps"] = _taps(matrix.data, matrix.indices, memory.accumulator(dtype))
    lanes = min(BLOCK, ceil_div(math.prod(map(_most_taps, matrices)), WIDE_TAPS_PER_THREAD))
    outputs = planes * math.prod(target)
    grid = group_each(outputs, lanes)
    return wide[dtype,].on(grid, source=source, target=target, outputs=outputs), tables


def _plan_separable(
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
    return launch, _row_tables(depth, height, accumulator) | columns
