"""Large copies, on several threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba import streaming
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import LANES, load, pointer, write

BYTE = np.dtype(np.uint8)
LINE = 64
SMALLEST_SHARED = 4 * 2**20


@kernel
def _copy(work: Any, target: Any, source: Any, streams: bool) -> None:
    """Each item is a line of the cache. The floats are only moved, so any bits are safe."""
    begin, end = claim(work)
    while begin < end:
        for at in range(2 * LANES * begin, 2 * LANES * end, LANES):
            write(pointer(target), at, load(pointer(source), at), streams)
        begin, end = claim(work)


def copy_into(destination: np.ndarray, source: np.ndarray) -> None:
    is_plain = destination.flags.c_contiguous and source.flags.c_contiguous
    is_large = source.nbytes >= SMALLEST_SHARED and not source.dtype.hasobject
    if not (is_plain and is_large) or np.may_share_memory(destination, source):
        destination[...] = source
        return
    target, origin = (array.reshape(-1).view(BYTE) for array in (destination, source))
    head = -target.ctypes.data % LINE
    lines = (len(target) - head) // LINE
    tail = head + lines * LINE
    target[:head], target[tail:] = origin[:head], origin[tail:]
    floats = tuple(array[head:tail].view(np.float32) for array in (target, origin))
    streaming.run(_copy, lines, 2 * source.nbytes, floats, (), floats[0], 2 * LANES)
