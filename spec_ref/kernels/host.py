"""The device ``"cpu"``: NumPy arrays and the oracle's own functions."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels import crop_mirror_normalize, instance_norm, observer, resample
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.protocol import DeviceKernels


class HostMemory(DeviceKernels):
    """Transfers for any device whose arrays are NumPy's. It has no operators."""

    def from_host(self, values: np.ndarray, index: int) -> np.ndarray:
        return values

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy_into(self, destination: np.ndarray, source: np.ndarray) -> None:
        destination[...] = source


class OracleKernels(HostMemory):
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
        return resample.forward(x, axes)

    def resample_backward(self, dy: np.ndarray, axes: tuple[resample.Axis, ...]) -> np.ndarray:
        return resample.backward(dy, axes)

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
