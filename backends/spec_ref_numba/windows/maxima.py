"""Max pooling of small fixed windows on staged tiles, and the gradient of any max pooling."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from spec_ref_numba import launch, simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import LANES, load, moved, number_at, pointer, put, splat, working_zero
from spec_ref_numba.windows.staging import fill, first_or, space_for, stage, tile_at, vector_at
from spec_ref_numba.windows.tiles import Geometry, planewise, tap_places

LONGS = ir.VectorType(ir.IntType(64), LANES)


@simd.instruction(lambda value, best, new, old: new)
def if_it_wins(builder: ir.IRBuilder, value: Any, best: Any, new: Any, old: Any) -> Any:
    """`new` in each lane where `value` is NaN or greater than `best`, and `old` in the others."""
    is_nan = builder.fcmp_unordered("uno", value, value)
    return builder.select(builder.or_(builder.fcmp_ordered(">", value, best), is_nan), new, old)


@simd.instruction(lambda number: simd.Vector(types.int32))
def _ints(builder: ir.IRBuilder, number: Any) -> Any:
    return simd.repeated(builder, builder.trunc(number, simd.INT32))


@simd.instruction(lambda number: simd.Vector(types.int64))
def longs(builder: ir.IRBuilder, number: Any) -> Any:
    return simd.repeated(builder, number)


@simd.instruction(lambda places, first, step: simd.Vector(types.int64))
def _shifted(builder: ir.IRBuilder, places: Any, first: Any, step: Any) -> Any:
    """Lane ``k`` gains ``first + k * step``."""
    steps = builder.mul(simd.repeated(builder, step), LONGS(list(range(LANES))))
    return builder.add(
        builder.sext(places, LONGS), builder.add(simd.repeated(builder, first), steps)
    )


@part
def _lowest(vector: Any) -> float:
    lowest = simd.lane(vector, 0)
    for lane in range(1, LANES):
        lowest = min(lowest, simd.lane(vector, lane))
    return lowest


@kernel
def _pool(work: Any, y: Any, x: Any, indices: Any, tables: Any, places: Any, fails: Any) -> None:
    planes, zero = x.shape[0] * x.shape[1], working_zero(pointer(x))
    space = space_for(tables, pointer(x), 1)
    tile, lowest = tile_at(tables, space, 0, -np.inf), splat(0.0, zero)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            number, plane = divmod(item, planes)
            if number != tile.number:
                tile = tile_at(tables, space, number, -np.inf)
            stage(tile, moved(pointer(x), plane * x.shape[2]), -np.inf, 0)
            first = plane * y.shape[2] + tile.begin
            for vector in range(tile.vector_count):
                offset, at, lanes = vector_at(tile, vector)
                best, found = load(tile.staged, offset + tile.taps[0]), _ints(places[0])
                for tap in range(1, tile.tap_count):
                    value = load(tile.staged, offset + tile.taps[tap])
                    found = if_it_wins(value, best, _ints(places[tap]), found)
                    best = if_it_wins(value, best, value, best)
                lowest = simd.smaller(first_or(best, lanes, lowest), lowest)
                put(moved(pointer(y), first), at, best, tile.length, False)
                whole = _shifted(found, tile.origin + tile.vectors[4 * vector + 3], tile.stride)
                put(moved(pointer(indices), first), at, whole, tile.length, False)
        # Before the claim, which makes it visible to the caller.
        if _lowest(lowest) == -np.inf:
            fails[0] = True
        begin, end = claim(work)
    simd.keep_alive(space)


@lru_cache(maxsize=256)
def _places(geometry: Geometry) -> np.ndarray | None:
    reach = math.prod(span.inputs + span.taps * span.dilation for span in geometry)
    return tap_places(geometry) if reach < 2**31 else None


def pool_into(y: np.ndarray, indices: np.ndarray, x: np.ndarray, geometry: Geometry) -> bool:
    """Whether it could. A maximum of -inf is not told from the padding here."""
    if (places := _places(geometry)) is None:
        return False
    (tiles, _, tables), fails = planewise(geometry), np.zeros(1, np.bool_)
    items, effort = tiles * len(x) * x.shape[1], x.nbytes + y.nbytes * (3 + len(places) // 4)
    launch.run(_pool, items, effort, (y, x), (indices, tables, places, fails))
    return not fails[0]


@kernel
def _scatter(work: Any, dy: Any, dx: Any, indices: Any) -> None:
    """Each is ``(items, places, channels)``."""
    (_, outputs, channels), size = dy.shape, dx.shape[1] * dx.shape[2]
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            target, first = moved(pointer(dx), item * size), item * outputs * channels
            source, places = moved(pointer(dy), first), moved(pointer(indices), first)
            fill(target, size, 0.0)
            if channels == 1:
                for at in range(outputs):
                    target[places[at]] += simd.rounded(number_at(source, at), working_zero(target))
                continue
            for output in range(0, outputs * channels, channels):
                for c in range(channels):
                    term = simd.rounded(number_at(source, output + c), working_zero(target))
                    target[places[output + c] * channels + c] += term
        begin, end = claim(work)


def scatter_into(dx: np.ndarray, dy: np.ndarray, indices: np.ndarray) -> None:
    launch.run(_scatter, len(dy), dx.nbytes + dy.nbytes + indices.nbytes, (dy,), (dx, indices))
