"""A batch of records as bytes in one array, and the decoders that work on it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from spec_ref.kernels import record_decoding
from spec_ref.kernels.record_format import Record, location
from spec_ref_numba import buffers, wire

# Before so large an output is allocated, the reference checks that the first record fits it.
CHECKED_FIRST_BYTES = 64 * 2**20


class Payloads(NamedTuple):
    """Sound records. In a batch the bytes are a copy, which nothing done to a file can change."""

    data: np.ndarray
    spans: np.ndarray
    paths: list[str]
    offsets: np.ndarray

    @classmethod
    def of(cls, records: Sequence[tuple[bytes, str, int]]) -> Payloads:
        payloads, paths, offsets = zip(*records, strict=True) if records else ((), (), ())
        bounds = np.cumsum([0, *map(len, payloads)])
        data = np.frombuffer(bytearray().join(payloads), np.uint8)
        return cls(data, np.stack([bounds[:-1], bounds[1:]], 1), list(paths), np.array(offsets))

    def apart(self) -> list[tuple[bytes, str, int]]:
        data = self.data.data
        payloads = (data[begin:end].tobytes() for begin, end in self.spans.tolist())
        return list(zip(payloads, self.paths, self.offsets.tolist(), strict=True))

    def record(self, n: Any) -> Record:
        payload = self.data[slice(*self.spans[n])].tobytes()
        return Record(payload, location(self.paths[n], self.offsets[n]))


class Batch:
    """Stands for an array of `Record`, without a Python object for each."""

    dtype = np.dtype(object)

    def __init__(self, payloads: Payloads, numbers: np.ndarray | None = None) -> None:
        self.payloads = payloads
        self.numbers = np.arange(len(payloads.spans)) if numbers is None else numbers
        self.shape, self.strides, self.flags = (
            self.numbers.shape,
            self.numbers.strides,
            self.numbers.flags,
        )

    def __getitem__(self, index: Any) -> Batch:
        return Batch(self.payloads, self.numbers[index])

    def transpose(self, axes: Sequence[int]) -> Batch:
        return Batch(self.payloads, self.numbers.transpose(axes))

    def reshape(self, shape: Sequence[int]) -> Batch:
        return Batch(self.payloads, self.numbers.reshape(shape))

    def records(self) -> np.ndarray:
        records = map(self.payloads.record, self.numbers.flat)
        return np.fromiter(records, object, self.numbers.size).reshape(self.shape)


def _operands(batch: Batch | np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    key = np.frombuffer(name.encode(), np.uint8)
    if isinstance(batch, Batch):
        return batch.payloads.data, batch.payloads.spans.take(batch.numbers, 0), key
    # A clone or a pickle of a batch holds the reference's records.
    payloads = Payloads.of([(record.payload(), "", 0) for record in batch])
    return payloads.data, payloads.spans, key


def _record(batch: Batch | np.ndarray, n: int) -> Record:
    return batch.payloads.record(batch.numbers[n]) if isinstance(batch, Batch) else batch[n]


def _refuse(batch: Batch | np.ndarray, n: int, decode: Callable[[Record], object]) -> NoReturn:
    """The reference words the error, so that it reads the same on every device."""
    record = _record(batch, n)
    decode(record)
    raise RuntimeError(f"{record.origin}: the compiled decoder refuses a record that is sound")


def decode_raw(
    batch: Batch | np.ndarray, name: str, shape: tuple[int, ...], dtype: np.dtype, truncate: bool
) -> np.ndarray:
    count = math.prod(shape)
    if batch.shape[0] * count * dtype.itemsize >= CHECKED_FIRST_BYTES:
        record_decoding.raw_values(_record(batch, 0), name, shape, truncate)
    rows = buffers.empty((batch.shape[0], count), dtype)
    done = wire.decode_raw(*_operands(batch, name), rows, dtype.kind == "f", truncate)
    if done < len(rows):
        _refuse(batch, done, lambda r: record_decoding.raw_values(r, name, shape, truncate))
    return rows.reshape(len(rows), *shape)


def decode_bytes(batch: Batch | np.ndarray, name: str) -> list[np.ndarray]:
    data, spans, key = _operands(batch, name)
    strings = np.empty_like(spans)
    done = wire.find_strings(data, spans, key, strings)
    if done < len(spans):
        _refuse(batch, done, lambda record: record_decoding.decode_bytes(record, name))
    # Views of the batch's own bytes. They are read-only, so a tensor's numpy() copies them.
    frozen = data.view()
    frozen.flags.writeable = False
    return [frozen[begin:end] for begin, end in strings.tolist()]
