"""What a device's array must offer, and its views in channels-last order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np


class Flags(Protocol):
    @property
    def c_contiguous(self) -> bool: ...


class Array(Protocol):
    """A device's array. It describes itself and makes views as NumPy's does, and no more."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""

    @property
    def dtype(self) -> np.dtype:
        """NumPy's. That of bfloat16 is ``ml_dtypes.bfloat16``."""

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""

    @property
    def flags(self) -> Flags:
        """Has ``c_contiguous``."""

    def __getitem__(self, index: Any, /) -> Any:
        """A view, by ints, slices with positive steps, ``None`` and ``...``."""

    def transpose(self, axes: tuple[int, ...], /) -> Any:
        """A view with the axes in this order."""

    def reshape(self, shape: tuple[int, ...], /) -> Any:
        """A view of a contiguous array. One length may be -1."""


def to_channels_last_order(array: Array) -> Any:
    """``(N, C, ...)`` viewed as ``(N, ..., C)``, in which a channels-last array is contiguous."""
    return array.transpose((0, *range(2, len(array.shape)), 1))


def from_channels_last_order(array: Array) -> Any:
    """``(N, ..., C)`` viewed as ``(N, C, ...)``."""
    last = len(array.shape) - 1
    return array.transpose((0, last, *range(1, last)))


def reshaped(array: Array, shape: tuple[int, ...]) -> Any:
    """A view of a contiguous array, or of a channels-last one whose first two axes stay."""
    if array.flags.c_contiguous:
        return array.reshape(shape)
    dense = to_channels_last_order(array).reshape((shape[0], *shape[2:], shape[1]))
    return from_channels_last_order(dense)


def regrouped_strides(array: Array, shape: Sequence[int]) -> list[int] | None:
    """Those of a view of this shape, if there is one. The array is not empty.

    Each new axis must lie within a run of old ones that step evenly through memory.
    """
    old = [axis for axis in zip(array.shape, array.strides, strict=True) if axis[0] != 1]
    strides, left, stride = [], 1, array.dtype.itemsize
    for length in reversed(shape):
        while left % length:
            old_length, old_stride = old.pop()
            if left == 1:
                stride = old_stride
            elif old_stride != stride * left:
                return None
            left *= old_length
        strides.append(stride)
        left, stride = left // length, stride * length
    return strides[::-1]


def strided_view(array: Array, shape: tuple[int, ...], strides: Sequence[int]) -> Any:
    """The view with these `regrouped_strides`, or None if the device's array cannot make it."""
    dense = array.transpose(_in_memory_order(array.strides))
    if dense.flags.c_contiguous:
        order = _in_memory_order(strides)
        regrouped = dense.reshape(tuple(shape[axis] for axis in order))
        return regrouped.transpose(tuple(map(order.index, range(len(shape)))))
    # An array with gaps need not reshape at all. Most do, and a copy would have other strides.
    try:
        view = array.reshape(shape)
    except Exception:
        return None
    axes = zip(shape, view.strides, strides, strict=True)
    return view if all(length == 1 or got == due for length, got, due in axes) else None


def _in_memory_order(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
