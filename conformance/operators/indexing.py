"""Indexing by tensors and masks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from spec_ref.kernels.indexing import gather, scatter_sum

REFUSAL = (IndexError, RuntimeError, TypeError, ValueError)
TABLE = [[1, 2, 3], [4, 5, 6]]
LENGTHS = {"batch": Extent(3, 2, 1024), "length": Extent(5, 4, 65536), "inner": Extent(2, 4, 1024)}
# A copy treats all finite values alike.
COPIED = dict.fromkeys(("x", "src", "value"), (0.0, np.nan, np.inf))
INDICES = {"dim": [1, 0, -1], "index_dtype": ["int64", "int32"], "count": Extent(7, 4, 4096)}

_function = partial(LayerSpec, profile="tensor", is_module=False, brief=True)
structural = partial(_function, dtypes=("float32",))


def longs(*values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def drawn_indices(point: Point, noise: Noise, shape: Any, length: int) -> np.ndarray:
    """The last place is always among them, since an index that is cut short would miss it."""
    index = noise.random.randint(length, size=shape).astype(point["index_dtype"])
    index.flat[-1] = length - 1
    return index


def _shape(point: Point, along: int, spare: int = 0) -> list[int]:
    """With this length along ``dim``."""
    others = [point["batch"] + spare, point["inner"] + spare]
    others.insert(point["dim"] % 3, along)
    return others


def _gathering(point: Point, noise: Noise) -> Sample:
    index = drawn_indices(point, noise, _shape(point, point["count"]), point["length"])
    x = noise.normal(_shape(point, point["length"], point["spare"]))
    return Sample({"dim": point["dim"]}, {"x": x, "index": index})


def _selecting(point: Point, noise: Noise) -> Sample:
    index = drawn_indices(point, noise, point["count"], point["length"])
    x = noise.normal(_shape(point, point["length"]))
    return Sample({"dim": point["dim"]}, {"x": x, "index": index})


def _adding(point: Point, noise: Noise) -> Sample:
    sample = _gathering(point, noise)
    sample.inputs["src"] = noise.normal([n + point["spare"] for n in sample.inputs["index"].shape])
    return sample


def _replacing(point: Point, noise: Noise) -> Sample:
    """No place is named twice, since a device may then keep either value."""
    sample = _adding(point | {"count": min(point["count"], point["length"] // 2 + 1)}, noise)
    order = noise.random.rand(*_shape(point, point["length"])).argsort(point["dim"])
    index = sample.inputs["index"]
    index[...] = order[tuple(map(slice, index.shape))]
    return sample


def _along(name: str, is_method: bool = False) -> Callable[..., Any]:
    def call(flow: Any, x: Any, index: Any, *src: Any, dim: int) -> Any:
        x = x.clone() if name.endswith("_") else x
        y = getattr(flow.Tensor if is_method else flow, name)(x, dim, index, *src)
        return x if name.endswith("_") else y

    return call


def _spellings(name: str, *more: str) -> dict[str, Any]:
    forms = {f"Tensor.{each}": _along(each, is_method=True) for each in (name, *more)}
    return {"path": name, "call": _along(name), "forms": forms}


def _call(index: Any, dim: int = 1, **src: Any) -> Sample:
    return Sample({"dim": dim}, {"x": TABLE, "index": index, **src})


def every_pairing(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    """Each index may name a whole slice, and the slice may be most of `x`."""
    x, index = np.shape(step.get("x", 0)), np.size(step.get("index", ()))
    length = x[options["dim"]] if "dim" in options and x else min(x, default=1)
    return math.prod(x) // max(length, 1) * index


MISTAKES = {
    "floating-index": _call(np.zeros((2, 1), np.float32)),
    "no-such-dim": _call(longs([0], [0]), 2),
    "fewer-axes": _call(longs(0, 0)),
    "longer-index": _call(longs([0], [0], [0])),
}
SOURCE = [[10, 20], [30, 40]]
SCATTER_ERRORS = {
    **{
        n: Raises(REFUSAL, Sample(s.options, s.inputs | {"src": TABLE}))
        for n, s in MISTAKES.items()
    },
    "short-source": Raises(REFUSAL, _call(longs([0, 1, 2]), src=SOURCE)),
}

_function(
    **_spellings("gather"),
    operator=gather,
    brief=False,  # Embedding gives the kernel only one table, and whole rows of it.
    statement=(
        "For dim 1, y[i, j, k] is x[i, index[i, j, k], k], exactly, and so for any other dim. The "
        "index may be shorter than x along the other axes. Gradients of a repeated index add up."
    ),
    inputs=("x", "index"),
    worked={
        "rows": Example(
            _call(longs([2, 2], [0, 1])), y=[3, 3, 4, 5], dy=[1, 2, 3, 4], dx=[0, 0, 3, 3, 4, 0]
        ),
        "shorter": Example(_call(longs([1, 0]), 0), y=[4, 2]),
    },
    errors={name: Raises(REFUSAL, sample) for name, sample in MISTAKES.items()},
    space=Space(
        build=_gathering,
        choices={**INDICES, "spare": [0, 1], **LENGTHS}
        | {"length": Extent(5, 4, 65536, costly=True), "count": Extent(7, 4, 4096, costly=True)},
        specials=COPIED,
        huge={"rows": {"length": 1024, "count": 1024, "inner": 2}},
    ),
)

structural(
    **_spellings("index_select"),
    operator=gather,
    statement="It takes the whole slices along dim that a vector of indices names, in its order.",
    inputs=("x", "index"),
    worked={
        "columns": Example(
            _call(longs(2, 0, 2)), y=[3, 1, 3, 6, 4, 6], dy=[1, 2, 4], dx=[2, 0, 5] * 2
        )
    },
    errors={"matrix": Raises(REFUSAL, _call(longs([0], [0])))},
    elements_made=every_pairing,
    space=Space(build=_selecting, choices={**INDICES, **LENGTHS}, specials=COPIED),
)

_function(
    **_spellings("scatter_add", "scatter_add_"),
    operator=scatter_sum,
    brief=False,
    statement=(
        "For dim 1, each src[i, j, k] is added to a copy of x at [i, index[i, j, k], k], in any "
        "order, and so for any other dim. Only as much of src counts as the index has."
    ),
    inputs=("x", "index", "src"),
    gradients=("x", "src"),
    worked={
        "repeated": Example(
            _call(longs([2, 2], [0, 1]), src=SOURCE),
            y=[1, 2, 33, 34, 45, 6],
            dy=[1, 2, 3, 4, 5, 6],
            dx=[1, 2, 3, 4, 5, 6],
            dsrc=[3, 3, 4, 5],
        ),
        "shorter": Example(_call(longs([1]), 0, src=SOURCE), y=[1, 2, 3, 14, 5, 6]),
    },
    errors=SCATTER_ERRORS,
    space=Space(
        build=_adding,
        choices={**INDICES, "spare": 0}
        | {"batch": Extent(2, 1, 1024), "inner": Extent(3, 2, 1024)}
        | {"length": Extent(5, 4, 65536, costly=True), "count": Extent(3, 4, 4096)},
        specials={"x": (0.0,)},
        long_sums=[{"count": 3000, "length": 2}],
    ),
)

structural(
    **_spellings("scatter", "scatter_"),
    operator=gather,
    statement=(
        "For dim 1, each src[i, j, k] replaces [i, index[i, j, k], k] in a copy of x, exactly, and "
        "so for any other dim. What is replaced has no gradient. src may be a number."
    ),
    inputs=("x", "index", "src"),
    gradients=("x", "src"),
    worked={
        "rows": Example(
            _call(longs([2, 0], [0, 1]), src=SOURCE),
            y=[20, 2, 10, 30, 40, 6],
            dy=[1, 2, 3, 4, 5, 6],
            dx=[0, 2, 0, 0, 0, 6],
            dsrc=[3, 1, 4, 5],
        ),
        "shorter": Example(_call(longs([1]), 0, src=SOURCE), y=[1, 2, 3, 10, 5, 6]),
    },
    errors=SCATTER_ERRORS,
    space=Space(build=_replacing, choices={**INDICES, "spare": 0, **LENGTHS}, specials=COPIED),
)


def _masking(point: Point, noise: Noise) -> Sample:
    shape = point["batch"], point["length"], point["inner"]
    mask = noise.random.rand(*shape[point["skipped"] :]) < 0.5
    mask.flat[-1] = True
    return Sample({}, {"x": noise.normal(shape), "mask": mask})


ODD = np.array([True, False, True])

structural(
    path="masked_select",
    operator=gather,
    statement="It gives a vector of the elements at which the mask holds. The two broadcast.",
    inputs=("x", "mask"),
    forms={"Tensor.masked_select": None},
    worked={
        "broadcast": Example(
            Sample({}, {"x": TABLE, "mask": ODD}), y=[1, 3, 4, 6], dy=[7, 8], dx=[7, 0, 8] * 2
        )
    },
    errors={"other-shape": Raises(REFUSAL, Sample({}, {"x": TABLE, "mask": ODD[:2]}))},
    elements_made=lambda options, step: math.prod(
        np.broadcast_shapes(np.shape(step.get("x", ())), np.shape(step.get("mask", ())))
    ),
    space=Space(build=_masking, choices={"skipped": [0, 1, 2], **LENGTHS}, specials=COPIED),
)


def _sparse(point: Point, noise: Noise) -> Sample:
    x = noise.normal((point["batch"], point["length"], point["inner"])[: point["axes"]])
    return Sample({"as_tuple": point["as_tuple"]}, {"x": np.where(x > 0, x, x * 0).astype(x.dtype)})


structural(
    path="nonzero",
    statement=(
        "It gives the int64 indices of the elements that are not 0, in order: a row for each "
        "element, or with as_tuple a vector for each axis. NaN is not 0."
    ),
    differentiable=False,
    forms={"Tensor.nonzero": None},
    worked={
        "rows": Example(Sample({}, {"x": [[0, -2], [math.nan, -0.0]]}), y=longs([0, 1], [1, 0])),
        "tuple": Example(
            Sample({"as_tuple": True}, {"x": [[0, 2, 3], [0, 0, 0]]}), y=[0, 0], y1=[1, 2]
        ),
    },
    space=Space(
        build=_sparse,
        choices={"as_tuple": [False, True], "axes": [3, 2, 1], **LENGTHS},
        specials=COPIED,
    ),
)


def _classes(point: Point, noise: Noise) -> Sample:
    x = drawn_indices(point, noise, (point["batch"], 2), point["classes"])
    return Sample({"num_classes": point["classes"] + 1} if point["given"] else {}, {"x": x})


structural(
    path="nn.functional.one_hot",
    statement=(
        "A new last axis has an int64 1 at each class, and 0 elsewhere. By default its length is "
        "one more than the largest class."
    ),
    differentiable=False,
    worked={
        "counted": Example(Sample({}, {"x": longs(2, 0)}), y=longs([0, 0, 1], [1, 0, 0])),
        "one-element": Example(Sample({}, {"x": longs(1)}), y=longs([0, 1])),
    },
    errors={"floating": Raises(REFUSAL, Sample({}, {"x": [1.0]}))},
    elements_made=lambda options, step: (
        np.size(step.get("x", ()))
        * max(options.get("num_classes", 0), int(np.max(step.get("x", ()), initial=0)) + 1)
    ),
    space=Space(
        build=_classes,
        choices={"given": [True, False], "index_dtype": "int64"}
        | {"batch": Extent(3, 2, 4096), "classes": Extent(5, 4, 4096)},
    ),
)
