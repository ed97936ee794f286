"""What a device supplies. Tensor, autograd, Module and all argument checks are shared."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.record_stream import PartCycle
from spec_ref.kernels.resample import Axis
from spec_ref.kernels.rounding import ieee
from spec_ref.kernels.summation import total

Array: TypeAlias = Any
"""A device's array. It has NumPy's ``shape``, ``dtype``, ``strides`` and ``flags.c_contiguous``,
and makes views as NumPy does: by basic indexing, ``transpose``, and ``reshape`` when contiguous."""


class UnsupportedOperator(NotImplementedError):
    """The device has no kernel for this operator, or none for this dtype."""


class DeviceKernels(ABC):
    """One device type. Three transfers are required, plumbing has defaults, operators have none.

    An operator's arrays are on one device, C-contiguous and not empty, but may start at any
    element of an allocation. Its floating arrays share one dtype. It returns new C-contiguous
    arrays, and changes no argument unless its description says so.
    """

    uses_host_memory = False
    """Whether its arrays are NumPy's own."""
    transfers_copy = False
    """Whether `from_host` and `to_host` never share memory with the host's array."""
    reads_records = False
    """Whether it has the three record kernels, and can hold arrays of Python objects."""

    @abstractmethod
    def from_host(self, values: np.ndarray, index: int) -> Array:
        """Put a C-contiguous array on device number `index`. The result may share its memory."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """The values of any view, once pending work is done. The result may share its memory."""

    @abstractmethod
    def copy_into(self, destination: Array, source: Array) -> None:
        """Copy between two views of one shape, dtype and device, which do not overlap."""

    def device_count(self) -> int:
        return 1

    def device_index(self, array: Array) -> int:
        return 0

    def synchronize(self) -> None:  # noqa: B027 - a synchronous device has nothing to wait for
        """Wait for all queued work, and raise any error that it met."""

    def adopt(self, foreign: Any) -> Array:
        """An array in the memory of another library's, which is on a device of this type."""
        raise self._unsupported("adopt")

    # Plumbing. The defaults go through the host.

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int) -> Array:
        return self.from_host(np.zeros(shape, dtype), index)

    @ieee
    def fill(self, array: Array, value: float) -> None:
        self.copy_into(array, self._beside(array, np.full(array.shape, value, array.dtype)))

    @ieee
    def cast(self, array: Array, dtype: np.dtype) -> Array:
        return self._beside(array, self.to_host(array).astype(dtype))

    @ieee
    def add(self, left: Array, right: Array) -> Array:
        """The operands have one dtype, and broadcast as in NumPy; likewise in `multiply`."""
        return self._beside(left, self.to_host(left) + self.to_host(right))

    @ieee
    def multiply(self, left: Array, right: Array) -> Array:
        return self._beside(left, self.to_host(left) * self.to_host(right))

    @ieee
    def sum(self, array: Array, axes: tuple[int, ...]) -> Array:
        """Sum over `axes`, keeping each with length 1, and keeping the dtype."""
        values = self.to_host(array)
        exact = np.float64 if array.dtype.kind == "f" else np.int64
        # A wider running sum is exact enough, and copies nothing. float64 has no wider type.
        sums = total(values, axes) if array.dtype == np.float64 else values.sum(axes, exact)
        return self._beside(array, np.expand_dims(sums, axes).astype(array.dtype))

    def _beside(self, array: Array, values: np.ndarray) -> Array:
        return self.from_host(np.asarray(values, order="C"), self.device_index(array))

    # Operators. The file of the same name in this package defines each one's result.

    def instance_norm_forward(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        eps: float,
        running: RunningStatistics | None,
    ) -> tuple[Array, Any]:
        """Return ``y`` and whatever the backward kernel needs; update `running` unless frozen."""
        raise self._unsupported("instance_norm_forward")

    def instance_norm_backward(
        self, dy: Array, x: Array, weight: Array | None, saved: Any, parameter_gradients: bool
    ) -> tuple[Array, Array | None, Array | None]:
        """Return ``dx``, ``dweight`` and ``dbias``; the last two may be None unless asked for."""
        raise self._unsupported("instance_norm_backward")

    def resample_forward(self, x: Array, axes: tuple[Axis, ...]) -> Array:
        raise self._unsupported("resample_forward")

    def resample_backward(self, dy: Array, axes: tuple[Axis, ...]) -> Array:
        raise self._unsupported("resample_backward")

    def crop_mirror_normalize(self, images: Array, mirror: Array | None, crop: Crop) -> Array:
        raise self._unsupported("crop_mirror_normalize")

    def observe(
        self, x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
    ) -> tuple[Array, Array]:
        """Update the two buffers in place if that is due; return the scale and zero point."""
        raise self._unsupported("observe")

    # The companions' operators. The five classes need neither.

    def observe_slices(self, x: Array, scheme: Scheme) -> tuple[Array, Array]:
        """The scale and zero point of each row of ``(slices, length)``; see observer.py."""
        raise self._unsupported("observe_slices")

    def quantize(
        self, x: Array, scale: Array, zero_point: Array | None, scheme: Scheme, restore: bool
    ) -> Array:
        """`x` is ``(slices, length)``, the others ``(slices,)``; see quantization.py.

        `zero_point` is None unless the rule is affine.
        """
        raise self._unsupported("quantize")

    # Records. Without these, readers and decoders stay on the CPU.

    def open_records(self, parts: PartCycle, window: int, seed: int) -> Any:
        """Something like a `RecordStream`, whose ``next_batch(size)`` gives an `Array`."""
        raise self._unsupported("open_records")

    def decode_raw(
        self, records: Array, name: str, shape: tuple[int, ...], dtype: np.dtype, truncate: bool
    ) -> Array:
        """`records` has one axis, and may be empty or strided; likewise in `decode_bytes`."""
        raise self._unsupported("decode_raw")

    def decode_bytes(self, records: Array, name: str) -> list[np.ndarray]:
        raise self._unsupported("decode_bytes")

    def _unsupported(self, kernel: str) -> UnsupportedOperator:
        return UnsupportedOperator(f"{type(self).__name__} has no {kernel} kernel")
