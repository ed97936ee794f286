"""Views with any strides and any dtype, as walk.cuh and numbers.cuh take them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spec_ref.kernels.floats import is_floating
from spec_ref_cupy import memory, sources
from spec_ref_cupy.arrays import Array

MAX_AXES = sources.constant("walk.cuh", "MAX_AXES")
WIDE_FLOAT, WIDE_INTEGER = np.dtype(np.float64), np.dtype(np.int64)

Numbers = tuple[int, ...]


class View(NamedTuple):
    """All that a plan depends on of an array."""

    shape: Numbers
    strides: Numbers
    """In bytes."""
    dtype: np.dtype
    skew: int = 0
    """The bytes by which it starts past a full pack."""

    def strides_in(self, shape: Numbers) -> Numbers:
        """In elements, once it is broadcast to this shape."""
        own = zip(self.shape, self.strides, strict=True)
        strides = [stride // self.dtype.itemsize if length > 1 else 0 for length, stride in own]
        return (0,) * (len(shape) - len(strides)) + tuple(strides)


def view_of(array: Array) -> View:
    return View(array.shape, array.strides, array.dtype, array.data.ptr % memory.PACK_BYTES)


def dense_strides(shape: Numbers) -> Numbers:
    """In elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def number(dtype: np.dtype) -> int:
    """The code of a dtype that a kernel learns at run time."""
    return sources.enum("numbers.cuh", "Number")[dtype.name.upper()]


def widest(dtype: np.dtype) -> np.dtype:
    """``Wide<T>`` of the kernels."""
    return WIDE_FLOAT if is_floating(dtype) else WIDE_INTEGER


class Walk(NamedTuple):
    """The C++ struct of this name."""

    length: Numbers
    first_stride: Numbers
    second_stride: Numbers
    third_stride: Numbers
    total: int
    axes: int


class TooManyAxes(Exception):
    """More than a kernel takes are left once neighbours are merged."""


def merged(axes: Iterable[Numbers]) -> list[Numbers]:
    """Each axis is its length and its stride in each array. They come innermost first."""
    left: list[Numbers] = []
    for length, *strides in axes:
        if left and strides == [left[-1][0] * stride for stride in left[-1][1:]]:
            left[-1] = (left[-1][0] * length, *left[-1][1:])
        elif length != 1:
            left.append((length, *strides))
    return left


def by_first_stride(axes: Iterable[Numbers]) -> list[Numbers]:
    return merged(sorted(axes, key=lambda axis: abs(axis[1])))


def in_packs(axes: list[Numbers], width: int, arrays: int = 1) -> list[Numbers] | None:
    """The same axes by packs of `width`, if each is whole and aligned in the first `arrays`."""
    if not axes:
        return None
    (length, *strides), *outer = axes
    is_aligned = not any(stride % width for axis in outer for stride in axis[1 : arrays + 1])
    if length % width or strides[:arrays] != [1] * arrays or not is_aligned:
        return None
    return [(length // width, *(stride * width for stride in strides)), *outer]


def walk(axes: list[Numbers]) -> Walk:
    if len(axes) > MAX_AXES:
        raise TooManyAxes
    padded = [(*axis, 0, 0)[:4] for axis in axes] + [(1, 0, 0, 0)] * (MAX_AXES - len(axes))
    lengths, first, second, third = zip(*padded, strict=True)
    return Walk(lengths, first, second, third, math.prod(lengths), len(axes))
