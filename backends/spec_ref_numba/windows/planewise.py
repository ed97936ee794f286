"""Kernels on staged tiles that take each plane on its own: depthwise filters, unfold and fold.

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
    keep_first,
    load,
    load_first,
    moved,
    multiply_add,
    pointer,
    put,
    splat,
    total,
    working_zero,
)
from spec_ref_numba.windows import staging
from spec_ref_numba.windows.staging import space_for, stage, tile_at, vector_at
from spec_ref_numba.windows.tiling import Geometry, planewise


@kernel
def _filter(work: Any, y: Any, x: Any, weights: Any, bias: Any, tables: Any) -> None:
    planes, copies, zero = (
        y.shape[0] * y.shape[1],
        y.shape[1] // x.shape[1],
        working_zero(pointer(x)),
    )
    space = space_for(tables, pointer(x))
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            number, plane = divmod(item, planes)
            if number != tile.number:
                tile = tile_at(tables, space, number, 0.0)
            stage(tile, moved(pointer(x), plane // copies * x.shape[2]), 0.0)
            channel, target = plane % len(bias), moved(pointer(y), plane * y.shape[2] + tile.begin)
            own, start = (
                moved(pointer(weights), channel * tile.tap_count),
                splat(bias[channel], zero),
            )
            # Four sums at once hide the latency of each.
            for first in range(0, tile.vector_count, 4):
                a, b = vector_at(tile, first), vector_at(tile, first + 1)
                c, d = vector_at(tile, first + 2), vector_at(tile, first + 3)
                p = q = r = s = start
                for tap in range(tile.tap_count):
                    weight, source = splat(own[tap], zero), moved(tile.staged, tile.taps[tap])
                    p = multiply_add(load(source, a[0]), weight, p)
                    q = multiply_add(load(source, b[0]), weight, q)
                    r = multiply_add(load(source, c[0]), weight, r)
                    s = multiply_add(load(source, d[0]), weight, s)
                put(target, a[1], p, tile.length, False)
                put(target, b[1], q, tile.length, False)
                put(target, c[1], r, tile.length, False)
                put(target, d[1], s, tile.length, False)
        begin, end = claim(work)
    keep_alive(space)


def filter_into(
    y: np.ndarray, x: np.ndarray, weights: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> None:
    """Each plane of `y` has a row of `weights` and a `bias`, which repeat if they are too few."""
    tiles, _, tables = planewise(geometry)
    effort = x.nbytes + y.nbytes * (1 + weights.shape[1] // 8)
    launch.run(_filter, tiles * len(y) * y.shape[1], effort, (y, x), (weights, bias, tables))


@kernel
def _spread(
    work: Any, values: Any, y: Any, weights: Any, bias: Any, tables: Any, form: Any
) -> None:
    (tiles, pitch), size = form, y.shape[2]
    # Fold has a row of values for each tap, and a filter has one row for them all.
    rows = len(tables[2]) if pitch else 1
    copies = values.shape[1] // (y.shape[1] * rows)
    space = space_for(tables, pointer(y))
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
    """The transpose of `filter_into`. Each plane of `values` has a row of `weights`."""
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
def _filter_gradient(work: Any, dy: Any, x: Any, sums: Any, tables: Any, tiles: int) -> None:
    """Each item is some samples of one filter, and has a row of `sums`."""
    (samples, filters, size), shares = dy.shape, sums.shape[1]
    copies, nothing = filters // x.shape[1], splat(0.0, working_zero(pointer(x)))
    space = space_for(tables, pointer(x))
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            channel, share = divmod(item, shares)
            pieces, own = tiles * samples, sums[channel, share]
            for piece in range(share * pieces // shares, (share + 1) * pieces // shares):
                number, sample = divmod(piece, samples)
                if number != tile.number:
                    tile = tile_at(tables, space, number, 0.0)
                plane = sample * filters + channel
                stage(tile, moved(pointer(x), plane // copies * x.shape[2]), 0.0)
                row, last = moved(pointer(dy), plane * size + tile.begin), tile.tap_count - 1
                for tap in range(0, tile.tap_count, 3):
                    a = moved(tile.staged, tile.taps[tap])
                    b = moved(tile.staged, tile.taps[min(tap + 1, last)])
                    c = moved(tile.staged, tile.taps[min(tap + 2, last)])
                    p = q = r = nothing
                    for vector in range(tile.vector_count):
                        offset, at, lanes = vector_at(tile, vector)
                        slopes = load_first(row, at, lanes)
                        p = multiply_add(keep_first(load(a, offset), lanes), slopes, p)
                        q = multiply_add(keep_first(load(b, offset), lanes), slopes, q)
                        r = multiply_add(keep_first(load(c, offset), lanes), slopes, r)
                    own[tap] += total(p)
                    own[tap + 1] += total(q)
                    own[tap + 2] += total(r)
        begin, end = claim(work)
    keep_alive(space)


def filter_gradient(dy: np.ndarray, x: np.ndarray, geometry: Geometry) -> np.ndarray:
    """A row of float64 for each channel of `dy`."""
    tiles, _, tables = planewise(geometry)
    (samples, filters, _), taps = dy.shape, len(tables[2])
    shares = min(-(-64 // filters), samples * tiles)
    sums = np.zeros((filters, shares, taps + 2))
    effort = x.nbytes + dy.nbytes * (1 + taps // 8)
    launch.run(_filter_gradient, filters * shares, effort, (dy, x), (sums, tables, tiles))
    return sums[..., :taps].sum(1)


@kernel
def _unfold(work: Any, columns: Any, x: Any, tables: Any) -> None:
    planes, pitch = x.shape[0] * x.shape[1], columns.shape[2]
    space = space_for(tables, pointer(x))
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            number, plane = divmod(item, planes)
            if number != tile.number:
                tile = tile_at(tables, space, number, 0.0)
            stage(tile, moved(pointer(x), plane * x.shape[2]), 0.0)
            rows = moved(pointer(columns), plane * tile.tap_count * pitch + tile.begin)
            staging.unfold(tile, rows, pitch, tile.length)
        begin, end = claim(work)
    keep_alive(space)


def unfold_into(columns: np.ndarray, x: np.ndarray, geometry: Geometry) -> None:
    tiles, _, tables = planewise(geometry)
    items = tiles * len(x) * x.shape[1]
    launch.run(_unfold, items, x.nbytes + columns.nbytes, (columns, x), (tables,))
