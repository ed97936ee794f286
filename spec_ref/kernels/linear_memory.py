"""Transfers of any strided view, for a device that can only copy runs of bytes."""

from __future__ import annotations

import gc
import math
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spec_ref.kernels.device_array import Allocation, DeviceArray
from spec_ref.kernels.protocol import DeviceKernels

__all__ = ["DeviceArray", "LinearMemory"]

# A call of the driver is taken to cost as much as moving this many bytes.
CALL_BYTES = 2**17
# A trip through the host takes up to three calls, and waits for the device.
CALLS_OF_A_TRIP = 4

# Writing a view with gaps puts back what was read from them, so writes must not interleave.
_writing = threading.RLock()


class LinearMemory(DeviceKernels[DeviceArray]):
    """A device whose memory has `allocate`, `free` and three linear copies. It has no operators.

    A handle is any object, and a place in memory is a handle and an offset in bytes. Every size and
    offset that these five methods get is a multiple of `alignment`, and no size is 0. They take
    effect in the order of their calls, among the kernels too.

    A view that a few linear copies cannot move is rearranged on the host. To write one with gaps,
    the bytes around its elements are read, and written back unchanged.
    """

    transfers_copy = True

    @abstractmethod
    def allocate(self, size: int, index: int) -> Any:
        """A handle of `size` bytes on device number `index`. Raise MemoryError if it has none."""

    @abstractmethod
    def free(self, handle: Any) -> None:
        """Release the memory, once the work that is already queued has finished with it."""

    @abstractmethod
    def copy_to_device(self, handle: Any, offset: int, source: np.ndarray) -> None:
        """Copy all of `source`, a flat uint8 array that may change as soon as this returns."""

    @abstractmethod
    def copy_to_host(self, destination: np.ndarray, handle: Any, offset: int) -> None:
        """Fill `destination`, a flat uint8 array, and return when the bytes are there."""

    def copy_on_device(
        self, destination: Any, destination_offset: int, source: Any, source_offset: int, size: int
    ) -> None:
        """Copy between two ranges that do not overlap. The default goes through the host."""
        staged = np.empty(size, np.uint8)
        self.copy_to_host(staged, source, source_offset)
        self.copy_to_device(destination, destination_offset, staged)

    def device_index(self, array: DeviceArray) -> int:
        return array.allocation.device

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int = 0) -> DeviceArray:
        dtype = np.dtype(dtype)
        if dtype.hasobject:
            raise TypeError(f"{type(self).__name__} holds numbers, not Python objects")
        if min(shape, default=0) < 0:
            raise ValueError(f"a length cannot be negative: {tuple(shape)}")
        size = math.prod(map(int, shape)) * dtype.itemsize
        if size == 0:
            return DeviceArray(Allocation(None, 0, None, index), shape, dtype)
        try:
            handle = self.allocate(self._rounded_up(size), index)
        except MemoryError:
            gc.collect()  # Python's collector cannot see that the device is full.
            handle = self.allocate(self._rounded_up(size), index)
        return DeviceArray(Allocation(handle, size, self.free, index), shape, dtype)

    def from_host(self, values: np.ndarray, index: int) -> DeviceArray:
        array = self.empty(values.shape, values.dtype, index)
        self._write(array, values)
        return array

    def to_host(self, array: DeviceArray) -> np.ndarray:
        return self._read(array)

    def copy_into(self, destination: DeviceArray, source: DeviceArray) -> None:
        if (destination.shape, destination.dtype) != (source.shape, source.dtype):
            raise ValueError(f"cannot copy {source!r} into {destination!r}")
        if destination.size == 0:
            return
        runs = self._common_runs(destination, source)
        if runs is None:
            # Not `to_host`: this is plumbing, which the suite must not take for a kernel's work.
            return self._write(destination, self._read(source))
        with _writing:
            for to, of in runs:
                size = self._rounded_up(to.nbytes)
                self.copy_on_device(to.handle, to.offset, of.handle, of.offset, size)

    def _common_runs(
        self, destination: DeviceArray, source: DeviceArray
    ) -> list[tuple[DeviceArray, DeviceArray]] | None:
        """Pairs of views that one linear copy each can move, unless there would be too many."""
        pair = destination, source
        if not (destination.flags.c_contiguous and source.flags.c_contiguous):
            order = _memory_order(destination)
            pair = destination.transpose(order), source.transpose(order)
        runs, most = [pair], CALLS_OF_A_TRIP + destination.nbytes // CALL_BYTES
        while not all(view.flags.c_contiguous for view in runs[0]):
            length = runs[0][0].shape[0]
            if len(runs) * length > most:
                return None
            runs = [(to[i], of[i]) for to, of in runs for i in range(length)]
        fits = all(self._fills_its_span(to) and of.offset % self.alignment == 0 for to, of in runs)
        return runs if fits else None

    def _read(self, array: DeviceArray) -> np.ndarray:
        if array.size == 0:
            return np.empty(array.shape, array.dtype)
        if self._fills_its_span(array):
            return self._within(self._download(array), array)
        values = np.empty(array.shape, array.dtype)
        for piece, part in _pieces(array, values):
            part[...] = self._within(self._download(piece), piece)
        return values

    def _write(self, array: DeviceArray, values: np.ndarray) -> None:
        if array.size == 0:
            return
        with _writing:
            if array.flags.c_contiguous and self._span(array) == (array.offset, array.nbytes):
                flat = np.ascontiguousarray(values).reshape(-1)
                return self.copy_to_device(array.handle, array.offset, flat.view(np.uint8))
            for piece, part in _pieces(array, values):
                start, size = self._span(piece)
                is_all_new = self._fills_its_span(piece)
                span = np.zeros(size, np.uint8) if is_all_new else self._download(piece)
                self._within(span, piece)[...] = part
                self.copy_to_device(piece.handle, start, span)

    def _download(self, array: DeviceArray) -> np.ndarray:
        start, size = self._span(array)
        span = np.empty(size, np.uint8)
        self.copy_to_host(span, array.handle, start)
        return span

    def _within(self, span: np.ndarray, array: DeviceArray) -> np.ndarray:
        """The view's elements, in the host's copy of its span."""
        offset = array.offset % self.alignment
        return np.ndarray(array.shape, array.dtype, span, offset, array.strides)

    def _span(self, array: DeviceArray) -> tuple[int, int]:
        """The start and the size of the least aligned range that holds all of the view."""
        start = array.offset - array.offset % self.alignment
        return start, self._rounded_up(array.offset + _reach(array)) - start

    def _fills_its_span(self, array: DeviceArray) -> bool:
        """The span holds nothing else, but perhaps the padding at the allocation's end."""
        end = array.offset + array.nbytes
        return (
            _reach(array) == array.nbytes
            and array.offset % self.alignment == 0
            and (end % self.alignment == 0 or end == array.allocation.size)
        )

    def _rounded_up(self, size: int) -> int:
        return size + -size % self.alignment


def _reach(array: DeviceArray, first_axis: int = 0) -> int:
    """The bytes from the start of the first element to the end of the last."""
    axes = zip(array.shape[first_axis:], array.strides[first_axis:], strict=True)
    return sum((length - 1) * stride for length, stride in axes) + array.dtype.itemsize


def _memory_order(array: DeviceArray) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def _pieces(array: DeviceArray, values: np.ndarray) -> Iterator[tuple[DeviceArray, np.ndarray]]:
    """Matching parts of the two. They are cut only where skipping the gaps pays for the calls."""
    order = _memory_order(array)
    array, values = array.transpose(order), values.transpose(order)
    outer = min(
        range(array.ndim + 1),
        key=lambda axes: math.prod(array.shape[:axes]) * (CALL_BYTES + _reach(array, axes)),
    )
    for index in np.ndindex(*array.shape[:outer]):
        part: Any = (*index, ...)
        yield array[part], values[part]
