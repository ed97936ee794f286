"""What OneFlow's checkpoints are made of (python/oneflow/framework/check_point_v2.py).

Either form is a pickle of ``{"protocol_version": 1, "data": ...}``. In a single file each tensor
holds its array. In a folder it names a subfolder, which has the raw values and their description.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.dtypes import DType

PROTOCOL_VERSION = 1
PICKLE_FILE, VALUES_FILE, META_FILE = "pickled_data", "out", "meta"

# The names that a pickle uses, as module and attribute.
TENSOR = ("oneflow", "Tensor")
PARAMETER = ("oneflow.nn", "Parameter")
DTYPE = ("oneflow._oneflow_internal", "dtype")


class ElementType(NamedTuple):
    dtype: DType
    name: str
    code: int


ELEMENT_TYPES = (
    ElementType(dtypes.float32, "kFloat", 2),
    ElementType(dtypes.float64, "kDouble", 3),
    ElementType(dtypes.int8, "kInt8", 4),
    ElementType(dtypes.int32, "kInt32", 5),
    ElementType(dtypes.int64, "kInt64", 6),
    ElementType(dtypes.uint8, "kUInt8", 7),
    ElementType(dtypes.float16, "kFloat16", 9),
    ElementType(dtypes.bfloat16, "kBFloat16", 11),
    ElementType(dtypes.bool_, "kBool", 12),
)


def element_type(key: object) -> ElementType:
    """By its dtype, its name or its code."""
    for known in ELEMENT_TYPES:
        if key in known:
            return known
    names = ", ".join(known.name for known in ELEMENT_TYPES)
    raise ValueError(f"a tensor has the type {key}, which is none of {names}")


def on_disk(dtype: DType) -> np.dtype:
    return dtype.numpy.newbyteorder("<")


def meta_text(shape: tuple[int, ...], dtype: DType) -> str:
    dims = "".join(f"  dim: {length}\n" for length in shape)
    return f"shape {{\n{dims}}}\ndata_type: {element_type(dtype).name}\n"


def parse_meta(text: str) -> tuple[tuple[int, ...], DType]:
    shape = re.search(r"\bshape\s*(?::\s*)?\{((?:\s*dim\s*:\s*\d+)*)\s*\}", text)
    name = re.search(r"\bdata_type\s*:\s*(\w+)", text)
    if shape is None or name is None:
        raise ValueError(f"a shape and a data_type are due, but it reads {text[:80]!r}")
    return tuple(map(int, re.findall(r"\d+", shape[1]))), element_type(name[1]).dtype
