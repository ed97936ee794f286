"""Instance norm on channels-last arrays, with a channel in each lane.

A *band* is some neighbouring channels of one sample, and its rows are cut into pieces that threads
can share. A band takes a step for each piece in each pass: first all are summed, then all are
written. The pieces depend on the shape alone, and their sums are joined in order, so it does not
matter to the result which thread takes a step.

All arithmetic is in float64. A narrower tensor then needs just one pass of sums, about the first
row. A float64 tensor has a second, about the mean.
"""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from spec_ref_numba import launch, simd, streaming
from spec_ref_numba.compensation import added
from spec_ref_numba.compiling import Kernel, kernel, part
from spec_ref_numba.launch import claim, count_up, wait_for
from spec_ref_numba.simd import LANES, load, moved, multiply_add, pointer, splat, store, take

# Whole rows are read in the order of memory. That gains more than narrow bands' cached factors.
WIDEST_BAND = 2048
# Fewer channels than this are folded: several positions make one row, which fills whole vectors.
NARROWEST_ROW = 64
# So many rows are taken together, which share a load of their channels' numbers.
ROWS_SUMMED, ROWS_WRITTEN = 8, 4
PIECE_VALUES = 2**15
FEWEST_ROWS = 128
# With this many bands for each thread, whole bands even out the threads well enough.
BANDS_PER_THREAD = 4
AHEAD = 2048


class Tiling(NamedTuple):
    bands: int
    """In a sample."""
    band_channels: int
    fold: int
    """The positions in a row."""
    pieces: int
    piece_length: int
    """In positions. The last piece has what is left over as well."""
    table: int
    """The room for one number for each value of a row."""


class Piece(NamedTuple):
    start: int
    rows: int
    width: int
    pitch: int
    rest: int
    """The values of a last row that is not full."""


