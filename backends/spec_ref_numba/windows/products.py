"""Convolution and its gradients as matrix products, on tiles that are unfolded within the cache.

Activations are ``(N, groups, channels, values)``, and weights ``(groups, filters, channels *
taps)``, in float32 or float64.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from spec_ref_numba import buffers, copying
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import THREADS, claim
from spec_ref_numba.simd import LANES, keep_alive, moved, pointer
from spec_ref_numba.windows import blas, staging
from spec_ref_numba.windows.staging import Tile, copy_rows, space_for, tile_at
from spec_ref_numba.windows.tiles import (
    MOST_VALUES,
    Geometry,
    block_size,
    even_share,
    is_pointwise,
    tiling,
)

# BLAS packs the weights for each tile, so a tile needs many columns. These still fit the cache.
COLUMNS, ROWS = 512, 288
FEWEST_COLUMNS, FEWEST_ROWS = 192, 128
ENOUGH_ITEMS = 4 * THREADS


class Blocks(NamedTuple):
    """Kernels take it as a plain tuple, which Numba tells the type of sooner."""

    tiles: int
    samples: int
    """Small planes are multiplied so many samples at once."""
    channels: int
    filters: int
    pitch: int
    """Of the rows of scratch."""
    is_pointwise: int


@part
def _columns(tile: Tile, x: Any, place: Any, blocks: Any, scratch: Any) -> tuple[Any, int]:
    """The unfolded tile of some samples and channels, and the pitch of its rows."""
    (sample, samples, group, channel, channels), (_, groups, each, size) = place, x.shape
    first, pitch = moved(pointer(x), ((sample * groups + group) * each + channel) * size), blocks[4]
    if blocks[5]:
        return _rows(tile, first, x, samples, channels, scratch, pitch)
    for c in range(channels):
        for n in range(samples):
            staging.stage(tile, moved(first, (n * groups * each + c) * size), 0.0, 0)
            rows = moved(scratch, c * tile.tap_count * pitch + n * tile.length)
            staging.unfold(tile, rows, pitch, pitch - n * tile.length)
    return scratch, pitch


@part
def _rows(
    tile: Tile, first: Any, array: Any, samples: int, rows: int, scratch: Any, pitch: int
) -> tuple[Any, int]:
    """The tile of so many planes from `first` on, with its samples side by side; and its pitch."""
    _, groups, each, size = array.shape
    if samples == 1:
        return moved(first, tile.begin), size
    for n in range(samples):
        source = moved(first, n * groups * each * size)
        copy_rows(moved(scratch, n * size), pitch, source, size, rows, size)
    return scratch, pitch


@kernel
def _convolve(
    work: Any, y: Any, x: Any, weight: Any, bias: Any, tables: Any, blocks: Any, routines: Any
) -> None:
    (batch, groups, filters, size), channels = y.shape, x.shape[2]
    tiles, at_once, channel_block, filter_block, pitch, _ = blocks
    taps, depth = len(tables[2]), weight.shape[2]
    space = space_for(tables, pointer(x), 1)
    unfolded = np.empty(channel_block * taps * pitch, x.dtype)
    products = np.empty(filter_block * pitch if at_once > 1 else 0, x.dtype)
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            rest, top = divmod(item, -(-filters // filter_block))
            rest, number = divmod(rest, tiles)
            sample, group = divmod(rest, groups)
            if number != tile.number:
                tile = tile_at(tables, space, number, 0.0)
            sample, top = sample * at_once, top * filter_block
            samples, height = min(at_once, batch - sample), min(filter_block, filters - top)
            width, top = samples * tile.length, group * filters + top
            own = moved(pointer(y), (sample * groups * filters + top) * size + tile.begin)
            target, down = (own, size) if samples == 1 else (pointer(products), pitch)
            for row in range(height):
                staging.fill(moved(target, row * down), width, bias[top + row])
            for channel in range(0, channels, channel_block):
                count = min(channel_block, channels - channel)
                place = sample, samples, group, channel, count
                columns, across = _columns(tile, x, place, blocks, pointer(unfolded))
                left = moved(pointer(weight), top * depth + channel * taps), depth, False
                sizes = height, count * taps, width
                blas.multiply(routines, sizes, left, (columns, across, False), (target, down, True))
            for n in range(samples if samples > 1 else 0):
                to = moved(own, n * groups * filters * size)
                copy_rows(to, size, moved(target, n * size), pitch, height, size)
        begin, end = claim(work)
    keep_alive((space, unfolded, products))


@kernel
def _spread(
    work: Any, y: Any, values: Any, weight: Any, bias: Any, tables: Any, blocks: Any, routines: Any
) -> None:
    """Windows overlap, so an item has whole planes of `y`."""
    (batch, groups, channels, size), (_, _, filters, outputs) = y.shape, values.shape
    tiles, at_once, channel_block, _, pitch, pointwise = blocks
    taps, depth = len(tables[2]), weight.shape[2]
    space, one = space_for(tables, pointer(y), 1), np.ones(1, y.dtype)
    unfolded = np.empty(channel_block * taps * pitch, y.dtype)
    gathered = np.empty(filters * pitch if at_once > 1 else 0, y.dtype)
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            rest, channel = divmod(item, -(-channels // channel_block))
            sample, group = divmod(rest, groups)
            sample, channel = sample * at_once, channel * channel_block
            samples, count = min(at_once, batch - sample), min(channel_block, channels - channel)
            first = moved(pointer(values), (sample * groups + group) * filters * outputs)
            left = moved(pointer(weight), group * filters * depth + channel * taps), depth, True
            channel += group * channels
            own = moved(pointer(y), (sample * groups * channels + channel) * size)
            for number in range(tiles):
                if number != tile.number:
                    tile = tile_at(tables, space, number, 0.0)
                rows, across = _rows(
                    tile, first, values, samples, filters, pointer(gathered), pitch
                )
                sizes = count * taps, filters, samples * tile.length
                is_direct = pointwise != 0 and samples == 1
                target = (pointer(unfolded), pitch, False)
                if is_direct:
                    target = moved(own, tile.begin), size, True
                    for c in range(count):
                        staging.fill(moved(target[0], c * size), tile.length, bias[channel + c])
                blas.multiply(routines, sizes, left, (rows, across, False), target)
                for c in range(0 if is_direct else count):
                    for n in range(samples):
                        plane = moved(own, (n * groups * channels + c) * size)
                        if number == 0:
                            staging.fill(plane, size, bias[channel + c])
                        columns = moved(pointer(unfolded), c * taps * pitch + n * tile.length)
                        staging.fold(tile, columns, pitch, pointer(one), 0)
                        staging.unstage(tile, plane, size)
        begin, end = claim(work)
    keep_alive((space, one, unfolded, gathered))


@kernel
def _weight_gradient(
    work: Any,
    sums: Any,
    dy: Any,
    x: Any,
    tables: Any,
    blocks: Any,
    is_transposed: bool,
    routines: Any,
) -> None:
    """An item is a block of channels of one of `sums`, which each have a share of the tiles."""
    (shares, groups, depth, filters), (batch, _, channels, _) = sums.shape, x.shape
    tiles, at_once, channel_block, _, pitch, _ = blocks
    if not is_transposed:
        depth, filters = filters, depth
    taps, pieces = len(tables[2]), -(-batch // at_once) * tiles
    space = space_for(tables, pointer(x), 1)
    unfolded = np.empty(channel_block * taps * pitch, x.dtype)
    gathered = np.empty(filters * pitch if at_once > 1 else 0, x.dtype)
    tile = tile_at(tables, space, 0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            matrix, channel = divmod(item, -(-channels // channel_block))
            (share, group), channel = divmod(matrix, groups), channel * channel_block
            count, start = min(channel_block, channels - channel), share * pieces // shares
            own, row = moved(pointer(sums), matrix * filters * depth), channel * taps
            for piece in range(start, (share + 1) * pieces // shares):
                sample, number = divmod(piece, tiles)
                if number != tile.number:
                    tile = tile_at(tables, space, number, 0.0)
                sample *= at_once
                samples = min(at_once, batch - sample)
                first = moved(pointer(dy), (sample * groups + group) * filters * dy.shape[3])
                rows, down = _rows(tile, first, dy, samples, filters, pointer(gathered), pitch)
                place = sample, samples, group, channel, count
                columns, across = _columns(tile, x, place, blocks, pointer(unfolded))
                terms, adds = samples * tile.length, piece > start
                if is_transposed:
                    sizes, target = (
                        (count * taps, terms, filters),
                        (moved(own, row * filters), filters, adds),
                    )
                    left, right = (columns, across, False), (rows, down, True)
                else:
                    sizes, target = (filters, terms, count * taps), (moved(own, row), depth, adds)
                    left, right = (rows, down, False), (columns, across, True)
                blas.multiply(routines, sizes, left, right, target)
        begin, end = claim(work)
    keep_alive((space, unfolded, gathered))


def _is_short(items: int, halved: int, fewest: int) -> bool:
    """Whether to halve a block: to even out the threads if that costs little, and to employ all."""
    return items < ENOUGH_ITEMS and halved >= (LANES if items % THREADS else fewest)


class Plan(NamedTuple):
    items: int
    settings: tuple[Any, tuple[int, ...]]
    shares: int = 1


def _blocks(geometry: Geometry, shape: tuple[int, ...], filters: int, columns: int) -> Any:
    batch, _, channels, _ = shape
    tiles, length, tables = tiling(geometry, columns)
    taps = len(tables[2])
    room = min(columns, MOST_VALUES // max(filters, taps))
    samples = block_size(batch, room // length) if tiles == 1 else 1
    # An odd number of the cache's lines, so that the rows fall into different sets.
    pitch = (-(-(samples * length + LANES) // 16) | 1) * 16
    block = block_size(channels, ROWS // taps)
    return Blocks(tiles, samples, block, filters, pitch, int(is_pointwise(geometry))), tables


def _runs(blocks: Blocks, shape: tuple[int, ...]) -> int:
    """Of samples, for all groups."""
    return -(-shape[0] // blocks.samples) * shape[1]


@lru_cache(maxsize=256)
def _convolution_plan(geometry: Geometry, shape: tuple[int, ...], filters: int) -> Plan:
    blocks, tables = _blocks(geometry, shape, filters, COLUMNS)
    if blocks.tiles * _runs(blocks, shape) < ENOUGH_ITEMS:
        finer = _blocks(geometry, shape, filters, COLUMNS // 2)
        blocks, tables = finer if finer[0].pitch >= FEWEST_COLUMNS else (blocks, tables)
    items, parts = blocks.tiles * _runs(blocks, shape), 1
    while _is_short(items * parts, filters // parts // 2, 2 * FEWEST_ROWS):
        parts *= 2
    blocks = blocks._replace(filters=even_share(filters, parts, 4))
    return Plan(items * -(-filters // blocks.filters), (tables, tuple(blocks)))


def _by_channels(blocks: Blocks, items: int, channels: int, taps: int) -> tuple[Blocks, int]:
    """Blocks of channels for enough items, and how many that makes."""
    parts = -(-channels // blocks.channels)
    while channels > parts and _is_short(items * parts, channels * taps // parts // 2, FEWEST_ROWS):
        parts += 1 if parts % 2 else parts
    block = even_share(channels, parts)
    return blocks._replace(channels=block), items * -(-channels // block)


@lru_cache(maxsize=256)
def _spreading_plan(geometry: Geometry, shape: tuple[int, ...], filters: int) -> Plan:
    blocks, tables = _blocks(geometry, shape, filters, COLUMNS)
    blocks, items = _by_channels(blocks, _runs(blocks, shape), shape[2], len(tables[2]))
    return Plan(items, (tables, tuple(blocks)))


@lru_cache(maxsize=256)
def _gradient_plan(geometry: Geometry, shape: tuple[int, ...], filters: int) -> Plan:
    blocks, tables = _blocks(geometry, shape, filters, COLUMNS)
    (batch, groups, channels, _), taps = shape, len(tables[2])
    matrices = groups * -(-channels // blocks.channels)
    pieces = -(-batch // blocks.samples) * blocks.tiles
    room = MOST_VALUES // (groups * filters * channels * taps)
    shares = max(min(2 * -(-ENOUGH_ITEMS // (2 * matrices)), pieces, room), 1)
    blocks, items = _by_channels(blocks, groups * shares, channels, taps)
    return Plan(items, (tables, tuple(blocks)), shares)


def convolve_into(
    y: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> None:
    items, settings, _ = _convolution_plan(geometry, x.shape, y.shape[2])
    blas.run(_convolve, items, y.size * weight.shape[2], (y, x, weight, bias), settings)


def spread_into(
    y: np.ndarray, values: np.ndarray, weight: np.ndarray, bias: np.ndarray, geometry: Geometry
) -> None:
    """The transpose of `convolve_into`."""
    items, settings, _ = _spreading_plan(geometry, y.shape, values.shape[2])
    blas.run(_spread, items, values.size * weight.shape[2], (y, values, weight, bias), settings)


def weight_gradient(dy: np.ndarray, x: np.ndarray, geometry: Geometry) -> np.ndarray:
    items, settings, shares = _gradient_plan(geometry, x.shape, dy.shape[2])
    depth = x.shape[2] * math.prod(span.taps for span in geometry)
    # OpenBLAS packs its right operand at a third of the speed, so that should be the smaller.
    is_transposed = dy.shape[2] < min(depth, ROWS) * 2 // 3
    sides = (depth, dy.shape[2]) if is_transposed else (dy.shape[2], depth)
    sums = buffers.empty((shares, dy.shape[1], *sides), x.dtype)
    blas.run(_weight_gradient, items, dy.size * depth, (sums, dy, x), (*settings, is_transposed))
    found = sums[0] if shares == 1 else sums.sum(0)
    return copying.dense(found.swapaxes(1, 2)) if is_transposed else found
