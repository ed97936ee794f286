"""What the launches on dense arrays of one shape share."""

from __future__ import annotations

from typing import Any

import cupy
import numpy as np

from spec_ref.kernels.protocol import UnsupportedOperator
from spec_ref_cupy import memory, sources, tiles
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import Launch, TemplateArguments, Variant


def skew(*arrays: Array | None) -> bool:
    """Whether any of them starts off a pack."""
    addresses = 0
    for array in arrays:
        if array is not None:
            addresses |= array.data.ptr
    return addresses % memory.PACK_BYTES != 0


def launch(
    kernel: dict[TemplateArguments, Variant],
    count: int,
    dtype: np.dtype,
    is_skewed: bool,
    **values: Any,
) -> Launch:
    width = memory.full_pack(dtype)
    grid, moves = tiles.dense_grid(count, width), tiles.dense_moves(is_skewed)
    return kernel[dtype, width].on(grid, count=count, moves=moves, **values)


def empty_like(x: Array) -> Array:
    """In the layout of `x`, which is contiguous or channels-last."""
    if x.flags.c_contiguous:
        return cupy.ndarray(x.shape, x.dtype)
    return cupy.ndarray(x.shape, x.dtype, None, memory.channels_last_strides(x.shape, x.dtype))


def member(file: str, enum: str, name: str) -> int:
    """The code of the function with this name."""
    try:
        return sources.enum(file, enum)[name.upper()]
    except KeyError:
        raise UnsupportedOperator(f"{file} has no function {name!r}") from None