@lru_cache(256)
def _tiling(length: int, channels: int) -> tuple[int, ...]:
    bands = -(-channels // WIDEST_BAND)
    # Whole lines of the cache, which two threads then need not share.
    band_channels = channels if bands == 1 else -(-channels // (32 * bands)) * 32
    fold = 1
    if channels < NARROWEST_ROW <= length:
        fold = math.lcm(channels, LANES) // channels
        fold *= -(-NARROWEST_ROW // (fold * channels))
    width = fold * band_channels
    piece_length = max(PIECE_VALUES // width, FEWEST_ROWS) // ROWS_SUMMED * ROWS_SUMMED * fold
    pieces, table = max(length // piece_length, 1), (width // LANES + 2) * LANES
    # Numba takes longer to find the type of a named tuple than a small call does.
    return -(-channels // band_channels), band_channels, fold, pieces, piece_length, table


@part
def _band(band: int, channels: int, tiling: Tiling) -> tuple[int, int, int]:
    """Its sample, its first channel and how many it has."""
    sample, first = band // tiling.bands, band % tiling.bands * tiling.band_channels
    return sample, first, min(tiling.band_channels, channels - first)


@part
def _piece(origin: int, piece: int, count: int, shape: Any, tiling: Tiling) -> Piece:
    """Of a band of `count` channels that starts at `origin`."""
    _, length, channels = shape
    first, fold = piece * tiling.piece_length, tiling.fold
    size = tiling.piece_length if piece + 1 < tiling.pieces else length - first
    start = origin + first * channels
    return Piece(start, size // fold, fold * count, fold * channels, size % fold * count)


@part
def _block(piece: Piece, row: int, most: int) -> tuple[int, int]:
    """How many rows to take together from this one on, and their width."""
    return (min(piece.rows - row, most), piece.width) if row < piece.rows else (1, piece.rest)


@part
def _repeat(table: Any, count: int, fold: int) -> None:
    """From a number for each channel, one for each value of a row."""
    for at in range(count, fold * count):
        table[at] = table[at - count]


@part
def _parameter(values: Any, first: int, at: int, count: int, absent: float) -> Any:
    if len(values) == 0:
        return splat(absent, simd.working_zero(pointer(values)))
    return take(moved(pointer(values), first), at, count)


@part
def _fetch(block: Any, row: int, rows: int, at: int) -> None:
    """In the order of memory, which is quicker than in the order that a block is read."""
    if row % 2 == 0:
        simd.prefetch(block, AHEAD + at * rows + row * LANES)


@part
def _add_column(
    sums: Any, arrays: Any, rows: int, pitch: int, at: int, width: int, is_gradient: bool
) -> None:
    (plain, products), (g, x, centres) = sums, arrays
    centre = load(centres, at)
    a = b = p = q = splat(-0.0, 0.0)
    for row in range(rows):
        _fetch(x, row, rows, at)
        if is_gradient:
            _fetch(g, row, rows, at)
        term = centred = take(moved(x, row * pitch), at, width) - centre
        if is_gradient:
            # Adding -0.0 only widens.
            term = splat(-0.0, 0.0) + take(moved(g, row * pitch), at, width)
        # Two sums take turns, which halves their latency.
        a, b = b, a + term
        p, q = q, multiply_add(term, centred, p)
    simd.put(plain, at, load(plain, at) + (a + b), width, False)
    simd.put(products, at, load(products, at) + (p + q), width, False)


@part
def _sum_piece(
    plain: Any, table: int, g: Any, x: Any, centres: Any, piece: Piece, is_gradient: bool
) -> None:
    """For each value of a row, the sums of ``u`` and, `table` further on, ``u * (x - centre)``.

    ``u`` is `g` for the gradient, and otherwise ``x - centre``.
    """
    for at in range(0, 2 * table, LANES):
        store(plain, at, splat(0.0, 0.0))
    sums, row, pitch = (plain, moved(plain, table)), 0, piece.pitch
    while row < piece.rows + (piece.rest > 0):
        start, (rows, width) = piece.start + row * pitch, _block(piece, row, ROWS_SUMMED)
        arrays, at = (moved(g, start), moved(x, start), centres), 0
        # Here the number of rows and the lanes in use are constants, so all is unrolled.
        while rows == ROWS_SUMMED and at + LANES <= width:
            _add_column(sums, arrays, ROWS_SUMMED, pitch, at, at + LANES, is_gradient)
            at += LANES
        while at < width:
            _add_column(sums, arrays, rows, pitch, at, width, is_gradient)
            at += LANES
        row += rows


@part
def _joined(sums: Any, at: int, count: int, tiling: Tiling) -> Any:
    """The totals of eight channels, over the pieces and the positions of a row."""
    total = lost = splat(0.0, 0.0)
    for piece in range(tiling.pieces):
        for position in range(tiling.fold):
            term = load(sums, 2 * tiling.table * piece + position * count + at)
            total, lost = added(total, lost, term)
    return total + simd.finite_or_zero(lost)


@part
def _write_column(
    arrays: Any,
    tables: Any,
    rows: int,
    pitch: int,
    at: int,
    width: int,
    is_gradient: bool,
    streams: bool,
) -> None:
    y, g, x = arrays
    centre, scale = load(tables[0], at), load(tables[1], at)
    other, mean = load(tables[2], at), load(tables[3], at)
    for row in range(rows):
        _fetch(g, row, rows, at)
        if is_gradient:
            _fetch(x, row, rows, at)
        if not streams:
            _fetch(y, row, rows, at)
        last = other * (take(moved(x, row * pitch), at, width) - mean) if is_gradient else other
        result = multiply_add(take(moved(g, row * pitch), at, width) - centre, scale, last)
        simd.put(moved(y, row * pitch), at, result, width, streams)


@part
def _write_piece(
    y: Any, g: Any, x: Any, tables: Any, piece: Piece, is_gradient: bool, streams: bool
) -> None:
    """``y = (g - centre) * scale + other``. For the gradient, ``other`` is times ``x - mean``."""
    row, pitch = 0, piece.pitch
    while row < piece.rows + (piece.rest > 0):
        start, (rows, width) = piece.start + row * pitch, _block(piece, row, ROWS_WRITTEN)
        arrays, at = (moved(y, start), moved(g, start), moved(x, start)), 0
        while rows == ROWS_WRITTEN and at + LANES <= width:
            _write_column(arrays, tables, ROWS_WRITTEN, pitch, at, at + LANES, is_gradient, streams)
            at += LANES
        while at < width:
            _write_column(arrays, tables, rows, pitch, at, width, is_gradient, streams)
            at += LANES
        row += rows


@kernel
def _forward(
    work: Any,
    xs: Any,
    ys: Any,
    weight: Any,
    bias: Any,
    saved: Any,
    eps: float,
    frozen: bool,
    sizes: Any,
    passes: int,
    shared: Any,
    summed: Any,
    streams: bool,
) -> None:
    """An item is a band; or one step, if there is `shared` room for the sums of each band."""
    tiling, (samples, length, channels) = Tiling(*sizes), xs.shape
    pieces, table, x, y = tiling.pieces, tiling.table, pointer(xs), pointer(ys)
    steps, pass_size = (passes + 1) * pieces, 2 * table * pieces
    scratch = np.zeros(3 * table + (0 if len(shared) else passes * pass_size))
    centres = pointer(scratch)
    scales, shifts = moved(centres, table), moved(centres, 2 * table)
    zero, share = splat(0.0, 0.0), splat(1 / length, 0.0)
    steps_per_item, ready = 1 if len(shared) else steps, -1
    begin, end = claim(work)
    while begin < end:
        for step in range(begin * steps_per_item, end * steps_per_item):
            band, done, number = step // steps, step % steps // pieces, step % pieces
            sample, first, count = _band(band, channels, tiling)
            origin = sample * length * channels + first
            found = pointer(shared[band]) if len(shared) else moved(centres, 3 * table)
            if ready != step // pieces:
                ready = step // pieces
                if len(shared):
                    wait_for(summed, band, done * pieces)
                means = moved(pointer(saved), sample * channels + first)
                variances = moved(means, samples * channels)
                for at in range(0, count, LANES):
                    mean, variance = zero + take(moved(x, origin), at, count), zero
                    if frozen:
                        mean, variance = take(means, at, count), take(variances, at, count)
                    for earlier in range(done):
                        sums = moved(found, earlier * pass_size)
                        offset = _joined(sums, at, count, tiling) * share
                        squares = _joined(moved(sums, table), at, count, tiling) * share
                        mean = simd.finite_or_zero(mean) + offset
                        variance = simd.larger(zero, squares - offset * offset)
                    if done < passes:
                        store(centres, at, simd.finite_or_zero(mean))
                        continue
                    if number == 0 and not frozen:
                        simd.put(means, at, mean, count, False)
                        simd.put(variances, at, variance, count, False)
                    deviation = simd.square_root(variance + splat(eps, 0.0))
                    store(centres, at, mean)
                    store(scales, at, _parameter(weight, first, at, count, 1.0) / deviation)
                    store(shifts, at, _parameter(bias, first, at, count, 0.0))
                for k in range(3):
                    _repeat(moved(centres, k * table), count, tiling.fold)
            piece = _piece(origin, number, count, xs.shape, tiling)
            if done < passes:
                sums = moved(found, done * pass_size + 2 * table * number)
                _sum_piece(sums, table, x, x, centres, piece, False)
                if len(shared):
                    count_up(summed, band)
            else:
                tables = centres, scales, shifts, centres
                _write_piece(y, x, x, tables, piece, False, streams)
        begin, end = claim(work)
    simd.keep_alive(scratch)


@kernel
def _backward(
    work: Any,
    dys: Any,
    xs: Any,
    dxs: Any,
    weight: Any,
    saved: Any,
    terms: Any,
    eps: float,
    frozen: bool,
    sizes: Any,
    passes: int,
    shared: Any,
    summed: Any,
    streams: bool,
) -> None:
    tiling, (samples, length, channels) = Tiling(*sizes), xs.shape
    pieces, table, g, x, dx = tiling.pieces, tiling.table, pointer(dys), pointer(xs), pointer(dxs)
    steps = 2 * pieces
    scratch = np.zeros(4 * table + (0 if len(shared) else 2 * table * pieces))
    means = pointer(scratch)
    centres, scales, slopes = moved(means, table), moved(means, 2 * table), moved(means, 3 * table)
    zero, share = splat(0.0, 0.0), splat(1 / length, 0.0)
    steps_per_item, ready = 1 if len(shared) else steps, -1
    begin, end = claim(work)
    while begin < end:
        for step in range(begin * steps_per_item, end * steps_per_item):
            band, done, number = step // steps, step % steps // pieces, step % pieces
            sample, first, count = _band(band, channels, tiling)
            found = pointer(shared[band]) if len(shared) else moved(means, 4 * table)
            if ready != step // pieces:
                ready = step // pieces
                if len(shared):
                    wait_for(summed, band, done * pieces)
                place, second = sample * channels + first, samples * channels
                moments, totals = moved(pointer(saved), place), moved(pointer(terms), place)
                for at in range(0, count, LANES):
                    store(means, at, take(moments, at, count))
                    if not done:
                        continue
                    variance = take(moved(moments, second), at, count) + splat(eps, 0.0)
                    inverse = splat(1.0, 0.0) / simd.square_root(variance)
                    plain = _joined(found, at, count, tiling)
                    along = _joined(moved(found, table), at, count, tiling) * inverse
                    if number == 0:
                        simd.put(totals, at, along, count, False)
                        simd.put(moved(totals, second), at, plain, count, False)
                    scale = _parameter(weight, first, at, count, 1.0) * inverse
                    store(scales, at, scale)
                    if not frozen:
                        store(centres, at, plain * share)
                        store(slopes, at, zero - scale * inverse * along * share)
                for k in range(4):
                    _repeat(moved(means, k * table), count, tiling.fold)
            piece = _piece(sample * length * channels + first, number, count, xs.shape, tiling)
            tables = centres, scales, slopes, means
            if not done:
                sums = moved(found, 2 * table * number)
                _sum_piece(sums, table, g, x, means, piece, True)
                if len(shared):
                    count_up(summed, band)
            elif frozen:
                _write_piece(dx, g, x, tables, piece, False, streams)
            else:
                _write_piece(dx, g, x, tables, piece, True, streams)
        begin, end = claim(work)
    simd.keep_alive(scratch)


_UNSHARED = np.empty((0, 0)), np.empty(0, np.int64)


def _run(
    function: Kernel,
    operands: tuple[np.ndarray, ...],
    settings: tuple[Any, ...],
    passes: int,
    output: np.ndarray,
    moved_bytes: int,
) -> None:
    """There are so many `passes` of sums before the one that writes."""
    samples, length, channels = output.shape
    tiling = Tiling(*(sizes := _tiling(length, channels)))
    items, steps, meeting = samples * tiling.bands, 0, _UNSHARED
    if tiling.pieces > 1 and items < BANDS_PER_THREAD * launch.THREADS:
        room = passes * tiling.pieces * 2 * tiling.table
        meeting = np.empty((items, room)), np.zeros(items, np.int64)
        steps = (passes + 1) * tiling.pieces
        items *= steps
    run = channels if tiling.fold == 1 else length * channels
    settings += sizes, passes, *meeting
    streaming.run(function, items, moved_bytes, operands, settings, output, run, steps, meeting[1])


def forward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    (x, y, weight, bias), (moments, eps, frozen) = operands, settings
    x, y = x.transpose(0, 2, 1), y.transpose(0, 2, 1)
    passes = 0 if frozen else 2 if x.itemsize == 8 else 1
    settings = moments.transpose(2, 0, 1), eps, frozen
    _run(_forward, (x, y, weight, bias), settings, passes, y, 2 * y.nbytes)


def backward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    dy, x, dx = (array.transpose(0, 2, 1) for array in operands[:3])
    moments, terms = (array.transpose(2, 0, 1) for array in settings[:2])
    _run(_backward, (dy, x, dx, operands[3]), (moments, terms, *settings[2:]), 1, dx, 3 * dx.nbytes)
