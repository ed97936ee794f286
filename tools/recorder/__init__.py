"""Real OneFlow's answers to a set of calls. ``python -m tools.recorder`` records them anew."""

import json
from pathlib import Path

import numpy as np

ANSWERS = Path(__file__).with_name("answers.json")
FORMAT_VERSION = 1


def load():
    document = json.loads(ANSWERS.read_text(encoding="utf-8"))
    assert document["version"] == FORMAT_VERSION
    return document["answers"]


def plain(value):
    """A call's result as JSON's types. A float has the fewest digits that tell it apart."""
    if not hasattr(value, "numpy"):
        return value
    array = np.asarray(value.detach().numpy())
    numbers = [json.loads(str(number).lower()) for number in array.ravel()]
    return {"dtype": array.dtype.name, "shape": list(array.shape), "values": numbers}


def assert_agree(got, recorded, roundings):
    """Floats may differ by some `roundings` of the largest of them. All else must be equal."""
    assert len(got) == len(recorded)
    for mine, theirs in zip(map(plain, got), recorded, strict=True):
        if roundings and isinstance(theirs, dict) and theirs["dtype"].startswith("float"):
            assert (mine["dtype"], mine["shape"]) == (theirs["dtype"], theirs["shape"])
            allowed = roundings * np.finfo(theirs["dtype"]).eps * np.abs(theirs["values"]).max()
            np.testing.assert_allclose(mine["values"], theirs["values"], rtol=0, atol=allowed)
        else:
            assert mine == theirs
