"""OFRecordRawDecoder and OFRecordBytesDecoder, through which a reader's records are seen."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.harness import part_files
from conformance.harness.kit import Kit
from conformance.harness.part_files import (
    KINDS,
    VARINT,
    entry,
    feature,
    field,
    framed,
    packed,
    unpacked,
)
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal

raw = Chapter("raw-decoder", ["OFRecordRawDecoder"])
strings = Chapter("bytes-decoder", ["OFRecordBytesDecoder"])
encodings = Chapter("reader", ["OFRecordReader"])

DTYPES = ("float32", "float64", "int8", "uint8", "int32", "int64")


def batch_of(kit: Kit, *payloads: bytes) -> Any:
    folder = part_files.write_parts(kit, b"".join(map(framed, payloads)))
    batch = kit.construct(kit.nn.OFRecordReader, folder, batch_size=len(payloads))()
    return kit.named(batch, f"<records {' '.join(payload.hex()[:80] for payload in payloads)}>")


def decoded(kit: Kit, features: list[bytes], shape: Any, dtype: str, **options: Any) -> Any:
    """The raw decoder's output for records that each hold one of `features`, named "value"."""
    batch = batch_of(
        kit, *(entry("other", feature("int32", [9])) + entry("value", f) for f in features)
    )
    decoder = kit.construct(
        kit.nn.OFRecordRawDecoder, "value", shape, getattr(kit.flow, dtype), **options
    )
    return kit.run(decoder, batch)


ONE_TWO = feature("int32", [1, 2])
UNKNOWN = (
    field(9, part_files.varint(300), VARINT)
    + field(10, b"skip")
    + field(11, bytes(8), 1)
    + field(12, bytes(4), 5)
)


@encodings(
    "encodings",
    "forward",
    cases={
        "unpacked-ints": params(
            payload=entry("x", field(KINDS["int32"], unpacked("int32", [1, 2])))
        ),
        "unpacked-floats": params(
            payload=entry("x", field(KINDS["float"], unpacked("float", [1, 2])))
        ),
        "unpacked-doubles": params(
            payload=entry("x", field(KINDS["double"], unpacked("double", [1, 2])))
        ),
        "two-packed-runs": params(
            payload=entry("x", field(KINDS["int64"], packed("int64", [1]) + packed("int64", [2])))
        ),
        "value-before-key": params(payload=field(1, field(2, ONE_TWO) + field(1, b"x"))),
        "unknown-fields": params(
            payload=UNKNOWN
            + entry("x", UNKNOWN + field(KINDS["int32"], UNKNOWN + packed("int32", [1, 2])))
        ),
        "unknown-field-in-entry": params(
            payload=field(1, field(1, b"x") + UNKNOWN + field(2, ONE_TWO))
        ),
        "repeated-key": params(payload=entry("x", feature("int32", [7])) + entry("x", ONE_TWO)),
        "repeated-kind": params(payload=entry("x", feature("int32", [1]) + feature("int32", [2]))),
        "two-kinds": params(payload=entry("x", feature("float", [7]) + ONE_TWO)),
        "similar-names": params(
            payload=entry("xx", feature("int32", [7])) + entry("x", ONE_TWO) + entry("", b"")
        ),
        "unusual-name": params(payload=entry("class/标签", ONE_TWO), name="class/标签"),
    },
)
def any_encoding(kit: Kit, payload: bytes, name: str = "x") -> None:
    """A record may use any legal protobuf encoding: unpacked lists, several runs, any field order
    and unknown fields. Of equal keys and of different list kinds the last wins, and a repeated
    kind is joined."""
    decoder = kit.nn.OFRecordRawDecoder(name, (2,), kit.flow.int32)
    kit.expect(kit.run(decoder, batch_of(kit, payload)), [[1, 2]], "int32", kit.record_device)


@encodings("unpacked-then-packed", "forward")
def unpacked_then_packed(kit: Kit) -> None:
    """In one list, unpacked values and a packed run after them are joined."""
    mixed = field(KINDS["float"], unpacked("float", [1]) + packed("float", [2, 3]))
    kit.expect(decoded(kit, [mixed], (3,), "float32"), [[1, 2, 3]], device=kit.record_device)


@raw("shape", "forward")
def shape(kit: Kit) -> None:
    """The output is (N, *shape), on the reader's device, filled row by row. The shape () gives
    (N,)."""
    rows = kit.normal((3, 6))
    features = [feature("float", row) for row in rows]
    for given_shape in ((6,), (2, 3), [3, 1, 2]):
        y = decoded(kit, features, given_shape, "float32")
        kit.expect(y, rows.reshape(3, *given_shape), device=kit.record_device)
    kit.expect(
        decoded(kit, [feature("float", [1.5])] * 2, (), "float32"),
        [1.5, 1.5],
        device=kit.record_device,
    )
    kit.expect(
        decoded(kit, [feature("float", [])], (0,), "float32"), [[]], device=kit.record_device
    )


