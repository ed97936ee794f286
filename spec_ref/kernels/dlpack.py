"""DLPack for NumPy's arrays, bfloat16 included.

NumPy before 2.5 refuses that type, so it crosses as uint16 with the capsule's type code changed.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from spec_ref.kernels.floats import BFLOAT16

UINT, BFLOAT = 1, 4


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _recoded(capsule: Any, old: int, new: int) -> bool:
    """Returns whether it held 16-bit elements of the code `old`, which are now of `new`."""
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        tensor = _Versioned.from_address(_pointer_of(capsule, name)).tensor
    elif name == b"dltensor":
        tensor = _Tensor.from_address(_pointer_of(capsule, name))
    else:
        return False
    if (tensor.code, tensor.bits) != (old, 16):
        return False
    tensor.code = new
    return True


def capsule_of(array: Any, **options: Any) -> Any:
    """``array.__dlpack__``, of any library's array."""
    if not (isinstance(array, np.ndarray) and array.dtype == BFLOAT16):
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _recoded(capsule, UINT, BFLOAT)
    return capsule


class _AsBits:
    def __init__(self, foreign: Any) -> None:
        self.__dlpack_device__ = foreign.__dlpack_device__
        self._foreign, self.is_bfloat16 = foreign, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._foreign.__dlpack__(**options)
        self.is_bfloat16 = _recoded(capsule, BFLOAT, UINT)
        return capsule


def array_of(foreign: Any) -> np.ndarray:
    source = _AsBits(foreign)
    array = np.from_dlpack(source)
    return array.view(BFLOAT16) if source.is_bfloat16 else array
