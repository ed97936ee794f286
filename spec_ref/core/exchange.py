"""Sharing a tensor's memory with other libraries, by DLPack and the CUDA array interface."""

from __future__ import annotations

from typing import Any

from spec_ref.core.devices import Device, kernels_for
from spec_ref.core.tensor_base import TensorBase
from spec_ref.core.values import Values

# By DLDeviceType: the CPU, CUDA, pinned host memory, and CUDA's managed memory.
DLPACK_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 13: "cuda"}


def exported(tensor: TensorBase) -> Any:
    if tensor.requires_grad:
        raise BufferError("a tensor that requires a gradient cannot be shared; detach() it")
    if tensor.is_global:
        raise BufferError("a global tensor cannot be shared; take its to_local()")
    if not tensor.dtype.is_numeric:
        raise BufferError(f"a tensor of {tensor.dtype} cannot be shared; decode it first")
    return tensor._values.array


def is_foreign(value: object) -> bool:
    return hasattr(value, "__dlpack_device__") or hasattr(value, "__cuda_array_interface__")


def imported(foreign: Any) -> Values:
    if not is_foreign(foreign):
        raise TypeError(
            f"a {type(foreign).__name__} has neither __dlpack__ nor __cuda_array_interface__"
        )
    type_ = "cuda"
    if hasattr(foreign, "__dlpack_device__"):
        if (code := int(foreign.__dlpack_device__()[0])) not in DLPACK_DEVICES:
            raise BufferError(f"the array is on DLPack device type {code}, not the CPU or CUDA")
        type_ = DLPACK_DEVICES[code]
    kernels = kernels_for(type_)
    array = kernels.adopt(foreign)
    if not array.dtype.isnative:
        raise BufferError(f"an array of {array.dtype} has the wrong byte order; convert it")
    return Values(array, Device(type_, kernels.device_index(array)))
