"""Copies and casts on the device."""

from __future__ import annotations

from itertools import permutations

import cupy
import numpy as np

from spec_ref.kernels.protocol import Array
from spec_ref_cupy import sources
from spec_ref_cupy.launcher import FLOATS, declare, thread_each

FILE = "copy.cu"
MAX_AXES = sources.constant(FILE, "MAX_AXES")
WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

copy_strided = declare(
    FILE, "copy_strided", [*((word, word) for word in WORDS.values()), *permutations(FLOATS, 2)]
)


def merged_axes(destination: Array, source: Array) -> list[tuple[int, int, int]]:
    """Each axis as its length and two strides, innermost first, with neighbours merged."""
    strides = ([s // array.itemsize for s in array.strides] for array in (destination, source))
    axes = sorted(zip(destination.shape, *strides, strict=True), key=lambda axis: axis[1])
    merged: list[tuple[int, int, int]] = []
    for length, to, from_ in axes:
        inner = merged[-1] if merged else None
        if inner and (to, from_) == (inner[0] * inner[1], inner[0] * inner[2]):
            merged[-1] = (inner[0] * length, inner[1], inner[2])
        elif length > 1:
            merged.append((length, to, from_))
    return merged


def copy_into(destination: Array, source: Array) -> None:
    """The two have one shape, and either one dtype or two floating ones."""
    if destination.size == 0:
        return
    if destination.dtype == source.dtype:
        if destination.flags.c_contiguous and source.flags.c_contiguous:
            destination.data.copy_from_device_async(source.data, source.nbytes)
            return
        destination, source = (array.view(WORDS[array.itemsize]) for array in (destination, source))

    axes = merged_axes(destination, source)
    if len(axes) > MAX_AXES:
        for row in range(len(destination)):
            copy_into(destination[row], source[row])
        return
    padded = axes + [(1, 0, 0)] * (MAX_AXES - len(axes))
    copy_strided[destination.dtype, source.dtype](
        thread_each(destination.size),
        destination=destination,
        source=source,
        walk=tuple(zip(*padded, strict=True)),
        axes=len(axes),
        count=destination.size,
    )


def dense_copy(array: Array, dtype: np.dtype) -> Array:
    copy = cupy.empty(array.shape, dtype)
    copy_into(copy, array)
    return copy
