import re

import numpy as np
import pytest
from PIL import Image

from tests.photos import PHOTOS, write_photos
from tests.running import ROOT, python


def example(name, *arguments):
    return python(ROOT / "examples" / f"{name}.py", *arguments)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "my photos")


@pytest.fixture
def parts(photos, tmp_path):
    status, output, errors = example("pack_images", photos, tmp_path / "parts", "--parts=2")
    assert status == 0, errors
    assert "100%" in output and f"{len(PHOTOS)} images" in output
    return tmp_path / "parts"


@pytest.mark.parametrize("pipeline", ["training", "validation"])
def test_a_pipeline_draws_a_batch(parts, tmp_path, pipeline):
    status, output, errors = example(
        "resnet50_input", pipeline, parts, tmp_path / "sheet.png", "--batch-size=5"
    )
    assert status == 0, errors
    assert "(5, 3, 224, 224)" in output
    tiles = np.asarray(Image.open(tmp_path / "sheet.png")).reshape(2, 224, 3, 224, 3)
    assert (tiles.std(axis=(1, 3, 4)) > 10).ravel().tolist() == [True] * 5 + [False]


def test_validation_shows_the_middle_of_an_image(photos, parts, tmp_path):
    example("resnet50_input", "validation", parts, tmp_path / "sheet.png", "--batch-size=1")
    first = np.asarray(Image.open(photos / "cats/2024/square.jpg"))
    below_the_label = np.asarray(Image.open(tmp_path / "sheet.png"))[24:]
    np.testing.assert_array_equal(below_the_label, first[40:240, 16:240])


def test_a_damaged_image_is_named_and_the_earlier_parts_stay(photos, parts):
    before = {path: path.read_bytes() for path in parts.iterdir()}
    damaged = photos / "dogs/twice.jpg"
    damaged.write_bytes(damaged.read_bytes()[:2000])
    status, _, errors = example("pack_images", photos, parts, "--parts=2")
    assert status == 1
    assert re.fullmatch(r"error: .*twice\.jpg is a truncated or damaged image.*\n", errors)
    assert {path: path.read_bytes() for path in parts.iterdir()} == before


def test_parts_of_two_runs_are_not_mixed(photos, parts):
    assert "part-00001 would be read along" in example("pack_images", photos, parts)[2]


@pytest.mark.parametrize("device", ["cpu", pytest.param("numba", marks=pytest.mark.numba)])
def test_quantized_training_learns_and_survives_a_checkpoint(tmp_path, device):
    status, output, errors = example("quantized_training", tmp_path / "model", "--device", device)
    assert status == 0, errors
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 100
    assert "the same outputs" in output
