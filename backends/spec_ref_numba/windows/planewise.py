"""Kernels on staged tiles that take each plane on its own: unfold, fold and depthwise spreading.

Planes are ``(N, C, values)``. Weights, and results that are added to, are float32 or float64.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba import launch
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import (
    keep_alive,
    moved,
    pointer,
)
from spec_ref_numba.windows import staging
from spec_ref_numba.windows.staging import space_for, stage, tile_at
from spec_ref_numba.windows.tiles import Geometry, planewise


@kernel
def _spread(
    work: Any, values: Any, y: Any, weights: Any, bias: Any, tables: Any, form: Any
) -> None:
    (tiles, pitch), size = form, y.shape[2]
    # Fold has a row of values for each tap, and a filter has one row for them all.
    rows = len(tables[2]) if pitch else 1
    copies = values.shape[1] // (y.shape[1] * rows)
    space = space_for(tables, pointer(y), 1)
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for plane in range(begin, end):
            target = moved(pointer(y), plane * size)
            staging.fill(target, size, bias[plane % len(bias)])
            for number in range(tiles):
                if number != tile.number:
                    tile = tile_at(tables, space, number, 0.0)
                for source in range(plane * copies, (plane + 1) * copies):
                    row = moved(pointer(values), source * rows * values.shape[2] + tile.begin)
                    own = moved(pointer(weights), source % len(weights) * weights.shape[1])
                    staging.fold(tile, row, pitch, own, 0 if pitch else 1)
                staging.unstage(tile, target, size)
        begin, end = claim(work)
    keep_alive(space)


def spread_into(
    y: np.ndarray, values: np.ndarray, weights: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> None:
    """The transpose of a depthwise convolution. Each plane of `values` has a row of `weights`."""
    _run_spread(y, values, weights, bias, geometry, 0)


def fold_into(y: np.ndarray, columns: np.ndarray, geometry: Geometry) -> None:
    one, zero = np.ones((1, 1), y.dtype), np.zeros(1, y.dtype)
    _run_spread(y, columns, one, zero, geometry, columns.shape[2])


def _run_spread(
    y: np.ndarray, values: np.ndarray, weights: Any, bias: Any, geometry: Geometry, pitch: int
) -> None:
    tiles, _, tables = planewise(geometry)
    effort = y.nbytes + values.nbytes * (1 + weights.shape[1] // 4)
    settings = y, weights, bias, tables, (tiles, pitch)
    launch.run(_spread, len(y) * y.shape[1], effort, (values,), settings)


@kernel
def _unfold(work: Any, columns: Any, x: Any, tables: Any) -> None:
    planes, pitch = x.shape[0] * x.shape[1], columns.shape[2]
    space = space_for(tables, pointer(x), 1)
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            number, plane = divmod(item, planes)
            if number != tile.number:
                tile = tile_at(tables, space, number, 0.0)
            stage(tile, moved(pointer(x), plane * x.shape[2]), 0.0, 0)
            rows = moved(pointer(columns), plane * tile.tap_count * pitch + tile.begin)
            staging.unfold(tile, rows, pitch, tile.length)
        begin, end = claim(work)
    keep_alive(space)


def unfold_into(columns: np.ndarray, x: np.ndarray, geometry: Geometry) -> None:
    tiles, _, tables = planewise(geometry)
    items = tiles * len(x) * x.shape[1]
    launch.run(_unfold, items, x.nbytes + columns.nbytes, (columns, x), (tables,))
