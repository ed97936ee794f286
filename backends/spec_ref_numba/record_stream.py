"""Reading part files a batch at a time, through a memory map."""

from __future__ import annotations

import contextlib
import mmap
import os
from typing import BinaryIO

import numpy as np

from spec_ref.kernels.record_format import LENGTH, MAX_PAYLOAD, location, read_record
from spec_ref.kernels.record_stream import PartCycle
from spec_ref_numba import wire
from spec_ref_numba.record_batch import Batch, Payloads

WINDOW_BYTES = 256 * 2**20
SMALLEST_KEPT_MAPPED = 4 * 2**20
MOST_RECORDS = 2**16


def _window(file: BinaryIO, start: int, size: int) -> np.ndarray:
    """It is unmapped when the array goes, so memory does not grow as a file is read."""
    with contextlib.suppress(OSError):
        mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ, offset=start)
        return np.frombuffer(mapped, np.uint8)
    file.seek(start)  # Some file systems cannot map.
    return np.frombuffer(file.read(size), np.uint8)


def _read(file: BinaryIO, offset: int, count: int) -> Payloads | None:
    """Up to `count` records from `offset`, stopping before any damage; None at the file's end."""
    remaining = os.fstat(file.fileno()).st_size - offset
    if remaining <= 0:
        return None
    file.seek(offset)
    (first,) = LENGTH.unpack(file.read(LENGTH.size).ljust(LENGTH.size, b"\0"))
    # A window holds the first record, however long, unless its length is absurd.
    size = max(WINDOW_BYTES, LENGTH.size + first if first <= MAX_PAYLOAD else 0)
    lead = offset % mmap.ALLOCATIONGRANULARITY
    window = _window(file, offset - lead, lead + min(size, remaining))[lead:]
    spans = np.empty((min(count, MOST_RECORDS), 2), np.int64)
    spans = spans[: wire.scan(window, spans)]
    if len(spans) == 0:
        # The reference words the error, so that it reads the same on every device.
        file.seek(offset)
        read_record(file)
        raise ValueError(f"{location(file.name, offset)}: it is not an OFRecord message")
    # A large piece is copied once, into its batch. Each map holds a descriptor, so few may stay.
    data = window[: spans[-1, 1]]
    data = data.copy() if len(data) < SMALLEST_KEPT_MAPPED else data
    return Payloads(data, spans, [file.name] * len(spans), spans[:, 0] + (offset - LENGTH.size))


class MappedStream:
    """The reference's stream, in the same order. No file is open or mapped between batches."""

    def __init__(self, parts: PartCycle, window: int, seed: int) -> None:
        self._parts, self._window_size = parts, window
        self._random = np.random.default_rng(seed)
        self._window: list[tuple[bytes, str, int]] = []
        self._unused: list[Payloads] = []

    def next_batch(self, size: int) -> Batch:
        """If this raises, the records read so far stay for the next batch."""
        held = len(self._window) + sum(len(piece.spans) for piece in self._unused)
        try:
            while size and held < size + self._window_size - 1:
                self._unused.append(self._next_piece(size + self._window_size - 1 - held))
                held += len(self._unused[-1].spans)
        except (ValueError, OSError):
            # Deliver the good records first. The error recurs until they are gone.
            if held < size:
                self._unused = [Payloads.joined(self._unused)] if self._unused else []
                raise
        finally:
            self._parts.release()
        pieces, self._unused = self._unused, []
        if self._window_size == 1:
            return Batch(Payloads.joined(pieces))
        return Batch(Payloads.of(self._draw(size, [r for p in pieces for r in p.apart()])))

    def _next_piece(self, count: int) -> Payloads:
        def read(file: BinaryIO) -> Payloads | None:
            offset = file.tell()
            piece = _read(file, offset, count)
            file.seek(offset + (0 if piece is None else len(piece.data)))
            return piece

        return self._parts.advance(read)

    def _draw(
        self, size: int, incoming: list[tuple[bytes, str, int]]
    ) -> list[tuple[bytes, str, int]]:
        window, drawn = self._window, []
        lengths = np.minimum(len(window) + len(incoming) - np.arange(size), self._window_size)
        incoming.reverse()
        for length, slot in zip(
            lengths.tolist(), self._random.integers(lengths).tolist(), strict=True
        ):
            while len(window) < length:
                window.append(incoming.pop())
            window[slot], window[-1] = window[-1], window[slot]
            drawn.append(window.pop())
        return drawn
