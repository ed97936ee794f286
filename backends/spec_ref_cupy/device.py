"""The kernels behind the device protocol. Each runs on the device of its arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

import spec_ref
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
    sums,
    uploading,
)
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.current_device import devices_in_use, run, use
from spec_ref_cupy.elementwise import ElementwiseKernels
from spec_ref_cupy.rows import RowKernels
from spec_ref_cupy.windows import WindowKernels


def _device_of(address: int) -> int:
    """An empty array has no address, and is taken to be on this rank's device."""
    if address == 0:
        return spec_ref.device("cuda").index
    return cupy.cuda.runtime.pointerGetAttributes(address).device


class CudaKernels(ElementwiseKernels, RowKernels, WindowKernels):
    transfers_copy = True
    channels_last = (
        "instance_norm_forward",
        "instance_norm_backward",
        "resample_forward",
        "resample_backward",
        *ElementwiseKernels.channels_last,
        *RowKernels.channels_last,
        *WindowKernels.channels_last,
    )

    def __init__(self) -> None:
        self._device_count = cupy.cuda.runtime.getDeviceCount()

    def device_count(self) -> int:
        return self._device_count

    def device_index(self, array: Array) -> int:
        return array.device.id

    def synchronize(self) -> None:
        for index in sorted(devices_in_use):
            use(index).synchronize()

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int) -> Array:
        with use(index):
            return cupy.empty(shape, dtype)

    def from_host(self, values: np.ndarray, index: int) -> Array:
        with use(index):
            return uploading.upload(values)

    def to_host(self, array: Array) -> np.ndarray:
        with use(array.data.device_id):
            dense = array if array.flags.c_contiguous else strided.dense_copy(array, array.dtype)
            return dense.get()

    def adopt(self, foreign: Any) -> Array:
        if isinstance(foreign, cupy.ndarray):
            array = foreign.view()
        elif hasattr(foreign, "__dlpack__"):
            # The producer makes the current stream of the array's own device wait for it.
            with use(foreign.__dlpack_device__()[1]):
                array = cupy.from_dlpack(foreign)
        else:
            interface = foreign.__cuda_array_interface__
            if np.dtype(interface["typestr"]).kind == "V":
                raise BufferError(
                    f"the CUDA array interface gives only raw bytes ({interface['typestr']}) for "
                    "this array, as it has no name for bfloat16; pass an object with __dlpack__"
                )
            # On any other device than the array's, CuPy would copy it.
            with use(_device_of(interface["data"][0])):
                array = cupy.asarray(foreign)
        if any(offset % array.itemsize for offset in (array.data.ptr, *array.strides)):
            raise ValueError(f"the elements of this {array.dtype} array are not aligned; copy it")
        devices_in_use.add(array.device.id)
        return array

    def copy_into(self, destination: Array, source: Array) -> None:
        run(strided.copy_into, destination, source)

    def fill(self, array: Array, value: float) -> None:
        run(strided.fill, array, value)

    def cast(self, array: Array, dtype: np.dtype) -> Array:
        return run(strided.dense_copy, array, dtype)

    def sum(self, array: Array, axes: tuple[int, ...]) -> Array:
        return run(sums.total, array, axes)

    def instance_norm_forward(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        eps: float,
        running: RunningStatistics | None,
    ) -> tuple[Array, instance_norm.Saved]:
        launches = instance_norm if x.flags.c_contiguous else instance_norm_channels_last
        return run(launches.forward, x, weight, bias, eps, running)

    def instance_norm_backward(
        self,
        dy: Array,
        x: Array,
        weight: Array | None,
        saved: instance_norm.Saved,
        parameter_gradients: bool,
    ) -> tuple[Array, Array | None, Array | None]:
        launches = instance_norm if x.flags.c_contiguous else instance_norm_channels_last
        return run(launches.backward, dy, x, weight, saved, parameter_gradients)

    def resample_forward(self, x: Array, axes: tuple[Axis, ...]) -> Array:
        return run(resample.forward, x, axes)

    def resample_backward(self, dy: Array, axes: tuple[Axis, ...]) -> Array:
        return run(resample.backward, dy, axes)

    def crop_mirror_normalize(self, images: Array, mirror: Array | None, crop: Crop) -> Array:
        return run(crop_mirror_normalize.forward, images, mirror, crop)

    def observe(
        self, x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
    ) -> tuple[Array, Array]:
        return run(observer.forward, x, step, moving_max, moving_min, observation)

    def observe_slices(self, x: Array, scheme: Scheme) -> tuple[Array, Array]:
        return run(observer.of_slices, x, scheme)

    def quantize(
        self, x: Array, scale: Array, zero_point: Array | None, scheme: Scheme, restore: bool
    ) -> Array:
        return run(quantization.forward, x, scale, zero_point, scheme, restore)
