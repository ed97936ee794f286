import re

import numpy as np
import pytest
from PIL import Image

from tests.photos import PHOTOS, write_photos
from tests.running import ROOT, python


def restore(photos, output, *options):
    return python(ROOT / "examples" / "restore_photos.py", photos, output, *options)


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "my photos")


@pytest.mark.parametrize(
    ("options", "share"),
    [
        pytest.param(["--device=cpu", "--steps=15"], 1, id="cpu"),
        pytest.param([], 0.7, id="numba", marks=[pytest.mark.numba, pytest.mark.slow]),
    ],
)
def test_the_network_from_its_checkpoint_beats_plain_enlarging(photos, tmp_path, options, share):
    status, output, errors = restore(photos, tmp_path / "out", *options)
    assert status == 0, errors
    assert f"using {len(PHOTOS)} of {len(PHOTOS)} photos" in output
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    enlarged, restored = map(float, re.findall(r"error (\S+)", output))
    assert last < share * first and restored < share * enlarged

    rows = np.asarray(Image.open(tmp_path / "out" / "result.png"), float).reshape(3, 148, -1)
    drawn = ((rows[:2, 20:] - rows[2, 20:]) ** 2).mean(axis=(1, 2)) / 64**2
    np.testing.assert_allclose(drawn, [enlarged, restored], rtol=0.1)


def test_a_damaged_photo_is_named_and_the_earlier_results_stay(photos, tmp_path):
    assert restore(photos, tmp_path / "out", "--device=cpu", "--steps=1")[0] == 0
    before = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}
    damaged = photos / "dogs/twice.jpg"
    damaged.write_bytes(damaged.read_bytes()[:2000])
    status, _, errors = restore(photos, tmp_path / "out", "--device=cpu")
    assert status == 1
    assert re.fullmatch(r"error: .*twice\.jpg is a truncated or damaged image.*\n", errors)
    assert len(before) == 4 and all(path.read_bytes() == old for path, old in before.items())
