"""The same programs and files, on OneFlow and on the reference."""

from pathlib import Path

import numpy as np
import pytest

import spec_ref
from tests.photos import PHOTOS, write_photos
from tests.running import run_python

ONEFLOW = "import spec_ref_oneflow; import oneflow as flow"
REFERENCE = "import spec_ref as flow"
DTYPES = ("bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64")


def one_batch(imports, pipeline, parts):
    source = Path(__file__).with_name("resnet50_input.py").read_text()
    assert source.count(REFERENCE) == 1
    program = source.replace(REFERENCE, imports)
    run_python(f"""{program}
images, labels = {pipeline}(Path({str(parts)!r}), {len(PHOTOS)})()
np.savez({str(parts / "batch.npz")!r}, pixels=as_pixels(images), labels=labels.numpy())
""")
    with np.load(parts / "batch.npz") as saved:
        return saved["pixels"].astype(int), saved["labels"].tolist()


@pytest.fixture
def parts(tmp_path):
    photos = write_photos(tmp_path / "photos")
    # OneFlow scrambles a gray image (REC-13), and exits on a PNG (REC-14).
    colour_jpegs = [photos / name for _, _, name, *_ in PHOTOS[:6]]
    for part in range(3):
        with spec_ref.OFRecordWriter(tmp_path / "parts" / f"part-{part:05}") as writer:
            for label in (part, part + 3):
                writer.write({"encoded": colour_jpegs[label].read_bytes(), "class/label": label})
    return tmp_path / "parts"


def test_the_validation_pipelines_agree_within_one_level(parts):
    theirs, their_labels = one_batch(ONEFLOW, "Validation", parts)
    ours, our_labels = one_batch(REFERENCE, "Validation", parts)
    assert our_labels == their_labels
    assert np.abs(ours - theirs).max(axis=(1, 2, 3)).max() <= 1


def test_the_training_pipeline_runs_on_oneflow(parts):
    assert one_batch(ONEFLOW, "Training", parts)[0].shape == (len(PHOTOS), 224, 224, 3)


def test_folders_pass_both_ways(tmp_path):
    values = {name: np.arange(6).reshape(2, 3).astype(name) for name in DTYPES}
    norm = spec_ref.nn.InstanceNorm2d(2, affine=True, track_running_stats=True)
    norm(spec_ref.tensor(np.arange(16.0, dtype="float32").reshape(2, 2, 2, 2)))
    state = {"norm": norm.state_dict(), **{n: spec_ref.tensor(v) for n, v in values.items()}}
    spec_ref.save(state, tmp_path / "ours", save_as_external_data=True)
    run_python(f"""{ONEFLOW}
state = flow.load({str(tmp_path / "ours")!r})
norm = flow.nn.InstanceNorm2d(2, affine=True, track_running_stats=True)
norm.load_state_dict(state["norm"])
flow.save(state | {{"norm": norm.state_dict()}}, {str(tmp_path / "theirs")!r})
""")
    back = spec_ref.load(tmp_path / "theirs")
    for name, due in values.items():
        np.testing.assert_array_equal(back[name].numpy(), due, strict=True)
    for name, due in norm.state_dict().items():
        np.testing.assert_array_equal(back["norm"][name].numpy(), due.numpy(), strict=True)


def test_oneflow_unpickles_a_single_file(tmp_path):
    """0.9.0's load takes only folders, but its tensors unpickle as 1.0.0's do."""
    spec_ref.save({"x": spec_ref.tensor([[1, -2]], spec_ref.int8)}, tmp_path / "ours")
    said = run_python(f"""{ONEFLOW}
import pickle
x = pickle.load(open({str(tmp_path / "ours")!r}, "rb"))["data"]["x"]
print(type(x) is flow.Tensor, x.dtype, x.tolist())
""")
    assert "True oneflow.int8 [[1, -2]]" in said


def test_bfloat16_comes_in_a_folder_and_goes_in_a_file(tmp_path):
    """0.9.0 cannot load a folder that holds it, not even its own."""
    spec_ref.save(spec_ref.tensor([1.5, -(2.0**100)], spec_ref.bfloat16), tmp_path / "ours")
    run_python(f"""{ONEFLOW}
import pickle
x = pickle.load(open({str(tmp_path / "ours")!r}, "rb"))["data"]
flow.save({{"x": x}}, {str(tmp_path / "theirs")!r})
""")
    back = spec_ref.load(tmp_path / "theirs")["x"]
    assert (back.dtype, back.tolist()) == (spec_ref.bfloat16, [1.5, -(2.0**100)])
