"""A tensor's data: an array on a device, with no thought for gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.devices import CPU, Device, kernels_for, ready_kernels
from spec_ref.core.dtypes import DType
from spec_ref.kernels.arrays import (
    from_channels_last_order,
    regrouped_strides,
    strided_view,
    to_channels_last_order,
)
from spec_ref.kernels.protocol import Array, DeviceKernels

Index = tuple["int | slice | None", ...]
_ALL = slice(0, None)


class Storage:
    """Shared by all views of one allocation. `version` counts the changes made in place."""

    version = 0


class Values:
    __slots__ = ("array", "device", "dtype", "offset", "shape", "storage")

    def __init__(self, array: Array, device: Device, dtype: DType | None = None) -> None:
        self.array: Any = array
        self.shape: tuple[int, ...] = array.shape
        self.device = device
        self.dtype = dtype or dtypes.from_numpy(array.dtype)
        self.offset = 0
        self.storage = Storage()

    @classmethod
    def from_host(
        cls, host: np.ndarray, device: Device = CPU, dtype: DType | None = None
    ) -> Values:
        """Take `host` over: the result may share its memory."""
        array = ready_kernels(device).from_host(np.asarray(host, order="C"), device.index)
        return cls(array, device, dtype)

    @classmethod
    def empty(cls, shape: Sequence[int], dtype: DType, device: Device) -> Values:
        array = ready_kernels(device).empty(tuple(shape), dtype.numpy, device.index)
        return cls(array, device, dtype)

    @classmethod
    def full(cls, shape: Sequence[int], value: float, dtype: DType, device: Device) -> Values:
        values = cls.empty(shape, dtype, device)
        values.fill(value)
        return values

    @property
    def kernels(self) -> DeviceKernels:
        return kernels_for(self.device._type)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride // self.dtype.numpy.itemsize for stride in self.array.strides)

    @property
    def is_contiguous(self) -> bool:
        return bool(self.array.flags.c_contiguous)

    @property
    def is_channels_last(self) -> bool:
        return len(self.shape) > 2 and bool(to_channels_last_order(self.array).flags.c_contiguous)

    def host(self) -> np.ndarray:
        return self.kernels.to_host(self.array)

    def require_numeric(self, action: str) -> None:
        if not self.dtype.is_numeric:
            raise RuntimeError(f"cannot {action} a tensor of {self.dtype}; decode it first")

    def on_same_device(self, array: Array) -> Values:
        """A kernel's result, on this device."""
        return Values(array, self.device, self.dtype if array.dtype is self.dtype.numpy else None)

    # Views

    def _view(self, array: Array, shift: int = 0) -> Values:
        view = Values(array, self.device, self.dtype)
        view.offset, view.storage = self.offset + shift, self.storage
        return view

    def untracked(self) -> Values:
        """The same memory, with changes hidden from the backward pass's check."""
        view = self._view(self.array)
        view.storage = Storage()
        return view

    def select(self, index: Index) -> Values:
        """`index` has one int or slice for each axis, and None for each new one."""
        starts = (part.start if isinstance(part, slice) else part for part in index)
        shift = sum(
            start * stride
            for start, stride in zip(
                (s for s in starts if s is not None), self.strides, strict=True
            )
        )
        # The Ellipsis keeps a single element a view, where NumPy would give a scalar.
        return self._view(self.array[(*index, ...)], shift)

    def permute(self, axes: Sequence[int]) -> Values:
        return self._view(self.array.transpose(tuple(axes)))

    def reshape(self, shape: Sequence[int]) -> Values:
        """A view if the values are contiguous, else a copy."""
        dense = self.contiguous()
        return dense._view(dense.array.reshape(tuple(shape)))

    def regrouped(self, shape: tuple[int, ...]) -> Values:
        """As `reshape`, but a view wherever the strides and the device's array allow one."""
        if not self.is_contiguous and (strides := regrouped_strides(self.array, shape)):
            view = strided_view(self.array, shape, strides)
            if view is not None:
                return self._view(view)
        return self.reshape(shape)

    def along(self, axis: int, part: int | slice) -> Values:
        """`select` on one axis. A slice's start is given, and is not negative."""
        return self.select(tuple(part if a == axis else _ALL for a in range(len(self.shape))))

    # Copies

    def clone(self, channels_last: bool = False) -> Values:
        shape = (self.shape[0], *self.shape[2:], self.shape[1]) if channels_last else self.shape
        copy = Values.empty(shape, self.dtype, self.device)
        if channels_last:
            copy = copy._view(from_channels_last_order(copy.array))
        self.kernels.copy_into(copy.array, self.array)
        return copy

    def contiguous(self) -> Values:
        return self if self.array.flags.c_contiguous else self.clone()

    def is_staged(self, channels_last: bool = False) -> bool:
        """Whether they are as a kernel takes them: dense in this layout, and aligned."""
        is_dense = self.is_channels_last if channels_last else self.array.flags.c_contiguous
        return is_dense and not (
            self.offset and self.offset * self.dtype.numpy.itemsize % self.kernels.alignment
        )

    def staged(self, channels_last: bool = False) -> Values:
        """These values if they are so already, and otherwise a copy."""
        return self if self.is_staged(channels_last) else self.clone(channels_last)

    def cast(self, dtype: DType) -> Values:
        if dtype is self.dtype:
            return self
        if not (self.dtype.is_numeric and dtype.is_numeric):
            raise RuntimeError(f"cannot convert {self.dtype} to {dtype}")
        return self.on_same_device(self.kernels.cast(self.array, dtype.numpy))

    def moved(self, device: Device) -> Values:
        if device == self.device:
            return self
        target = ready_kernels(device)
        if not target.reads_records:
            self.require_numeric("move")
        is_copied = target.transfers_copy or self.kernels.transfers_copy
        return Values.from_host(
            self.host() if is_copied else self.host().copy(), device, self.dtype
        )

    def shared_with(self, device: Device) -> Values | None:
        """These very values, if they are on the CPU and `device` works in the CPU's memory."""
        if self.device != CPU or not self.dtype.is_numeric:
            return None
        kernels = ready_kernels(device)
        if not kernels.uses_host_memory or kernels.alignment > 1:
            return None
        view = self._view(self.array)
        view.device = device
        return view

    def like(self, other: Values) -> Values:
        return self.cast(other.dtype).moved(other.device)

    # Changes in place

    def fill(self, value: float) -> None:
        self.require_numeric("fill")
        self.kernels.fill(self.array, value)
        self.storage.version += 1

    def assign(self, source: Values) -> None:
        """Copy in `source`, converted and broadcast as needed."""
        converted = source.like(self).broadcast_to(self.shape)
        if converted.array is not self.array:
            if converted.storage is self.storage:
                converted = converted.clone()
            self.kernels.copy_into(self.array, converted.array)
        self.storage.version += 1

    def written_through(self, stand_in: Values) -> None:
        """Take over what a kernel wrote into `stand_in`: these very values, or a dense copy."""
        if stand_in is self:
            self.storage.version += 1
        else:
            self.assign(stand_in)

    # Arithmetic, on operands of one dtype and device

    def add(self, other: Values) -> Values:
        return self.on_same_device(self.kernels.add(self.array, other.array))

    def multiply(self, other: Values) -> Values:
        return self.on_same_device(self.kernels.multiply(self.array, other.array))

    def negate(self) -> Values:
        minus_one = np.array(-1).astype(self.dtype.numpy).item()
        return self.multiply(Values.full((), minus_one, self.dtype, self.device))

    def sum(self, axes: Sequence[int]) -> Values:
        return self.on_same_device(self.kernels.sum(self.array, tuple(axes)))

    def broadcast_to(self, shape: tuple[int, ...]) -> Values:
        if shape == self.shape:
            return self
        if broadcast_shape(self.shape, shape) != shape:
            raise RuntimeError(f"shape {self.shape} does not broadcast to {shape}")
        return self.multiply(Values.full(shape, 1, self.dtype, self.device))

    def sum_to(self, shape: tuple[int, ...]) -> Values:
        """Undo a broadcast from `shape`, as a gradient must."""
        if shape == self.shape:
            return self
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        return self.sum([axis for axis, n in enumerate(padded) if n == 1]).reshape(shape)


def broadcast_shape(left: tuple[int, ...], right: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(left, right)
    except ValueError:
        raise RuntimeError(f"shapes {left} and {right} do not broadcast") from None
