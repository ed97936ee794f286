"""The two observers and the two quantisers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from conformance.expected.observer import observation_for, parameters
from conformance.harness.kit import Kit
from conformance.model.layer_spec import LayerSpec, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from conformance.timing.workload import Inputs, Outputs
from spec_ref.kernels.observer import observe, observe_slices
from spec_ref.kernels.quantization import quantize

RULES: dict[str, Point] = {
    "symmetric": {"formula": "google", "scheme": "symmetric"},
    "affine": {"formula": "google", "scheme": "affine"},
    "cambricon": {"formula": "cambricon", "scheme": ["symmetric", "affine"]},
}
WHOLE = {"rows": 3, "length": Extent(5, 8, 16384)}
# The rules differ in no index, so one of them stands for all at the largest sizes.
RULES["affine"] |= {"elements": Extent(0, 0, 2**22, costly=True)}
SLICED = {"rows": Extent(3, 2, 16384), "length": Extent(5, 8, 65536), "sliced": True}
WHOLE_OR_SLICED = {
    **{name: rule | WHOLE for name, rule in RULES.items()},
    **{
        f"{name}-slices": RULES[name] | SLICED | {"elements": 0} for name in ("symmetric", "affine")
    },
}
BITS, MORE_BITS = {"bits": [8, 3]}, {"bits": [2, 4, 5, 6, 7]}
FAST_PATHS = {"vectors": {"rows": 4, "length": 64}}
SETTINGS = {
    "quantization_formula": "cambricon",
    "quantization_bit": 4,
    "quantization_scheme": "affine",
}
# Without momentum, each result follows from its own input alone.
TIMED: dict[str, Any] = {"quantization_scheme": "affine", "momentum": 0.0}


def _scheme(point: Point) -> dict[str, Any]:
    return {
        "quantization_formula": point["formula"],
        "quantization_scheme": point["scheme"],
        "quantization_bit": point["bits"],
    }


def _shape(point: Point) -> tuple[int, ...]:
    rows = point.get("batch") or point["rows"]
    return (point["elements"],) if point.get("elements") else (rows, point["length"])


def _observed(point: Point, noise: Noise) -> np.ndarray:
    """The extremes lie in the last two elements, the first two or any two, of each slice."""
    x = noise.normal(_shape(point), spread=0.5)
    rows = x.reshape(len(x) if point.get("sliced") else 1, -1)
    reach = (np.abs(rows).max(axis=1) + 1) * noise.random.uniform(1.5, 2, len(rows))
    if "below" in point:
        reach[:] = np.nextafter(*noise.array([2.0 ** point["below"], 0]))
    length = rows.shape[1]
    place = {"last": length - 1, "first": 1, "any": noise.random.randint(length)}[point["extremes"]]
    rows[:, place - 1], rows[:, place % length] = -0.7 * reach, reach
    return x


def _observer_sample(point: Point, noise: Noise) -> Sample:
    options = _scheme(point) | {"momentum": point["momentum"], "stop_update_after_iters": 2**33}
    state = {}
    if not point["fresh"]:
        high = noise.uniform(1, 1, 9)
        is_affine = (point["formula"], point["scheme"]) == ("google", "affine")
        state = {
            "moving_max": high,
            "moving_min": noise.uniform(1, -9, -1) if is_affine else high.copy(),
        }
    inputs = {"x": _observed(point, noise), "step": np.array([point["step"]], np.int64)}
    return Sample(options, inputs, state, point["training"])


def _zeroed(name: str, sample: Sample, noise: Noise) -> None:
    """Only the affine rule's buffers ever differ."""
    if sample.state:
        are_equal = np.array_equal(*sample.state.values())
        for own in sample.state if are_equal else [name]:
            sample.state[own][:] = 0


def _min_max_sample(point: Point, noise: Noise) -> Sample:
    options = _scheme(point) | {"per_layer_quantization": not point.get("sliced")}
    return Sample(options, {"x": _observed(point, noise)})


def _below_powers_of_two(point: Point) -> Iterator[Point]:
    """A logarithm of these rounds up to the power."""
    if point["formula"] == "cambricon":
        yield from ({"below": power, "fresh": True} for power in (2, 3, 5, 8, 13))


