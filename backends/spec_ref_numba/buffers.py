"""Memory for outputs. Large blocks are used again, since paging one in costs more than a kernel."""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Sequence

import numpy as np

SMALLEST_POOLED = 256 * 2**10
ALIGNMENT = 64
# Idle memory stays within IDLE_BYTES, but for the newest two blocks: an output and its gradient.
IDLE_BYTES = 512 * 2**20
IDLE_BYTES_AT_MOST = 2 * 2**30
IDLE_BLOCKS = 64
WASTE = 1.25


class _Block:
    __slots__ = ("address", "memory", "size")

    def __init__(self, size: int) -> None:
        self.size, self.memory = size, np.empty(size + ALIGNMENT, np.uint8)
        self.address = -(-self.memory.ctypes.data // ALIGNMENT) * ALIGNMENT


class _Pool:
    """It takes no lock, since the garbage collector may give a block back at any moment.

    Each change is one call on a list, and whoever removes a block owns it.
    """

    def __init__(self) -> None:
        self.idle: list[_Block] = []

    def take(self, size: int) -> _Block:
        for block in self.idle[::-1]:
            if size <= block.size <= size * WASTE:
                with contextlib.suppress(ValueError):
                    self.idle.remove(block)
                    return block
        try:
            return _Block(size)
        except MemoryError:
            self.idle.clear()
            return _Block(size)

    def give_back(self, block: _Block) -> None:
        self.idle.append(block)
        while sizes := [block.size for block in self.idle[:]]:
            limit = IDLE_BYTES if len(sizes) > 2 else IDLE_BYTES_AT_MOST
            if len(sizes) <= IDLE_BLOCKS and sum(sizes) <= limit:
                break
            del self.idle[:1]


_POOL = _Pool()


class _Lease:
    """The base of an array and of all its views, so it ends only when the last of them does."""

    def __init__(self, block: _Block, shape: Sequence[int], dtype: np.dtype) -> None:
        self._block = block
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(shape),
            "typestr": dtype.str,
            "data": (block.address, False),
        }

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit, this module's globals may be gone already.
        if not is_finalizing():
            _POOL.give_back(self._block)


def empty(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST_POOLED or dtype.hasobject:
        return np.empty(shape, dtype)
    array = np.asarray(_Lease(_POOL.take(size), shape, dtype))
    # The array interface can describe bfloat16 only as two raw bytes.
    return array if array.dtype == dtype else array.view(dtype)


def release_memory() -> None:
    """Give the idle blocks back to the system."""
    _POOL.idle.clear()
