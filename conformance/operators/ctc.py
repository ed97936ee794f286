"""CTCLoss."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import inf, log
from typing import Any

import numpy as np

from conformance.expected import ctc
from conformance.harness.bounds_device import due, with_bounds
from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.numerics.bounded import Bounded

REFUSAL = (AssertionError, IndexError, RuntimeError, TypeError, ValueError)


def _sample(point: Point, noise: Noise) -> Sample:
    """The first target is the longest, and the first input too. Each target can be spelt.

    Padded rows are one longer than any target.
    """
    batch, classes, longest = point["batch"], point["classes"] + 1, point["target"]
    blank, random = classes - 1 if point["last_blank"] else 0, noise.random
    lengths = np.r_[longest, random.randint(longest + 1, size=batch - 1)]
    targets = (random.randint(1, classes, (batch, longest)) + blank) % classes
    is_used = np.arange(longest) < lengths[:, None]
    least = np.maximum(lengths + (is_used[:, 1:] & (np.diff(targets) == 0)).sum(1), 1)
    steps = max(point["steps"], least.max())
    frames = np.r_[steps, random.randint(least, steps + 1)[1:]]
    scores = noise.normal((steps, batch, classes)).astype(np.float64)
    inputs = {
        "x": noise.array(scores - np.logaddexp.reduce(scores, -1, keepdims=True)),
        "targets": np.hstack([targets, targets[:, :1]]) if point["padded"] else targets[is_used],
        "input_lengths": frames,
        "target_lengths": lengths,
    }
    inputs |= {name: v.astype(point["integers"]) for name, v in inputs.items() if name != "x"}
    options = {"blank": blank, "reduction": point["reduction"]}
    return Sample(options | {"zero_infinity": point["zero_infinity"]}, inputs)


def _past_the_end(sample: Sample, noise: Noise) -> None:
    """What lies past an input's length is never read."""
    x, frames = sample.inputs["x"], sample.inputs["input_lengths"]
    x[np.arange(len(x))[:, None] >= frames] = np.nan


def _too_short(sample: Sample, noise: Noise) -> None:
    """The first input cannot spell its target, unless that has one class."""
    if sample.options["zero_infinity"]:
        sample.inputs["input_lengths"][0] = 1


def _by_hand(options: Mapping[str, Any], x: Any, *integers: Any) -> Any:
    """It stands for the module on the bounds device."""
    values, (targets, frames, lengths) = due(x), map(due, integers)
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(lengths)[:-1])
    losses, dx = [], np.zeros_like(values)
    for place, (row, steps, length) in enumerate(zip(rows, frames, lengths, strict=True)):
        own = values.value[:steps, place]
        loss, slopes = ctc.of_sample(own, row[:length], options.get("blank", 0), values.dtype)
        if loss.value == inf and options.get("zero_infinity"):
            loss = np.zeros_like(loss)
        else:
            dx[:steps, place] = slopes
        losses.append(loss)
    reduction = options.get("reduction", "mean")
    divisors = np.maximum(lengths, 1) * len(lengths) if reduction == "mean" else np.ones(1)
    y: Any = np.stack(losses) / divisors
    y = y if reduction == "none" else y.sum()
    y = Bounded(y.value, np.where(np.isinf(y.value), 0, y.error), y.dtype)
    return with_bounds(y.stored(), x, lambda dy: (dx * (dy / divisors)[:, None]).stored())


def _call(
    targets: Any, steps: int = 2, frames: Any = None, lengths: Any = None, **options: Any
) -> Sample:
    """At each step both classes have the score -1, which no dtype rounds."""
    rows = np.array(targets, np.int64)
    lengths = [rows.shape[1]] * len(rows) if lengths is None else lengths
    inputs = {
        "x": np.full((steps, len(lengths), 2), -1).tolist(),
        "targets": rows,
        "input_lengths": np.array([steps] * len(lengths) if frames is None else frames, np.int64),
        "target_lengths": np.array(lengths, np.int64),
    }
    return Sample(options, inputs)


def _slopes(*of_class_1: float) -> list[float]:
    """From the share of the paths that are at the class 1, in each step."""
    return [np.exp(-1) - share for own in of_class_1 for share in (1 - own, own)]


LayerSpec(
    path="nn.CTCLoss",
    profile="loss",
    chapter="ctc-loss",
    brief=True,
    statement=(
        "A loss is minus the logarithm of the summed probability of all paths that spell the "
        "target, once their repeats are merged and their blanks dropped. A mean first divides each "
        "by its target's length, or by 1. The gradient is exp(log_probs) less the share of those "
        "paths that have the class at that step, and 0 past the input's length. zero_infinity "
        "makes an infinite loss 0, and its gradient too."
    ),
    signatures={
        "__init__": "blank=0, reduction='mean', zero_infinity=False",
        "forward": "log_probs, targets, input_lengths, target_lengths",
    },
    settings={"blank": 2, "reduction": "sum", "zero_infinity": True},
    inputs=("x", "targets", "input_lengths", "target_lengths"),
    axes=("steps", "batch", "classes"),
    forms={"nn.functional.ctc_loss": None},
    alternatives=lambda options, shape: [partial(_by_hand, options)],
    worked={
        # The paths are 11, 01 and 10.
        "three-paths": Example(_call([[1]]), y=2 - log(3), dy=1, dx=_slopes(2 / 3, 2 / 3)),
        "repeat": Example(_call([[1, 1]], 3), y=3 / 2, dy=2, dx=_slopes(1, 0, 1)),
        "other-blank": Example(_call([[0, 0]], 3, blank=1), y=3 / 2, dy=2, dx=_slopes(0, 1, 0)),
        "end-to-end": Example(
            _call([1, 1, 1], 3, [2, 3, 1], [1, 2, 0], reduction="none"), y=[2 - log(3), 3, 1]
        ),
        "mean": Example(_call([1, 1, 1], 3, [2, 3, 1], [1, 2, 0]), y=(4.5 - log(3)) / 3),
        "infinite": Example(_call([[1, 1]], reduction="none"), y=[inf]),
        "zero-infinity": Example(_call([[1, 1]], zero_infinity=True), y=0, dy=1, dx=[0] * 4),
    },
    errors={
        "input-too-long": Raises(REFUSAL, _call([[1]], frames=[3])),
        "target-too-long": Raises(REFUSAL, _call([[1]], lengths=[2])),
        "too-many-lengths": Raises(REFUSAL, _call([[1]], frames=[2, 2])),
        "blank-out-of-range": Raises(REFUSAL, _call([[1]], blank=2)),
        "reduction": Raises(REFUSAL, _call([[1]], reduction="most")),
    },
    elements_made=lambda options, step: (
        len(step["x"]) * (1000 + step["x"].shape[1] * (2 * step["targets"].shape[-1] + 1))
        if "x" in step
        else 0
    ),
    space=Space(
        build=_sample,
        choices={
            "reduction": ["mean", "none", "sum"],
            "padded": [True, False],
            "last_blank": [False, True],
            "zero_infinity": [False, True],
            "integers": ["int64", "int32"],
            "batch": Extent(3, 2, 256),
            "steps": Extent(5, 4, 128),
            "target": Extent(3, 2, 32),
            "classes": Extent(3, 3, 4096),
        },
        specials={"x": (-1.0, -64.0), "past-the-end": _past_the_end, "too-short": _too_short},
    ),
)
