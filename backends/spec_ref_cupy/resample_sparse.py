"""Tables and plans for resample_sparse.cu."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref.kernels import resample as reference
from spec_ref_cupy import memory, sources, tuning
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_AND_WIDTH,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
    power_of_two,
)
from spec_ref_cupy.resample_stencil import AXIS_NAMES, Axes, Tables, in_three_dimensions

FILE = "resample_sparse.cu"
SUMS_PER_THREAD = sources.constant(FILE, "SUMS_PER_THREAD")
MOST_ROWS_PER_THREAD = sources.constant(FILE, "MOST_ROWS_PER_THREAD")
# With at most this many taps an axis, a tile's line always fits the shared memory below.
MAX_SEPARABLE_TAPS = 32
SHARED_BYTES = 48 * 1024
WIDE_TAPS_PER_THREAD = 8

separable = declare(FILE, "resample_separable", EACH_FLOAT_AND_WIDTH)
wide = declare(FILE, "resample_wide", EACH_FLOAT)


def _most_taps(matrix: Any) -> int:
    return int(np.diff(matrix.indptr).max())


def _by_output(name: str, matrix: Any, accumulator: np.dtype) -> Tables:
    taps = np.zeros(len(matrix.data), np.dtype([("weight", accumulator), ("index", "i4")], True))
    taps["weight"], taps["index"] = matrix.data, matrix.indices
    return {f"{name}_starts": matrix.indptr.astype(np.int32), f"{name}_taps": taps}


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
    target, source = zip(*(matrix.shape for matrix in matrices), strict=True)
    accumulator, rows = memory.accumulator(dtype), planes * target[0] * target[1]
    depth, row, column = (
        _by_output(name, m, accumulator) for name, m in zip(AXIS_NAMES, matrices, strict=True)
    )
    if max(map(_most_taps, matrices)) > MAX_SEPARABLE_TAPS:
        lanes = min(BLOCK, ceil_div(math.prod(map(_most_taps, matrices)), WIDE_TAPS_PER_THREAD))
        outputs = rows * target[2]
        grid = group_each(outputs, lanes)
        launch = wide[dtype,].on(grid, source=source, target=target, outputs=outputs)
        return launch, depth | row | column

    pack = memory.pack_width(dtype, skew, source[2], target[2])
    write_lanes = min(WARP, power_of_two(target[2] // pack))
    column, longest = _by_tap(matrices[2], write_lanes * pack, pack, accumulator)
    pitch, across = _padded(longest) + 1, ceil_div(target[2], write_lanes * pack)
    tile_rows = min(
        BLOCK // write_lanes * min(SUMS_PER_THREAD // pack, MOST_ROWS_PER_THREAD),
        SHARED_BYTES // (pitch * accumulator.itemsize),
        tuning.current.tile_rows,
        rows,
    )
    read_lanes = min(power_of_two(longest // pack), max(WARP, BLOCK // power_of_two(tile_rows)))
    launch = separable[dtype, pack].on(
        Grid(
            ceil_div(rows, tile_rows) * across, BLOCK, 1, tile_rows * pitch * accumulator.itemsize
        ),
        source=source,
        target=target,
        tile=(across, tile_rows, pitch, read_lanes, write_lanes, _most_taps(matrices[2])),
        rows=rows,
    )
    return launch, depth | row | column
