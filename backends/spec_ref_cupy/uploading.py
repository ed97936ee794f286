"""Host values to the device, through pinned memory and on the current stream."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict, deque
from typing import Any

import cupy
import numpy as np

from spec_ref_cupy.arrays import Array

# The host fills one piece while the device takes the one before. This also bounds what is pinned.
PIECE_BYTES = 16 * 2**20
PIECES_IN_FLIGHT = 4

# Each piece is held, with an event, until the device has read it.
_in_flight: deque[tuple[Any, Any]] = deque()
_lock = threading.Lock()

# CuPy's pool would reuse a dropped table at once on the stream that uploaded it, while a kernel on
# another may still read it. An event for each launch would slow warm calls. So the memory is held
# here, by device, until there is enough to be worth a wait for all streams.
MAX_RETIRED_BYTES = 2**20
_retired: defaultdict[int, list[Any]] = defaultdict(list)
_retired_lock = threading.Lock()


def upload(values: np.ndarray) -> Array:
    """`values` is C-contiguous, and may be changed as soon as this returns."""
    array = cupy.empty(values.shape, values.dtype)
    content = values.reshape(-1).view(np.uint8)
    for start in range(0, len(content), PIECE_BYTES):
        piece = content[start : start + PIECE_BYTES]
        with _lock:
            _make_room(len(piece))
            pinned = cupy.cuda.alloc_pinned_memory(len(piece))
            np.frombuffer(pinned, np.uint8, len(piece))[...] = piece
            (array.data + start).copy_from_host_async(pinned.ptr, len(piece))
            read = cupy.cuda.Event(disable_timing=True)
            read.record()
            _in_flight.append((read, pinned))
    return array


def _make_room(size: int) -> None:
    while _in_flight and _in_flight[0][0].done:
        _in_flight.popleft()
    while size + sum(pinned.size() for _, pinned in _in_flight) > PIECES_IN_FLIGHT * PIECE_BYTES:
        _in_flight[0][0].synchronize()
        _in_flight.popleft()


def upload_tables(tables: dict[str, np.ndarray | None]) -> dict[str, Array | None]:
    """For data that will be cached, and so may be read from any stream, and dropped at any time."""
    retired = _retired[cupy.cuda.runtime.getDevice()]
    _release_if_large(retired)
    uploaded = {
        name: None if table is None else _upload_table(table, retired)
        for name, table in tables.items()
    }
    cupy.cuda.get_current_stream().synchronize()
    return uploaded


def _upload_table(table: np.ndarray, retired: list[Any]) -> Array:
    array = upload(table.view(np.uint8) if table.dtype.names else table)
    weakref.finalize(array, retired.append, array.data.mem)
    return array


def _release_if_large(retired: list[Any]) -> None:
    with _retired_lock:
        # A table that another thread drops during the wait may have a later kernel, and stays.
        count = len(retired)
        if sum(memory.size for memory in retired[:count]) > MAX_RETIRED_BYTES:
            cupy.cuda.runtime.deviceSynchronize()
            del retired[:count]
