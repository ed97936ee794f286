"""The losses that compare each element with its own target."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Form, LayerSpec, Raises, Workloads
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space
from conformance.operators.distance import REDUCTIONS, REFUSAL, broadcast_size
from conformance.timing.layer_workload import LayerWorkload
from conformance.timing.workload import Inputs
from spec_ref.kernels.elementwise_loss import elementwise_loss

LOG_2, LOG_3 = math.log(2), math.log(3)
Draw = Callable[[Noise, tuple[int, int], Point], np.ndarray]


def _scores(noise: Noise, shape: tuple[int, int], point: Point) -> np.ndarray:
    return noise.normal(shape, spread=2)


def _other_scores(noise: Noise, shape: tuple[int, int], point: Point) -> np.ndarray:
    return noise.array(-noise.normal(shape[point.get("dropped_axes", 0) :]))


def _probabilities(noise: Noise, shape: tuple[int, int], point: Point) -> np.ndarray:
    values = 0.5 + 0.45 * np.tanh(noise.normal(shape).astype(np.float64))
    return noise.array(np.log(values) if point.get("log_target") else values)


def _sample(x: Draw, target: Draw, point: Point, noise: Noise) -> Sample:
    shape = point["batch"], point["width"]
    options: dict[str, Any] = {
        n: point[n] for n in ("reduction", "beta", "log_target") if n in point
    }
    for name, lengths in {"weight": shape, "pos_weight": shape[1:]}.items():
        if point.get(name):
            options[name] = noise.uniform(lengths, 0.5, 2)
    return Sample(options, {"x": x(noise, shape, point), "target": target(noise, shape, point)})


def _equal(sample: Sample, noise: Noise) -> None:
    """Some elements are on target."""
    x, target = sample.inputs["x"], sample.inputs["target"]
    x[..., ::2] = target[..., ::2]


class Comparing(LayerWorkload):
    backward_reads_input = True

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"reduction": "none"}

    def operands(self) -> Inputs:
        return self.noise(self.shape), (self.noise(self.shape) > 0).astype(self.dtype)

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        targets = math.prod(shape) * itemsize * (1 + options.get("backward", False))
        return super().compulsory_bytes(shape, itemsize, **options) + targets


def _call(x: Any, target: Any, reduction: str = "none", **options: Any) -> Sample:
    return Sample({"reduction": reduction, **options}, {"x": x, "target": target})


def _loss(
    name: str,
    function: str,
    statement: str,
    init: str = "reduction='mean'",
    *,
    draws: tuple[Draw, Draw] = (_scores, _other_scores),
    choices: Mapping[str, Any],
    specials: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
    errors: Mapping[str, Raises] | None = None,
    form: Form | None = None,
    brief: bool = True,
    gradients: tuple[str, ...] = ("x", "target"),
    **fields: Any,
) -> None:
    LayerSpec(
        path=f"nn.{name}",
        profile="loss",
        operator=elementwise_loss,
        statement=f"{statement} The reduction keeps the losses, or gives their sum or their mean.",
        signatures={"__init__": init, "forward": "input, target"},
        settings={"reduction": "sum", **(settings or {})},
        inputs=("x", "target"),
        forms={f"nn.functional.{function}": form},
        errors={
            "reduction": Raises((*REFUSAL, AssertionError), _call([0.5], [0.5], "most")),
            "other-shape": Raises(REFUSAL, _call([0.5] * 2, [0.5] * 3)),
            **(errors or {}),
        },
        elements_made=broadcast_size,
        space=Space(
            build=partial(_sample, *draws),
            choices={"reduction": REDUCTIONS, **choices}
            | {"batch": Extent(3, 2, 16384), "width": Extent(5, 4, 16384)},
            specials=specials,
            long_sums=[{"batch": 1000, "width": 30}],
            huge={} if brief else {"rows": {"width": 4096, "reduction": "none"}},
        ),
        brief=brief,
        gradients=gradients,
        **fields,
    )


GAPS = {"x": FINITE, "equal": _equal}
X, TARGET = [1, -2, 0.5, 3], [0, 1, 0.5, 2.5]
UNIT = (0.0, 1.0, "tiny")
WEIGHTS = {"weight": UNIT, "pos_weight": UNIT, "target": (0.0, 1.0)}
NOT_FINITE = _call([math.nan, math.inf, 0], [0, 0, math.inf])

_loss(
    "L1Loss",
    "l1_loss",
    "Each loss is abs(x - target), whose gradient at 0 is 0. The two broadcast.",
    chapter="l1-loss",
    choices={"dropped_axes": [0, 1]},
    specials=GAPS,
    worked={
        "mean": Example(
            _call(X, TARGET, "mean"), y=1.125, dy=4, dx=[1, -1, 0, 1], dtarget=[-1, 1, 0, -1]
        ),
        "not-finite": Example(NOT_FINITE, y=[math.nan, math.inf, math.inf]),
    },
)

_loss(
    "MSELoss",
    "mse_loss",
    "Each loss is (x - target) squared. The two broadcast.",
    chapter="mse-loss",
    choices={"dropped_axes": [0, 1]},
    specials={"equal": _equal},
    worked={
        "sum": Example(
            _call(X, TARGET, "sum"), y=10.25, dy=1, dx=[2, -6, 0, 1], dtarget=[-2, 6, 0, -1]
        ),
        "one-element": Example(_call([3], [1], "mean"), y=4, dy=1, dx=[4]),
        # In float16 the square is out of range, but the mean is not.
        "large-gap": Example(_call([256, 0], [0, 0], "mean"), y=32768),
    },
)

_loss(
    "SmoothL1Loss",
    "smooth_l1_loss",
    "With d = abs(x - target), each loss is d * d / (2 * beta) below beta, and else d - beta / 2.",
    "reduction='mean', beta=1.0",
    chapter="smooth-l1-loss",
    # OneFlow's function has no defaults.
    form=lambda flow, x, target, beta, reduction: flow.nn.functional.smooth_l1_loss(
        x, target, beta=beta, reduction=reduction
    ),
    choices={"beta": [1.0, 0.125, 0.0]},
    specials=GAPS,
    settings={"beta": 0.5},
    worked={
        "both-sides": Example(
            _call(X, TARGET, beta=2.0), y=[0.25, 2, 0, 0.0625], dy=[4], dx=[2, -4, 0, 1]
        ),
        "not-finite": Example(NOT_FINITE, y=[math.nan, math.inf, math.inf]),
    },
    errors={"negative-beta": Raises(REFUSAL, _call(X, TARGET, beta=-1.0))},
)

_loss(
    "BCELoss",
    "binary_cross_entropy",
    "Each loss is -weight * (t * log(x) + (1 - t) * log(1 - x)), with each logarithm at least "
    "-100. Its slope along x is weight * (x - t) / max(x * (1 - x), 1e-12).",
    "weight=None, reduction='mean'",
    chapter="bce-loss",
    draws=(_probabilities, _probabilities),
    choices={"weight": [False, True]},
    specials={**WEIGHTS, "x": UNIT},
    worked={
        "weighted": Example(
            _call([0.5, 0.75], [1, 0], weight=[1, 2]),
            y=[LOG_2, 4 * LOG_2],
            dy=[1],
            dx=[-2, 8],
            dtarget=[0, -2 * LOG_3],
        ),
        "certain": Example(
            _call([0, 1, 0, 1], [0, 1, 1, 0]), y=[0, 0, 100, 100], dy=[1], dx=[0, 0, -1e12, 1e12]
        ),
    },
)

_loss(
    "BCEWithLogitsLoss",
    "binary_cross_entropy_with_logits",
    "Each loss is -weight * (pos_weight * t * log(sigmoid(x)) + (1 - t) * log(sigmoid(-x))), for "
    "scores of any size.",
    "weight=None, reduction='mean', pos_weight=None",
    chapter="bce-with-logits-loss",
    brief=False,
    gradients=("x",),  # That of the target has a clause of its own, because of NN-111.
    variant=lambda kind: kind.replace("_", "-"),
    draws=(_scores, _probabilities),
    choices={"weight": [False, True], "pos_weight": [False, True]},
    specials={**WEIGHTS, "x": (0.0, "tiny", 20.0, -20.0, 200.0, -200.0, "large", np.nan)},
    worked={
        "weighted": Example(
            _call([0, 0], [1, 0.5], weight=[1, 2], pos_weight=[3, 5]),
            y=[3 * LOG_2, 6 * LOG_2],
            dy=[1],
            dx=[-1.5, -2],
        ),
        "saturated": Example(
            _call([1000, -1000] * 2, [1, 0, 0, 1]), y=[0, 0, 1000, 1000], dy=[1], dx=[0, 0, 1, -1]
        ),
    },
    workloads=Workloads(Comparing, large={"masks": {"shape": (32, 4, 256, 256)}}),
)

_loss(
    "KLDivLoss",
    "kl_div",
    "Each loss is t * (log(t) - x), or 0 where t is not positive. With log_target, t is the "
    "exponential of the target. batchmean divides the sum by the length of axis 0.",
    "reduction='mean', log_target=False",
    chapter="kl-div-loss",
    draws=(_scores, _probabilities),
    choices={"reduction": [*REDUCTIONS, "batchmean"], "log_target": [False, True]},
    specials={"x": FINITE, "target": (1.0, "tiny")},
    settings={"log_target": True},
    worked={
        "batchmean": Example(
            _call([[-1, -3], [-2, 0]], [[0.5, 0.5], [1, 1]], "batchmean"),
            y=2 - LOG_2 / 2,
            dy=2,
            dx=[-0.5, -0.5, -1, -1],
            dtarget=[2 - LOG_2, 4 - LOG_2, 3, 1],
        ),
        "log-target": Example(_call([-3, 1], [0, 2], log_target=True), y=[3, math.exp(2)]),
    },
)