@raw("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """The arguments blob_name, shape, dtype, dim1_varying_length=False and truncate=False are kept
    as attributes of their names."""
    names = ("blob_name", "shape", "dtype", "dim1_varying_length", "truncate")
    required = ["x", (2,), kit.flow.int32]
    for rest, due in [
        ([], [False, False]),
        ([True], [True, False]),
        ([False, True], [False, True]),
    ]:
        module = kit.make(*required, *rest)
        equal([getattr(module, name) for name in names], required + due)


@raw("conversion", "forward", cases={dtype: params(dtype=dtype) for dtype in DTYPES})
def conversion(kit: Kit, dtype: str) -> None:
    """Any list converts to any of six dtypes as in C: floats lose their fraction, and integers
    wrap. The kind of list may vary between records."""
    low = 0.75 if dtype == "uint8" else -2.75
    lists = {
        "float": np.array([low, 0.5, 100.25], np.float32),
        "double": np.array([low, 0.1, 126.9]),
        "int32": np.array([-1, 300, -(2**31)], np.int32),
        "int64": np.array([-129, 2**40 + 7, 2**63 - 1]),
    }
    y = decoded(
        kit, [feature(kind, values.tolist()) for kind, values in lists.items()], (3,), dtype
    )
    kit.expect(
        y, np.stack([values.astype(dtype) for values in lists.values()]), dtype, kit.record_device
    )


@raw("bytes", "forward")
def signed_bytes(kit: Kit) -> None:
    """Each byte of a bytes feature is one signed element."""
    for dtype, last in (("float32", -1), ("int32", -1), ("uint8", 255)):
        y = decoded(kit, [feature("bytes", [b"\x00\x7f\x01\xff"])], (4,), dtype)
        kit.expect(y, [[0, 127, 1, last]], dtype, kit.record_device)


@raw(
    "truncate",
    "forward",
    cases={name: params(**{name: True}) for name in ("truncate", "auto_zero_padding")},
)
def truncate(kit: Kit, **options: Any) -> None:
    """truncate, or its old name auto_zero_padding, cuts a long list and pads a short one with 0."""
    features = [feature("int32", values) for values in ([1, 2, 3, 4], [5], [], [6, 7, 8])]
    y = decoded(kit, features, (3,), "int32", **options)
    kit.expect(y, [[1, 2, 3], [5, 0, 0], [0, 0, 0], [6, 7, 8]], "int32", kit.record_device)


@raw("bytes-length", "forward")
def bytes_length(kit: Kit) -> None:
    """A bytes feature of the wrong length is a ValueError, or with truncate is cut or padded."""
    features = [feature("bytes", [b"\x01\x02\x03"]), feature("bytes", [b"\x04"])]
    for wrong in features:
        with kit.raises(ValueError):
            decoded(kit, [wrong], (2,), "int8")
    kit.expect(
        decoded(kit, features, (2,), "int8", truncate=True),
        [[1, 2], [4, 0]],
        "int8",
        kit.record_device,
    )


@raw("varying-length", "forward")
def varying_length(kit: Kit) -> None:
    """dim1_varying_length does not excuse a wrong count: without truncate it is a ValueError."""
    y = decoded(kit, [ONE_TWO], (2,), "int32", dim1_varying_length=True)
    kit.expect(y, [[1, 2]], "int32", kit.record_device)
    with kit.raises(ValueError):
        decoded(kit, [ONE_TWO], (3,), "int32", dim1_varying_length=True)


@raw(
    "bad-feature",
    "forward",
    cases={
        "absent": params(payload=entry("other", ONE_TWO)),
        "wrong-count": params(payload=entry("label", feature("int32", [1]))),
        "no-list": params(payload=entry("label", b"")),
        "two-strings": params(payload=entry("label", feature("bytes", [b"a", b"b"]))),
        "negative-shape": params(payload=entry("label", ONE_TWO), shape=(-1,)),
    },
)
def bad_feature(kit: Kit, payload: bytes, shape: Any = (2,)) -> None:
    """A feature that is absent, has no list, the wrong count or two strings, and a negative shape,
    are errors that name the feature."""
    batch = batch_of(kit, payload)
    with kit.raises(Exception, naming=("label",)):
        kit.run(kit.make("label", shape, kit.flow.int32), batch)


@raw("bad-arguments", "forward")
def bad_arguments(kit: Kit) -> None:
    """A bare int as the shape is a TypeError. float16, and input that is not a reader's batch, are
    RuntimeErrors."""
    with kit.raises(TypeError):
        decoded(kit, [ONE_TWO], 2, "int32")
    with kit.raises(RuntimeError):
        decoded(kit, [ONE_TWO], (2,), "float16")
    with kit.raises(RuntimeError):
        kit.run(kit.make("value", (2,), kit.flow.int32), kit.input([1, 2], device="cpu"))


def decoded_strings(kit: Kit, *blobs: bytes) -> None:
    batch = batch_of(kit, *(entry("blob", feature("bytes", [blob])) for blob in blobs))
    buffer = kit.run(kit.make("blob"), batch)
    equal((tuple(buffer.shape), buffer.dtype), ((len(blobs),), kit.flow.tensor_buffer))
    due = [("uint8", (len(blob),), blob) for blob in blobs]
    equal([(array.dtype.name, array.shape, array.tobytes()) for array in buffer.numpy()], due)


@strings("values", "forward")
def string_values(kit: Kit) -> None:
    """The output is a tensor buffer of shape (N,), whose numpy() is a list of 1-D uint8 arrays."""
    decoded_strings(kit, b"\x00ab\xff", b"c", bytes(range(256)))


@strings("empty-string", "forward")
def empty_string(kit: Kit) -> None:
    """An empty string gives an empty array."""
    decoded_strings(kit, b"a", b"")


@strings(
    "bad-feature",
    "forward",
    cases={
        "absent": params(payload=entry("other", ONE_TWO)),
        "numbers": params(payload=entry("blob", ONE_TWO)),
        "one-number": params(payload=entry("blob", feature("int32", [1]))),
        "two-strings": params(payload=entry("blob", feature("bytes", [b"a", b"b"]))),
    },
)
def bad_string(kit: Kit, payload: bytes) -> None:
    """A feature that is absent or is not exactly one string is an error that names it."""
    batch = batch_of(kit, payload)
    with kit.raises(Exception, naming=("blob",)):
        kit.run(kit.make("blob"), batch)
