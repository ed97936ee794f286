"""Reading part files a batch at a time, straight into the batch's own memory."""

from __future__ import annotations

import os
from typing import BinaryIO

import numpy as np

from spec_ref.kernels.record_format import (
    LENGTH,
    location,
    read_length,
    read_record,
    require_unchanged,
)
from spec_ref.kernels.record_stream import PartCycle
from spec_ref_numba import buffers, copying, record_files, wire
from spec_ref_numba.record_batch import Batch, Payloads
from spec_ref_numba.templates import BYTE

# Of one read, unless a record is longer.
MOST_BYTES = 256 * 2**20
# Read beyond the estimate, so that records of nearly one size seldom need a second read.
SPARE_BYTES = 2**11


class _Gathering:
    """The records read so far for a batch, end to end in one buffer."""

    def __init__(self, capacity: int) -> None:
        self._data, self.used = buffers.empty([capacity], BYTE), 0
        self._spans, self._offsets = [np.empty((0, 2), np.int64)], [np.empty(0, np.int64)]
        self.paths: list[str] = []

    def room(self, size: int) -> np.ndarray:
        """The `size` bytes after those in use."""
        if self.used + size > len(self._data):
            larger = buffers.empty([max(self.used + size, 2 * self.used)], BYTE)
            copying.copy_into(larger[: self.used], self._data[: self.used])
            self._data = larger
        return self._data[self.used : self.used + size]

    def keep(self, piece: Payloads) -> None:
        """Its bytes must be at the start of the room already."""
        self._spans.append(piece.spans + self.used)
        self._offsets.append(piece.offsets)
        self.paths += piece.paths
        self.used += len(piece.data)

    def payloads(self) -> Payloads:
        spans, offsets = np.concatenate(self._spans), np.concatenate(self._offsets)
        return Payloads(self._data[: self.used], spans, self.paths, offsets)


def _read(file: BinaryIO, gathering: _Gathering, count: int, estimate: int) -> Payloads | None:
    """Up to `count` records, within about `estimate` bytes and before any damage.

    They are left in the room of `gathering`. At the file's end the result is None.
    """
    offset, before = file.tell(), os.fstat(file.fileno())
    first = read_length(file)
    if first is None:
        return None
    size = max(LENGTH.size + first, min(estimate, MOST_BYTES, before.st_size - offset))
    data = gathering.room(size)
    data = data[: record_files.read_into(data, file, offset)]
    spans = np.empty((min(count, size // LENGTH.size), 2), np.int64)
    spans = spans[: wire.scan(data, spans)]
    if len(spans) == 0:
        # The reference words the error, so that it reads the same on every device.
        file.seek(offset)
        read_record(file)
        raise ValueError(f"{location(file.name, offset)}: it changed or is not an OFRecord message")
    data = data[: spans[-1, 1]]
    if record_files.may_have_changed(file, before):
        require_unchanged(file, offset, data.tobytes(), len(data))
    file.seek(offset + len(data))
    return Payloads(data, spans, [file.name] * len(spans), spans[:, 0] + (offset - LENGTH.size))


class BatchStream:
    """The reference's stream, in the same order. No file is open between batches."""

    # The mean of the last batch's records, by which the next one's bytes are estimated.
    _record_bytes = 0

    def __init__(self, parts: PartCycle, window: int, seed: int) -> None:
        self._parts, self._window_size = parts, window
        self._random = np.random.default_rng(seed)
        self._window: list[tuple[bytes, str, int]] = []
        self._unused: list[Payloads] = []

    def next_batch(self, size: int) -> Batch:
        """If this raises, the records read so far stay for the next batch."""
        count = size + self._window_size - 1 - len(self._window) if size else 0
        # An eighth more, so that a batch of larger records seldom has to move.
        gathering = _Gathering(min(count * self._record_bytes * 9 // 8, MOST_BYTES) + SPARE_BYTES)
        for piece in self._unused:
            gathering.room(len(piece.data))[:] = piece.data
            gathering.keep(piece)
        try:
            while len(gathering.paths) < count:
                self._read_more(gathering, count - len(gathering.paths))
        except (ValueError, OSError):
            # Deliver the good records first. The error recurs until they are gone.
            if len(self._window) + len(gathering.paths) < size:
                raise
        finally:
            self._parts.release()
            self._unused = [gathering.payloads()]
        incoming = self._unused.pop()
        self._record_bytes = -(-gathering.used // max(len(gathering.paths), 1))
        if self._window_size == 1:
            return Batch(incoming)
        return Batch(Payloads.of(self._draw(size, incoming.apart())))

    def _read_more(self, gathering: _Gathering, count: int) -> None:
        # With no last batch to go by, the reads grow with what has been read.
        estimate = (count * self._record_bytes or gathering.used // 4) + SPARE_BYTES
        gathering.keep(self._parts.advance(lambda file: _read(file, gathering, count, estimate)))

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


# Its name in the pickles of earlier releases.
MappedStream = BatchStream
