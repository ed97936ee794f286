"""Tables and launches for resample.cu."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref import UnsupportedOperator
from spec_ref.kernels import resample as reference
from spec_ref.kernels.protocol import Array
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import memory, sources
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_AND_WIDTH,
    FLOATS,
    WARP,
    Grid,
    ceil_div,
    declare,
    group_each,
    power_of_two,
    thread_each,
)

FILE = "resample.cu"
ROWS_PER_THREAD = sources.constant(FILE, "ROWS_PER_THREAD")
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# With at most this many taps an axis, a tile's line always fits the shared memory below.
MAX_SEPARABLE_TAPS = 32
SHARED_BYTES = 48 * 1024
# Tables are indexed by int, with up to four taps for each output.
MAX_AXIS_LENGTH = 2**28
UNCHANGED = Axis("nearest", 1, 1)

stencil = declare(
    FILE, "resample_stencil", [(*v, taps) for v in EACH_FLOAT_AND_WIDTH for taps in TAPS.values()]
)
doubled = declare(
    FILE, "resample_doubled", [(t, memory.full_pack(t), taps) for t in FLOATS for taps in (1, 2)]
)
separable = declare(FILE, "resample_separable", EACH_FLOAT_AND_WIDTH)
wide = declare(FILE, "resample_wide", EACH_FLOAT)


class Table(NamedTuple):
    """One axis's sparse matrix, on the device."""

    starts: Array
    taps: Array
    most_taps: int
    inputs: int
    outputs: int


class Tiling(NamedTuple):
    lanes: int
    spans: Array
    pitch: int


def _matrix(axis: Axis, transposed: bool) -> Any:
    if max(axis.source, axis.target) > MAX_AXIS_LENGTH:
        raise RuntimeError(f"on CUDA a resampled axis is at most {MAX_AXIS_LENGTH} long: {axis}")
    matrix = reference.matrix(axis)
    return matrix.T.tocsr() if transposed else matrix


@lru_cache(maxsize=256)
def _table(axis: Axis, transposed: bool, accumulator: np.dtype, device: int) -> Table:
    matrix = _matrix(axis, transposed)
    tap = np.dtype([("weight", accumulator), ("index", np.int32)], align=True)
    taps = np.zeros(len(matrix.data), tap)
    taps["weight"], taps["index"] = matrix.data, matrix.indices
    starts = matrix.indptr.astype(np.int32)
    outputs, inputs = matrix.shape
    uploaded = memory.upload_table(starts), memory.upload_table(taps)
    return Table(*uploaded, int(np.diff(starts).max()), inputs, outputs)


