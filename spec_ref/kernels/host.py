"""The device ``"cpu"``: NumPy arrays and the oracle's own functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels import (
    crop_mirror_normalize,
    instance_norm,
    observer,
    quantization,
    record_decoding,
    resample,
)
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.protocol import DeviceKernels
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.record_stream import PartCycle, RecordStream


class HostMemory(DeviceKernels):
    """Transfers for any device whose arrays are NumPy's. It has no operators."""

    uses_host_memory = True

    def from_host(self, values: np.ndarray, index: int) -> np.ndarray:
        return values

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy_into(self, destination: np.ndarray, source: np.ndarray) -> None:
        destination[...] = source

    def adopt(self, foreign: Any) -> np.ndarray:
        return foreign.view() if isinstance(foreign, np.ndarray) else np.from_dlpack(foreign)


class OracleKernels(HostMemory):
    reads_records = True

    def instance_norm_forward(
        self,
        x: np.ndarray,
        weight: np.ndarray | None,
        bias: np.ndarray | None,
        eps: float,
        running: instance_norm.RunningStatistics | None,
    ) -> tuple[np.ndarray, instance_norm.Statistics]:
        return instance_norm.forward(x, weight, bias, eps, running)

    def instance_norm_backward(
        self,
        dy: np.ndarray,
        x: np.ndarray,
        weight: np.ndarray | None,
        saved: instance_norm.Statistics,
        parameter_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return instance_norm.backward(dy, weight, saved)

    def resample_forward(self, x: np.ndarray, axes: tuple[resample.Axis, ...]) -> np.ndarray:
        return x.copy() if resample.is_copy(axes) else resample.forward(x, axes)

    def resample_backward(self, dy: np.ndarray, axes: tuple[resample.Axis, ...]) -> np.ndarray:
        return dy.copy() if resample.is_copy(axes) else resample.backward(dy, axes)

    def crop_mirror_normalize(
        self, images: np.ndarray, mirror: np.ndarray | None, crop: Crop
    ) -> np.ndarray:
        return crop_mirror_normalize.forward(images, mirror, crop)

    def observe(
        self,
        x: np.ndarray,
        step: np.ndarray,
        moving_max: np.ndarray,
        moving_min: np.ndarray,
        observation: observer.Observation,
    ) -> tuple[np.ndarray, np.ndarray]:
        return observer.forward(x, step, moving_max, moving_min, observation)

    def observe_slices(self, x: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray]:
        return observer.of_slices(x, scheme)

    def quantize(
        self,
        x: np.ndarray,
        scale: np.ndarray,
        zero_point: np.ndarray | None,
        scheme: Scheme,
        restore: bool,
    ) -> np.ndarray:
        return quantization.forward(x, scale, zero_point, scheme, restore)

    def open_records(self, parts: PartCycle, window: int, seed: int) -> RecordStream:
        return RecordStream(parts, window, seed)

    def decode_raw(
        self,
        records: np.ndarray,
        name: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        truncate: bool,
    ) -> np.ndarray:
        return record_decoding.decode_raw(list(records), name, shape, dtype, truncate)

    def decode_bytes(self, records: np.ndarray, name: str) -> list[np.ndarray]:
        return [record_decoding.decode_bytes(record, name) for record in records]
