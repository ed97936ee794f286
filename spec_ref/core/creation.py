"""Functions that make tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref.core import dtypes, exchange, global_tensors, redistribution, size
from spec_ref.core.devices import CPU, Device, DeviceLike, as_device, ready_kernels
from spec_ref.core.dtypes import DType
from spec_ref.core.placement import Layout
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.rounding import ieee


@ieee
def tensor(
    data: Any,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    *,
    placement: Any = None,
    sbp: Any = None,
) -> Tensor:
    """A copy of `data`. Python floats give float32, ints int64, and an array keeps its dtype.

    With a placement, rank 0's `data` is the whole value.
    """
    host = np.asarray(data)
    if host.dtype.kind not in "biu" and not is_floating(host.dtype):
        raise TypeError(f"a tensor is made from real numbers, got {host.dtype}")
    if dtype is None:
        keeps_dtype = isinstance(data, (np.ndarray, Tensor)) or host.dtype.kind != "f"
        dtype = dtypes.from_numpy(host.dtype) if keeps_dtype else dtypes.float32
    if not dtypes.checked(dtype).is_numeric:
        raise TypeError(f"a tensor of {dtype} cannot be made from numbers")

    if placement is None and sbp is None:
        if device is None:
            device = data._values.device if isinstance(data, Tensor) else CPU
        target = as_device(device)
        host = host.astype(dtype.numpy, order="C", copy=not ready_kernels(target).transfers_copy)
        return Tensor._of(Values.from_host(host, target)).requires_grad_(requires_grad)
    host = host.astype(dtype.numpy, order="C")
    if device is not None:
        raise RuntimeError("give a device or a placement, not both")
    layout = Layout.checked(placement, sbp, host.shape)
    piece = redistribution.own_piece(Values.from_host(host), layout, copies_agree=False)
    return Tensor._of(piece, layout).requires_grad_(requires_grad)


def from_dlpack(array: Any) -> Tensor:
    """A tensor in the memory of another library's array, on the CPU or on CUDA.

    The array has ``__dlpack__``, or else ``__cuda_array_interface__``. Work that is queued on it
    comes before later work on the current stream.
    """
    if isinstance(array, Tensor):
        return array.detach()
    return Tensor._of(exchange.imported(array))


def zeros(*shape: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    """A tensor of 0, float32 unless told otherwise. The options are those of `tensor`."""
    return filled(0, size.lengths(shape), dtype, **options)


def ones(*shape: Any, dtype: DType | None = None, **options: Any) -> Tensor:
    """A tensor of 1, float32 unless told otherwise. The options are those of `tensor`."""
    return filled(1, size.lengths(shape), dtype, **options)


def number(name: str, value: Any) -> Any:
    """A Python bool, int or float, from one of those, a NumPy scalar or a 0-d tensor."""
    is_scalar = isinstance(value, (Tensor, np.ndarray, np.generic)) and value.ndim == 0
    plain = value.item() if is_scalar else value
    for kind in (bool, int, float):
        if isinstance(plain, kind):
            return kind(plain)
    raise TypeError(f"{name} must be a number, got {type(value).__name__}")


@ieee
def _stored(value: float, dtype: DType) -> Any:
    """`value` as an element of this dtype holds it."""
    if dtype.numpy.kind in "iu":
        limits = np.iinfo(dtype.numpy)
        if not limits.min - 1 < value < limits.max + 1:
            raise RuntimeError(f"{value} is past the range of {dtype}")
        return int(value)
    return np.array(float(value)).astype(dtype.numpy).item()


def filled(
    value: float | None, shape: tuple[int, ...], dtype: DType | None, **options: Any
) -> Tensor:
    """With None for `value`, the values are unspecified."""
    if options.get("placement") is not None:
        dtype = dtypes.checked(dtype or dtypes.float32)
        element = 0 if value is None else _stored(value, dtype)
        return tensor(np.full(shape, element, dtype.numpy), dtype, **options)
    # A tensor without elements settles the options, and the device fills the real one.
    like = tensor([], dtype, **options)
    values = Values.empty(shape, like.dtype, like.device)
    if value is not None:
        values.fill(_stored(value, like.dtype))
    return Tensor._of(values).requires_grad_(like.requires_grad)


def empty_like(
    input: Tensor,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    *,
    placement: Any = None,
    sbp: Any = None,
) -> Tensor:
    """A tensor shaped like `input`, with unspecified values."""
    source = require_tensor(input, "input")._values
    source.require_numeric("make a tensor like")
    if placement is not None or sbp is not None:
        placement, sbp = input._checked_layout(placement, sbp)
        options = {"placement": placement, "sbp": sbp, "requires_grad": requires_grad}
        return filled(None, input.shape, dtype or source.dtype, device=device, **options)
    target = source.device if device is None else as_device(device)
    values = Values.empty(source.shape, dtypes.checked(dtype or source.dtype), target)
    layout = input._layout and input._layout.on(target.type)
    return Tensor._of(values, layout).requires_grad_(requires_grad)


def filled_like(
    value: float, input: Tensor, dtype: DType | None, device: Any, placement: Any, sbp: Any
) -> Tensor:
    result = empty_like(input, dtype, device, placement=placement, sbp=sbp)
    return result.fill_(_stored(value, result.dtype))


def zeros_like(
    input: Tensor,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    placement: Any = None,
    sbp: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of 0, shaped like `input`. Each option that is left out is that of `input`."""
    return filled_like(0, input, dtype, device, placement, sbp).requires_grad_(requires_grad)


def ones_like(
    input: Tensor,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    placement: Any = None,
    sbp: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of 1, shaped like `input`. Each option that is left out is that of `input`."""
    return filled_like(1, input, dtype, device, placement, sbp).requires_grad_(requires_grad)


def tensor_to_tensor_buffer(x: Tensor, instance_dims: int) -> Tensor:
    """A buffer whose elements are the arrays spanned by the last `instance_dims` axes of `x`."""
    values = require_tensor(x, "x")._values
    values.require_numeric("make a buffer of")
    if not values.kernels.reads_records:
        raise RuntimeError(f"tensor buffers live on the CPU, but x is on {values.device}")
    if not 0 < instance_dims < x.ndim:
        raise RuntimeError(f"instance_dims must be from 1 to {x.ndim - 1}, got {instance_dims}")
    if x.is_global:
        return global_tensors.batchwise(
            lambda rows: tensor_to_tensor_buffer(rows, instance_dims), x
        )
    outer = x.shape[:-instance_dims]
    arrays = values.host().copy().reshape(outer.numel(), *x.shape[-instance_dims:])
    return buffer_of(list(arrays), values.device).reshape(outer)


def buffer_of(arrays: Sequence[np.ndarray], device: Device) -> Tensor:
    """A 1-D tensor buffer."""
    elements = np.fromiter(arrays, dtype=object, count=len(arrays))
    return Tensor._of(Values.from_host(elements, device, dtypes.tensor_buffer))
