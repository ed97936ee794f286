"""Device memory and device facts.

Nothing in this package uses a CuPy call that launches one of CuPy's own kernels (``astype``,
``fill``, ``copy``, array expressions): the emulator could not check them.
"""

from __future__ import annotations

from functools import cache

import cupy
import numpy as np

from spec_ref.kernels.protocol import Array

PACK_BYTES = 16


def accumulator(dtype: np.dtype) -> np.dtype:
    """``Acc<T>`` of the kernels."""
    return np.promote_types(dtype, np.float32)


def full_pack(dtype: np.dtype) -> int:
    return PACK_BYTES // dtype.itemsize


def pack_width(dtype: np.dtype, lengths: tuple[int, ...], *arrays: Array) -> int:
    """The elements per access: a full pack if every row of every array starts on one, else 1."""
    width = full_pack(dtype)
    aligned = all(array.data.ptr % PACK_BYTES == 0 for array in arrays)
    return width if aligned and all(length % width == 0 for length in lengths) else 1


def upload(values: np.ndarray) -> Array:
    array = cupy.empty(values.shape, values.dtype)
    if values.size:
        array.set(values)
    return array


def upload_table(values: np.ndarray) -> Array:
    """Upload data that will be cached, and so may be read from any stream."""
    table = upload(values.view(np.uint8) if values.dtype.names else values)
    cupy.cuda.get_current_stream().synchronize()
    return table


def pairs(count: int, dtype: np.dtype) -> Array:
    """Scratch space for `count` structs of two numbers."""
    return cupy.empty((count, 2), dtype)


@cache
def multiprocessors(device: int) -> int:
    return cupy.cuda.runtime.deviceGetAttribute(
        cupy.cuda.runtime.cudaDevAttrMultiProcessorCount, device
    )


def device_name() -> str:
    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
