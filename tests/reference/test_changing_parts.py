"""A part that is cut short or rewritten while it is being read."""

import pytest

import spec_ref as flow
from conformance.harness.part_files import entry, feature, framed, numbered
from spec_ref.kernels.record_stream import PartCycle
from tests.running import run_python

DEVICES = ["cpu", pytest.param("numba", marks=pytest.mark.numba)]


def filled(byte, size, records):
    return framed(entry("x", feature("bytes", [byte * size]))) * records


def strings(batch):
    return [row.tobytes() for row in flow.nn.OFRecordBytesDecoder("x")(batch).numpy()]


def after_each_read(monkeypatch, action):
    """Call `action` between any two reads of a part's file object."""

    class Watched:
        def __init__(self, file):
            self.file = file

        def __getattr__(self, name):
            found = getattr(self.file, name)
            if name not in ("read", "readinto"):
                return found
            return lambda argument: (found(argument), action())[0]

    advance = PartCycle.advance
    monkeypatch.setattr(
        PartCycle, "advance", lambda self, read: advance(self, lambda file: read(Watched(file)))
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_part_cut_behind_the_reader_is_not_taken_for_its_end(tmp_path, device):
    (tmp_path / "part-0").write_bytes(numbered(range(9)))
    reader = flow.nn.OFRecordReader(tmp_path, 3, device=device)
    reader()
    (tmp_path / "part-0").write_bytes(numbered([0]))
    with pytest.raises(ValueError, match=r"part-0, record at byte offset \d+: .* cut short"):
        reader()
    (tmp_path / "part-0").write_bytes(numbered(range(9)))
    assert flow.nn.OFRecordRawDecoder("id", (), flow.int64)(reader()).tolist() == [3, 4, 5]


@pytest.mark.parametrize("device", DEVICES)
def test_a_record_is_never_part_old_and_part_new(tmp_path, monkeypatch, device):
    path, letters = tmp_path / "part-0", iter(range(1, 256))
    path.write_bytes(filled(b"\0", 300_000, 2))
    after_each_read(
        monkeypatch, lambda: path.write_bytes(filled(bytes([next(letters)]), 300_000, 2))
    )
    with pytest.raises(ValueError, match="rewritten while it was read"):
        flow.nn.OFRecordReader(tmp_path, 2, device=device)()


@pytest.mark.parametrize("device", DEVICES)
def test_a_part_may_grow_while_it_is_read(tmp_path, monkeypatch, device):
    with (tmp_path / "part-0").open("wb", buffering=0) as file:
        file.write(filled(b"a", 10_000, 4))
        after_each_read(monkeypatch, lambda: file.write(filled(b"b", 10_000, 1)))
        batch = flow.nn.OFRecordReader(tmp_path, 6, device=device)()
    assert strings(batch) == [b"a" * 10_000] * 4 + [b"b" * 10_000] * 2


@pytest.mark.numba
def test_a_part_emptied_at_any_step_of_a_read_does_not_end_the_process(tmp_path):
    (tmp_path / "sound").write_bytes(filled(b"a", 1_000_000, 6))
    printed = run_python(f"""
import itertools, os, shutil, spec_ref as flow
from spec_ref_numba import launch, wire
os.chdir({str(tmp_path)!r})

def emptying(function):
    def call(*arguments):
        if next(steps) == fatal:
            os.truncate("part-0", 0)
        return function(*arguments)
    return call

wire.scan, launch.run = emptying(wire.scan), emptying(launch.run)
for step in range(3):
    shutil.copy("sound", "part-0")
    reader, steps, fatal = flow.nn.OFRecordReader(".", 3, device="numba"), itertools.count(), -1
    reader()
    steps, fatal = itertools.count(), step
    try:
        batch = reader()
    except ValueError as error:
        assert "part-0" in str(error)
        print("raised")
        shutil.copy("sound", "part-0")
        batch = reader()
    os.truncate("part-0", 0)
    rows = flow.nn.OFRecordBytesDecoder("x")(batch).numpy()
    assert [row.tobytes() for row in rows] == [b"a" * 1_000_000] * 3
""")
    assert printed.split() == ["raised"] * 2


@pytest.mark.numba
def test_records_far_from_the_last_batchs_size_are_read_whole(tmp_path):
    sizes = [1, 2, 3, 3_000_000, 5, 2_500_001, 70_000, 0, 9, 5_000_000, 11]
    due = [bytes([n]) * size for n, size in enumerate(sizes)]
    (tmp_path / "part-0").write_bytes(b"".join(filled(string, 1, 1) for string in due))
    reader = flow.nn.OFRecordReader(tmp_path, 3, device="numba")
    batches = [reader() for _ in sizes]
    assert [string for batch in batches for string in strings(batch)] == due * 3
