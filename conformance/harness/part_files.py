"""Part files built byte by byte, so that the suite does not lean on the reference's writer."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from conformance.harness.kit import Kit

KINDS = {"bytes": 1, "float": 2, "double": 3, "int32": 4, "int64": 5}
VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
WIRE_TYPES = {"bytes": DELIMITED, "float": FIXED32, "double": FIXED64}


def varint(number: int) -> bytes:
    number %= 2**64
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(rest) if rest else bytes([low])


def field(number: int, content: bytes, wire_type: int = DELIMITED) -> bytes:
    length = varint(len(content)) if wire_type == DELIMITED else b""
    return varint(number << 3 | wire_type) + length + content


def _element(kind: str, value: Any) -> bytes:
    if kind in ("float", "double"):
        return struct.pack(f"<{kind[0]}", value)
    return value if kind == "bytes" else varint(value)


def packed(kind: str, values: Iterable[Any]) -> bytes:
    return field(1, b"".join(_element(kind, value) for value in values))


def unpacked(kind: str, values: Iterable[Any]) -> bytes:
    return b"".join(field(1, _element(kind, v), WIRE_TYPES.get(kind, VARINT)) for v in values)


def feature(kind: str, values: Iterable[Any]) -> bytes:
    return field(KINDS[kind], (unpacked if kind == "bytes" else packed)(kind, values))


def entry(name: str, content: bytes) -> bytes:
    return field(1, field(1, name.encode()) + field(2, content))


def framed(payload: bytes) -> bytes:
    return struct.pack("<q", len(payload)) + payload


def numbered(ids: Iterable[int]) -> bytes:
    """Records with one feature, ``id``."""
    return b"".join(framed(entry("id", feature("int64", [id]))) for id in ids)


def write_parts(kit: Kit, *parts: bytes, names: Sequence[str] = ()) -> str:
    folder = kit.folder()
    for number, content in enumerate(parts):
        Path(folder, names[number] if names else f"part-{number}").write_bytes(content)
    return kit.named(str(folder), f"<parts of {[len(content) for content in parts]} bytes>")


def ids(kit: Kit, batch: Any) -> list[int]:
    """The feature ``id`` of each record of a reader's batch."""
    decoder = kit.nn.OFRecordRawDecoder("id", shape=(), dtype=kit.flow.int64)
    return kit.host(decoder(batch)).tolist()
