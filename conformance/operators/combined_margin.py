"""CombinedMarginLoss."""

from __future__ import annotations

from math import cos, sin, sqrt, tau
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space

REFUSAL = (IndexError, RuntimeError, TypeError, ValueError)
# The angle whose cosine is 1/2, times 1.5, plus 0.5.
MOVED = tau / 4 + 0.5


def _sample(point: Point, noise: Noise) -> Sample:
    shape = point["batch"], point["classes"]
    label = np.array(noise.random.randint(shape[1], size=shape[0]), point["integers"])
    label[-1] = shape[1] - 1
    inputs = {"x": noise.uniform(shape, -0.95, 0.95), "label": label}
    return Sample({name: point[name] for name in ("m1", "m2", "m3")}, inputs)


def _call(x: Any, *labels: int, **margins: float) -> Sample:
    return Sample(margins, {"x": x, "label": np.array(labels, np.int64)})


LayerSpec(
    path="nn.CombinedMarginLoss",
    profile="loss",
    brief=True,
    statement=(
        "In each row, the entry that the label names becomes cos(m1 * acos(x) + m2) - m3. The "
        "others are copied. A label that is out of range names none."
    ),
    signatures={"__init__": "m1=1.0, m2=0.0, m3=0.0", "forward": "x, label"},
    settings={"m1": 1.5, "m2": 0.5, "m3": 0.25},
    inputs=("x", "label"),
    axes=("batch", "classes"),
    worked={
        "margins": Example(
            _call([[7, 0.5]], 1, m1=1.5, m2=0.5, m3=0.25),
            y=[7, cos(MOVED) - 0.25],
            dy=[2, 1],
            dx=[2, sin(MOVED) * sqrt(3)],
        ),
        "ends": Example(_call([[1, 0], [0, -1]], 0, 1, m2=0.5), y=[cos(0.5), 0, 0, -cos(0.5)]),
        "no-such-class": Example(
            _call([[3, 0.5], [3, 0.5]], -1, 2, m3=0.25), y=[3, 0.5] * 2, dy=[1, 2], dx=[1, 2] * 2
        ),
    },
    errors={
        "too-few-labels": Raises(REFUSAL, _call([[0, 0], [0, 0]], 1)),
        "no-batch": Raises(REFUSAL, _call([0, 0], 1, 1)),
    },
    space=Space(
        build=_sample,
        choices={
            "m1": [1.0, 1.25],
            "m2": [0.5, 0.0],
            "m3": [0.0, 0.25],
            "integers": ["int64", "int32"],
            "batch": Extent(3, 2, 1024),
            "classes": Extent(5, 4, 65536),
        },
        specials={"x": (0.0, "tiny", -0.5, np.nan)},
    ),
)
