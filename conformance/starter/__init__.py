"""The backend "BACKEND_NAME", and its device "DEVICE_TYPE"."""

from __future__ import annotations

import importlib
import inspect
import pkgutil

import numpy as np

import spec_ref
from spec_ref.backend import OPERATORS


class Kernels(spec_ref.DeviceKernels):
    """For memory of the device's own, drop `uses_host_memory` and replace the three transfers.

    If it has only linear copies, derive from `spec_ref.kernels.linear_memory.LinearMemory` instead.
    """

    uses_host_memory = True

    def __init__(self) -> None:
        # A function in any file here is a kernel if DeviceKernels has a method of its name.
        for file in pkgutil.iter_modules(__path__):
            module = importlib.import_module(f"{__name__}.{file.name}")
            for name, function in inspect.getmembers(module, callable):
                if name in vars(spec_ref.DeviceKernels) and not name.startswith("_"):
                    setattr(self, name, function)

    def from_host(self, values: np.ndarray, index: int) -> np.ndarray:
        return values

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy_into(self, destination: np.ndarray, source: np.ndarray) -> None:
        destination[...] = source

    def synchronize(self) -> None:
        """Wait here for queued work, and raise any error that it met."""


def kernels() -> spec_ref.DeviceKernels:
    return Kernels()


def backend() -> spec_ref.Backend:
    return spec_ref.Backend(
        name="BACKEND_NAME",
        flow=spec_ref,
        device="DEVICE_TYPE",
        device_name="NumPy on the host",
        synchronize=kernels().synchronize,
        # float32 is required. Leave out the others for an operator that lacks them.
        dtypes=dict.fromkeys(OPERATORS, ("float16", "bfloat16", "float64")),
        # A crash or a hang in a kernel then costs one case.
        isolate=True,
    )
