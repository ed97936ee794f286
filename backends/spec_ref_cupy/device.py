"""The kernels behind the device protocol. Each runs on the device of its arrays."""

from __future__ import annotations

from collections.abc import Sequence

import cupy
import numpy as np

from spec_ref import DeviceKernels
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.protocol import Array
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import (
    copying,
    crop_mirror_normalize,
    instance_norm,
    memory,
    observer,
    quantization,
    resample,
)

# Waiting on any other device would create a context there.
_devices_in_use: set[int] = set()


def _use(index: int) -> cupy.cuda.Device:
    _devices_in_use.add(index)
    return cupy.cuda.Device(index)


class CudaKernels(DeviceKernels):
    def device_count(self) -> int:
        return cupy.cuda.runtime.getDeviceCount()

    def device_index(self, array: Array) -> int:
        return array.device.id

    def synchronize(self) -> None:
        for index in sorted(_devices_in_use):
            cupy.cuda.Device(index).synchronize()

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int) -> Array:
        with _use(index):
            return cupy.empty(shape, dtype)

    def from_host(self, values: np.ndarray, index: int) -> Array:
        with _use(index):
            return memory.upload(values)

    def to_host(self, array: Array) -> np.ndarray:
        with array.device:
            dense = array if array.flags.c_contiguous else copying.dense_copy(array, array.dtype)
            return dense.get()

    def copy_into(self, destination: Array, source: Array) -> None:
        with destination.device:
            copying.copy_into(destination, source)

    def cast(self, array: Array, dtype: np.dtype) -> Array:
        if array.dtype.kind != "f" or dtype.kind != "f":
            return super().cast(array, dtype)
        with array.device:
            return copying.dense_copy(array, dtype)

    def instance_norm_forward(
        self,
        x: Array,
        weight: Array | None,
        bias: Array | None,
        eps: float,
        running: RunningStatistics | None,
    ) -> tuple[Array, instance_norm.Saved]:
        with x.device:
            return instance_norm.forward(x, weight, bias, eps, running)

    def instance_norm_backward(
        self,
        dy: Array,
        x: Array,
        weight: Array | None,
        saved: instance_norm.Saved,
        parameter_gradients: bool,
    ) -> tuple[Array, Array | None, Array | None]:
        with x.device:
            return instance_norm.backward(dy, x, weight, saved, parameter_gradients)

    def resample_forward(self, x: Array, axes: tuple[Axis, ...]) -> Array:
        with x.device:
            return resample.forward(x, axes)

    def resample_backward(self, dy: Array, axes: tuple[Axis, ...]) -> Array:
        with dy.device:
            return resample.backward(dy, axes)

    def crop_mirror_normalize(self, images: Array, mirror: Array | None, crop: Crop) -> Array:
        with images.device:
            return crop_mirror_normalize.forward(images, mirror, crop)

    def observe(
        self, x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
    ) -> tuple[Array, Array]:
        with x.device:
            return observer.forward(x, step, moving_max, moving_min, observation)

    def observe_slices(self, x: Array, scheme: Scheme) -> tuple[Array, Array]:
        with x.device:
            return observer.of_slices(x, scheme)

    def quantize(
        self, x: Array, scale: Array, zero_point: Array | None, scheme: Scheme, restore: bool
    ) -> Array:
        with x.device:
            return quantization.forward(x, scale, zero_point, scheme, restore)
