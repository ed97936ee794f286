import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import spec_ref as flow
from spec_ref.kernels.record_encoding import encode_record
from tests.reference.writing import names, room_for, run_python


def part_of(*numbers):
    return b"".join(encode_record({"n": number}) for number in numbers)


@pytest.mark.parametrize("size", [300, 100_000], ids=["buffered", "unbuffered"])
def test_a_caught_disk_error_does_not_publish_the_part(tmp_path, size):
    path = tmp_path / "part-0"
    path.write_bytes(part_of(1))
    writer = flow.OFRecordWriter(path)
    with pytest.raises(OSError) as first, room_for(1000):
        for _ in range(1000):
            writer.write({"data": bytes(size)})
    assert (first.value.errno, first.value.filename) == (errno.EFBIG, str(path))
    for going_on in (lambda: writer.write({"n": 2}), writer.close, writer.close):
        with pytest.raises(OSError, match="discarded after an earlier failure") as later:
            going_on()
        assert (later.value.errno, later.value.filename) == (errno.EFBIG, str(path))
    assert (names(tmp_path), path.read_bytes()) == (["part-0"], part_of(1))


def test_a_record_that_cannot_be_encoded_is_only_left_out(tmp_path):
    with flow.OFRecordWriter(tmp_path / "part-0") as writer:
        writer.write({"n": 1})
        with pytest.raises(TypeError):
            writer.write({"n": 2, "bad": None})
        writer.write({"n": 3})
    with pytest.raises(ValueError, match="closed"):
        writer.write({"n": 4})
    writer.close()
    assert (tmp_path / "part-0").read_bytes() == part_of(1, 3)


def test_a_dropped_writer_warns(tmp_path):
    with pytest.warns(RuntimeWarning, match="part-0 was not closed"):
        flow.OFRecordWriter(tmp_path / "part-0").write({"n": 1})
    assert not names(tmp_path)


def test_a_writer_that_is_open_at_exit_warns_once(tmp_path):
    program = """
import atexit, threading, time
writers = [flow.OFRecordWriter(f"{sys.argv[1]}/part-{n}") for n in range(3)]
threading.Thread(target=lambda held: time.sleep(999), args=[writers[1]], daemon=True).start()
atexit.register(writers[2].close)
"""
    errors = run_python(program, tmp_path).stderr
    assert [errors.count(f"part-{n} was not closed") for n in range(3)] == [1, 1, 0]


def test_a_close_waits_for_another_threads_close(tmp_path, monkeypatch):
    writer, is_syncing, may_go_on = (
        flow.OFRecordWriter(tmp_path / "part-0"),
        threading.Event(),
        threading.Event(),
    )
    monkeypatch.setattr(os, "fsync", lambda _: (is_syncing.set(), may_go_on.wait(0.2)))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: writer.write({"n": 1}), range(500)))
        first = pool.submit(writer.close)
        assert is_syncing.wait(60)
        writer.close()
        assert (tmp_path / "part-0").read_bytes() == part_of(1) * 500
        first.result()


def test_a_forked_process_leaves_its_parents_part_alone(tmp_path):
    program = """
def refused():
    try:
        writer.write({"n": 0})
    except RuntimeError as error:
        print(error)

with flow.OFRecordWriter(sys.argv[1]) as writer:
    for number, in_child in enumerate([int, writer.close, refused]):
        writer.write({"n": number})
        if not os.fork():
            in_child()
            sys.exit()
        assert os.wait()[1] == 0 and not os.path.exists(sys.argv[1])
"""
    result = run_python(program, tmp_path / "part-0")
    assert result.returncode == 0, result.stderr
    assert "belongs to the process that opened it" in result.stdout
    assert "not closed" not in result.stderr
    assert (tmp_path / "part-0").read_bytes() == part_of(0, 1, 2)
