"""Distances, and the losses with a margin. All are composed of the arithmetic of tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space

REDUCTIONS = ["mean", "none", "sum"]
REFUSAL = (IndexError, RuntimeError, TypeError, ValueError)
LENGTHS = {"batch": Extent(3, 2, 1024), "width": Extent(5, 4, 4096)}
# No vector becomes all zeros, and no square is past float32. In float16 one may be.
VALUES = (1.0, 0.0, "tiny", 1024.0)
POWERS = [2.0, 1.0, 3.0]


def broadcast_size(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    shapes = [value.shape for value in step.values() if isinstance(value, np.ndarray)]
    return math.prod(np.broadcast_shapes(*shapes))


def _vectors(inputs: Sequence[str], point: Point, noise: Noise) -> Sample:
    """With ``shared``, the last input is one sample for the whole batch."""
    shapes = dict.fromkeys(inputs, (point["batch"], *point.get("between", ()), point["width"]))
    if point.get("shared"):
        shapes[inputs[-1]] = (1, *shapes["x"][1:])
    options = {n: v for n, v in point.items() if n not in (*LENGTHS, "shared", "between")}
    arrays = {name: noise.normal(shapes[name]) for name in inputs}
    for place, name in enumerate(inputs):  # They differ even if the noise repeats.
        arrays[name] = noise.array(arrays[name] * (1, -0.5, 0.75)[place])
    if "target" in arrays:
        arrays["target"] = noise.array(noise.random.choice([-1, 1], shapes["target"]))
    return Sample(options, arrays)


def _equal(sample: Sample, noise: Noise) -> None:
    """The first two inputs agree in their first sample."""
    x, *others = sample.inputs.values()
    for other in others[:1]:
        x[0] = other[0]


def _composed(path: str, inputs: Sequence[str], choices: Mapping[str, Any], **fields: Any) -> None:
    space = Space(
        build=partial(_vectors, inputs),
        choices={**choices, **LENGTHS},
        specials=dict.fromkeys(inputs, VALUES[:1]) | {"x": VALUES, "equal": _equal},
        long_sums=fields.pop("long_sums", ()),
    )
    usual: dict[str, Any] = {
        "profile": "loss",
        "gradients": inputs,
        "elements_made": broadcast_size,
    }
    usual["dtypes"] = ("float16", "float32")
    LayerSpec(path=path, brief=True, inputs=inputs, space=space, **usual | fields)


def _pair(x: Any, x2: Any, **options: Any) -> Sample:
    return Sample(options, {"x": x, "x2": x2})


OTHER_SHAPE = {"other-shape": Raises(REFUSAL, _pair([[1, 2]], [[1, 2, 3]]))}

_composed(
    "nn.CosineSimilarity",
    ("x", "x2"),
    {"dim": [1, -1, 2], "shared": [False, True], "between": (4,)},
    statement=(
        "The inputs broadcast. Along dim, their dot product is divided by the product of their "
        "norms, or by eps if that is larger."
    ),
    signatures={"__init__": "dim=1, eps=1e-08", "forward": "x1, x2"},
    settings={"dim": 0, "eps": 0.5},
    forms={"nn.functional.cosine_similarity": None},
    worked={
        "angle": Example(_pair([[3, 4]], [[2, 0]]), y=[0.6], dy=[125], dx=[16, -12], dx2=[0, 50]),
        "small": Example(_pair([[0.25, 0], [0, 0]], [[0.25, 0]] * 2, eps=0.5), y=[0.125, 0]),
    },
    errors=OTHER_SHAPE | {"no-such-dim": Raises(REFUSAL, _pair([1, 2], [1, 2]))},
)

_composed(
    "nn.PairwiseDistance",
    ("x", "x2"),
    {"p": POWERS, "eps": [1e-6, 0.25], "keepdim": [False, True], "shared": [False, True]},
    statement=("It is the p-norm of x1 - x2 + eps along the last axis. At 0, its gradient is 0."),
    signatures={"__init__": "p=2.0, eps=1e-06, keepdim=False", "forward": "x1, x2"},
    settings={"p": 1.0, "eps": 0.5, "keepdim": True},
    forms={"nn.functional.pairwise_distance": None},
    worked={
        "shifted": Example(
            _pair([[3, 5]], [[1, 2]], eps=1.0), y=[5], dy=[5], dx=[3, 4], dx2=[-3, -4]
        ),
        "zero": Example(_pair([[1, 2]], [[1, 2]], eps=0.0), y=[0], dy=[1], dx=[0, 0]),
        "largest": Example(_pair([[3, -5]], [[1, 2]], p=math.inf, eps=0.0), y=[7]),
    },
    errors=OTHER_SHAPE,
)

_composed(
    "nn.functional.normalize",
    ("x",),
    {"p": POWERS, "dim": [1, 2, -1], "between": (4,)},
    profile="tensor",
    is_module=False,
    statement="Each vector along dim is divided by its p-norm, or by eps if that is larger.",
    worked={
        "unit": Example(Sample({}, {"x": [[3, 4]]}), y=[0.6, 0.8], dy=[125, 0], dx=[16, -12]),
        "zero": Example(Sample({}, {"x": [[0, 0]]}), y=[0, 0]),
        "short": Example(Sample({}, {"x": [[3 / 1024, 4 / 1024]]}), y=[0.6, 0.8]),
        "below-eps": Example(Sample({"eps": 0.25}, {"x": [[0.125, 0]]}), y=[0.5, 0]),
    },
    errors={"no-such-dim": Raises(REFUSAL, Sample({"dim": 2}, {"x": [[1, 2]]}))},
)


def _ranked(target: Any, **options: Any) -> Sample:
    return Sample(options, {"x": [1, 2, 5], "x2": [3, 3, 3], "target": target})


_composed(
    "nn.MarginRankingLoss",
    ("x", "x2", "target"),
    {"reduction": REDUCTIONS, "margin": [0.0, 0.5], "shared": [False, True]},
    statement=(
        "Each loss is max(margin - target * (x1 - x2), 0). The "
        "reduction keeps the losses, or gives their sum or their mean."
    ),
    signatures={"__init__": "margin=0.0, reduction='mean'", "forward": "input1, input2, target"},
    settings={"margin": 0.5, "reduction": "sum"},
    dtypes=("float16", "bfloat16", "float32"),
    long_sums=[{"batch": 1000, "width": 30}],
    worked={
        "mean": Example(_ranked([1, -1, 1], margin=1.0), y=1, dy=3, dx=[-1, 1, 0], dx2=[1, -1, 0])
    },
    errors={
        "other-shape": Raises(REFUSAL, _ranked([1, 1])),
        "reduction": Raises((*REFUSAL, AssertionError), _ranked([1, 1, 1], reduction="most")),
    },
)


def _triplet_function(
    flow: Any, *inputs: Any, margin: float, p: float, swap: bool, reduction: str
) -> Any:
    """OneFlow's has no defaults."""
    options = {"margin": margin, "p": p, "eps": 1e-6, "swap": swap, "reduction": reduction}
    return flow.nn.functional.triplet_margin_loss(*inputs, **options)


