"""Copies in a new arrangement, each with its derivative.

A device's views have neither zero nor negative strides, so these are made of several block copies.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from spec_ref.core import dtypes
from spec_ref.core.operations import Result
from spec_ref.core.values import Values


def concatenate(parts: Sequence[Values], axis: int) -> Result:
    """The parts differ in length only along `axis`."""
    ends = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    places = [slice(start, stop) for start, stop in itertools.pairwise(ends)]
    first, kinds = parts[0], {part.dtype for part in parts}
    if len(kinds) > 1:
        for part in parts:
            part.require_numeric("promote")
    dtype = dtypes.promote(*(part.dtype for part in parts)) if len(kinds) > 1 else first.dtype
    shape = (*first.shape[:axis], ends[-1], *first.shape[axis + 1 :])
    whole = Values.empty(shape, dtype, first.device)
    for part, place in zip(parts, places, strict=True):
        if part.size:
            whole.along(axis, place).assign(part)
    return Result("cat", whole, lambda g: [g.along(axis, place) for place in places])


def repeat(x: Values, counts: Sequence[int]) -> Result:
    """There is a count for each axis."""
    shape, pairs = x.shape, list(zip(counts, x.shape, strict=True))
    whole = Values.empty([count * length for count, length in pairs], x.dtype, x.device)
    if whole.size:
        filled = [slice(0, length) for length in shape]
        whole.select(tuple(filled)).assign(x)
        for axis in reversed(range(len(shape))):
            filled[axis] = slice(0, whole.shape[axis])
            _double(whole.select(tuple(filled)), axis, shape[axis])

    def backward(g: Values) -> list[Values]:
        if not g.size:
            return [Values.full(shape, 0, g.dtype, g.device)]
        # Axes of length 1 are left out, since a device may limit the number of axes.
        axes = [(n, place == 0) for pair in pairs for place, n in enumerate(pair) if n != 1]
        copies = [axis for axis, (_, is_count) in enumerate(axes) if is_count]
        return [g.reshape([n for n, _ in axes]).sum(copies).reshape(shape) if copies else g]

    return Result("repeat", whole, backward)


def _double(values: Values, axis: int, done: int) -> None:
    """Fill an axis with copies of its first `done` entries."""
    while count := min(done, values.shape[axis] - done):
        values.along(axis, slice(done, done + count)).assign(values.along(axis, slice(0, count)))
        done += count


def flip(x: Values, axes: Sequence[int]) -> Result:
    return Result("flip", _flipped(x, axes), lambda g: [_flipped(g, axes)])


def _flipped(x: Values, axes: Sequence[int]) -> Values:
    flipped = x
    for axis in axes:
        if x.size and x.shape[axis] > 1:
            flipped = _reversed(flipped, axis)
    return x.clone() if flipped is x else flipped


def _reversed(x: Values, axis: int) -> Values:
    """Reverse within blocks and then the blocks' order, in about ``3 * sqrt(length)`` copies."""
    length = x.shape[axis]
    block = math.isqrt(length)
    end, result = length - length % block, Values.empty(x.shape, x.dtype, x.device)
    within = x
    if block > 1:
        within = Values.empty(x.shape, x.dtype, x.device)
        for start in range(block):
            mirrored = x.along(axis, slice(block - 1 - start, end, block))
            within.along(axis, slice(start, end, block)).assign(mirrored)
    for start in range(0, end, block):
        place = slice(length - start - block, length - start)
        result.along(axis, place).assign(within.along(axis, slice(start, start + block)))
    for start in range(end, length):
        result.along(axis, length - 1 - start).assign(x.along(axis, start))
    return result


def roll(x: Values, shifts: Sequence[tuple[int, int]]) -> Result:
    """Each shift is an axis and a distance."""
    back = [(axis, -distance) for axis, distance in shifts]
    return Result("roll", _rolled(x, shifts), lambda g: [_rolled(g, back)])


def _rolled(x: Values, shifts: Sequence[tuple[int, int]]) -> Values:
    rolled = x
    for axis, distance in shifts:
        if x.size and (cut := -distance % x.shape[axis]):
            halves = rolled.along(axis, slice(cut, None)), rolled.along(axis, slice(0, cut))
            rolled = concatenate(halves, axis).values
    return x.clone() if rolled is x else rolled


def triangle(x: Values, diagonal: int, is_upper: bool) -> Result:
    def kept(values: Values) -> Values:
        copy, last = values.clone(), len(values.shape) - 1
        if copy.size and is_upper:
            _clear_above(copy.permute([*range(last - 1), last, last - 1]), -diagonal)
        elif copy.size:
            _clear_above(copy, diagonal)
        return copy

    return Result("triu" if is_upper else "tril", kept(x), lambda g: [kept(g)])


def _clear_above(matrices: Values, diagonal: int) -> None:
    *batch, rows, columns = matrices.shape
    if diagonal < 0:
        matrices.along(len(batch), slice(0, min(-diagonal, rows))).fill(0)
    for row in range(max(-diagonal, 0), min(rows, columns - diagonal - 1)):
        matrices.along(len(batch), row).along(len(batch), slice(row + diagonal + 1, None)).fill(0)
