"""Launches for strided.cu."""

from __future__ import annotations

from contextlib import suppress
from itertools import permutations

import cupy
import numpy as np

from spec_ref.kernels.rounding import ieee
from spec_ref_cupy import memory, tiles, walks
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import FLOATS, Launch, declare, thread_each
from spec_ref_cupy.memory import BYTE, WORDS
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.walks import Numbers, TooManyAxes, View, view_of

FILE = "strided.cu"
LONGEST_WORD = max(WORDS)


def _full_pack(*dtypes: np.dtype) -> int:
    return min(map(memory.full_pack, dtypes))


# Masks and images are bytes, and are often cast to floats.
DENSELY_COPIED = [
    *((word, word) for word in WORDS.values()),
    *permutations(FLOATS, 2),
    *((dtype, BYTE) for dtype in FLOATS),
]

dense_copies = declare(FILE, "dense_copy", [(*pair, _full_pack(*pair)) for pair in DENSELY_COPIED])
copies = declare(
    FILE, "strided_copy", [(w, width) for w in WORDS.values() for width in (_full_pack(w), 1)]
)
casts = declare(FILE, "strided_cast", [(walks.WIDE_FLOAT,), (walks.WIDE_INTEGER,)])
fills = declare(FILE, "strided_fill", [(word,) for word in WORDS.values()])


@planner
def plan_copy(destination: View, source: View) -> Launch:
    shape, pair = destination.shape, (destination.dtype, source.dtype)
    is_cast = destination.dtype != source.dtype
    if not is_cast:
        pair = (WORDS[source.dtype.itemsize],) * 2
    elif source.dtype == np.bool_ and destination.dtype in FLOATS:
        pair = destination.dtype, BYTE
    width = _full_pack(*pair)
    strides = destination.strides_in(shape), source.strides_in(shape)
    # In the destination's own order of axes, a channels-last array is dense too.
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[0][axis]))
    axes = walks.by_first_stride(zip(shape, *strides, strict=True))
    is_dense = [axis[1] for axis in walks.merged(axis[:2] for axis in axes)] in ([], [1])

    if is_dense and not destination.skew and pair in DENSELY_COPIED:
        with suppress(TooManyAxes):
            ordered = tuple(shape[axis] for axis in order)
            steps = tuple(strides[1][axis] * source.dtype.itemsize for axis in order)
            view = source._replace(shape=ordered, strides=steps)
            grid, tiling, (operand,) = tiles.plan(ordered, width, view)
            return dense_copies[(*pair, width)].on(grid, tiling=tiling, operand=operand)
    if is_cast:
        walk, codes = walks.walk(axes), map(walks.number, (destination.dtype, source.dtype))
        return casts[walks.widest(source.dtype),].on(
            thread_each(walk.total), walk=walk, to_number=next(codes), from_number=next(codes)
        )
    packs = None if destination.skew or source.skew else walks.in_packs(axes, width, arrays=2)
    walk = walks.walk(packs or axes)
    return copies[pair[0], width if packs else 1].on(thread_each(walk.total), walk=walk)


def copy_into(destination: Array, source: Array) -> None:
    """`source` is broadcast and cast as needed."""
    if destination.size == 0:
        return
    is_alike = destination.dtype == source.dtype and destination.size == source.size
    if is_alike and destination.flags.c_contiguous and source.flags.c_contiguous:
        destination.data.copy_from_device_async(source.data, source.nbytes)
        return
    try:
        launch = plan_copy(view_of(destination), view_of(source))
    except TooManyAxes:
        source = cupy.broadcast_to(source, destination.shape)
        for row in range(len(destination)):
            copy_into(destination[row], source[row])
    else:
        launch(destination=destination, source=source)


def dense_copy(array: Array, dtype: np.dtype, shape: Numbers | None = None) -> Array:
    copy = cupy.ndarray(array.shape if shape is None else shape, dtype)
    copy_into(copy, array)
    return copy


@planner
def plan_fill(view: View, element: bytes) -> Launch:
    axes = walks.by_first_stride(zip(view.shape, view.strides_in(view.shape), strict=True))
    repeats = LONGEST_WORD // len(element)
    if not view.skew % LONGEST_WORD and (packs := walks.in_packs(axes, repeats)):
        axes, element = [(length, stride // repeats) for length, stride in packs], element * repeats
    walk, word = walks.walk(axes), WORDS[len(element)]
    value = np.frombuffer(element, word).item()
    return fills[word,].on(thread_each(walk.total), walk=walk, value=value)


@ieee
def fill(array: Array, value: float) -> None:
    element = np.full(1, value, array.dtype).tobytes()
    if array.size == 0:
        return
    if array.flags.c_contiguous and not any(element):
        array.data.memset_async(0, array.nbytes)
        return
    try:
        launch = plan_fill(view_of(array), element)
    except TooManyAxes:
        for row in range(len(array)):
            fill(array[row], value)
    else:
        launch(destination=array)
