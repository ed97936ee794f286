"""Large copies, on several threads."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from spec_ref_numba import buffers
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim, run
from spec_ref_numba.simd import copy_bytes, moved, pointer

BYTE = np.dtype(np.uint8)


@kernel
def _copy(work: Any, target: Any, source: Any) -> None:
    begin, end = claim(work)
    while begin < end:
        copy_bytes(moved(pointer(target), begin), moved(pointer(source), begin), end - begin)
        begin, end = claim(work)


@kernel
def _gather(work: Any, target: Any, source: Any, ends: Any, spans: Any) -> None:
    begin, end = claim(work)
    while begin < end:
        for n in range(begin, end):
            size = spans[n, 1] - spans[n, 0]
            copy_bytes(
                moved(pointer(target), ends[n] - size), moved(pointer(source), spans[n, 0]), size
            )
        begin, end = claim(work)


def copy_into(destination: np.ndarray, source: np.ndarray) -> None:
    is_plain = destination.flags.c_contiguous and source.flags.c_contiguous
    if is_plain and not source.dtype.hasobject and source.nbytes >= buffers.SMALLEST_POOLED:
        pair = tuple(array.reshape(-1).view(BYTE) for array in (destination, source))
        run(_copy, source.nbytes, 2 * source.nbytes, pair)
    else:
        destination[...] = source


def gathered(source: np.ndarray, spans: np.ndarray) -> list[np.ndarray]:
    """A copy of each span of bytes. They lie side by side in one allocation."""
    ends = (spans[:, 1] - spans[:, 0]).cumsum()
    bounds = [0, *ends.tolist()]
    target = buffers.empty([bounds[-1]], BYTE)
    run(_gather, len(spans), 2 * len(target), (target, source), (ends, spans))
    return [target[begin:end] for begin, end in pairwise(bounds)]
