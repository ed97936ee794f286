"""Arrays from one feature of a record."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spec_ref.kernels.record_format import Record
from spec_ref.kernels.rounding import ieee


@ieee
def decode_raw(
    records: Sequence[Record], name: str, shape: tuple[int, ...], dtype: np.dtype, truncate: bool
) -> np.ndarray:
    count = math.prod(shape)
    if len(records):  # A mistaken shape is then refused before its memory is taken.
        raw_values(records[0], name, shape, truncate)
    rows = np.zeros((len(records), count), dtype)
    for row, record in zip(rows, records, strict=True):
        values = raw_values(record, name, shape, truncate)
        if values.dtype.kind == "f" and dtype.kind != "f":
            # Through int64, so that narrow integers wrap alike on every processor.
            values = values.astype(np.int64)
        row[: len(values)] = values[:count].astype(dtype)
    return rows.reshape(len(records), *shape)


def raw_values(record: Record, name: str, shape: tuple[int, ...], truncate: bool) -> np.ndarray:
    values, count = record.feature(name), math.prod(shape)
    if isinstance(values, list):
        # Each byte is one signed element (oneflow/user/kernels/ofrecord_decoder_kernels.cpp).
        values = np.frombuffer(_only_string(record, name, values), np.int8)
    if len(values) != count and not truncate:
        raise record.error(
            name,
            f"has {len(values)} values, but shape {shape} needs {count}; "
            "truncate=True cuts or pads",
        )
    return values


def decode_bytes(record: Record, name: str) -> np.ndarray:
    values = record.feature(name)
    if not isinstance(values, list):
        raise record.error(name, f"holds {values.dtype} numbers, not bytes")
    return np.frombuffer(_only_string(record, name, values), np.uint8).copy()


def _only_string(record: Record, name: str, strings: list[bytes]) -> bytes:
    if len(strings) != 1:
        raise record.error(name, f"must hold one string, but holds {len(strings)}")
    return strings[0]
