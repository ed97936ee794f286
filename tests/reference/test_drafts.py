import errno
import os
import platform
import signal

import pytest

import spec_ref as flow
from spec_ref.drafts import drafted
from tests.reference.writing import names, room_for, run_python


def write(path, content=b"new"):
    with drafted(path) as file:
        file.write(content)


def test_a_killed_writers_drafts_are_removed_and_nothing_else(tmp_path):
    program = """
import pathlib, signal
from spec_ref.drafts import drafted
with drafted(pathlib.Path("%s/step-1")), drafted(pathlib.Path("%s/step-2")):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert run_python(program % (tmp_path, tmp_path)).returncode == -signal.SIGKILL
    assert len(names(tmp_path)) == 2
    of_the_first_release = ".step-2." + "a" * 32
    own = [".cache." + "a" * 32, ".step-2.backup"]
    for name in (of_the_first_release, *own):
        (tmp_path / name).touch()
    with drafted(tmp_path / "step-2") as live:
        live.write(b"live")
        write(tmp_path / "step-2")
    assert names(tmp_path) == [*own, "step-2"]
    assert (tmp_path / "step-2").read_bytes() == b"live"


def test_another_hosts_draft_is_removed_only_when_long_unused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(platform, "node", lambda: "another host")
        with drafted(tmp_path / "out"):
            [draft] = tmp_path.iterdir()
    draft.touch()
    write(tmp_path / "out")
    assert draft.exists()
    os.utime(draft, (0, 0))
    write(tmp_path / "out")
    assert not draft.exists()


WRITERS = {
    "drafted": lambda path, size: write(path, bytes(size)),
    "file": lambda path, size: flow.save(flow.ones(size), path),
    "folder": lambda path, size: flow.save(flow.ones(size), path, save_as_external_data=True),
}


@pytest.mark.parametrize("size", [200, 100_000], ids=["buffered", "unbuffered"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_names_the_users_file(tmp_path, writer, size):
    with pytest.raises(OSError) as caught, room_for(100):
        WRITERS[writer](tmp_path / "out", size)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(tmp_path / "out"))
    assert not names(tmp_path)


def test_a_full_device_is_named():
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        flow.save([1], "/dev/full")


def test_a_failed_rename_does_not_name_the_draft(tmp_path):
    with pytest.raises(IsADirectoryError) as caught, drafted(tmp_path / "out"):
        (tmp_path / "out").mkdir()
    assert str(caught.value).endswith(f"Is a directory: '{tmp_path / 'out'}'")


def test_an_error_about_another_file_keeps_its_name(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"), drafted(tmp_path / "out"):
        (tmp_path / "absent").read_bytes()
