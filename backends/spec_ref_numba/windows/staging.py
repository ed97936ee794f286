"""The parts of kernels that move a tile's inputs to and from their staged places; see `tiles`."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from spec_ref_numba import simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.simd import (
    INT32,
    LANES,
    load,
    load_first,
    moved,
    number_at,
    pointer,
    put,
    splat,
    store,
    store_number,
    working_zero,
)
from spec_ref_numba.windows.tiles import (
    END_SEGMENT,
    FIRST_SEGMENT,
    INPUTS,
    LENGTH,
    OUTPUTS,
    STAGED,
    STRIDE,
)


class Tile(NamedTuple):
    number: int
    begin: int
    """The place of its first output in the plane."""
    length: int
    origin: int
    """The place of its first window among the inputs."""
    runs: Any
    """For each run of inputs within the plane: its place there, its staged place, its length."""
    run_count: int
    stride: int
    taps: Any
    tap_count: int
    vectors: Any
    vector_count: int
    staged: Any
    staged_count: int
    """For each channel that is staged at once."""


def _mixer(*lanes: int) -> Any:
    order = ir.VectorType(INT32, LANES)(list(lanes))
    return simd.instruction(lambda a, b: a)(
        lambda builder, a, b: builder.shuffle_vector(a, b, order)
    )


_evens = _mixer(*range(0, 2 * LANES, 2))
_woven_low, _woven_high = _mixer(0, 8, 1, 9, 2, 10, 3, 11), _mixer(4, 12, 5, 13, 6, 14, 7, 15)


@simd.instruction(lambda vector, count, rest: vector)
def first_or(builder: ir.IRBuilder, vector: Any, count: Any, rest: Any) -> Any:
    """The first `count` lanes of `vector`, and the others of `rest`."""
    return builder.select(simd.first_lanes(builder, count), vector, rest)


@part
def _within(axis: Any, segment: Any, start: int, length: int) -> tuple[int, int, int]:
    """The first input of a segment that is not padding, its staged place, and how many are not."""
    first, stride = start * axis[STRIDE] + segment[0], axis[STRIDE]
    low = max(-(first // stride), 0)
    high = min((axis[INPUTS] - 1 - first) // stride + 1, length + segment[2])
    return first + low * stride, segment[1] + low, high - low


@kernel
def _lay_out(runs: Any, axes: Any, segments: Any, number: int) -> tuple[int, int, int, int, int]:
    """Fills `runs`. Gives their count, and the tile's begin, length, origin and vectors."""
    deep, down, along = axes[0], axes[1], axes[2]
    rest, left = divmod(number, -(-along[OUTPUTS] // along[LENGTH]))
    front, top = divmod(rest, -(-down[OUTPUTS] // down[LENGTH]))
    front, top, left = front * deep[LENGTH], top * down[LENGTH], left * along[LENGTH]
    depth = min(deep[LENGTH], deep[OUTPUTS] - front)
    height = min(down[LENGTH], down[OUTPUTS] - top)
    width = min(along[LENGTH], along[OUTPUTS] - left)
    count = 0
    for i in range(deep[FIRST_SEGMENT], deep[END_SEGMENT]):
        z, z_staged, slices = _within(deep, segments[i], front, depth)
        for d in range(slices):
            for j in range(down[FIRST_SEGMENT], down[END_SEGMENT]):
                y, y_staged, rows = _within(down, segments[j], top, height)
                for h in range(rows):
                    row = (z + d * deep[STRIDE]) * down[INPUTS] + y + h * down[STRIDE]
                    staged_row = (z_staged + d) * down[STAGED] + y_staged + h
                    for k in range(along[FIRST_SEGMENT], along[END_SEGMENT]):
                        x, x_staged, length = _within(along, segments[k], left, width)
                        if length > 0:
                            runs[count] = row * along[INPUTS] + x
                            runs[count + 1] = staged_row * along[STAGED] + x_staged
                            runs[count + 2] = length
                            count += 3
    begin = (front * down[OUTPUTS] + top) * along[OUTPUTS] + left
    origin = (front * deep[STRIDE] * down[INPUTS] + top * down[STRIDE]) * along[INPUTS]
    origin += left * along[STRIDE]
    return count // 3, begin, depth * height * width, origin, depth * height * -(-width // LANES)


@part
def space_for(tables: Any, like: Any, channels: int) -> tuple[Any, Any]:
    """For a tile's runs and its staged inputs. A kernel keeps it alive while it uses a `Tile`."""
    axes = tables[0]
    rows, segments = (
        axes[0, STAGED] * axes[1, STAGED],
        axes[2, END_SEGMENT] - axes[2, FIRST_SEGMENT],
    )
    staged = np.full((channels, rows * axes[2, STAGED] + 2 * LANES), working_zero(like))
    return np.empty(3 * rows * segments, np.int64), staged


@part
def fill(target: Any, count: int, value: float) -> None:
    values = splat(value, working_zero(target))
    if count < LANES:
        simd.store_first(target, 0, values, count)
        return
    for at in range(0, count - LANES, LANES):
        store(target, at, values)
    store(target, count - LANES, values)


@part
def copy_rows(target: Any, down: int, source: Any, pitch: int, rows: int, width: int) -> None:
    """They are `pitch` apart in `source`, and `down` apart in `target`."""
    for row in range(rows):
        to, of = moved(target, row * down), moved(source, row * pitch)
        if width < LANES:
            simd.store_first(to, 0, load_first(of, 0, width), width)
        else:
            for at in range(0, width - LANES, LANES):
                store(to, at, load(of, at))
            store(to, width - LANES, load(of, width - LANES))


@part
def tile_at(tables: Any, space: Any, number: int, padding: float) -> Tile:
    """It takes `space` over, and leaves `padding` at each staged place."""
    (axes, segments, taps, vectors), (runs, staged) = tables, space
    run_count, begin, length, origin, vector_count = _lay_out(runs, axes, segments, number)
    fill(pointer(staged), staged.size, padding)
    return Tile(
        number,
        begin,
        length,
        origin,
        pointer(runs),
        run_count,
        axes[2, STRIDE],
        pointer(taps),
        len(taps),
        pointer(vectors),
        vector_count,
        pointer(staged),
        staged.shape[1],
    )


@part
def vector_at(tile: Tile, number: int) -> tuple[int, int, int]:
    """Its staged offset, its place in the tile, and its lanes in use. The last one repeats."""
    row = moved(tile.vectors, 4 * min(number, tile.vector_count - 1))
    return row[0], row[1], min(row[2], tile.length - row[1])


@part
def stage(tile: Tile, plane: Any, padding: float, channel: int) -> None:
    """A run's last vector spills padding onto later places, and later runs then write theirs."""
    rest = splat(padding, working_zero(plane))
    staged = moved(tile.staged, channel * tile.staged_count)
    for run in range(0, 3 * tile.run_count, 3):
        source, target = moved(plane, tile.runs[run]), moved(staged, tile.runs[run + 1])
        count = tile.runs[run + 2]
        last = (count - 1) & -LANES
        left = count - last
        if tile.stride == 1:
            for at in range(0, last, LANES):
                store(target, at, load(source, at))
            store(target, last, first_or(load_first(source, last, left), left, rest))
        elif tile.stride == 2:
            for at in range(0, last, LANES):
                store(target, at, _evens(load(source, 2 * at), load(source, 2 * at + LANES)))
            low = load_first(source, 2 * last, 2 * left - 1)
            high = load_first(source, 2 * last + LANES, 2 * left - 1 - LANES)
            store(target, last, first_or(_evens(low, high), left, rest))
        else:
            for at in range(count):
                store_number(target, at, number_at(source, at * tile.stride))


@part
def _add_at(plane: Any, at: int, terms: Any, size: int) -> None:
    if at + LANES <= size:
        store(plane, at, load(plane, at) + terms)
    else:
        simd.store_first(plane, at, load_first(plane, at, size - at) + terms, size - at)


@part
def unstage(tile: Tile, plane: Any, size: int) -> None:
    """Add the staged values to a plane that no other thread writes, and then zero them."""
    nothing = splat(-0.0, working_zero(plane))
    for run in range(0, 3 * tile.run_count, 3):
        first, source = tile.runs[run], moved(tile.staged, tile.runs[run + 1])
        count = tile.runs[run + 2]
        if tile.stride <= 2:
            for at in range(0, count, LANES):
                terms = first_or(load(source, at), min(count - at, LANES), nothing)
                if tile.stride == 1:
                    _add_at(plane, first + at, terms, size)
                else:
                    _add_at(plane, first + 2 * at, _woven_low(terms, nothing), size)
                    if count - at > LANES // 2:
                        _add_at(plane, first + 2 * at + LANES, _woven_high(terms, nothing), size)
        else:
            for at in range(count):
                plane[first + at * tile.stride] += source[at]
    fill(tile.staged, tile.staged_count, 0.0)


@part
def unfold(tile: Tile, columns: Any, pitch: int, room: int) -> None:
    """A row for each tap, from the staged inputs. Up to `room` values of each may be written."""
    count, vectors = tile.vector_count, tile.vectors
    whole = count
    while whole > 0 and vectors[4 * whole - 3] + LANES > room:
        whole -= 1
    for tap in range(tile.tap_count):
        row, source = moved(columns, tap * pitch), moved(tile.staged, tile.taps[tap])
        for at in range(0, 4 * whole, 4):
            store(row, vectors[at + 1], load(source, vectors[at]))
        for at in range(4 * whole, 4 * count, 4):
            put(row, vectors[at + 1], load(source, vectors[at]), room, False)


@part
def fold(tile: Tile, columns: Any, pitch: int, weights: Any, step: int) -> None:
    """To the staged values, add the row of each tap times its weight. Those lie `step` apart."""
    zero = working_zero(columns)
    for tap in range(tile.tap_count):
        row, target = moved(columns, tap * pitch), moved(tile.staged, tile.taps[tap])
        weight = splat(weights[tap * step], zero)
        for number in range(tile.vector_count):
            offset, at, lanes = vector_at(tile, number)
            if lanes == LANES:
                sums = simd.multiply_add(load(row, at), weight, load(target, offset))
            else:
                terms = simd.keep_first(load_first(row, at, lanes) * weight, lanes)
                sums = load(target, offset) + terms
            store(target, offset, sums)
