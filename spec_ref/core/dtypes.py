"""Element types."""

from __future__ import annotations

from functools import reduce

import numpy as np

from spec_ref.kernels.floats import BFLOAT16, is_floating


class DType:
    """The type of a tensor's elements. There is one object for each."""

    def __init__(self, name: str, numpy: type) -> None:
        self.name = name
        self.numpy: np.dtype = np.dtype(numpy)
        self.is_floating_point = is_floating(self.numpy)
        self.is_numeric = self.numpy.kind != "O"

    def __repr__(self) -> str:
        return f"oneflow.{self.name}"

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return named, (self.name,)


bool_ = DType("bool", np.bool_)
uint8 = DType("uint8", np.uint8)
int8 = DType("int8", np.int8)
int32 = DType("int32", np.int32)
int64 = DType("int64", np.int64)
float16 = DType("float16", np.float16)
bfloat16 = DType("bfloat16", BFLOAT16.type)
float32 = DType("float32", np.float32)
float64 = DType("float64", np.float64)
record = DType("of_record", object)
tensor_buffer = DType("tensor_buffer", object)

_BY_RANK = (bool_, uint8, int8, int32, int64, float16, bfloat16, float32, float64)
_BY_NAME = {dtype.name: dtype for dtype in (*_BY_RANK, record, tensor_buffer)}
_BY_NUMPY = {dtype.numpy: dtype for dtype in _BY_RANK}


def named(name: str) -> DType:
    return _BY_NAME[name]


def from_numpy(dtype: np.dtype) -> DType:
    found = _BY_NUMPY.get(dtype) or _BY_NUMPY.get(dtype.newbyteorder("="))
    if found is None:
        names = ", ".join(known.name for known in _BY_RANK)
        raise RuntimeError(f"a tensor cannot hold NumPy's {dtype}; convert it to one of {names}")
    return found


def checked(dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise TypeError(f"dtype must be one such as flow.float32, got {dtype!r}")
    return dtype


def promote(*dtypes: DType) -> DType:
    """The dtype of a result computed from these."""
    return reduce(_promote_pair, dtypes)


def _promote_pair(left: DType, right: DType) -> DType:
    if {left, right} == {uint8, int8}:
        return int32
    if {left, right} == {float16, bfloat16}:
        return float32
    return max(left, right, key=_BY_RANK.index)
