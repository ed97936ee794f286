"""A strided view of memory that the host cannot address."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from spec_ref.kernels.arrays import regrouped_strides


class Allocation:
    """A block of a device's memory. ``free(handle)`` is called once nothing refers to it."""

    __slots__ = ("__weakref__", "device", "handle", "size")

    def __init__(
        self, handle: Any, size: int, free: Callable[[Any], object] | None, device: int = 0
    ) -> None:
        self.handle, self.size, self.device = handle, size, device
        if free is not None:
            # At exit the driver may have gone already, and the system takes the memory back anyway.
            weakref.finalize(self, free, handle).atexit = False

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle of device memory cannot be copied or pickled; copy the tensor")


class _Flags(NamedTuple):
    c_contiguous: bool


def dense_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Those of a C-contiguous array."""
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(length, 1)
    return tuple(reversed(strides))


class DeviceArray:
    """An `Array` whose first element lies `offset` bytes into the memory that `handle` names.

    The handle is whatever the device's allocator returned, and is only ever passed back to it.
    Views share one `Allocation`, which is freed when the last of them goes.
    """

    __slots__ = ("allocation", "dtype", "offset", "shape", "strides")

    def __init__(
        self,
        allocation: Allocation,
        shape: Sequence[int],
        dtype: np.dtype,
        strides: Sequence[int] | None = None,
        offset: int = 0,
    ) -> None:
        self.allocation, self.dtype, self.offset = allocation, dtype, offset
        self.shape = tuple(map(int, shape))
        self.strides = (
            dense_strides(self.shape, dtype.itemsize) if strides is None else tuple(strides)
        )

    @property
    def handle(self) -> Any:
        """What `allocate` returned, or None if the allocation has no bytes."""
        return self.allocation.handle

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes of its elements, without any gaps between them."""
        return self.size * self.dtype.itemsize

    @property
    def flags(self) -> _Flags:
        """Has ``c_contiguous``, as NumPy's."""
        due = self.dtype.itemsize
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if length != 1 and stride != due:
                return _Flags(0 in self.shape)
            due *= length
        return _Flags(True)

    def __getitem__(self, index: Any) -> DeviceArray:
        parts = list(index) if isinstance(index, tuple) else [index]
        ellipses = [place for place, part in enumerate(parts) if part is ...]
        spare = self.ndim - sum(part is not None and part is not ... for part in parts)
        if spare < 0 or len(ellipses) > 1:
            raise IndexError(f"{index!r} does not fit an array of shape {self.shape}")
        place = ellipses[0] if ellipses else len(parts)
        parts[place : place + 1] = [slice(None)] * spare

        shape, strides, offset = [], [], self.offset
        axes = zip(self.shape, self.strides, strict=True)
        for part in parts:
            length, stride = (1, 0) if part is None else next(axes)
            if part is None or isinstance(part, slice):
                taken = range(length)[part or slice(None)]
                if taken.step < 0:
                    raise IndexError(f"a slice's step must be positive, got {taken.step}")
                shape.append(len(taken))
                strides.append(stride * taken.step if taken else stride)
                offset += stride * taken.start if taken else 0
            elif -length <= operator.index(part) < length:
                offset += stride * (operator.index(part) % length)
            else:
                raise IndexError(f"index {part} is outside an axis of length {length}")
        return DeviceArray(self.allocation, shape, self.dtype, strides, offset)

    def transpose(self, axes: Sequence[int]) -> DeviceArray:
        """A view with the axes in this order."""
        if sorted(axis + self.ndim * (axis < 0) for axis in axes) != list(range(self.ndim)):
            raise ValueError(f"{tuple(axes)} is not an order of {self.ndim} axes")
        shape, strides = ([items[axis] for axis in axes] for items in (self.shape, self.strides))
        return DeviceArray(self.allocation, shape, self.dtype, strides, self.offset)

    def reshape(self, shape: Sequence[int]) -> DeviceArray:
        """A view with the same elements in C order. ValueError if that would take a copy."""
        lengths = list(shape)
        if lengths.count(-1) == 1 and 0 not in lengths:
            lengths[lengths.index(-1)] = self.size // -math.prod(lengths)
        if math.prod(lengths) != self.size or min(lengths, default=0) < 0:
            raise ValueError(f"cannot reshape {self.shape} to {tuple(shape)}")
        strides = None
        if not self.flags.c_contiguous and (strides := regrouped_strides(self, lengths)) is None:
            raise ValueError(f"no view of {self!r} has the shape {tuple(lengths)}")
        return DeviceArray(self.allocation, lengths, self.dtype, strides, self.offset)

    def __dlpack__(self, **options: Any) -> NoReturn:
        raise BufferError("this device's memory cannot be shared; copy the tensor with .cpu()")

    __dlpack_device__ = __dlpack__

    def __repr__(self) -> str:
        return (
            f"DeviceArray(shape={self.shape}, dtype={self.dtype}, strides={self.strides}, "
            f"offset={self.offset})"
        )
