"""Instance norm on long planes, in pieces that threads can share.

A plane takes two steps for each piece: first all are summed, then all are written. The pieces
depend on the length alone, and their sums are joined in order, so it does not matter to the result
which thread takes a step.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref_numba import instance_norm_parts as parts
from spec_ref_numba import launch, streaming
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import Kernel, kernel, part
from spec_ref_numba.launch import claim, count_up, wait_for
from spec_ref_numba.simd import moved, pointer

PIECE = 2**14
SHORTEST = 2 * PIECE
# With this many planes for each thread, whole planes even out the threads well enough.
PLANES_PER_THREAD = 8
AHEAD = 512
# A thread that has whole planes this short fetches the next while it writes one.
LONGEST_FETCHED = 2**17


@part
def _size(piece: int, length: int) -> int:
    """The last piece has what is left over as well."""
    rest = length - piece * PIECE
    return PIECE if rest >= 2 * PIECE else rest


@part
def _joined_moments(found: Any, length: int) -> tuple[float, float]:
    """From each piece's mean and variance. Sums about the first mean keep a constant exact."""
    centre = found[0, 0] if math.isfinite(found[0, 0]) else 0.0
    offset = offset_lost = squares = squares_lost = 0.0
    for piece in range(len(found)):
        term = _size(piece, length) / length * (found[piece, 0] - centre)
        offset, offset_lost = added(offset, offset_lost, term)
    offset = settled(offset, offset_lost)
    for piece in range(len(found)):
        distance = found[piece, 0] - centre - offset
        term = _size(piece, length) / length * (found[piece, 1] + distance * distance)
        squares, squares_lost = added(squares, squares_lost, term)
    return centre + offset, settled(squares, squares_lost)


@part
def _total(terms: Any) -> float:
    total = lost = 0.0
    for term in terms:
        total, lost = added(total, lost, term)
    return settled(total, lost)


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
    found: Any,
    summed: Any,
    steps_per_item: int,
    streams: bool,
) -> None:
    _, channels, length = xs.shape
    pieces, moments = found.shape[1], pointer(saved)
    joined, mean, variance = -1, 0.0, 0.0
    overlaps = steps_per_item > 1 and length <= LONGEST_FETCHED
    begin, end = claim(work)
    while begin < end:
        for step in range(begin * steps_per_item, end * steps_per_item):
            p, piece, writes = step // (2 * pieces), step % pieces, step // pieces % 2
            start, size = p * length + piece * PIECE, _size(piece, length)
            x, y = moved(pointer(xs), start), moved(pointer(ys), start)
            if not writes:
                if not frozen:
                    ahead = y if overlaps and not streams else moved(x, AHEAD)
                    pair = parts.moments(x, size, eps, ahead)
                    found[p, piece, 0], found[p, piece, 1] = pair
                    count_up(summed, p)
                continue
            if frozen:
                mean, variance = moments[2 * p], moments[2 * p + 1]
            elif joined != p:
                wait_for(summed, p, pieces)
                joined, (mean, variance) = p, _joined_moments(found[p], length)
                if piece == 0:
                    moments[2 * p], moments[2 * p + 1] = mean, variance
            gain = parts.parameter(weight, p % channels, 1.0)
            shift = parts.parameter(bias, p % channels, 0.0)
            ahead = moved(x, length) if overlaps else moved(x if streams else y, AHEAD)
            parts.normalize(y, x, size, mean, variance + eps, gain, shift, ahead, streams)
        begin, end = claim(work)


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
    found: Any,
    summed: Any,
    steps_per_item: int,
    streams: bool,
) -> None:
    _, channels, length = xs.shape
    pieces, moments, sums = found.shape[1], pointer(saved), pointer(terms)
    joined, along, plain = -1, 0.0, 0.0
    overlaps = steps_per_item > 1 and length <= LONGEST_FETCHED
    begin, end = claim(work)
    while begin < end:
        for step in range(begin * steps_per_item, end * steps_per_item):
            p, piece, writes = step // (2 * pieces), step % pieces, step // pieces % 2
            start, size = p * length + piece * PIECE, _size(piece, length)
            g, x = moved(pointer(dys), start), moved(pointer(xs), start)
            dx = moved(pointer(dxs), start)
            mean, variance = moments[2 * p], moments[2 * p + 1] + eps
            if not writes:
                ahead = dx if overlaps and not streams else moved(x, AHEAD)
                pair = parts.gradient_terms(g, x, size, mean, variance, ahead)
                found[p, piece, 0], found[p, piece, 1] = pair
                count_up(summed, p)
                continue
            if joined != p:
                wait_for(summed, p, pieces)
                joined, along, plain = p, _total(found[p, :, 0]), _total(found[p, :, 1])
                if piece == 0:
                    sums[2 * p], sums[2 * p + 1] = along, plain
            gain = parts.parameter(weight, p % channels, 1.0)
            means, lead = (along / length, plain / length), length if overlaps else AHEAD
            parts.input_gradient(dx, g, x, size, mean, variance, gain, means, frozen, lead, streams)
        begin, end = claim(work)


def _run(
    function: Kernel,
    operands: tuple[np.ndarray, ...],
    settings: tuple[Any, ...],
    output: np.ndarray,
    moved_bytes: int,
) -> None:
    samples, channels, length = output.shape
    planes, pieces = samples * channels, length // PIECE
    steps = 2 * pieces
    summed, is_whole = np.zeros(planes, np.int64), planes >= PLANES_PER_THREAD * launch.THREADS
    items, each, in_turn = (planes, steps, 0) if is_whole else (planes * steps, 1, steps)
    settings += np.empty((planes, pieces, 2)), summed, each
    streaming.run(function, items, moved_bytes, operands, settings, output, length, in_turn, summed)


def forward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    _run(_forward, operands, settings, operands[1], 2 * operands[1].nbytes)


def backward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    _run(_backward, operands, settings, operands[2], 3 * operands[2].nbytes)
