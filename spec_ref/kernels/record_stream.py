"""The endless stream of records behind a reader, with its two shuffles."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np

from spec_ref.kernels.record_format import Record, read_record

T = TypeVar("T")

# Parts move in the same order in every run, whatever the reader's seed
# (oneflow/user/data/ofrecord_dataset.h).
PART_SHUFFLE_SEED = 524287


class PartCycle:
    """The records of the parts, epoch after epoch. A failed read does not move the position.

    `own` is this rank's range of the list. A shuffle is of the whole list, so parts change ranks.
    """

    # The process that opened the file. A child of a fork would share its position in it.
    _opener = 0

    def __init__(
        self, paths: Sequence[str], shuffle_after_epoch: bool, own: slice = slice(None)
    ) -> None:
        self._shuffle_after_epoch = shuffle_after_epoch
        self._first, self._end, _ = own.indices(len(paths))
        self._part, self._epoch, self._offset = self._first, 0, 0
        self._file: BinaryIO | None = None
        for part in range(len(paths)) if shuffle_after_epoch else range(self._first, self._end):
            open(os.path.abspath(paths[part]), "rb").close()
        self._paths = [os.path.abspath(path) for path in paths]

    def _within_reach(self) -> list[str]:
        return self._paths if self._shuffle_after_epoch else self._paths[self._first : self._end]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_file": None}

    def next_record(self) -> Record:
        return self.advance(read_record)

    def advance(self, read: Callable[[BinaryIO], T | None]) -> T:
        """What `read` takes from a file's position. It gives None at the end of a part."""
        first_epoch = self._epoch
        while self._epoch <= first_epoch + 1 or any(map(os.path.getsize, self._within_reach())):
            if self._file is None or self._opener != os.getpid():
                self._file = open(self._paths[self._part], "rb")  # noqa: SIM115 - see release
                self._opener = os.getpid()
            self._file.seek(self._offset)
            found = read(self._file)
            if found is not None:
                self._offset = self._file.tell()
                return found
            self._next_part()
        first, *others = sorted(self._within_reach())
        raise ValueError(f"no records to read: {first} and {len(others)} other parts are all empty")

    def release(self) -> None:
        """Close the file. With none open between batches, a reader can be forked or dropped."""
        if self._file is not None:
            self._file.close()
            self._file = None

    def _next_part(self) -> None:
        self.release()
        self._part, self._offset = self._part + 1, 0
        if self._part == self._end:
            self._part, self._epoch = self._first, self._epoch + 1
            if self._shuffle_after_epoch:
                np.random.default_rng(PART_SHUFFLE_SEED + self._epoch).shuffle(self._paths)


class RecordStream:
    """Batches drawn at random from a window on a `PartCycle`. A window of 1 keeps the order."""

    def __init__(self, parts: PartCycle, window: int, seed: int) -> None:
        self._parts = parts
        self._window_size = window
        self._window: list[Record] = []
        self._random = np.random.default_rng(seed)
        self._batch: list[Record] = []

    def next_batch(self, size: int) -> np.ndarray:
        """If this raises, the records drawn so far stay at the head of the next batch."""
        try:
            while len(self._batch) < size:
                self._batch.append(self._draw())
        finally:
            self._parts.release()
        batch, self._batch = self._batch, []
        return np.fromiter(batch, object, size)

    def _draw(self) -> Record:
        window = self._window
        try:
            while len(window) < self._window_size:
                window.append(self._parts.next_record())
        except (ValueError, OSError):
            # Deliver the good records first. The error recurs on each draw until they are gone.
            if not window:
                raise
        if len(window) > 1:
            slot = self._random.integers(len(window))
            window[slot], window[-1] = window[-1], window[slot]
        return window.pop()
