"""What a device supplies. Tensor, autograd, Module and all argument checks are shared."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np

from spec_ref.kernels.arrays import Array
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.optimizer_steps import AdamStep, SgdStep
from spec_ref.kernels.record_stream import PartCycle
from spec_ref.kernels.rounding import ieee
from spec_ref.kernels.summation import total

__all__ = ["Array", "DeviceKernels", "UnsupportedOperator"]

A = TypeVar("A", bound=Array)


class UnsupportedOperator(NotImplementedError):
    """The device has no kernel for this operator, or none for this dtype."""


class DeviceKernels(ABC, Generic[A]):
    """One device type. Three transfers are required, plumbing has defaults, operators have none.

    An operator's kernel is the method of the name and arguments of its formula in this package.
    Its arrays are on one device, C-contiguous and not empty, but may start at any element of an
    allocation. Its floating arrays share one dtype. It returns new C-contiguous arrays, and changes
    no argument unless its description says so. `channels_last` and `alignment` vary these terms.

    A method can save work by naming one of two optional keywords, which it is then free to ignore.
    `relu` and `activation` may write their result into ``out``, and return that. It has the strides
    of ``x``, and may be ``x``. A backward kernel that is told ``input_gradient=False`` may return
    None for ``dx``.
    """

    uses_host_memory = False
    """Whether its arrays are NumPy's own."""
    transfers_copy = False
    """Whether `from_host` and `to_host` never share memory with the host's array."""
    reads_records = False
    """Whether it has the three record kernels, and can hold arrays of Python objects."""
    channels_last: Collection[str] = ()
    """The names of the kernels that also take channels-last strides, and are given them uncopied.

    Such an array is ``(N, C, ...)`` and dense, with axis 1 varying fastest. Only ``x``, ``y`` and
    ``dy`` may be so, and in one call they agree. A result may have either layout.
    """
    alignment = 1
    """In bytes. An operator's array starts a multiple of this past the start of its allocation:
    any other view is copied first. Plumbing is given views as they are."""

    @abstractmethod
    def from_host(self, values: np.ndarray, index: int) -> A:
        """Put a C-contiguous array on device number `index`. The result may share its memory."""

    @abstractmethod
    def to_host(self, array: A) -> np.ndarray:
        """The values of any view, once pending work is done. The result may share its memory."""

    @abstractmethod
    def copy_into(self, destination: A, source: A) -> None:
        """Copy between two views of one shape, dtype and device, which do not overlap."""

    def device_count(self) -> int:
        """How many devices of this type the machine has."""
        return 1

    def device_index(self, array: A) -> int:
        """The number of the device that holds the array."""
        return 0

    def synchronize(self) -> None:
        """Wait for all queued work, and raise any error that it met."""

    def adopt(self, foreign: Any) -> A:
        """An array in the memory of another library's, which is on a device of this type."""
        raise self._unsupported("adopt")

    # Plumbing. The defaults go through the host.

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int) -> A:
        """A new C-contiguous array on device number `index`, whose values may be anything."""
        return self.from_host(np.zeros(shape, dtype), index)

    @ieee
    def fill(self, array: A, value: float) -> None:
        """Set each element of the view to `value`, in place."""
        self.copy_into(array, self._from_host_like(array, np.full(array.shape, value, array.dtype)))

    @ieee
    def cast(self, array: A, dtype: np.dtype) -> A:
        """A new array of this dtype, converted as by NumPy's ``astype``."""
        return self._from_host_like(array, self.to_host(array).astype(dtype))

    @ieee
    def add(self, left: A, right: A) -> A:
        """A new array of the sums. The operands have one dtype, and broadcast as in NumPy."""
        return self._from_host_like(left, self.to_host(left) + self.to_host(right))

    @ieee
    def multiply(self, left: A, right: A) -> A:
        """A new array of the products, for operands as in `add`."""
        return self._from_host_like(left, self.to_host(left) * self.to_host(right))

    @ieee
    def sum(self, array: A, axes: tuple[int, ...]) -> A:
        """Sum over `axes`, keeping each with length 1, and keeping the dtype."""
        values = self.to_host(array)
        exact = np.float64 if is_floating(array.dtype) else np.int64
        # A wider running sum is exact enough, and copies nothing. float64 has no wider type.
        sums = total(values, axes) if array.dtype == np.float64 else values.sum(axes, exact)
        return self._from_host_like(array, np.expand_dims(sums, axes).astype(array.dtype))

    def _sum_in_any_order(self, dy: A, axes: tuple[int, ...]) -> A:
        # A framework adds a bias gradient inside a convolution, so it has an allowed error
        # of its own, which the suite's bounds device supplies here.
        return self.sum(dy, axes)

    def _from_host_like(self, array: A, values: np.ndarray) -> A:
        return self.from_host(np.asarray(values, order="C"), self.device_index(array))

    # Optimiser steps. Without these, a step is composed from the other kernels.

    def fused_sgd_step(self, value: A, gradient: A, buffer: A | None, step: SgdStep) -> None:
        """Update `value` and `buffer` in place, as `SgdStep` says.

        The arrays have one shape and one floating dtype, and are as an operator's are. Compute in
        at least float32, and round each result only to store it.
        """
        raise self._unsupported("fused_sgd_step")

    def fused_adam_step(
        self, value: A, gradient: A, mean: A, square: A, largest: A | None, step: AdamStep
    ) -> None:
        """Update all but `gradient` in place, as `AdamStep` says, and as in `fused_sgd_step`."""
        raise self._unsupported("fused_adam_step")

    # Records. Without these, readers and decoders stay on the CPU.

    def open_records(self, parts: PartCycle, window: int, seed: int) -> Any:
        """An object whose ``next_batch(size)`` gives an `Array` of so many records.

        They come from ``parts.next_record()``. Each is drawn at random, by `seed`, from the next
        `window` of them, so a window of 1 keeps the order. Call ``parts.release()`` after a batch.
        """
        raise self._unsupported("open_records")

    def decode_raw(
        self, records: A, name: str, shape: tuple[int, ...], dtype: np.dtype, truncate: bool
    ) -> A:
        """The feature `name` of each record, as one array ``(N, *shape)`` of this dtype.

        `records` has one axis, and may be empty or strided. Each byte of a string is an int8. A
        feature of another size is an error, unless `truncate` cuts it or pads it with zeros.
        """
        raise self._unsupported("decode_raw")

    def decode_bytes(self, records: A, name: str) -> list[np.ndarray]:
        """For each record, as in `decode_raw`, the feature's one string as uint8 on the host."""
        raise self._unsupported("decode_bytes")

    def _unsupported(self, kernel: str) -> UnsupportedOperator:
        return UnsupportedOperator(f"{type(self).__name__} has no {kernel} kernel")


@lru_cache(256)
def _parameters(method: Callable[..., Any]) -> Collection[str]:
    return inspect.signature(method, follow_wrapped=False).parameters


def if_accepted(kernels: DeviceKernels, kernel: str, **keywords: Any) -> dict[str, Any]:
    """Those of these optional keywords that the kernel's method names."""
    named = _parameters(getattr(type(kernels), kernel))
    return {name: value for name, value in keywords.items() if name in named}
