"""The benchmark's races still run. They are shrunk, and no speed is judged."""

import math

import pytest

from benchmarks import awkward, racing


@pytest.mark.parametrize("name", awkward.SHAPES)
def test_each_awkward_shape_can_be_raced(name, monkeypatch):
    arguments = awkward.SHAPES[name]
    small = arguments | {"shape": tuple(min(extent, 8) for extent in arguments["shape"])}
    small |= {key: 5 for key in ("size", "crop_h", "crop_w") if key in arguments}
    monkeypatch.setitem(awkward.SHAPES, name, small)
    monkeypatch.setattr(racing, "BACKEND", "reference")
    monkeypatch.setattr(racing, "ROUND_BYTES", 1)

    races = [race for race in awkward.measure(name) if race]
    assert len(races) == (1 if name.startswith("crop") else 2)
    assert all(math.isfinite(race.speedup) for race in races)
