"""Reading a range of a part file into memory, on several threads if it is large.

The file is not mapped, since a map kills the process with SIGBUS if the file is cut short.
"""

from __future__ import annotations

import os
import time
from typing import Any, BinaryIO

import numpy as np
from numba import types

from spec_ref_numba import launch
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim

BLOCK_BYTES = 256 * 2**10
SMALLEST_SHARED = 2 * 2**20
# A file's times come from a coarse clock, so two changes this close may get the same.
CLOCK_TICK_NS = 20_000_000

_pread = types.ExternalFunction(
    "pread", types.intp(types.intc, types.uintp, types.uintp, types.int64)
)


@kernel
def _read_blocks(work: Any, target: Any, failed: Any, descriptor: int, offset: int) -> None:
    begin, end = claim(work)
    while begin < end:
        start, stop = begin * BLOCK_BYTES, min(end * BLOCK_BYTES, len(target))
        size = stop - start
        if _pread(descriptor, target[start:].ctypes.data, size, offset + start) != size:
            failed[0] = 1
        begin, end = claim(work)


def read_into(target: np.ndarray, file: BinaryIO, offset: int) -> int:
    """The number of bytes read, which is less than asked only if the file ends."""
    if len(target) >= SMALLEST_SHARED and hasattr(os, "pread"):
        failed, blocks = np.zeros(1, np.uint8), -(-len(target) // BLOCK_BYTES)
        launch.run(_read_blocks, blocks, len(target), (target, failed), (file.fileno(), offset))
        if not failed[0]:
            return len(target)
    # After a failure too, since Python finds where the file ends, or raises the system's error.
    file.seek(0, os.SEEK_END)  # This empties the file's buffer, whose bytes may be old.
    file.seek(offset)
    return int(file.readinto(target))  # type: ignore[attr-defined]


def may_have_changed(file: BinaryIO, before: os.stat_result) -> bool:
    now = os.fstat(file.fileno())
    if (now.st_size, now.st_ctime_ns) != (before.st_size, before.st_ctime_ns):
        return True
    return abs(time.time_ns() - now.st_ctime_ns) < CLOCK_TICK_NS
