"""An executable specification of ``oneflow.nn``: ``import spec_ref as flow``."""

from spec_ref import autograd, cuda, env, jit, nn, optim, sbp, utils
from spec_ref import functions as _functions
from spec_ref.backend import Backend, BackendUnavailable, load_backend
from spec_ref.checkpoints import load, save
from spec_ref.core import dtypes as _dtypes
from spec_ref.core.autograd import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from spec_ref.core.creation import (
    empty_like,
    from_dlpack,
    ones,
    ones_like,
    tensor,
    tensor_to_tensor_buffer,
    zeros,
    zeros_like,
)
from spec_ref.core.devices import Device as _Device
from spec_ref.core.devices import register_device
from spec_ref.core.memory_format import MemoryFormat as _MemoryFormat
from spec_ref.core.placement import Placement as _Placement
from spec_ref.core.size import Size
from spec_ref.core.tensor import Tensor
from spec_ref.core.type_info import finfo, iinfo
from spec_ref.functions import *  # noqa: F403
from spec_ref.kernels.protocol import DeviceKernels, UnsupportedOperator
from spec_ref.nn.functional import adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d
from spec_ref.record_writer import OFRecordWriter

__version__ = "0.2.0"

device = _Device
placement = _Placement

dtype = _dtypes.DType
bool = _dtypes.bool_
uint8 = _dtypes.uint8
int8 = _dtypes.int8
int32 = int = _dtypes.int32
int64 = long = _dtypes.int64
float16 = half = _dtypes.float16
bfloat16 = _dtypes.bfloat16
float32 = float = _dtypes.float32
float64 = double = _dtypes.float64
record = _dtypes.record
tensor_buffer = _dtypes.tensor_buffer

memory_format = _MemoryFormat
contiguous_format = _MemoryFormat.contiguous_format
channels_last = _MemoryFormat.channels_last

__all__ = [
    "Backend",
    "BackendUnavailable",
    "DeviceKernels",
    "OFRecordWriter",
    "Size",
    "Tensor",
    "UnsupportedOperator",
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "autograd",
    "bfloat16",
    "bool",
    "channels_last",
    "contiguous_format",
    "cuda",
    "device",
    "double",
    "dtype",
    "empty_like",
    "enable_grad",
    "env",
    "finfo",
    "float",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "half",
    "iinfo",
    "inference_mode",
    "int",
    "int8",
    "int32",
    "int64",
    "is_grad_enabled",
    "jit",
    "load",
    "load_backend",
    "long",
    "memory_format",
    "nn",
    "no_grad",
    "ones",
    "ones_like",
    "optim",
    "placement",
    "record",
    "register_device",
    "save",
    "sbp",
    "set_grad_enabled",
    "tensor",
    "tensor_buffer",
    "tensor_to_tensor_buffer",
    "uint8",
    "utils",
    "zeros",
    "zeros_like",
]
__all__ += vars(_functions)["__all__"]
