"""The writer, and what the reference's reader promises beyond what a backend is held to."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import spec_ref as flow
from conformance.harness.part_files import entry, feature, framed, numbered


def ids(batch):
    return flow.nn.OFRecordRawDecoder("id", (), flow.int64)(batch).tolist()


@pytest.mark.parametrize(
    ("value", "kind", "items"),
    [
        (7, "int64", [7]),
        ([-1, 2**40], "int64", [-1, 2**40]),
        (np.uint8([[1, 2], [3, 255]]), "int32", [1, 2, 3, 255]),
        (np.uint32([2**31]), "int64", [2**31]),
        (True, "int32", [1]),
        ((0.5, 2), "float", [0.5, 2]),
        (np.float64(0.1), "double", [0.1]),
        (flow.tensor([1.5]), "float", [1.5]),
        (b"\x00\xff", "bytes", [b"\x00\xff"]),
        (["é", b""], "bytes", ["é".encode(), b""]),
    ],
)
def test_the_writer_gives_the_bytes_of_the_format(tmp_path, value, kind, items):
    with flow.OFRecordWriter(tmp_path / "new" / "part-0") as writer:
        writer.write({"x": value})
    assert (tmp_path / "new" / "part-0").read_bytes() == framed(entry("x", feature(kind, items)))


@pytest.mark.parametrize(
    ("record", "error", "says"),
    [
        ({}, ValueError, "at least one feature"),
        ([1], TypeError, "maps names to values"),
        ({"x": None}, TypeError, "'x' must be"),
        ({"x": [[1], [2, 3]]}, ValueError, "rectangular"),
        ({"x": 2**63}, ValueError, "does not fit int64"),
        ({"x": [1, "a"]}, TypeError, "'x' must be"),
    ],
)
def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path, record, error, says):
    path = tmp_path / "part-0"
    path.write_bytes(numbered([1]))
    with pytest.raises(error, match=says), flow.OFRecordWriter(path) as writer:
        writer.write({"id": 2})
        writer.write(record)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], numbered([1]))


@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_does_not_grow_with_the_data(tmp_path, shuffle):
    record = framed(entry("blob", feature("bytes", [bytes(50_000)])))
    (tmp_path / "part-0").write_bytes(record * 400)
    reader = flow.nn.OFRecordReader(tmp_path, 4, random_shuffle=shuffle, shuffle_buffer_size=8)
    decode = flow.nn.OFRecordBytesDecoder("blob")
    tracemalloc.start()
    try:
        total = sum(len(blob) for _ in range(150) for blob in decode(reader()).numpy())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert total == 600 * 50_000
    assert peak < 40 * len(record)


def test_after_a_repair_no_record_is_lost(tmp_path):
    (tmp_path / "part-0").write_bytes(numbered(range(5))[:-1])
    reader = flow.nn.OFRecordReader(tmp_path, 3)
    assert ids(reader()) == [0, 1, 2]
    for _ in range(2):
        with pytest.raises(ValueError, match=f"byte offset {len(numbered(range(4)))}"):
            reader()
    (tmp_path / "part-0").write_bytes(numbered(range(6)))
    assert ids(reader()) == [3, 4, 5]


def test_a_shuffle_delivers_the_good_records_before_the_damage(tmp_path):
    (tmp_path / "part-0").write_bytes(numbered(range(7))[:-1])
    reader = flow.nn.OFRecordReader(tmp_path, 6, random_shuffle=True)
    assert sorted(ids(reader())) == list(range(6))
    with pytest.raises(ValueError, match="cut short"):
        reader()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
def test_a_copy_goes_on_from_the_same_place(tmp_path, duplicate):
    for part in range(3):
        (tmp_path / f"part-{part}").write_bytes(numbered(range(10 * part, 10 * part + 4)))
    options = {"random_shuffle": True, "shuffle_buffer_size": 5, "shuffle_after_epoch": True}
    reader = flow.nn.OFRecordReader(tmp_path, 7, 3, **options)
    reader()
    other = duplicate(reader)
    assert [ids(other()) for _ in range(5)] == [ids(reader()) for _ in range(5)]