def _triplet(anchor: Any = None, **options: Any) -> Sample:
    """The anchor is 5 from the positive and 4 from the negative, and those are 3 apart."""
    inputs = {"x": anchor or [[0, 0]], "positive": [[3, 4]], "negative": [[0, 4]]}
    return Sample({"eps": 0.0} | options, inputs)


_composed(
    "nn.TripletMarginLoss",
    ("x", "positive", "negative"),
    {"reduction": REDUCTIONS, "p": POWERS[::2], "swap": [False, True], "margin": 0.3},
    statement=(
        "Each loss is max(d(anchor, positive) - d(anchor, negative) + margin, 0), where d is "
        "PairwiseDistance. With swap, d(positive, negative) stands for the second where it is "
        "less. The reduction keeps the losses, or gives the sum or the mean of them all."
    ),
    signatures={
        "__init__": (
            "margin=1.0, p=2.0, eps=1e-06, swap=False, size_average=None, reduce=None, "
            "reduction='mean'"
        ),
        "forward": "anchor, positive, negative",
    },
    settings={"margin": 0.5, "p": 1.0, "eps": 0.25, "swap": True, "reduction": "sum"},
    forms={"nn.functional.triplet_margin_loss": _triplet_function},
    worked={
        "plain": Example(_triplet(), y=2, dy=5, dx=[-3, 1], dpositive=[3, 4], dnegative=[0, -5]),
        "swapped": Example(_triplet(swap=True), y=3),
        "zero-distance": Example(_triplet([[3, 4]], margin=4.0), y=1, dy=1, dx=[-1, 0]),
    },
    errors={
        "other-shape": Raises(REFUSAL, _triplet([[1, 2, 3]])),
        "reduction": Raises((*REFUSAL, AssertionError), _triplet(reduction="most")),
    },
)
