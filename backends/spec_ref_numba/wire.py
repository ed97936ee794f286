"""Protobuf's wire format for OFRecord, compiled. Every read is checked against an end.

Positions are byte offsets from a pointer, and BAD stands for one in a malformed message.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import types

from spec_ref.kernels.record_format import MAX_PAYLOAD
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.simd import pointer, unaligned

BAD = -1
VARINT, FIXED64, DELIMITED, GROUP, END_GROUP, FIXED32 = range(6)
NO_LIST, BYTES, FLOATS, DOUBLES, INT32S, INT64S = range(6)
HEADER = 8
# Protobuf's limit on messages and groups within one another.
DEEPEST = 100

_float32_at, _float64_at, _int64_at = map(unaligned, (types.float32, types.float64, types.int64))


@part
def _varint(data: Any, at: int, end: int, most_bytes: int) -> tuple[int, int]:
    value: Any = 0
    for k in range(min(most_bytes, end - at)):
        byte = np.int64(data[at + k])
        value |= (byte & 0x7F) << (7 * k)
        if byte < 0x80:
            return value, at + k + 1
    return 0, BAD


@part
def _token(data: Any, at: int, end: int) -> tuple[int, int, int, int]:
    """A field's number, its wire type, and where its content begins and stops."""
    tag, begin = _varint(data, at, end, 5)
    wire, stop = tag & 7, BAD
    if begin != BAD and tag < 2**32:
        if wire == DELIMITED:
            length, begin = _varint(data, begin, end, 5)
            stop = BAD if begin == BAD else begin + length
        elif wire == VARINT:
            stop = _varint(data, begin, end, 10)[1]
        elif wire <= FIXED32:
            stop = begin + (8 if wire == FIXED64 else 4 if wire == FIXED32 else 0)
    return tag >> 3, wire, begin, stop if stop <= end else BAD


@kernel
def _group_end(data: Any, at: int, end: int, number: int, depth: int) -> int:
    open_groups, count = np.empty(DEEPEST + 1, np.int64), 1
    open_groups[0] = number
    while count:
        number, wire, _, at = _token(data, at, end)
        if at == BAD or number == 0 or depth + count > DEEPEST:
            return BAD
        if wire == GROUP:
            open_groups[count], count = number, count + 1
        elif wire == END_GROUP:
            count -= 1
            if open_groups[count] != number:
                return BAD
    return at


@part
def _field(data: Any, at: int, end: int, depth: int) -> tuple[int, int, int, int]:
    """As `_token`, but a group is one field."""
    number, wire, begin, stop = _token(data, at, end)
    if number == 0 or wire == END_GROUP:
        stop = BAD
    elif wire == GROUP and stop != BAD:
        stop = _group_end(data, begin, end, number, depth)
    return number, wire, begin, stop


@part
def _list_is_valid(data: Any, at: int, end: int, kind: int) -> bool:
    while 0 <= at < end:
        number, wire, begin, at = _field(data, at, end, 3)
        if at == BAD or number != 1 or wire != DELIMITED or kind == BYTES:
            continue
        if kind in (FLOATS, DOUBLES):
            if (at - begin) % (4 if kind == FLOATS else 8):
                return False
            continue
        unfinished = longest = 0
        for place in range(begin, at):
            unfinished = (unfinished + 1) * (data[place] >> 7)
            longest = max(longest, unfinished)
        if unfinished or longest >= 10:
            return False
    return at == end


@part
def _feature_is_valid(data: Any, at: int, end: int) -> bool:
    while 0 <= at < end:
        kind, wire, begin, at = _field(data, at, end, 2)
        is_list = at != BAD and wire == DELIMITED and kind <= INT64S
        if is_list and not _list_is_valid(data, begin, at, kind):
            return False
    return at == end


@part
def _record_is_valid(data: Any, at: int, end: int) -> bool:
    while 0 <= at < end:
        number, wire, inner, at = _field(data, at, end, 0)
        if at == BAD or number != 1 or wire != DELIMITED:
            continue
        while inner < at:
            number, wire, begin, inner = _field(data, inner, at, 1)
            if inner == BAD:
                return False
            if number == 2 and wire == DELIMITED and not _feature_is_valid(data, begin, inner):
                return False
    return at == end


@kernel
def scan(window: Any, spans: Any) -> int:
    """Fill `spans` with the bounds of the sound records at the start, and return their number."""
    data, at = pointer(window), 0
    for count in range(len(spans)):
        if len(window) - at < HEADER:
            return count
        length, at = _int64_at(data, at), at + HEADER
        if not 0 < length <= min(len(window) - at, MAX_PAYLOAD):
            return count
        if not _record_is_valid(data, at, at + length):
            return count
        spans[count, 0], spans[count, 1] = at, at + length
        at += length
    return len(spans)


