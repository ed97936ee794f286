"""Pooling of any windows, in either layout. Each lane has a channel, or else a plane, of its own.

An array is ``(items, depth, height, width, channels)``. If it has one channel, eight neighbouring
items make the lanes. Each axis has a table with the first and last source of each result.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba import launch, simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import LANES, moved, pointer, splat, working_zero
from spec_ref_numba.windows.maxima import if_it_wins, longs

# So many terms are added in the working type, before their sum joins one that does not drift.
LONGEST_RUN = 16
Tables = tuple[np.ndarray, ...]


@part
def _row_of(item: int, results: Any, sources: Any, apart: Any) -> tuple[int, int, int, int, int]:
    """The depth and height of a row of results, the offsets of its sources and its own, and the
    lanes that it has. For planes, it also notes in `apart` how far each lane's is."""
    (items, slices, rows, columns, channels), size = results.shape, sources[0].size
    rest, h = divmod(item, rows)
    first, d = divmod(rest, slices)
    lanes = channels
    if channels == 1:
        first *= LANES
        lanes = min(items - first, LANES)
        for lane in range(LANES):
            apart[lane] = min(lane, lanes - 1) * size
    return d, h, first * size, ((first * slices + d) * rows + h) * columns * channels, lanes


@part
def _read(source: Any, place: int, channels: int, lanes: int, apart: Any) -> Any:
    if channels == 1:
        return simd.gathered(moved(source, place), apart, 0)
    return simd.take(moved(source, place * channels), 0, lanes)


@part
def _write(target: Any, vector: Any, channels: int, lanes: int, size: int, spare: Any) -> None:
    """`spare` has room for a vector in the dtype of `target`, whose planes have this `size`."""
    if channels > 1:
        simd.put(target, 0, vector, lanes, False)
    else:
        simd.store(spare, 0, vector)
        for lane in range(lanes):
            target[lane * size] = spare[lane]


@kernel
def _maxima(work: Any, y: Any, x: Any, indices: Any, ends: Any, steps: Any) -> None:
    (_, _, height, width, channels), size = x.shape, y[0].size
    deep, down, along = ends
    apart, spare, spare_places = (
        np.empty(LANES, np.int64),
        np.empty(LANES, y.dtype),
        np.empty(LANES, np.int64),
    )
    lowest = splat(-np.inf, working_zero(pointer(x)))
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            d, h, start, own, count = _row_of(item, y, x, pointer(apart))
            for w in range(len(along)):
                for c in range(0, channels, LANES):
                    source, lanes = moved(pointer(x), start + c), count - c
                    best = lowest
                    found = longs((deep[d, 0] * height + down[h, 0]) * width + along[w, 0])
                    for layer in range(deep[d, 0], deep[d, 1] + 1, steps[0]):
                        for row in range(down[h, 0], down[h, 1] + 1, steps[1]):
                            first = (layer * height + row) * width
                            place, last = first + along[w, 0], first + along[w, 1]
                            while place <= last:
                                value = _read(source, place, channels, lanes, pointer(apart))
                                found = if_it_wins(value, best, longs(place), found)
                                best = if_it_wins(value, best, value, best)
                                place += steps[2]
                    at = own + w * channels + c
                    _write(moved(pointer(y), at), best, channels, lanes, size, pointer(spare))
                    places = moved(pointer(indices), at)
                    _write(places, found, channels, lanes, size, pointer(spare_places))
        begin, end = claim(work)
    simd.keep_alive((apart, spare, spare_places))


@part
def _joined(total: Any, lost: Any, run: Any) -> tuple[Any, Any]:
    """`compensation.added`, for vectors."""
    new = total + run
    taken = new - total
    return new, lost + ((total - (new - taken)) + (run - taken))


@kernel
def _sums(work: Any, y: Any, x: Any, ends: Any, of_sources: Any, of_results: Any) -> None:
    """Each source and each result has a factor for each axis."""
    (_, _, height, width, channels), size = x.shape, y[0].size
    deep, down, along = ends
    apart, spare, zero = (
        np.empty(LANES, np.int64),
        np.empty(LANES, y.dtype),
        working_zero(pointer(x)),
    )
    by_layer, by_row, by_column = of_sources
    nothing, wide_nothing = splat(0.0, zero), splat(0.0, 0.0)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            d, h, start, own, count = _row_of(item, y, x, pointer(apart))
            for w in range(len(along)):
                scale = of_results[0][d] * of_results[1][h] * of_results[2][w]
                for c in range(0, channels, LANES):
                    source, lanes = moved(pointer(x), start + c), count - c
                    run, terms, total, lost = nothing, 0, wide_nothing, wide_nothing
                    for layer in range(deep[d, 0], deep[d, 1] + 1):
                        for row in range(down[h, 0], down[h, 1] + 1):
                            first, factor = (
                                (layer * height + row) * width,
                                by_layer[layer] * by_row[row],
                            )
                            for column in range(along[w, 0], along[w, 1] + 1):
                                value = _read(
                                    source, first + column, channels, lanes, pointer(apart)
                                )
                                weight = splat(factor * by_column[column], zero)
                                run, terms = simd.multiply_add(value, weight, run), terms + 1
                                if terms % LONGEST_RUN == 0:
                                    (total, lost), run = _joined(total, lost, run), nothing
                    result = (total + (run + simd.finite_or_zero(lost))) * splat(scale, 0.0)
                    target = moved(pointer(y), own + w * channels + c)
                    _write(target, result, channels, lanes, size, pointer(spare))
        begin, end = claim(work)
    simd.keep_alive((apart, spare))


def _run(function: Any, y: np.ndarray, x: np.ndarray, settings: tuple[Any, ...]) -> None:
    items, slices, rows, _, channels = y.shape
    count = (-(-items // LANES) if channels == 1 else items) * slices * rows
    launch.run(function, count, 4 * (x.nbytes + y.nbytes), (y, x), settings)


def maxima_into(
    y: np.ndarray, indices: np.ndarray, x: np.ndarray, ends: Tables, steps: tuple[int, ...]
) -> None:
    _run(_maxima, y, x, (indices, ends, steps))


def sums_into(
    y: np.ndarray, x: np.ndarray, ends: Tables, of_sources: Tables, of_results: Tables
) -> None:
    _run(_sums, y, x, (ends, of_sources, of_results))
