"""The kernels behind the device protocol. Each runs on the device of its arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import cupy
import numpy as np

import spec_ref
from spec_ref import DeviceKernels
from spec_ref.core import ranks
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import (
    crop_mirror_normalize,
    instance_norm,
    instance_norm_channels_last,
    observer,
    quantization,
    resample,
    strided,
    uploading,
)
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import FLOATS

T = TypeVar("T")

# Waiting on any other device would create a context there.
_devices_in_use: set[int] = set()
_current_device = cupy.cuda.runtime.getDevice
_has_other_ranks = ranks.is_launched() or ranks.local_rank() > 0


def _use(index: int) -> cupy.cuda.Device:
    """For a ``with`` block. Leaving one sets the earlier device again, and makes a context there.

    A thread that has no context is on device 0 only by default, and that may be another rank's.
    So such a thread stays on the first device that it uses.
    """
    _devices_in_use.add(index)
    device = cupy.cuda.Device(index)
    if _has_other_ranks and not cupy.cuda.driver.ctxGetCurrent():
        device.use()
    return device


def _run(function: Callable[..., T], array: Array, *rest: Any) -> T:
    """On the device of `array`. Switching costs a microsecond, even to the current one."""
    if array.data.device_id == _current_device():
        return function(array, *rest)
    with _use(array.data.device_id):
        return function(array, *rest)


def _device_of(address: int) -> int:
    """An empty array has no address, and is taken to be on this rank's device."""
    if address == 0:
        return spec_ref.device("cuda").index
    return cupy.cuda.runtime.pointerGetAttributes(address).device


class CudaKernels(DeviceKernels):
    """Arithmetic and casts of integers, and of views with over eight axes, go through the host."""

    transfers_copy = True
    channels_last = (
        "instance_norm_forward",
        "instance_norm_backward",
        "resample_forward",
        "resample_backward",
    )

    def __init__(self) -> None:
        self._device_count = cupy.cuda.runtime.getDeviceCount()

    def device_count(self) -> int:
        return self._device_count

    def device_index(self, array: Array) -> int:
        return array.device.id

    def synchronize(self) -> None:
        for index in sorted(_devices_in_use):
            _use(index).synchronize()

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int) -> Array:
        with _use(index):
            return cupy.empty(shape, dtype)

    def from_host(self, values: np.ndarray, index: int) -> Array:
        with _use(index):
            return uploading.upload(values)

    def to_host(self, array: Array) -> np.ndarray:
        with _use(array.data.device_id):
            dense = array if array.flags.c_contiguous else strided.dense_copy(array, array.dtype)
            return dense.get()

    def adopt(self, foreign: Any) -> Array:
        if isinstance(foreign, cupy.ndarray):
            array = foreign.view()
        elif hasattr(foreign, "__dlpack__"):
            # The producer makes the current stream of the array's own device wait for it.
            with _use(foreign.__dlpack_device__()[1]):
                array = cupy.from_dlpack(foreign)
        else:
            interface = foreign.__cuda_array_interface__
            if np.dtype(interface["typestr"]).kind == "V":
                raise BufferError(
                    f"the CUDA array interface gives only raw bytes ({interface['typestr']}) for "
                    "this array, as it has no name for bfloat16; pass an object with __dlpack__"
                )
            # On any other device than the array's, CuPy would copy it.
            with _use(_device_of(interface["data"][0])):
                array = cupy.asarray(foreign)
        if any(offset % array.itemsize for offset in (array.data.ptr, *array.strides)):
            raise ValueError(f"the elements of this {array.dtype} array are not aligned; copy it")
        _devices_in_use.add(array.device.id)
        return array

    def copy_into(self, destination: Array, source: Array) -> None:
        _run(strided.copy_into, destination, source)

    def fill(self, array: Array, value: float) -> None:
        try:
            _run(strided.fill, array, value)
        except strided.TooManyAxes:
            super().fill(array, value)

    def cast(self, array: Array, dtype: np.dtype) -> Array:
        if array.dtype not in FLOATS or dtype not in FLOATS:
            return super().cast(array, dtype)
        return _run(strided.dense_copy, array, dtype)

    def add(self, left: Array, right: Array) -> Array:
        if left.dtype in FLOATS:
            with suppress(strided.TooManyAxes):
                return _run(strided.combine, left, right, False)
        return super().add(left, right)

    def multiply(self, left: Array, right: Array) -> Array:
        if left.dtype in FLOATS:
            with suppress(strided.TooManyAxes):
                return _run(strided.combine, left, right, True)
        return super().multiply(left, right)

    def sum(self, array: Array, axes: tuple[int, ...]) -> Array:
        if array.dtype in FLOATS:
            with suppress(strided.TooManyAxes):
                return _run(strided.total, array, axes)
        return super().sum(array, axes)

    def instance_norm_forward(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        eps: float,
        running: RunningStatistics | None,
    ) -> tuple[Array, instance_norm.Saved]:
        launches = instance_norm if x.flags.c_contiguous else instance_norm_channels_last
        return _run(launches.forward, x, weight, bias, eps, running)

    def instance_norm_backward(
        self,
        dy: Array,
        x: Array,
        weight: Array | None,
        saved: instance_norm.Saved,
        parameter_gradients: bool,
    ) -> tuple[Array, Array | None, Array | None]:
        launches = instance_norm if x.flags.c_contiguous else instance_norm_channels_last
        return _run(launches.backward, dy, x, weight, saved, parameter_gradients)

    def resample_forward(self, x: Array, axes: tuple[Axis, ...]) -> Array:
        return _run(resample.forward, x, axes)

    def resample_backward(self, dy: Array, axes: tuple[Axis, ...]) -> Array:
        return _run(resample.backward, dy, axes)

    def crop_mirror_normalize(self, images: Array, mirror: Array | None, crop: Crop) -> Array:
        return _run(crop_mirror_normalize.forward, images, mirror, crop)

    def observe(
        self, x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
    ) -> tuple[Array, Array]:
        return _run(observer.forward, x, step, moving_max, moving_min, observation)

    def observe_slices(self, x: Array, scheme: Scheme) -> tuple[Array, Array]:
        return _run(observer.of_slices, x, scheme)

    def quantize(
        self, x: Array, scale: Array, zero_point: Array | None, scheme: Scheme, restore: bool
    ) -> Array:
        return _run(quantization.forward, x, scale, zero_point, scheme, restore)