@part
def _entry_named(data: Any, at: int, end: int, name: Any) -> tuple[int, int]:
    """The bounds of the record's last entry with this key, or an empty range."""
    found = 0, 0
    while 0 <= at < end:
        number, wire, first, at = _field(data, at, end, 0)
        if at == BAD or number != 1 or wire != DELIMITED:
            continue
        inner, key, key_end = first, 0, 0
        while 0 <= inner < at:
            number, wire, begin, inner = _field(data, inner, at, 1)
            if inner != BAD and number == 1 and wire == DELIMITED:
                key, key_end = begin, inner
        if key_end - key == len(name):
            differences = 0
            for k in range(len(name)):
                differences |= data[key + k] ^ name[k]
            found = found if differences else (first, at)
    return found


@part
def _store_real(row: Any, place: int, value: float, floating: bool) -> None:
    if floating:
        row[place] = value
    else:
        # What x86 gives for a float that fits no integer; to LLVM that cast is undefined.
        row[place] = np.int64(value) if abs(value) < 2.0**63 else np.int64(-(2**63))


@part
def _numbers(
    data: Any, at: int, end: int, kind: int, row: Any, count: int, room: int, floating: bool
) -> int:
    """Append a packed run, or one unpacked value. Those beyond `room` are only counted."""
    if kind in (FLOATS, DOUBLES):
        width = 4 if kind == FLOATS else 8
        for k in range(min((end - at) // width, room - count)):
            value = _float32_at(data, at + 4 * k) if width == 4 else _float64_at(data, at + 8 * k)
            _store_real(row, count + k, value, floating)
        return count + (end - at) // width
    while 0 <= at < end:
        integer, at = _varint(data, at, end, 10)
        if count < room:
            row[count] = np.int64(np.int32(integer)) if kind == INT32S else integer
        count += 1
    return count


@part
def _feature(
    data: Any, at: int, end: int, row: Any, room: int, floating: bool
) -> tuple[int, int, int, int]:
    """An entry's kind of list, its length, and its last string's bounds. Numbers go in `row`."""
    kind, count, string, string_end = NO_LIST, 0, 0, 0
    while 0 <= at < end:
        number, wire, lists, at = _field(data, at, end, 1)
        while number == 2 and wire == DELIMITED and 0 <= lists < at:
            new_kind, list_wire, values, lists = _field(data, lists, at, 2)
            if list_wire != DELIMITED or new_kind > INT64S:
                continue
            # Lists of one kind are joined, and another kind starts afresh.
            kind, count = new_kind, count if new_kind == kind else 0
            unpacked = FIXED32 if kind == FLOATS else FIXED64 if kind == DOUBLES else VARINT
            while 0 <= values < lists:
                field, value_wire, begin, values = _field(data, values, lists, 3)
                if field != 1 or values == BAD:
                    continue
                if kind == BYTES:
                    if value_wire == DELIMITED:
                        count, string, string_end = count + 1, begin, values
                elif value_wire in (DELIMITED, unpacked):
                    count = _numbers(data, begin, values, kind, row, count, room, floating)
    return kind, count, string, string_end


@kernel
def decode_raw(
    records: Any, spans: Any, name: Any, rows: Any, floating: bool, truncate: bool
) -> int:
    """Fill `rows`, and return how many were filled before a record that does not fit."""
    data, room = pointer(records), rows.shape[1]
    for n in range(len(spans)):
        row = rows[n]
        begin, end = _entry_named(data, spans[n, 0], spans[n, 1], name)
        kind, count, string, string_end = _feature(data, begin, end, pointer(row), room, floating)
        if kind == NO_LIST or (kind == BYTES and count != 1):
            return n
        if kind == BYTES:
            count = string_end - string
            for k in range(min(count, room)):
                row[k] = np.int8(data[string + k])
        if count != room and not truncate:
            return n
        for k in range(count, room):
            row[k] = 0
    return len(spans)


@kernel
def find_strings(records: Any, spans: Any, name: Any, strings: Any) -> int:
    """Fill in each string's bounds, and return how many come before a record without one."""
    data = pointer(records)
    for n in range(len(spans)):
        begin, end = _entry_named(data, spans[n, 0], spans[n, 1], name)
        kind, count, strings[n, 0], strings[n, 1] = _feature(
            data, begin, end, pointer(strings), 0, False
        )
        if kind != BYTES or count != 1:
            return n
    return len(spans)
