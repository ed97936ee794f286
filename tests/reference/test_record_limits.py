"""What passes a limit of the data modules is refused by name, before it takes memory or time."""

import struct
import tracemalloc

import pytest

import spec_ref as flow
from conformance.harness.part_files import entry, feature, field, framed, numbered

DEVICES = ["cpu", pytest.param("numba", marks=pytest.mark.numba)]


def refusal(call, error=ValueError):
    tracemalloc.start()
    try:
        with pytest.raises(error) as raised:
            call()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**20
    return str(raised.value)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("batch_size", 2**22),
        ("shuffle_buffer_size", 2**23),
        ("data_part_num", 2**20),
        ("part_name_suffix_length", 255),
    ],
)
def test_the_readers_arguments(tmp_path, device, name, most):
    def reader(value):
        return flow.nn.OFRecordReader(tmp_path, random_shuffle=True, device=device, **{name: value})

    with pytest.raises(FileNotFoundError):  # This loads the device.
        reader(1)()
    assert refusal(reader(most + 1)).startswith(f"{name} is {most + 1:,}")
    assert refusal(reader(10**40)).startswith(f"{name} is past the limit of {most:,}")
    assert "part-0" in refusal(reader(most), OSError)


def test_a_missing_part_among_a_million_is_found_before_the_rest_are_named(tmp_path):
    (tmp_path / "part-0").write_bytes(numbered([0]))
    reader = flow.nn.OFRecordReader(tmp_path, 1, 10**6, shuffle_after_epoch=True)
    assert "part-1'" in refusal(reader, FileNotFoundError)


def test_the_flips_in_a_batch():
    assert refusal(flow.nn.CoinFlip(2**24 + 1)).startswith("batch_size is 16,777,217 flips")


def test_the_attempts_at_a_crop(tmp_path):
    (tmp_path / "part-0").write_bytes(numbered([0]))
    batch = flow.nn.OFRecordReader(tmp_path, 0)()
    decoder = flow.nn.OFRecordImageDecoderRandomCrop("x", num_attempts=10_001)
    assert refusal(lambda: decoder(batch)).startswith("num_attempts is 10,001")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("truncate", [False, True])
@pytest.mark.parametrize(
    ("shape", "what"),
    [
        ((2**27 + 1,), "record"),
        ((10**9,) * 3, "record"),
        ((0, 10**30), "record"),
        ((2**26,), "batch"),
    ],
)
def test_a_decoders_shape(tmp_path, device, truncate, shape, what):
    (tmp_path / "part-0").write_bytes(numbered([0]))
    batch = flow.nn.OFRecordReader(tmp_path, 9, device=device)()
    decoder = flow.nn.OFRecordRawDecoder("id", shape, flow.int64, truncate=truncate)
    assert refusal(lambda: decoder(batch)).startswith(f"the shape of 'id': a decoded {what} is")


@pytest.mark.parametrize("device", DEVICES)
def test_a_mistaken_shape_under_the_limits_takes_no_memory(tmp_path, device):
    (tmp_path / "part-0").write_bytes(numbered([0]))
    batch = flow.nn.OFRecordReader(tmp_path, 4, device=device)()
    decoder = flow.nn.OFRecordRawDecoder("id", (2**27,), flow.int64)
    assert "has 1 values" in refusal(lambda: decoder(batch))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("length", "says"), [(2**26, "not an OFRecord message"), (2**31, "past the limit")]
)
def test_a_damaged_length_that_the_part_could_hold(tmp_path, device, length, says):
    with (tmp_path / "part-0").open("wb") as file:
        file.write(numbered([0]) + struct.pack("<q", length) + numbered(range(1, 9))[8:])
        file.truncate(length + 1000)
    reader = flow.nn.OFRecordReader(tmp_path, device=device)
    reader()
    message = refusal(reader)
    assert f"part-0, record at byte offset {len(numbered([0]))}" in message and says in message


@pytest.mark.parametrize("device", DEVICES)
def test_a_long_record_may_hold_fields_of_every_type(tmp_path, device):
    unknown = [(b"\xff\x01", 0), (bytes(8), 1), (b"", 3), (bytes(4), 5), (b"", 4)]
    fields = b"".join(field(300, content, wire) for content, wire in unknown)
    long = entry("x", feature("bytes", [b"a" * 5_000_000]))
    (tmp_path / "part-0").write_bytes(framed(fields + long + fields))
    batch = flow.nn.OFRecordReader(tmp_path, device=device)()
    assert flow.nn.OFRecordBytesDecoder("x")(batch).numpy()[0].tobytes() == b"a" * 5_000_000
