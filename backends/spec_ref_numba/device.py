"""The kernels behind the device protocol."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.record_stream import PartCycle
from spec_ref.kernels.resample import Axis
from spec_ref_numba import (
    buffers,
    copying,
    crop_mirror_normalize,
    instance_norm,
    observer,
    quantization,
    record_batch,
    resample,
)
from spec_ref_numba.elementwise import ElementwiseKernels
from spec_ref_numba.record_batch import Batch
from spec_ref_numba.record_stream import BatchStream
from spec_ref_numba.rows import RowKernels
from spec_ref_numba.windows import WindowKernels


class NumbaKernels(ElementwiseKernels, RowKernels, WindowKernels):
    reads_records = True
    channels_last = (
        "instance_norm_forward",
        "instance_norm_backward",
        "resample_forward",
        "resample_backward",
        *ElementwiseKernels.channels_last,
        *RowKernels.channels_last,
        *WindowKernels.channels_last,
    )

    def to_host(self, array: np.ndarray | Batch) -> np.ndarray:
        return array.records() if isinstance(array, Batch) else array

    def copy_into(self, destination: np.ndarray | Batch, source: np.ndarray | Batch) -> None:
        if isinstance(destination, Batch):
            raise RuntimeError("a reader's batch cannot be changed in place; clone() it first")
        copying.copy_into(destination, self.to_host(source))

    def empty(self, shape: Sequence[int], dtype: np.dtype, index: int) -> np.ndarray:
        return buffers.empty(shape, dtype)

    def instance_norm_forward(
        self,
        x: np.ndarray,
        weight: np.ndarray | None,
        bias: np.ndarray | None,
        eps: float,
        running: RunningStatistics | None,
    ) -> tuple[np.ndarray, instance_norm.Saved]:
        return instance_norm.forward(x, weight, bias, eps, running)

    def instance_norm_backward(
        self,
        dy: np.ndarray,
        x: np.ndarray,
        weight: np.ndarray | None,
        saved: instance_norm.Saved,
        parameter_gradients: bool,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return instance_norm.backward(dy, x, weight, saved)

    def resample_forward(self, x: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
        return resample.resample(x, axes, False)

    def resample_backward(self, dy: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
        return resample.resample(dy, axes, True)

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
        observation: Observation,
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

    def open_records(self, parts: PartCycle, window: int, seed: int) -> BatchStream:
        return BatchStream(parts, window, seed)

    def decode_raw(
        self, records: Any, name: str, shape: tuple[int, ...], dtype: np.dtype, truncate: bool
    ) -> np.ndarray:
        return record_batch.decode_raw(records, name, shape, dtype, truncate)

    def decode_bytes(self, records: Any, name: str) -> list[np.ndarray]:
        return record_batch.decode_bytes(records, name)
