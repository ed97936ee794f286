"""Reading and assigning ``x[key]``, with tensors and masks in the key."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.operators.indexing import (
    COPIED,
    LENGTHS,
    ODD,
    REFUSAL,
    TABLE,
    every_pairing,
    longs,
    structural,
)
from spec_ref.kernels.indexing import gather

# Each makes a key for an `x` of three axes, from indices `i` for its middle axis or a mask `m`.
ALL = slice(None)
KEYS: dict[str, Callable[[Any], Any]] = {
    ":, i": lambda i: (ALL, i),
    "..., i, 1:": lambda i: (..., i, slice(1, None)),
    "None, -1, i": lambda i: (None, -1, i),
    ":, i, [0]": lambda i: (ALL, i, [0]),
    "i * 0, i": lambda i: (i * 0, i),
    "m": lambda m: m,
    ":, m": lambda m: (ALL, m),
}
FROM_THE_FRONT = ["i * 0, i", "m"]
MASKED_AXES = {"m": slice(0, 3), ":, m": slice(1, 2)}


def _reading(point: Point, noise: Noise, once_each: bool = False) -> Sample:
    shape, length = (point["batch"], point["length"], point["inner"] + 1), point["length"]
    index: np.ndarray
    if point["key"] in MASKED_AXES:
        index = noise.random.rand(*shape[MASKED_AXES[point["key"]]]) < 0.5
        index.flat[-1] = True
    elif once_each:
        index = noise.random.permutation(length)[: point["count"]].astype(np.int64)
    else:
        index = noise.random.randint(-length, length, (point["count"], 2), np.int64)
    return Sample({"key": point["key"]}, {"x": noise.normal(shape), "index": index})


def _writing(point: Point, noise: Noise) -> Sample:
    sample = _reading(point, noise, once_each=True)
    shape = sample.inputs["x"][KEYS[point["key"]](sample.inputs["index"])].shape
    sample.inputs["value"] = noise.normal(shape[-1:] if point["broadcast"] else shape)
    return sample


def _assigned(flow: Any, x: Any, index: Any, value: Any, key: str) -> Any:
    y = x.clone()
    y[KEYS[key](index)] = value
    return y


def _keyed(key: str, index: Any, **value: Any) -> Sample:
    return Sample({"key": key}, {"x": TABLE, "index": index, **value})


SUBSCRIPTS = {
    "key": list(KEYS),
    **LENGTHS,
    "length": Extent(5, 4, 4096),
    "count": Extent(3, 2, 1024),
}

structural(
    path="Tensor.__getitem__",
    chapter="index-read",
    operator=gather,
    call=lambda flow, x, index, key: x[KEYS[key](index)],
    statement=(
        "x[key] with integer tensors or masks in the key is a copy, by NumPy's rules: the indices "
        "broadcast, a negative one counts from the end, and a mask stands for the indices at which "
        "it holds. Gradients of a repeated index add up."
    ),
    inputs=("x", "index"),
    worked={
        "indices": Example(
            _keyed(":, i", longs(-1, 0, 2)), y=[3, 1, 3, 6, 4, 6], dy=[1, 2, 4], dx=[2, 0, 5] * 2
        ),
        "mask": Example(_keyed("m", np.array([ODD, ~ODD])), y=[1, 3, 5]),
    },
    errors={
        "short-mask": Raises(REFUSAL, _keyed(":, m", ODD[:2])),
        "too-many-indices": Raises(REFUSAL, _keyed(":, i, [0]", longs(0))),
    },
    elements_made=every_pairing,
    space=Space(build=_reading, choices=SUBSCRIPTS, specials=COPIED),
)

structural(
    path="Tensor.__setitem__",
    chapter="index-write",
    operator=gather,
    call=_assigned,
    statement=(
        "x[key] = value replaces what x[key] would read, exactly. The value broadcasts. What is "
        "replaced has no gradient, and the value has that of its places."
    ),
    inputs=("x", "index", "value"),
    gradients=("x", "value"),
    worked={
        "indices": Example(
            _keyed(":, i", longs(-1, 0), value=[7, 8]),
            y=[8, 2, 7, 8, 5, 7],
            dy=[1, 2, 3, 4, 5, 6],
            dx=[0, 2, 0, 0, 5, 0],
            dvalue=[9, 5],
        ),
        "mask": Example(
            _keyed("m", np.array([ODD, ~ODD]), value=[7, 8, 9]),
            y=[7, 2, 8, 4, 9, 6],
            dy=[1, 2, 3, 4, 5, 6],
            dx=[0, 2, 0, 4, 0, 6],
            dvalue=[1, 3, 5],
        ),
    },
    errors={"long-value": Raises(REFUSAL, _keyed(":, i", longs(0, 1), value=[7, 8, 9]))},
    elements_made=every_pairing,
    space=Space(
        build=_writing,
        choices={**SUBSCRIPTS, "broadcast": [False, True]},
        variants={
            "leading": {"key": FROM_THE_FRONT},
            "inner": {"key": [key for key in KEYS if key not in FROM_THE_FRONT]},
        },
        specials=COPIED,
    ),
)
