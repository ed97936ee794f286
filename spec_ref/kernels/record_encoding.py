"""Records from Python values, for the writer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.record_format import LENGTH, RecordMessage


def encode_record(features: Mapping[str, object]) -> bytes:
    """One record as it stands in a file, length included."""
    if not isinstance(features, Mapping):
        raise TypeError(f"a record maps names to values, got {type(features).__name__}")
    if not features:
        raise ValueError("a record needs at least one feature: readers refuse a length of 0")
    message = RecordMessage()
    for name, value in features.items():
        if not isinstance(name, str):
            raise TypeError(f"a feature's name must be a str, got {name!r}")
        kind, values = _as_list(name, value)
        stored = getattr(message.entries.add(key=name.encode()).value, kind)
        stored.SetInParent()  # An empty list still has a kind.
        stored.value.extend(values)
    payload: bytes = message.SerializeToString()
    return LENGTH.pack(len(payload)) + payload


def _as_list(name: str, value: Any) -> tuple[str, list[Any]]:
    items = value if isinstance(value, (list, tuple)) else [value]
    is_text = [isinstance(item, (str, bytes, bytearray, memoryview)) for item in items]
    if items and all(is_text):
        return "bytes_list", [s.encode() if isinstance(s, str) else bytes(s) for s in items]

    try:
        numbers = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"feature {name!r} is not a rectangular list of numbers") from error
    if is_floating(numbers.dtype):
        is_double = isinstance(value, (np.ndarray, np.generic)) and numbers.itemsize > 4
        return "double_list" if is_double else "float_list", numbers.ravel().tolist()
    if numbers.dtype.kind in "biu":
        if numbers.size and int(numbers.max()) > np.iinfo(np.int64).max:
            raise ValueError(f"feature {name!r} holds {numbers.max()}, which does not fit int64")
        kind = "int32_list" if np.can_cast(numbers.dtype, np.int32) else "int64_list"
        return kind, numbers.astype(np.int64).ravel().tolist()
    raise TypeError(
        f"feature {name!r} must be bytes, text, real numbers within 64 bits, or a list of one of "
        f"those; got {type(value).__name__} of {numbers.dtype}"
    )
