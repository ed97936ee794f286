"""Stand-in device memory, with exact bounds."""

from __future__ import annotations

import ctypes
import mmap
from bisect import bisect_right, insort
from typing import NamedTuple

import numpy as np

ALIGNMENT = 256
# As floats these bytes are NaN, and as integers -1, so an output that nobody wrote is wrong.
UNWRITTEN = 0xFF
# A larger allocation starts as zeros, and takes memory only where it is written.
LARGEST_FILLED = 2**27
MAP_NORESERVE = 0x4000


class Allocation(NamedTuple):
    begin: int
    size: int


class DeviceMemory:
    def __init__(self) -> None:
        self.in_use = 0
        self._begins: list[int] = []
        self._blocks: dict[int, np.ndarray] = {}

    def allocate(self, size: int) -> int:
        # The slack also keeps neighbours apart, so that an overrun lands in neither.
        if size <= LARGEST_FILLED:
            padded = np.full(size + 2 * ALIGNMENT, UNWRITTEN, np.uint8)
        else:
            pages = mmap.mmap(-1, size + 2 * ALIGNMENT, mmap.MAP_PRIVATE | MAP_NORESERVE)
            padded = np.frombuffer(pages, np.uint8)
        skip = -padded.ctypes.data % ALIGNMENT
        begin = padded.ctypes.data + skip
        self._blocks[begin] = padded[skip : skip + size]
        self.in_use += size
        insort(self._begins, begin)
        return begin

    def free(self, begin: int) -> None:
        self._begins.remove(begin)
        self.in_use -= len(self._blocks.pop(begin))

    def find(self, address: int) -> Allocation | None:
        """The allocation that `address` is in, or at the end of."""
        place = bisect_right(self._begins, address)
        if place == 0:
            return None
        begin = self._begins[place - 1]
        size = len(self._blocks[begin])
        return Allocation(begin, size) if address <= begin + size else None

    def checked(self, address: int, size: int) -> int:
        found = self.find(address)
        if found is None or address + size > found.begin + found.size:
            raise ValueError(f"the {size} bytes at {address:#x} are not in one device allocation")
        return address

    def upload(self, values: np.ndarray) -> int:
        address = self.allocate(values.nbytes)
        ctypes.memmove(address, values.tobytes(), values.nbytes)
        return address

    def download(self, address: int, dtype: np.dtype | type, count: int) -> np.ndarray:
        size = count * np.dtype(dtype).itemsize
        return np.frombuffer(ctypes.string_at(self.checked(address, size), size), dtype)
