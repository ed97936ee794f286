"""The OFRecord format: each record is an 8-byte little-endian length, then a protobuf message."""

from __future__ import annotations

import os
import struct
from typing import Any, BinaryIO

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

LENGTH = struct.Struct("<q")
MAX_PAYLOAD = 2**31 - 1
"""Protobuf's own limit on a message."""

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
            raise ValueError(
                f"{origin}: its {len(payload)} bytes are not an OFRecord message; "
                "the file is damaged or in another format, such as TFRecord"
            ) from None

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
    header = file.read(LENGTH.size)
    if not header:
        return None
    origin = location(file.name, offset)
    if len(header) < LENGTH.size:
        raise ValueError(f"{origin}: the file ends {len(header)} bytes into the 8-byte length")
    (length,) = LENGTH.unpack(header)
    remaining = os.fstat(file.fileno()).st_size - file.tell()
    if not 0 < length <= min(remaining, MAX_PAYLOAD):
        raise ValueError(
            f"{origin}: its length is given as {length}, and {remaining} bytes remain; "
            "the file is cut short, damaged or not an OFRecord file"
        )
    return Record(file.read(length), origin)
