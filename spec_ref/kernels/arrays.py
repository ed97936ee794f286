"""What a device's array must offer, and its views in channels-last order."""

from __future__ import annotations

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
