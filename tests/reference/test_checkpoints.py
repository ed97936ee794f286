import io
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spec_ref as flow
from conformance.clauses.checkpoints import document, plain, stored_at, write_values

STORED = Path(__file__).with_name("checkpoints")
EACH_FORM = pytest.mark.parametrize("as_folder", [False, True], ids=["file", "folder"])


def contents(path):
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return {file: file.is_file() and file.read_bytes() for file in files}


@pytest.mark.parametrize("name", ["oneflow-0.9.0", "version-1-folder", "version-1-file"])
def test_a_stored_checkpoint_loads(name):
    norm = flow.nn.InstanceNorm2d(2, affine=True, track_running_stats=True)
    norm.load_state_dict(flow.load(STORED / name))
    assert {key: tensor.tolist() for key, tensor in norm.state_dict().items()} == {
        "weight": [1.5, -2],
        "bias": [0.25, 8],
        "running_mean": [0, 0],
        "running_var": [1, 1],
        "num_batches_tracked": 0,
    }


def test_a_folder_loads_after_its_text_files_were_resaved_on_windows(tmp_path):
    folder = shutil.copytree(STORED / "oneflow-0.9.0", tmp_path / "copy")
    for meta in folder.glob("*/meta"):
        meta.write_bytes(meta.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / ".DS_Store").write_bytes(b"litter")
    assert flow.load(folder)["weight"].tolist() == [1.5, -2]


@EACH_FORM
@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_at_any_write_changes_nothing(tmp_path, monkeypatch, as_folder, failure):
    path, new = tmp_path / "saved", {"a": flow.ones(2), "b": flow.ones(3)}
    flow.save({"old": flow.zeros(4)}, path, save_as_external_data=as_folder)
    before = contents(tmp_path)
    for writes_left in range(5 if as_folder else 1):
        budget = iter(range(writes_left))

        def fsync(descriptor, budget=budget):
            if next(budget, None) is None:
                raise failure

        monkeypatch.setattr(os, "fsync", fsync)
        with pytest.raises(type(failure)):
            flow.save(new, path, save_as_external_data=as_folder)
        assert contents(tmp_path) == before


def test_saving_a_folder_again_drops_the_old_tensors_and_keeps_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for size in (3, 2, 1):
        flow.save([flow.ones(size) for _ in range(size)], tmp_path, save_as_external_data=True)
    assert len(list(tmp_path.glob("tensor_*"))) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert [tensor.tolist() for tensor in flow.load(tmp_path)] == [[1]]


def test_one_form_does_not_overwrite_the_other(tmp_path):
    flow.save({}, tmp_path / "file")
    with pytest.raises(NotADirectoryError, match="is a file"):
        flow.save({}, tmp_path / "file", save_as_external_data=True)
    with pytest.raises(IsADirectoryError, match="save_as_external_data=True"):
        flow.save({}, tmp_path)


def test_a_module_is_refused_with_a_hint(tmp_path):
    with pytest.raises(TypeError, match=r"save its state_dict\(\)"):
        flow.save(flow.nn.InstanceNorm2d(2), tmp_path / "saved")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (plain(np.array([print], object)), "names builtins.print"),
        (plain(np.array([1], object)), "not of real numbers"),
        (pickle.GLOBAL + b"numpy\nload\n", "names numpy.load"),
        (pickle.GLOBAL + b"oneflow\nTensor.__init__\n", "could run code"),
        (pickle.EXT1 + b"\1", "unusual EXT1"),
        (pickle.BINBYTES8 + (2**50).to_bytes(8, "little"), "cut short"),
        (plain(1) + pickle.LONG_BINPUT + b"\xff\xff\xff\x7f", "unusual LONG_BINPUT"),
        (stored_at("tensor_0"), "load the folder that holds it"),
    ],
)
def test_a_pickle_that_is_more_than_data_is_refused(data, says):
    with pytest.raises(ValueError, match=says):
        flow.load(io.BytesIO(document(data)))


@pytest.mark.parametrize("linked", ["tensor_0/out", "tensor_0/meta", "pickled_data"])
def test_no_file_of_a_folder_may_be_a_link_out_of_it(tmp_path, linked):
    folder = tmp_path / "saved"
    folder.mkdir()
    write_values(folder / "tensor_0", np.ones(2, np.float32))
    (folder / "pickled_data").write_bytes(document(stored_at("tensor_0")))
    (folder / linked).symlink_to((folder / linked).rename(tmp_path / "outside"))
    with pytest.raises(ValueError, match="leads out of the checkpoint"):
        flow.load(folder)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_a_damaged_file_loads_or_is_a_value_error(data):
    content = bytearray((STORED / "version-1-file").read_bytes())
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    try:
        flow.load(io.BytesIO(content))
    except ValueError as error:
        assert str(error).startswith("cannot load the stream: ")
