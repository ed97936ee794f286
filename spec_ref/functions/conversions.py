"""Asking what a tensor is, converting its dtype, and making another of its kind."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spec_ref.core import creation, dtypes
from spec_ref.core.dtypes import DType
from spec_ref.core.size import integers, lengths
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import method

__all__ = [
    "is_floating_point",
    "is_tensor",
    "new_empty",
    "new_full",
    "new_ones",
    "new_zeros",
    "numel",
]

TYPE_NAMES = {
    dtypes.bool_: "BoolTensor",
    dtypes.uint8: "ByteTensor",
    dtypes.int8: "CharTensor",
    dtypes.int32: "IntTensor",
    dtypes.int64: "LongTensor",
    dtypes.float16: "HalfTensor",
    dtypes.bfloat16: "BFloat16Tensor",
    dtypes.float32: "FloatTensor",
    dtypes.float64: "DoubleTensor",
}


def is_tensor(obj: object) -> bool:
    """Whether it is a tensor or a parameter."""
    return isinstance(obj, Tensor)


def is_floating_point(input: Tensor) -> bool:
    """Whether its dtype is a floating one."""
    return require_tensor(input, "input").is_floating_point()


@method("nelement")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return require_tensor(input, "input").numel()


@method()
def element_size(input: Tensor) -> int:
    """The bytes of one element."""
    return input.dtype.numpy.itemsize


def _is_cuda(input: Tensor) -> bool:
    """Whether it is on a CUDA device."""
    return input._values.device.type == "cuda"


method("ndimension")(Tensor.dim)
Tensor.is_cuda = property(_is_cuda)  # type: ignore[attr-defined]


def _converter(dtype: DType) -> Callable[[Tensor], Tensor]:
    def convert(input: Tensor) -> Tensor:
        return input.to(dtype)

    convert.__doc__ = f"The tensor as {dtype.name}: itself, if it has that dtype."
    return convert


for _name, _dtype in {
    "bool": dtypes.bool_,
    "byte": dtypes.uint8,
    "char": dtypes.int8,
    "int": dtypes.int32,
    "long": dtypes.int64,
}.items():
    method(_name)(_converter(_dtype))


@method()
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor in the dtype of `other`, and on its device if both are local."""
    is_local = input.is_local and require_tensor(other, "other").is_local
    return input.to(other if is_local else other.dtype)


@method("type")
def tensor_type(input: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The name of its type, such as ``"oneflow.FloatTensor"``; or the tensor in another type.

    That is given as a dtype, as such a name, or as a class like ``flow.FloatTensor``. The last two
    name the CPU, unless they have ``cuda`` in them.
    """
    if dtype is None:
        input._values.require_numeric("name the type of")
        device = input._values.device.type
        return f"oneflow.{'' if device == 'cpu' else device + '.'}{TYPE_NAMES[input.dtype]}"
    if isinstance(dtype, DType):
        return input.to(dtype)
    *prefix, name = str(getattr(dtype, "__name__", dtype)).removeprefix("oneflow.").split(".")
    for known, known_name in TYPE_NAMES.items():
        if name == known_name and len(prefix) < 2:
            device = prefix[0] if prefix else "cpu"
            return input.to(None if device == input._values.device.type else device, known)
    raise ValueError(f"{dtype!r} is not a dtype or a type of tensor")


# New tensors


def _like(input: Tensor, dtype: DType | None = None, **options: Any) -> dict[str, Any]:
    """The options of a factory, with those of `input` for any that are left out."""
    given = {name: value for name, value in options.items() if value is not None}
    if input.is_global and "device" not in given:
        given = {"placement": input.placement, "sbp": input.sbp} | given
    elif "placement" not in given:
        given = {"device": input._values.device} | given
    return given | {"dtype": dtype or input.dtype}


def _new(input: Tensor, value: Any, sizes: tuple[Any, ...], size: Any, **options: Any) -> Tensor:
    require_tensor(input, "input")
    shape = input.shape if size is None and not sizes else lengths(integers(sizes, size))
    return creation.filled(value, shape, **_like(input, **options))


@method()
def new_zeros(input: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """Zeros with this tensor's dtype and device or layout, unless `options` say otherwise."""
    return _new(input, 0, sizes, size, **options)


@method()
def new_ones(input: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """Ones, with options as for `new_zeros`."""
    return _new(input, 1, sizes, size, **options)


@method()
def new_empty(input: Tensor, *sizes: Any, size: Any = None, **options: Any) -> Tensor:
    """Unspecified values, with options as for `new_zeros`."""
    return _new(input, None, sizes, size, **options)


@method()
def new_full(input: Tensor, size: Any, fill_value: Any, **options: Any) -> Tensor:
    """One value throughout, with options as for `new_zeros`."""
    return _new(input, creation.number("fill_value", fill_value), (), size, **options)


@method()
def new_tensor(input: Tensor, data: Any, **options: Any) -> Tensor:
    """A copy of `data`, with options as for `new_zeros`."""
    return creation.tensor(data, **_like(input, **options))
