"""The losses of classes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from conformance.timing.workload import Inputs
from spec_ref.kernels.indexing import gather
from spec_ref.kernels.loss import cross_entropy

LOG_3, LOG_4 = math.log(3), math.log(4)


def _sample(point: Point, noise: Noise) -> Sample:
    batch, classes = point["batch"], point["classes"]
    rest = point.get("plane") or [point[axis] for axis in ("height", "width") if axis in point]
    options = {"reduction": point["reduction"]}
    if "smoothing" in point:
        options["label_smoothing"] = point["smoothing"]
    if point["weighted"]:
        options["weight"] = noise.uniform(classes, 0.5, 2)
    if "ignored" in point:
        target = noise.random.randint(classes, size=(batch, *rest), dtype=np.int64)
        if point["ignored"] is not None:
            options["ignore_index"] = target.flat[::3] = point["ignored"]
        target.flat[-1] = classes - 1
    else:
        target = noise.uniform((batch, classes, *rest), 0.5 / classes, 1.5 / classes)
    return Sample(options, {"x": noise.normal((batch, classes, *rest), spread=2), "target": target})


def _masked(sample: Sample, noise: Noise) -> None:
    """A class that is nobody's target has the score -inf."""
    x, target = sample.inputs["x"], sample.inputs["target"]
    if target.dtype.kind == "i" and not sample.options.get("label_smoothing") and x.shape[1] > 1:
        target[target == 0], x[:, 0] = 1, -np.inf


class Scoring(LayerWorkload):
    independent_axes = (0,)
    backward_reads_input = True

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return shape[:1]

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"reduction": "none"}

    def operands(self) -> Inputs:
        return self.noise(self.shape), self.random.randint(
            self.shape[1], size=self.shape[0], dtype=np.int64
        )


def _call(target: Any, **options: Any) -> Sample:
    """The first row gives each class a quarter, and the second gives three of them a third."""
    return Sample(options, {"x": [[0, 0, 0, 0], [7, 7, 7, -1000]], "target": target})


CLASSES, WEIGHT = np.array([0, 2], np.int64), [1, 1, 3, 1]
REFUSAL = (RuntimeError, TypeError, ValueError)
IGNORED = {"ignored": [None, -100, 1]}

