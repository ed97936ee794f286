"""Device memory and device facts.

Nothing in this package uses a CuPy call that launches one of CuPy's own kernels (``astype``,
``fill``, ``copy``, array expressions): the emulator could not check them.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

import cupy
import numpy as np

import spec_ref
from spec_ref_cupy.arrays import Array

PACK_BYTES = 16
SECTOR_BYTES = 32
BYTE = np.dtype(np.uint8)
WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def accumulator(dtype: np.dtype) -> np.dtype:
    """``Acc<T>`` of the kernels."""
    return np.promote_types(dtype, np.float32)


def full_pack(dtype: np.dtype) -> int:
    return PACK_BYTES // dtype.itemsize


def pack_widths(dtype: np.dtype) -> tuple[int, ...]:
    """The elements that one access may move. 16-bit rows are often aligned to only 8 bytes."""
    return (8, 4, 1) if dtype.itemsize == 2 else (full_pack(dtype), 1)


def pack_width(dtype: np.dtype, skew: int, *lengths: int) -> int:
    """The widest that suits rows of these lengths, in arrays `skew` bytes past a full pack."""
    fits = (w for w in pack_widths(dtype) if not skew % (w * dtype.itemsize))
    return next((w for w in fits if not any(length % w for length in lengths)), 1)


@lru_cache(maxsize=512)
def channels_last_strides(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """Of a dense array (N, C, ...) in which C varies fastest."""
    pixel = shape[1] * dtype.itemsize
    sample, *spatial = (pixel * math.prod(shape[axis:]) for axis in range(2, len(shape) + 1))
    return sample, dtype.itemsize, *spatial


def pair_bytes(count: int, dtype: np.dtype) -> int:
    """Of `count` structs of two ``Acc<T>``."""
    return count * 2 * accumulator(dtype).itemsize


def scratch(size: int) -> Array | None:
    """So many bytes, for a pointer to structs; or a null pointer."""
    return cupy.ndarray(size, BYTE) if size else None


@cache
def multiprocessors(device: int) -> int:
    return cupy.cuda.runtime.deviceGetAttribute(
        cupy.cuda.runtime.cudaDevAttrMultiProcessorCount, device
    )


def device_name() -> str:
    """Of the GPU that ``"cuda"`` means on this rank."""
    return cupy.cuda.runtime.getDeviceProperties(spec_ref.device("cuda").index)["name"].decode()


def versions() -> dict[str, str]:
    runtime = cupy.cuda.runtime
    numbers = {
        "CUDA driver": runtime.driverGetVersion(),
        "CUDA runtime": runtime.runtimeGetVersion(),
    }
    found = {name: f"{number // 1000}.{number % 1000 // 10}" for name, number in numbers.items()}
    with suppress(OSError):
        found["NVIDIA driver"] = Path("/sys/module/nvidia/version").read_text().strip()
    return found | {"NVRTC": ".".join(map(str, cupy.cuda.nvrtc.getVersion()))}
