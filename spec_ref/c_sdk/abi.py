"""The C signature of each kernel, from its formula's annotations.

The header and the binding both come from here, so they cannot disagree. ``prelude.h`` has the part
that no operator changes, and its structs are mirrored below.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int32, c_int64, c_size_t, c_void_p
from functools import cache, lru_cache
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from spec_ref.kernels.arrays import to_channels_last_order
from spec_ref.kernels.device_array import DeviceArray, dense_strides
from spec_ref.kernels.introspection import is_record, without_none
from spec_ref.kernels.operators import Kernel, Operator

# A new kernel needs no new version. A change to a struct, or to an entry's arguments, does.
VERSION = 1
PREFIX = "ofc_"

# Far from the small codes of any SDK, so that an entry can return those as they are.
UNSUPPORTED, OUT_OF_MEMORY = 0x0FC00001, 0x0FC00002

DTYPE_NAMES = (
    "float32",
    "float16",
    "bfloat16",
    "float64",
    "bool",
    "uint8",
    "int8",
    "int32",
    "int64",
)
DTYPE_FLAGS = {name: 1 << place for place, name in enumerate(DTYPE_NAMES)}
CHANNELS_LAST = 1 << 30
PRECISION_FLAGS = {"tf32": 1 << 29, "winograd": 1 << 28}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("memory", c_void_p),
        ("offset", c_size_t),
        ("device", c_int32),
        ("dtype", c_int32),
        ("rank", c_int64),
        ("size", c_int64),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("channels_last", c_bool),
    )


class Saved(ctypes.Structure):
    _fields_ = (("memory", c_void_p), ("notes", c_double * 8))


class Description(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("versions", c_char_p * 2 * 8),
        ("alignment", c_size_t),
        ("device_count", c_int32),
        ("emulated", c_bool),
        ("one_process", c_bool),
    )


class Slot(NamedTuple):
    """One parameter of a C function, or one field of a struct."""

    declaration: str
    """With ``{}`` for the name."""
    ctype: Any


class Passing(NamedTuple):
    """How a Python value crosses to C."""

    slots: Sequence[Slot]
    convert: Callable[[Any], Sequence[Any]]
    """Gives a value for each slot."""


class Element(NamedTuple):
    """A type of which C can have an array."""

    name: str
    ctype: Any
    convert: Callable[[Any], Any]


def _int64(value: int) -> int:
    """ctypes would wrap round. No count can reach either end, so the nearer end stands for it."""
    return max(-(2**63), min(int(value), 2**63 - 1))


@cache
def dtype_flag(dtype: np.dtype) -> int:
    return DTYPE_FLAGS[dtype.name]


_SCALARS = {
    bool: Element("bool", c_bool, bool),
    int: Element("int64_t", c_int64, _int64),
    float: Element("double", c_double, float),
    np.dtype: Element("ofc_dtype", c_int32, dtype_flag),
}


@lru_cache(1024)
def _geometry(shape: tuple[int, ...], channels_last: bool) -> tuple[Any, Any]:
    """The strides are worked out anew, since a view's may be anything along an axis of length 1."""
    strides = dense_strides(shape, 1)
    if channels_last:
        batch, *spatial, channel = dense_strides((shape[0], *shape[2:], shape[1]), 1)
        strides = (batch, channel, *spatial)
    integers = c_int64 * len(shape)
    return integers(*shape), integers(*strides)


def _tensor(array: DeviceArray) -> Sequence[Any]:
    channels_last = not array.flags.c_contiguous
    if channels_last and (array.ndim < 3 or not to_channels_last_order(array).flags.c_contiguous):
        raise ValueError(f"a kernel takes contiguous or channels-last arrays, not {array!r}")
    place = array.handle, array.offset, array.allocation.device
    geometry = array.ndim, array.size, *_geometry(array.shape, channels_last), channels_last
    return [ctypes.pointer(Tensor(*place, dtype_flag(array.dtype), *geometry))]


def members(record: type) -> dict[str, Passing]:
    """A field that is declared as `Any` holds a device's array."""
    hints = get_type_hints(record)
    return {name: passing(np.ndarray if hint is Any else hint) for name, hint in hints.items()}


@cache
def element(hint: Any) -> Element:
    if hint in _SCALARS:
        return _SCALARS[hint]
    if not is_record(hint):
        raise TypeError(f"the C interface cannot pass a {hint}")
    fields = members(hint)
    slots = [slot for field in fields.values() for slot in field.slots]
    layout = {"_fields_": [(f"slot{place}", slot.ctype) for place, slot in enumerate(slots)]}
    struct = type(hint.__name__, (ctypes.Structure,), layout)

    def convert(record: Any) -> Any:
        return struct(
            *(v for n, field in fields.items() for v in field.convert(getattr(record, n)))
        )

    return Element(
        PREFIX + re.sub(r"(?<=.)([A-Z])", r"_\1", hint.__name__).lower(), struct, convert
    )


def _by_pointer(hint: Any) -> Passing:
    if hint is np.ndarray:
        return Passing([Slot("const ofc_tensor *{}", POINTER(Tensor))], _tensor)
    if hint is str:
        return Passing([Slot("const char *{}", c_char_p)], lambda text: [text.encode()])
    is_tuple = get_origin(hint) is tuple
    item = element(get_args(hint)[0] if is_tuple else hint)
    first = Slot(f"const {item.name} *{{}}", POINTER(item.ctype))

    def array(values: Sequence[Any]) -> Any:
        return (item.ctype * len(values))(*map(item.convert, values))

    if is_tuple:
        count = Slot("int64_t {}_count", c_int64)
        return Passing([first, count], lambda values: [array(values), len(values)])
    return Passing([first], lambda value: [array([value])])


def passing(hint: Any) -> Passing:
    """Numbers go by value. All else goes by a pointer, which is NULL for None."""
    if hint in _SCALARS:
        scalar = _SCALARS[hint]
        return Passing([Slot(scalar.name + " {}", scalar.ctype)], lambda v: [scalar.convert(v)])
    slots, convert = _by_pointer(without_none(hint))
    absent = [None, 0][: len(slots)]
    return Passing(slots, lambda value: absent if value is None else convert(value))


def _saved(qualifier: str) -> Passing:
    slot = Slot(qualifier + "ofc_saved *{}", POINTER(Saved))
    return Passing([slot], lambda saved: [ctypes.pointer(saved)])


def result_names(operator: Operator, kernel: Kernel) -> list[str]:
    """Of the arrays that the kernel returns."""
    if kernel is operator.forward:
        return list(operator.outputs)
    return [f"d{operator.forward.parameters[place]}" for place in operator.gradient_places]


def parameters(operator: Operator, kernel: Kernel) -> dict[str, Passing]:
    """The formula's arguments, and then its results, for which the caller has allocated."""
    hints = get_type_hints(kernel.formula)
    found = {
        name: _saved("const ") if name == "saved" else passing(hints[name])
        for name in kernel.parameters
        if name != "parameter_gradients"  # A gradient that is not needed is NULL instead.
    }
    found |= dict.fromkeys(result_names(operator, kernel), passing(np.ndarray))
    return found | ({"saved": _saved("")} if operator.saves and kernel is operator.forward else {})
