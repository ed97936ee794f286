"""The OFRecord format: each record is an 8-byte little-endian length, then a protobuf message."""

from __future__ import annotations

import os
import struct
from typing import Any, BinaryIO

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from spec_ref.limits import Limit

LENGTH = struct.Struct("<q")
MAX_PAYLOAD = 2**31 - 1
"""Protobuf's own limit on a message."""
RECORD_BYTES = Limit("a record's length", MAX_PAYLOAD, "bytes")
# A longer record is probed before it is read, so that a damaged length costs little memory.
LONG_RECORD = 4 * 2**20
FIELDS_PROBED = 10_000

NUMERIC_LISTS: dict[str, np.dtype] = {
    "float_list": np.dtype(np.float32),
    "double_list": np.dtype(np.float64),
    "int32_list": np.dtype(np.int32),
    "int64_list": np.dtype(np.int64),
}


def _build_message_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    schema = descriptor_pb2.FileDescriptorProto(name="ofrecord.proto", syntax="proto2")

    feature = schema.message_type.add(name="Feature")
    feature.oneof_decl.add(name="kind")
    for number, kind in enumerate(["bytes", "float", "double", "int32", "int64"], start=1):
        values = schema.message_type.add(name=f"{kind.title()}List")
        value_type = getattr(field, f"TYPE_{kind.upper()}")
        value = values.field.add(name="value", number=1, label=many, type=value_type)
        if kind != "bytes":
            value.options.packed = True
        feature.field.add(
            name=f"{kind}_list", number=number, label=one, type_name=values.name, oneof_index=0
        )

    # The map is spelt out as its entries, because Python's protobuf drops a whole map entry that
    # holds an unknown field, where the format asks to skip only that field.
    entry = schema.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, label=one, type=field.TYPE_BYTES)
    entry.field.add(name="value", number=2, label=one, type_name="Feature")
    record = schema.message_type.add(name="OFRecord")
    record.field.add(name="entries", number=1, label=many, type_name="Entry")

    # A private pool cannot clash with a real OneFlow in the same process.
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(schema.SerializeToString())
    descriptor = pool.FindMessageTypeByName("OFRecord")
    if hasattr(message_factory, "GetMessageClass"):
        return message_factory.GetMessageClass(descriptor)
    old_factory: Any = message_factory.MessageFactory(pool)  # protobuf before 4.22
    return old_factory.GetPrototype(descriptor)


RecordMessage = _build_message_class()


def location(path: str, offset: int) -> str:
    return f"{path}, record at byte offset {offset}"


class Record:
    """One parsed record, which remembers where it came from."""

    __slots__ = ("_message", "origin")

    def __init__(self, payload: bytes, origin: str) -> None:
        self.origin = origin
        try:
            self._message = RecordMessage.FromString(payload)
        except DecodeError:
            raise _not_a_message(origin, len(payload)) from None

    def __reduce__(self) -> tuple[type[Record], tuple[bytes, str]]:
        return Record, (self.payload(), self.origin)

    def payload(self) -> bytes:
        return self._message.SerializeToString()

    def feature(self, name: str) -> np.ndarray | list[bytes]:
        """A numeric list as an array, or a bytes list as its strings."""
        key, entries = name.encode(), self._message.entries
        feature = next((entry.value for entry in reversed(entries) if entry.key == key), None)
        if feature is None:
            present = sorted({entry.key.decode(errors="replace") for entry in entries})
            raise self.error(name, f"is absent; the record has {present}")
        kind = feature.WhichOneof("kind")
        if kind is None:
            raise self.error(name, "holds no list")
        if kind == "bytes_list":
            return list(feature.bytes_list.value)
        return np.array(getattr(feature, kind).value, dtype=NUMERIC_LISTS[kind])

    def error(self, name: str, problem: str) -> ValueError:
        return ValueError(f"{self.origin}: feature {name!r} {problem}")


def read_record(file: BinaryIO) -> Record | None:
    """The record at the file's position, or None at its end."""
    offset = file.tell()
    length = read_length(file)
    if length is None:
        return None
    payload = file.read(length)
    require_unchanged(file, offset, LENGTH.pack(length) + payload, LENGTH.size + length)
    return Record(payload, location(file.name, offset))


def read_length(file: BinaryIO) -> int | None:
    """The length of the record at the file's position, once it is safe to read so much."""
    offset = file.tell()
    header = file.read(LENGTH.size)
    size, origin = os.fstat(file.fileno()).st_size, location(file.name, offset)
    if size < offset:
        raise ValueError(f"{origin}: the file was cut short to {size} bytes while it was read")
    if not header:
        return None
    if len(header) < LENGTH.size:
        raise ValueError(f"{origin}: the file ends {len(header)} bytes into the 8-byte length")
    (length,) = LENGTH.unpack(header)
    remaining = size - file.tell()
    if not 0 < length <= remaining:
        raise ValueError(
            f"{origin}: its length is given as {length}, and {remaining} bytes remain; "
            "the file is cut short, damaged or not an OFRecord file"
        )
    RECORD_BYTES.check(length, origin)
    if length > LONG_RECORD:
        if not _fields_fit(file, file.tell() + length):
            raise _not_a_message(origin, length)
        file.seek(offset + LENGTH.size)
    return length


def require_unchanged(file: BinaryIO, offset: int, content: bytes, size: int) -> None:
    """Read again, since a file that is being rewritten can give some old bytes and some new."""
    file.seek(0, os.SEEK_END)  # This empties the file's buffer.
    file.seek(offset)
    if len(content) < size or file.read(size) != content:
        raise ValueError(
            f"{location(file.name, offset)}: the file was cut short or rewritten while it was read"
        )


def _fields_fit(file: BinaryIO, end: int) -> bool:
    """Step over a message's first fields without reading them. A wrong length soon shows."""
    for _ in range(FIELDS_PROBED):
        if file.tell() >= end:
            break
        number, wire_type = divmod(_read_varint(file), 8)
        if number == 0 or wire_type > 5:
            return False
        value = _read_varint(file) if wire_type in (0, 2) else 0
        skipped = {1: 8, 2: value, 5: 4}.get(wire_type, 0)
        if file.tell() + skipped > end:
            return False
        file.seek(skipped, os.SEEK_CUR)
    return True


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1), "little")
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _not_a_message(origin: str, length: int) -> ValueError:
    return ValueError(
        f"{origin}: its {length} bytes are not an OFRecord message; "
        "the file is damaged or in another format, such as TFRecord"
    )