def column_spans(matrix: Any, tile: int, width: int) -> np.ndarray:
    """For each tile of outputs: its first input and its input count, widened to whole packs."""
    outputs, inputs = matrix.shape
    tile_of_tap = np.repeat(np.arange(outputs) // tile, np.diff(matrix.indptr))
    tiles = ceil_div(outputs, tile)
    first, end = np.full(tiles, inputs), np.zeros(tiles, int)
    np.minimum.at(first, tile_of_tap, matrix.indices // width * width)
    np.maximum.at(end, tile_of_tap, (matrix.indices // width + 1) * width)
    return np.stack([first, np.maximum(end - first, 0)], axis=1).astype(np.int32)


@lru_cache(maxsize=256)
def _tiling(axis: Axis, transposed: bool, width: int, device: int) -> Tiling:
    matrix = _matrix(axis, transposed)
    lanes = min(WARP, power_of_two(matrix.shape[0] // width))
    spans = column_spans(matrix, lanes * width, width)
    longest = int(spans[:, 1].max())
    return Tiling(lanes, memory.upload_table(spans), pitch=longest + longest // WARP + 1)


def _tables(axes: tuple[Axis, ...], transposed: bool, array: Array) -> list[Table]:
    """Depth, height and width."""
    accumulator, padded = memory.accumulator(array.dtype), (UNCHANGED, UNCHANGED, *axes)[-3:]
    return [_table(axis, transposed, accumulator, array.device.id) for axis in padded]


def forward(x: Array, axes: tuple[Axis, ...]) -> Array:
    if x.dtype not in FLOATS:
        raise UnsupportedOperator(f"resampling on CUDA takes floating tensors, got {x.dtype}")
    y = cupy.empty((*x.shape[:2], *(axis.target for axis in axes)), x.dtype)
    if axes[0].mode == "area":
        _multiply(x, y, axes, transposed=False)
    elif _is_plain_doubling(x, axes):
        width = memory.full_pack(x.dtype)
        threads = x.size // (width // 2)
        doubled[x.dtype, width, TAPS[axes[0].mode]](
            thread_each(threads), x=x, y=y, height=x.shape[2], width=x.shape[3], threads=threads
        )
    else:
        _apply_stencil(x, y, axes)
    return y


def backward(dy: Array, axes: tuple[Axis, ...]) -> Array:
    dx = cupy.empty((*dy.shape[:2], *(axis.source for axis in axes)), dy.dtype)
    _multiply(dy, dx, axes, transposed=True)
    return dx


def _is_plain_doubling(x: Array, axes: tuple[Axis, ...]) -> bool:
    half_pack = memory.PACK_BYTES // 2
    return (
        len(axes) == 2
        and axes[0].mode in ("nearest", "linear")
        and all(a.target == 2 * a.source and a.step == 0.5 and not a.align_corners for a in axes)
        # Beyond this, the float32 in a nearest index no longer holds every half step.
        and max(x.shape[2:]) <= 2**23
        and x.data.ptr % half_pack == 0
        and x.shape[3] * x.itemsize % half_pack == 0
    )


def _apply_stencil(x: Array, y: Array, axes: tuple[Axis, ...]) -> None:
    depth, row, column = tables = _tables(axes, False, x)
    width = memory.pack_width(x.dtype, (column.outputs,), y)
    slices = math.prod(x.shape[:2]) * depth.outputs
    threads = slices * ceil_div(row.outputs, ROWS_PER_THREAD) * (column.outputs // width)
    stencil[x.dtype, width, column.most_taps](
        thread_each(threads),
        **_operands(x, y, tables),
        depth_count=depth.most_taps,
        row_count=row.most_taps,
        threads=threads,
    )


def _multiply(x: Array, y: Array, axes: tuple[Axis, ...], transposed: bool) -> None:
    depth, row, column = tables = _tables(axes, transposed, x)
    operands = _operands(x, y, tables)
    operands.update(depth_starts=depth.starts, row_starts=row.starts, column_starts=column.starts)
    if max(table.most_taps for table in tables) > MAX_SEPARABLE_TAPS:
        taps = math.prod(table.most_taps for table in tables)
        grid = group_each(y.size, min(BLOCK, ceil_div(taps, 8)))
        wide[x.dtype,](grid, **operands, outputs=y.size)
        return

    width = memory.pack_width(x.dtype, (column.inputs, column.outputs), x, y)
    lanes, spans, pitch = _tiling(axes[-1], transposed, width, x.device.id)
    rows, line_bytes = y.size // column.outputs, pitch * memory.accumulator(x.dtype).itemsize
    groups = min(BLOCK // lanes, rows, SHARED_BYTES // line_bytes)
    grid = Grid(ceil_div(rows, groups) * len(spans), lanes, groups, groups * line_bytes)
    separable[x.dtype, width](
        grid, **operands, spans=spans, tiles=len(spans), pitch=pitch, rows=rows
    )


def _operands(x: Array, y: Array, tables: list[Table]) -> dict[str, Any]:
    depth, row, column = tables
    return {
        "x": x,
        "y": y,
        "depth_taps": depth.taps,
        "row_taps": row.taps,
        "column_taps": column.taps,
        "source": tuple(table.inputs for table in tables),
        "target": tuple(table.outputs for table in tables),
    }
