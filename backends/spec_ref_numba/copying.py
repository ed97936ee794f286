"""Large copies, on several threads."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim, run
from spec_ref_numba.simd import LANES, load, pointer, write

BYTE = np.dtype(np.uint8)
LINE = 64
# A smaller copy is better left in the cache.
SMALLEST_SHARED = 4 * 2**20


@kernel
def _stream(work: Any, target: Any, source: Any) -> None:
    """Each item is a line of the cache. The floats are only moved, so any bits are safe."""
    begin, end = claim(work)
    while begin < end:
        for at in range(2 * LANES * begin, 2 * LANES * end, LANES):
            write(pointer(target), at, load(pointer(source), at), True)
        begin, end = claim(work)


def copy_into(destination: np.ndarray, source: np.ndarray) -> None:
    is_plain = destination.flags.c_contiguous and source.flags.c_contiguous
    if source.nbytes < SMALLEST_SHARED or not is_plain or source.dtype.hasobject:
        destination[...] = source
        return
    target, origin = (array.reshape(-1).view(BYTE) for array in (destination, source))
    head = -target.ctypes.data % LINE
    lines = (len(target) - head) // LINE
    tail = head + lines * LINE
    target[:head], target[tail:] = origin[:head], origin[tail:]
    run(
        _stream,
        lines,
        2 * source.nbytes,
        (target[head:tail].view(np.float32),),
        (origin[head:tail].view(np.float32),),
    )
