"""Saves and loads of one folder that overlap, or are killed."""

import errno
import fcntl
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spec_ref as flow
from conformance.clauses.checkpoints import write_values
from tests.reference.writing import names, run_python


def save(value, path):
    flow.save([flow.tensor([value]) for _ in range(3)], path, save_as_external_data=True)


def loaded(path):
    """The one value of a whole state."""
    first, second, third = (tensor.item() for tensor in flow.load(path))
    assert first == second == third
    return first


def before_first_call(monkeypatch, module, name, action):
    real = getattr(module, name)

    def interrupted(*arguments):
        monkeypatch.setattr(module, name, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(module, name, interrupted)


@pytest.fixture(params=["locks", "no locks", "no fcntl"])
def any_file_system(request, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    if request.param == "no locks":
        monkeypatch.setattr(fcntl, "flock", refuse)
    elif request.param == "no fcntl":
        monkeypatch.setitem(sys.modules, "fcntl", None)


@pytest.mark.usefixtures("any_file_system")
def test_a_save_survives_whole_saves_in_its_midst(tmp_path, monkeypatch):
    path = tmp_path / "new"
    before_first_call(monkeypatch, os, "fsync", lambda: [save(2, path), save(3, path)])
    save(1, path)
    assert (loaded(path), len(names(path))) == (1, 4)


def test_a_failed_save_does_not_remove_anothers_work(tmp_path, monkeypatch):
    def save_and_fail():
        flow.save({"no": "tensors"}, tmp_path / "new", save_as_external_data=True)
        raise KeyboardInterrupt

    before_first_call(monkeypatch, os, "fsync", save_and_fail)
    with pytest.raises(KeyboardInterrupt):
        save(1, tmp_path / "new")
    assert flow.load(tmp_path / "new") == {"no": "tensors"}
    assert names(tmp_path / "new") == ["pickled_data"]


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("saves", [1, 2])
def test_a_load_gives_one_state_despite_saves_in_its_midst(tmp_path, monkeypatch, saves):
    save(0, tmp_path)
    before_first_call(
        monkeypatch, np, "fromfile", lambda: [save(n + 1, tmp_path) for n in range(saves)]
    )
    assert loaded(tmp_path) == saves


def test_threads_save_and_load_at_once(tmp_path):
    def work(value):
        for _ in range(10):
            save(value, tmp_path / "new")
            assert loaded(tmp_path / "new") in range(4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert len(names(tmp_path / "new")) == 4


def test_processes_save_and_load_at_once(tmp_path):
    program = """
import multiprocessing
def work(value):
    for attempt in range(10):
        path = f"{sys.argv[1]}/{attempt}"
        together.wait(60)
        flow.save([flow.tensor([value]) for _ in range(3)], path, save_as_external_data=True)
        assert len({tensor.item() for tensor in flow.load(path)}) == 1

forks = multiprocessing.get_context("fork")
together = forks.Barrier(4)
with forks.Pool(4) as pool:
    list(pool.imap_unordered(work, range(4)))
"""
    result = run_python(program, tmp_path)
    assert result.returncode == 0, result.stderr
    for path in tmp_path.iterdir():
        assert loaded(path) in range(4)
        assert len(names(path)) == 4


def test_the_next_save_clears_up_after_one_killed_at_any_step(tmp_path):
    program = """
import itertools, shutil, signal
for step in itertools.count():
    path = shutil.copytree(f"{sys.argv[1]}/old", f"{sys.argv[1]}/killed/{step}")
    if not os.fork():
        steps = itertools.count()
        def kill(event, _):
            changes = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir")
            if event in changes and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(kill)
        flow.save([flow.tensor([2]) for _ in range(3)], path, save_as_external_data=True)
        os._exit(0)
    if not os.WIFSIGNALED(os.wait()[1]):
        break
"""
    save(1, tmp_path / "old")
    write_values(tmp_path / "old" / "tensor_4", np.ones(2, np.float32))
    assert run_python(program, tmp_path).stderr == ""
    found = set()
    for path in (tmp_path / "killed").iterdir():
        found.add(loaded(path))
        save(3, path)
        assert (loaded(path), len(names(path))) == (3, 5)
        assert names(path / "tensor_4") == ["meta", "out"]
    assert found == {1, 2}


def test_text_in_a_checkpoint_does_not_condemn_a_users_folder(tmp_path):
    write_values(tmp_path / "tensor_7", np.ones(2, np.float32))
    for _ in range(2):
        flow.save({"path": "tensor_7"}, tmp_path, save_as_external_data=True)
    assert names(tmp_path / "tensor_7") == ["meta", "out"]


def test_a_load_writes_nothing(tmp_path):
    save(1, tmp_path / "saved")
    folder = shutil.copytree(tmp_path / "saved", tmp_path / "copy")
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        os.utime(path, (0, 0))
        path.chmod(0o555)
    assert loaded(folder) == 1
    assert {path.stat().st_mtime for path in paths} == {0}


def test_a_lock_that_is_never_released_only_delays_a_save(tmp_path, monkeypatch):
    from spec_ref import file_locks

    monkeypatch.setattr(file_locks, "PATIENCE_SECONDS", 0.01)
    with file_locks.locked(tmp_path) as is_held:
        save(1, tmp_path)
        assert is_held
        assert loaded(tmp_path) == 1
