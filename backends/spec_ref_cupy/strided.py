"""Launches for strided.cu."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import permutations
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.rounding import ieee
from spec_ref_cupy import memory, sources
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    FLOATS,
    PLUMBING,
    Launch,
    ceil_div,
    declare,
    group_each,
    thread_each,
)
from spec_ref_cupy.tuning import planner

MAX_AXES = sources.constant(PLUMBING, "MAX_AXES")
WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
PARTIAL_SUM = np.dtype(np.float64)
TERMS_PER_THREAD = 16
# A sum is cut into chunks only until it has this many groups, which fill any GPU.
ENOUGH_GROUPS = 1024


def _full_pack(*dtypes: np.dtype) -> int:
    return min(map(memory.full_pack, dtypes))


COPIED = [*((word, word) for word in WORDS.values()), *permutations(FLOATS, 2)]

copies = declare(
    PLUMBING,
    "strided_copy",
    [(*pair, width) for pair in COPIED for width in (_full_pack(*pair), 1)],
)
fills = declare(PLUMBING, "strided_fill", [(word,) for word in WORDS.values()])
combinations = declare(
    PLUMBING, "strided_combine", [(t, width) for t in FLOATS for width in (_full_pack(t), 1)]
)
sums = declare(
    PLUMBING,
    "strided_sum",
    [(d, s) for d in FLOATS for s in FLOATS if d == s or PARTIAL_SUM in (d, s)],
)

Numbers = tuple[int, ...]


class Walk(NamedTuple):
    """The C++ struct of this name."""

    length: Numbers
    first_stride: Numbers
    second_stride: Numbers
    third_stride: Numbers
    total: int
    axes: int


class TooManyAxes(Exception):
    """More than `MAX_AXES` are left once neighbours are merged."""


def walk(axes: Iterable[Numbers]) -> Walk:
    """Each axis is its length and its stride in each array. They come innermost first."""
    merged: list[Numbers] = []
    for length, *strides in axes:
        if merged and strides == [merged[-1][0] * stride for stride in merged[-1][1:]]:
            merged[-1] = (merged[-1][0] * length, *merged[-1][1:])
        elif length != 1:
            merged.append((length, *strides))
    if len(merged) > MAX_AXES:
        raise TooManyAxes
    table = np.zeros((4, MAX_AXES), np.int64)
    for place, axis in enumerate(merged):
        table[: len(axis), place] = axis
    lengths, first, second, third = map(tuple, table.tolist())
    return Walk(lengths, first, second, third, math.prod(lengths[: len(merged)]), len(merged))


def _by_first_stride(shape: Numbers, *strides: Numbers) -> Walk:
    return walk(sorted(zip(shape, *strides, strict=True), key=lambda axis: abs(axis[1])))


def _in_packs(steps: Walk, width: int, skew: int, dense: int) -> tuple[Walk, int]:
    """The same walk by packs of `width`, if each would be whole and aligned; and their width.

    The arrays after the first `dense` may instead repeat one element along the innermost axis.
    """
    (length, *lengths), strides = steps.length, steps[1:4]
    fits = all(
        (inner == 1 and not any(s % width for s in outer)) or (inner == 0 and n >= dense)
        for n, (inner, *outer) in enumerate(strides)
    )
    if skew or length % width or not (steps.axes and fits):
        return steps, 1
    first, second, third = ((inner * width, *outer) for inner, *outer in strides)
    packed = (length // width, *lengths), first, second, third, steps.total // width, steps.axes
    return Walk(*packed), width


def _skew(*arrays: Array) -> int:
    return max(array.data.ptr % memory.PACK_BYTES for array in arrays)


def _strides(array: Array) -> Numbers:
    return tuple(stride // array.itemsize for stride in array.strides)


@planner
def plan_copy(shape: Numbers, dtypes: tuple[np.dtype, ...], skew: int, *strides: Numbers) -> Launch:
    steps = _by_first_stride(shape, *strides)
    steps, width = _in_packs(steps, _full_pack(*dtypes), skew, dense=2)
    return copies[(*dtypes, width)].on(thread_each(steps.total), walk=steps)


def copy_into(destination: Array, source: Array) -> None:
    """The two have one shape, and either one dtype or two floating ones."""
    if destination.size == 0:
        return
    if destination.dtype == source.dtype:
        if destination.flags.c_contiguous and source.flags.c_contiguous:
            destination.data.copy_from_device_async(source.data, source.nbytes)
            return
        destination, source = (array.view(WORDS[array.itemsize]) for array in (destination, source))
    dtypes, skew = (destination.dtype, source.dtype), _skew(destination, source)
    try:
        launch = plan_copy(source.shape, dtypes, skew, _strides(destination), _strides(source))
    except TooManyAxes:
        for row in range(len(destination)):
            copy_into(destination[row], source[row])
    else:
        launch(destination=destination, source=source)


def dense_copy(array: Array, dtype: np.dtype) -> Array:
    copy = cupy.empty(array.shape, dtype)
    copy_into(copy, array)
    return copy


@planner
def plan_fill(shape: Numbers, strides: Numbers, word: np.dtype, bits: int) -> Launch:
    grid = thread_each(math.prod(shape))
    return fills[word,].on(grid, walk=_by_first_stride(shape, strides), value=bits)


@ieee
def fill(array: Array, value: float) -> None:
    word = WORDS[array.itemsize]
    bits = np.full(1, value, array.dtype).view(word).item()
    if array.size:
        plan_fill(array.shape, _strides(array), word, bits)(destination=array.view(word))


@planner
def plan_combine(
    shape: Numbers, dtype: np.dtype, multiplies: bool, skew: int, *strides: Numbers
) -> Launch:
    steps = _by_first_stride(shape, *strides)
    steps, width = _in_packs(steps, _full_pack(dtype), skew, dense=1)
    return combinations[dtype, width].on(
        thread_each(steps.total), walk=steps, multiplies=multiplies
    )


def combine(left: Array, right: Array, multiplies: bool) -> Array:
    shape = np.broadcast_shapes(left.shape, right.shape)
    result = cupy.empty(shape, left.dtype)
    if result.size:
        views = result, cupy.broadcast_to(left, shape), cupy.broadcast_to(right, shape)
        launch = plan_combine(
            shape, left.dtype, multiplies, _skew(left, right), *map(_strides, views)
        )
        launch(result=result, left=left, right=right)
    return result


@planner
def plan_sum(shape: Numbers, dtype: np.dtype, strides: Numbers, axes: Numbers) -> list[Launch]:
    """One launch, or else one for partial sums and one that adds them up."""
    numbered = list(enumerate(zip(shape, strides, strict=True)))[::-1]
    outputs = walk(axis for number, axis in numbered if number not in axes)
    terms = walk(sorted((a for number, a in numbered if number in axes), key=lambda a: abs(a[1])))
    threads = max(ceil_div(terms.total, TERMS_PER_THREAD), 1)
    chunks = min(ceil_div(threads, BLOCK), ceil_div(ENOUGH_GROUPS, outputs.total))
    grid = group_each(outputs.total * chunks, min(threads, BLOCK))
    first = sums[dtype if chunks == 1 else PARTIAL_SUM, dtype].on(
        grid, outputs=outputs, terms=terms, chunks=chunks
    )
    if chunks == 1:
        return [first]
    second = sums[dtype, PARTIAL_SUM].on(
        group_each(outputs.total, min(chunks, BLOCK)),
        outputs=walk([(outputs.total, chunks)]),
        terms=walk([(chunks, 1)]),
        chunks=1,
    )
    return [first, second]


def total(array: Array, axes: Numbers) -> Array:
    shape = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
    result = cupy.empty(shape, array.dtype)
    if result.size:
        *first, last = plan_sum(array.shape, array.dtype, _strides(array), axes)
        for launch in first:
            source, array = array, cupy.empty(result.size * launch.values["chunks"], PARTIAL_SUM)
            launch(sums=array, source=source)
        last(sums=result, source=array)
    return result