LayerSpec(
    path="nn.CrossEntropyLoss",
    profile="loss",
    operator=cross_entropy,
    chapter="cross-entropy",
    variant=lambda target: "indices" if target.dtype.kind == "i" else "probabilities",
    statement=(
        "The loss is minus the sum over the classes of weight * share * log(softmax(x)). A class's "
        "share is (1 - label_smoothing) times its probability in the target, plus label_smoothing "
        "/ C. A target of ignore_index has no loss. A mean divides by the weights of the other "
        "targets, or with probabilities by the number of losses."
    ),
    signatures={
        "__init__": "weight=None, ignore_index=-100, reduction='mean', label_smoothing=0.0",
        "forward": "input, target",
    },
    settings={"ignore_index": 3, "reduction": "sum", "label_smoothing": 0.25},
    inputs=("x", "target"),
    forms={"nn.functional.cross_entropy": None},
    worked={
        "none": Example(
            _call(CLASSES, reduction="none"),
            y=[LOG_4, LOG_3],
            dy=[4, 3],
            dx=[-3, 1, 1, 1, 1, 1, -2, 0],
        ),
        "sum": Example(_call(CLASSES, reduction="sum"), y=LOG_4 + LOG_3),
        "weighted-mean": Example(_call(CLASSES, weight=WEIGHT), y=(LOG_4 + 3 * LOG_3) / 4),
        "ignored": Example(
            _call(CLASSES, ignore_index=2), y=LOG_4, dy=4, dx=[-3, 1, 1, 1, 0, 0, 0, 0]
        ),
        "all-ignored": Example(_call(np.array([2, 2], np.int64), ignore_index=2), y=math.nan),
        "smoothed": Example(
            _call(CLASSES, label_smoothing=0.5, reduction="none"), y=[LOG_4, LOG_3 + 1007 / 8]
        ),
        "all-smoothed": Example(
            _call(CLASSES, label_smoothing=1.0, reduction="none"), y=[LOG_4, LOG_3 + 1007 / 4]
        ),
        "large-scores": Example(
            Sample({}, {"x": [[1000, 1000, -1000]], "target": CLASSES[:1]}),
            y=LOG_4 / 2,
            dy=2,
            dx=[-1, 1, 0],
        ),
        "one-class": Example(Sample({}, {"x": [[5]], "target": CLASSES[:1]}), y=0),
        "int32": Example(_call(CLASSES.astype(np.int32), reduction="none"), y=[LOG_4, LOG_3]),
        "probabilities": Example(
            _call([[0.5, 0.5, 0, 0], [0, 0.75, 0.25, 0]]), y=(LOG_4 + LOG_3) / 2
        ),
    },
    errors={
        "smoothing": Raises((ValueError, RuntimeError), _call(CLASSES, label_smoothing=1.5)),
        "reduction": Raises((ValueError, AssertionError), _call(CLASSES, reduction="most")),
        "short-target": Raises((ValueError, RuntimeError), _call(CLASSES[:1])),
        "negative-smoothing": Raises(REFUSAL, _call(CLASSES, label_smoothing=-0.5)),
        "short-weight": Raises(REFUSAL, _call(CLASSES, weight=[1])),
        "int8-target": Raises(REFUSAL, _call(CLASSES.astype(np.int8))),
        "no-axes": Raises(
            (*REFUSAL, IndexError),
            Sample({}, {"x": np.array(1, np.float32), "target": np.array(0)}),
        ),
    },
    space=Space(
        build=_sample,
        choices={
            "reduction": ["mean", "none", "sum"],
            "weighted": [False, True],
            "smoothing": [0.0, 0.25],
            "batch": Extent(3, 2, 16384),
            "classes": Extent(5, 4, 65536),
        },
        variants={
            "2d": IGNORED,
            "4d": {
                **IGNORED,
                "classes": Extent(3, 4, 1024),
                "batch": Extent(2, 1, 1024),
                "height": Extent(1, 2, 2048),
                "width": Extent(3, 2, 2048),
            },
            "probabilities": {
                "batch": Extent(3, 2, 16384, costly=True),
                "classes": Extent(5, 4, 65536, costly=True),
            },
        },
        nearby={"smoothing": [1.0]},
        fast_paths={"rows": {"batch": 8, "classes": 32}},
        specials={
            "x": (0.0, 1.0, "tiny", 200.0, -200.0),
            "weight": (0.0, 1.0, "tiny"),
            "target": (0.0, 1.0),
            "masked": _masked,
        },
        long_sums=[{"batch": 30_000, "classes": 2}, {"batch": 1, "classes": 30_000}],
        huge={"rows": {"variant": "2d", "classes": 4096, "reduction": "none"}},
    ),
    workloads=Workloads(
        Scoring,
        large={
            "vocabulary": {"shape": (256, 32_000)},
            "vocabulary-backward": {"shape": (256, 32_000), "backward": True},
        },
    ),
)

LayerSpec(
    path="nn.NLLLoss",
    profile="loss",
    operator=gather,
    brief=True,
    chapter="nll-loss",
    statement=(
        "The loss is -weight[c] * x[c] for the target's class c. A target of ignore_index has no "
        "loss. A mean divides by the weights of the other targets."
    ),
    signatures={
        "__init__": "weight=None, ignore_index=-100, reduction='mean'",
        "forward": "input, target",
    },
    settings={"ignore_index": 3, "reduction": "sum"},
    inputs=("x", "target"),
    worked={
        "weighted-mean": Example(
            _call(CLASSES, weight=WEIGHT), y=-21 / 4, dy=4, dx=[-1, 0, 0, 0, 0, 0, -3, 0]
        ),
        "ignored": Example(
            Sample({"ignore_index": 0}, {"x": [[-math.inf, 1, 2]] * 2, "target": CLASSES}),
            y=-2,
            dy=1,
            dx=[0, 0, 0, 0, 0, -1],
        ),
        "all-ignored": Example(_call(np.array([2, 2], np.int64), ignore_index=2), y=math.nan),
    },
    errors={
        "reduction": Raises((ValueError, AssertionError), _call(CLASSES, reduction="most")),
        "floating-target": Raises(REFUSAL, _call([0.0, 2.0])),
    },
    space=Space(
        build=_sample,
        choices={"reduction": ["mean", "none", "sum"], "weighted": [False, True], **IGNORED}
        | {"batch": Extent(3, 2, 4096), "classes": Extent(5, 4, 4096)}
        | {"plane": [(), (2, 3)]},
        specials={"x": FINITE, "weight": (1.0, "tiny"), "masked": _masked},
        long_sums=[{"batch": 10_000, "classes": 2}],
    ),
)