def _quantizer_sample(point: Point, noise: Noise) -> Sample:
    shape, levels = _shape(point), 2 ** point["bits"]
    count = shape[0] if point.get("sliced") else 1
    scale = noise.uniform(count, 2 / levels, 6 / levels)
    if point["formula"] == "cambricon":
        scale = noise.array(np.log2(scale))
    zero_point = noise.array(noise.random.randint(levels // 4, levels - levels // 4, count))
    return Sample(
        _scheme(point), {"x": noise.normal(shape), "scale": scale, "zero_point": zero_point}
    )


def _ties(sample: Sample, noise: Noise) -> None:
    """Each value lies halfway between two levels. The steps are powers of two, so exactly so."""
    x, scale = sample.inputs["x"], sample.inputs["scale"]
    powers = noise.random.randint(-3, 2, len(scale))
    is_exponent = sample.options["quantization_formula"] == "cambricon"
    scale[:] = powers if is_exponent else 2.0**powers
    halves = np.resize(np.arange(-3, 4) + 0.5, x.shape).reshape(len(scale), -1)
    x[...] = (halves * 2.0 ** powers[:, None]).reshape(x.shape)


class Observing(LayerWorkload):
    _extreme = 3.0

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        return math.prod(shape) * itemsize

    def fresh_inputs(self) -> Inputs:
        """All windows on the noise have one range, so each gets extremes beyond all before."""
        x = self.noise(self.shape)
        self._extreme += 1
        top, bottom = self.random.randint(x.size // 2, size=2)
        x.flat[2 * top], x.flat[2 * bottom + 1] = self._extreme, -self._extreme / 2
        return (x,)

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module, step = kit.make(**TIMED), kit.tensor([0], "int64")
        return lambda x: module(x, step)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        (x,) = inputs
        # By their bits, since NumPy takes seconds to compare so many float16. Both signs occur.
        bits = (x.view(f"{kind}{x.itemsize}").max() for kind in "iu")
        high, low = (np.array([extreme]).view(x.dtype) for extreme in bits)
        due = parameters(high, low, observation_for(**TIMED))
        for output, values in zip(outputs, due, strict=True):
            kit.expect(output, values)


EXTREMES = {"extremes": ["last", "first", "any"]}

LayerSpec(
    path="nn.MovingAverageMinMaxObserver",
    profile="core",
    operator=observe,
    chapter="observer",
    variant=lambda observation: observation.rule,
    signatures={
        "__init__": (
            "stop_update_after_iters=1, quantization_formula='google', quantization_bit=8, "
            "quantization_scheme='symmetric', momentum=0.95"
        ),
        "forward": "input, current_train_step",
        "reset_running_stats": "",
    },
    arguments={"quantization_scheme": "affine", "momentum": 0.5},
    typical_inputs=lambda kit: (kit.input(kit.normal((3, 4))), kit.input(np.array([0], np.int64))),
    buffers=("moving_max", "moving_min"),
    inputs=("x", "step"),
    results_follow_state=True,
    space=Space(
        build=_observer_sample,
        choices={
            **BITS,
            **EXTREMES,
            **WHOLE,
            "rows": Extent(3, 2, 16384),
            "fresh": [False, True],
            "momentum": [0.5, 0.95],
            "step": [0],
            "training": [True],
        },
        variants=RULES,
        nearby={
            **MORE_BITS,
            "momentum": [0.0, 1.0],
            "step": [2**33, 2**33 + 1],
            "training": [False],
        },
        fast_paths=FAST_PATHS,
        specials={name: partial(_zeroed, name) for name in ("moving_max", "moving_min")},
        intervals={"momentum": (0.0, 1.0)},
        searched=_below_powers_of_two,
        huge={"whole": {"variant": "symmetric", "length": 4099}},
    ),
    workloads=Workloads(Observing, large={"affine": {"shape": (32, 64, 112, 112)}}),
)

LayerSpec(
    path="nn.MinMaxObserver",
    operator=observe_slices,
    chapter="min-max",
    variant=lambda scheme: scheme.rule,
    signatures={
        "__init__": (
            "quantization_formula='google', quantization_bit=8, "
            "quantization_scheme='symmetric', per_layer_quantization=True"
        ),
        "forward": "input",
    },
    arguments={"quantization_scheme": "affine"},
    typical_inputs=lambda kit: (kit.input(kit.normal((3, 4))),),
    settings=SETTINGS | {"per_layer_quantization": False},
    space=Space(
        build=_min_max_sample,
        choices=BITS | EXTREMES,
        variants=WHOLE_OR_SLICED,
        nearby=MORE_BITS,
        fast_paths=FAST_PATHS,
        searched=_below_powers_of_two,
        huge={"slices": {"variant": "symmetric-slices", "length": 4096}},
    ),
)

for _name, _chapter in {"Quantization": "quantize", "FakeQuantization": "fake-quantize"}.items():
    LayerSpec(
        path=f"nn.{_name}",
        operator=quantize,
        chapter=_chapter,
        variant=lambda scheme: scheme.rule,
        signatures={
            "__init__": (
                "quantization_formula='google', quantization_bit=8, quantization_scheme='symmetric'"
            ),
            "forward": "input, scale, zero_point",
        },
        arguments={"quantization_scheme": "affine"},
        typical_inputs=lambda kit: (
            kit.input(kit.normal((3, 4))),
            kit.input([0.125]),
            kit.input([99]),
        ),
        settings=SETTINGS,
        inputs=("x", "scale", "zero_point"),
        differentiable=_name == "FakeQuantization",
        space=Space(
            build=_quantizer_sample,
            choices=BITS,
            variants=WHOLE_OR_SLICED,
            nearby=MORE_BITS,
            fast_paths=FAST_PATHS,
            specials={
                "scale": (0.0, 1.0, "tiny"),
                "zero_point": (0.0, -3.0, 300.0, 2.25),
                "ties": _ties,
            },
            huge={"slices": {"variant": "affine-slices", "length": 4096}},
        ),
    )
