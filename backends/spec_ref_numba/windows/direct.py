"""Depthwise convolution, and that of other groups so narrow that BLAS would mostly be packing.

Arrays are shaped as in `products`. Activations may be 16-bit, but weights are float32 or float64.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba import launch
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import (
    LANES,
    keep_alive,
    keep_first,
    load,
    moved,
    multiply_add,
    pointer,
    put,
    splat,
    store,
    take,
    total,
    working_space,
    working_zero,
)
from spec_ref_numba.windows.staging import Tile, space_for, stage, tile_at, vector_at
from spec_ref_numba.windows.tiles import Geometry, block_size, planewise

ENOUGH_ITEMS = 64
# A thread reads about so many neighbouring values before it goes to another sample.
LONG_RUN = 4096


@part
def _places(tile: Tile, channels: int) -> Any:
    """The staged offset of each tap of each channel. The last is repeated twice."""
    count = channels * tile.tap_count
    places = np.empty(count + 2, np.int64)
    for k in range(count + 2):
        channel, tap = divmod(min(k, count - 1), tile.tap_count)
        places[k] = channel * tile.staged_count + tile.taps[tap]
    return places


@part
def _stage_group(tile: Tile, x: Any, group: int) -> None:
    _, _, channels, size = x.shape
    for c in range(channels):
        stage(tile, moved(pointer(x), (group * channels + c) * size), 0.0, c)


@part
def _plus(sums: Any, values: Any, factor: Any) -> Any:
    (p, q, r), (a, b, c) = sums, values
    return multiply_add(a, factor, p), multiply_add(b, factor, q), multiply_add(c, factor, r)


@part
def _three(start: Any, offsets: Any) -> Any:
    return load(start, offsets[0]), load(start, offsets[1]), load(start, offsets[2])


@part
def _vectors(tile: Tile, first: int) -> Any:
    """The staged offsets of three, and their places in the tile."""
    a, b, c = vector_at(tile, first), vector_at(tile, first + 1), vector_at(tile, first + 2)
    return (a[0], b[0], c[0]), (a[1], b[1], c[1])


@part
def _put_three(row: Any, places: Any, sums: Any, length: int) -> None:
    put(row, places[0], sums[0], length, False)
    put(row, places[1], sums[1], length, False)
    put(row, places[2], sums[2], length, False)


@part
def _thrice(value: float, zero: Any) -> Any:
    vector = splat(value, zero)
    return vector, vector, vector


@part
def _one_filter(tile: Tile, row: Any, weights: Any, bias: float, places: Any, depth: int) -> None:
    """Six sums at once hide the latency of each."""
    zero = working_zero(weights)
    for first in range(0, tile.vector_count, 6):
        (early, early_at), (late, late_at) = _vectors(tile, first), _vectors(tile, first + 3)
        p = q = _thrice(bias, zero)
        for k in range(depth):
            weight, source = splat(weights[k], zero), moved(tile.staged, places[k])
            p, q = _plus(p, _three(source, early), weight), _plus(q, _three(source, late), weight)
        _put_three(row, early_at, p, tile.length)
        if first + 3 < tile.vector_count:
            _put_three(row, late_at, q, tile.length)


@part
def _four_filters(
    tile: Tile, rows: Any, weights: Any, bias: Any, places: Any, sizes: tuple[int, int, int]
) -> None:
    """If there are fewer, the last is repeated."""
    (last, depth, pitch), zero = sizes, working_zero(weights)
    b, c, d = min(1, last), min(2, last), min(3, last)
    for first in range(0, tile.vector_count, 3):
        offsets, at = _vectors(tile, first)
        p, q = _thrice(bias[0], zero), _thrice(bias[b], zero)
        r, s = _thrice(bias[c], zero), _thrice(bias[d], zero)
        for k in range(depth):
            values = _three(moved(tile.staged, places[k]), offsets)
            p = _plus(p, values, splat(weights[k], zero))
            q = _plus(q, values, splat(weights[b * depth + k], zero))
            r = _plus(r, values, splat(weights[c * depth + k], zero))
            s = _plus(s, values, splat(weights[d * depth + k], zero))
        for row, sums in ((0, p), (b, q), (c, r), (d, s)):
            _put_three(moved(rows, row * pitch), at, sums, tile.length)


@kernel
def _convolve(work: Any, y: Any, x: Any, weight: Any, bias: Any, tables: Any) -> None:
    (samples, groups, filters, size), depth = y.shape, weight.shape[2]
    space = space_for(tables, pointer(x), x.shape[2])
    tile = tile_at(tables, space, 0, 0.0)
    places = _places(tile, x.shape[2])
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            number, group = divmod(item, samples * groups)
            if number != tile.number:
                tile = tile_at(tables, space, number, 0.0)
            _stage_group(tile, x, group)
            for top in range(0, filters, 4):
                rows = moved(pointer(y), (group * filters + top) * size + tile.begin)
                first = group % len(weight) * filters + top
                own, shifts = moved(pointer(weight), first * depth), moved(pointer(bias), first)
                if top == filters - 1:
                    _one_filter(tile, rows, own, shifts[0], pointer(places), depth)
                else:
                    sizes = filters - 1 - top, depth, size
                    _four_filters(tile, rows, own, shifts, pointer(places), sizes)
        begin, end = claim(work)
    keep_alive((space, places))


def convolve_into(
    y: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> None:
    """All groups may share the weights and bias of one."""
    tiles, _, tables = planewise(geometry, x.shape[2])
    effort = x.nbytes + y.nbytes * (1 + weight.shape[2] // 8)
    launch.run(_convolve, tiles * len(y) * y.shape[1], effort, (y, x), (weight, bias, tables))


@part
def _add_totals(row: Any, sums: Any) -> None:
    row[0] += total(sums[0])
    row[1] += total(sums[1])
    row[2] += total(sums[2])


@part
def _correlate(
    tile: Tile, sums: Any, slopes: Any, places: Any, sizes: tuple[int, int, int]
) -> None:
    """Add to the `sums` of up to four filters. Each has whole vectors of `slopes`."""
    (last, depth, pitch), count = sizes, tile.vector_count
    b, c, d = min(1, last) * pitch, min(2, last) * pitch, min(3, last) * pitch
    for k in range(0, depth, 3):
        taps = places[k], places[k + 1], places[k + 2]
        p = q = r = s = _thrice(0.0, working_zero(slopes))
        if last == 0:
            for vector in range(count):
                values = _three(moved(tile.staged, tile.vectors[4 * vector]), taps)
                p, q = q, _plus(p, values, load(slopes, vector * LANES))
            _add_totals(moved(sums, k), (p[0] + q[0], p[1] + q[1], p[2] + q[2]))
            continue
        for vector in range(count):
            values = _three(moved(tile.staged, tile.vectors[4 * vector]), taps)
            own = moved(slopes, vector * LANES)
            p, q = _plus(p, values, load(own, 0)), _plus(q, values, load(own, b))
            r, s = _plus(r, values, load(own, c)), _plus(s, values, load(own, d))
        for row, found in enumerate((p, q, r, s)):
            if row <= last:
                _add_totals(moved(sums, row * (depth + 2) + k), found)


@kernel
def _weight_gradient(work: Any, dy: Any, x: Any, sums: Any, tables: Any, form: Any) -> None:
    """An item is a block of groups of one of `sums`, which each have a share of the tiles."""
    (samples, groups, filters, size), (tiles, block) = dy.shape, form
    shares, depth, pitch = len(sums), sums.shape[3] - 2, len(tables[3]) * LANES
    space, slopes = space_for(tables, pointer(x), x.shape[2]), working_space(pointer(x), 4 * pitch)
    tile = tile_at(tables, space, 0, 0.0)
    places, pieces = _places(tile, x.shape[2]), tiles * samples
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            start, share = divmod(item, shares)
            for piece in range(share * pieces // shares, (share + 1) * pieces // shares):
                number, sample = divmod(piece, samples)
                if number != tile.number:
                    tile = tile_at(tables, space, number, 0.0)
                for group in range(start * block, min((start + 1) * block, groups)):
                    _stage_group(tile, x, sample * groups + group)
                    for top in range(0, filters, 4):
                        for f in range(min(4, filters - top)):
                            first = ((sample * groups + group) * filters + top + f) * size
                            row = moved(pointer(dy), first + tile.begin)
                            for vector in range(tile.vector_count):
                                _, at, lanes = vector_at(tile, vector)
                                values = keep_first(take(row, at, tile.length), lanes)
                                store(pointer(slopes), f * pitch + vector * LANES, values)
                        own = ((share * groups + group) * filters + top) * (depth + 2)
                        sizes = filters - 1 - top, depth, pitch
                        totals = moved(pointer(sums), own)
                        _correlate(tile, totals, pointer(slopes), pointer(places), sizes)
        begin, end = claim(work)
    keep_alive((space, slopes, places))


def weight_gradient(dy: np.ndarray, x: np.ndarray, geometry: Geometry) -> np.ndarray:
    """In float64. Idle lanes add 0 times an input, so it may be NaN wrongly if one is infinite."""
    tiles, _, tables = planewise(geometry, x.shape[2])
    (samples, groups, filters, _), depth = dy.shape, x.shape[2] * len(tables[2])
    block = block_size(groups, LONG_RUN // x[0, 0].size)
    blocks = -(-groups // block)
    shares = min(-(-ENOUGH_ITEMS // blocks), samples * tiles)
    sums = np.zeros((shares, groups, filters, depth + 2))
    effort, settings = x.nbytes + dy.nbytes * (1 + depth // 8), (sums, tables, (tiles, block))
    launch.run(_weight_gradient, blocks * shares, effort, (dy, x), settings)
    return sums[..., :depth].sum(0)
