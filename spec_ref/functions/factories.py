"""Functions that make tensors. Their options are those of `tensor`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.creation import filled, filled_like, number, tensor
from spec_ref.core.devices import CPU, DeviceLike, as_device
from spec_ref.core.dtypes import DType
from spec_ref.core.size import Size, lengths
from spec_ref.core.tensor import Tensor
from spec_ref.core.values import Values

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "arange",
    "as_tensor",
    "empty",
    "eye",
    "from_numpy",
    "full",
    "full_like",
    "linspace",
]

_DTYPES_OF_NUMBERS = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float32}


def arange(
    start: Any = None,
    end: Any = None,
    step: Any = 1,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    placement: Any = None,
    sbp: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """``start + i * step``, for each ``i`` below ``ceil((end - start) / step)``.

    One number alone is the end. The dtype is int64 if all three are integers, and else float32.
    For an integer dtype, the three are first rounded toward 0.
    """
    if end is None:
        start, end = None, start
    given = {"start": 0 if start is None else start, "end": end, "step": step}
    numbers = [number(name, value) for name, value in given.items()]
    if not all(map(math.isfinite, numbers)):
        raise RuntimeError(f"start, end and step must be finite, got {numbers}")
    if dtype is None:
        dtype = dtypes.float32 if float in map(type, numbers) else dtypes.int64
    is_floating = dtypes.checked(dtype).is_floating_point
    start, end, step = numbers if is_floating else map(int, numbers)
    if step == 0 or (end - start) * step < 0:
        raise RuntimeError(f"steps of {step} in {dtype} do not lead from {start} to {end}")
    count = math.ceil((end - start) / step) if is_floating else len(range(start, end, step))
    values = start + step * np.arange(count, dtype=np.float64 if is_floating else np.int64)
    return tensor(values, dtype, device, requires_grad, placement=placement, sbp=sbp)


def linspace(
    start: Any,
    end: Any,
    steps: Any,
    dtype: DType | None = dtypes.float32,
    device: DeviceLike | None = None,
    placement: Any = None,
    sbp: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`steps` evenly spaced values, of which the first is `start` and the last is `end`.

    For an integer dtype, each is rounded toward 0.
    """
    if (count := operator.index(steps)) < 0:
        raise RuntimeError(f"steps cannot be negative, got {count}")
    values = np.linspace(float(number("start", start)), float(number("end", end)), count)
    dtype = dtype or dtypes.float32
    return tensor(values, dtype, device, requires_grad, placement=placement, sbp=sbp)


def full(
    size: Any,
    fill_value: Any,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    placement: Any = None,
    sbp: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value. Unless `dtype` is given, it is bool, int64 or float32 as that is."""
    value = number("fill_value", fill_value)
    dtype = dtype or _DTYPES_OF_NUMBERS[type(value)]
    options = {"placement": placement, "sbp": sbp, "requires_grad": requires_grad}
    return filled(value, lengths([size]), dtype, device=device, **options)


def full_like(
    input: Tensor,
    fill_value: Any,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    placement: Any = None,
    sbp: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of one value, shaped like `input`, whose options it has unless told otherwise."""
    value = number("fill_value", fill_value)
    return filled_like(value, input, dtype, device, placement, sbp).requires_grad_(requires_grad)


def empty(
    *size: Any, dtype: DType | None = None, pin_memory: bool = False, **options: Any
) -> Tensor:
    """A tensor with unspecified values, float32 unless told otherwise. No memory is pinned."""
    return filled(None, lengths(size), dtype, **options)


def eye(n: int, m: int | None = None, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`n` rows and `m` columns, or else `n`, of 0 with 1 on the diagonal."""
    rows, columns = lengths([n, n if m is None else m])
    return tensor(np.eye(rows, columns, dtype=bool), dtype or dtypes.float32, **options)


def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor on the CPU in the array's own memory, with its dtype and strides."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes an ndarray, got {type(ndarray).__name__}")
    dtype = dtypes.from_numpy(ndarray.dtype)
    if not _can_share(ndarray):
        raise ValueError(
            f"a tensor cannot share an array of {ndarray.dtype.str} with the strides "
            f"{ndarray.strides}; use flow.tensor, which copies it"
        )
    return Tensor._of(Values(ndarray.view(np.ndarray), CPU, dtype))


def _can_share(array: np.ndarray) -> bool:
    strides_fit = all(stride >= 0 and stride % array.itemsize == 0 for stride in array.strides)
    return strides_fit and array.dtype.isnative and array.flags.aligned


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor, with a copy only if need be.

    A tensor keeps its history, and an array that is to stay on the CPU shares its memory.
    """
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    is_for_cpu = device is None or as_device(device) == CPU
    if is_for_cpu and isinstance(data, np.ndarray) and data.dtype.kind != "O":
        keeps_dtype = dtype is None or dtypes.checked(dtype).numpy == data.dtype
        if keeps_dtype and _can_share(data):
            return from_numpy(data)
    return tensor(data, dtype, device)


class _TypedTensor:
    dtype: DType

    def __new__(cls, *data: Any, **options: Any) -> Any:
        if len(data) == 1 and not isinstance(data[0], (int, np.integer, Size)):
            return tensor(data[0], cls.dtype, **options)
        return filled(0, lengths(data or [0]), cls.dtype, **options)


def _typed(name: str, dtype: DType) -> Any:
    doc = f"``{name}(data)`` and ``{name}(*sizes)`` make a Tensor of {dtype.name}."
    return type(name, (_TypedTensor,), {"dtype": dtype, "__doc__": doc})


BoolTensor = _typed("BoolTensor", dtypes.bool_)
ByteTensor = _typed("ByteTensor", dtypes.uint8)
CharTensor = _typed("CharTensor", dtypes.int8)
IntTensor = _typed("IntTensor", dtypes.int32)
LongTensor = _typed("LongTensor", dtypes.int64)
HalfTensor = _typed("HalfTensor", dtypes.float16)
FloatTensor = _typed("FloatTensor", dtypes.float32)
DoubleTensor = _typed("DoubleTensor", dtypes.float64)
