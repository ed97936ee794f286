"""LayerNorm, GroupNorm, RMSNorm and RMSLayerNorm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.layer_spec import Example, Form, LayerSpec, Raises, Workloads
from conformance.model.spaces import FINITE, NON_FINITE, Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.group_norm import group_norm

AFFINE = ("weight", "bias")
EPS = [2.0**-17, 0.25]
EXACT = {"eps": 2.0**-60}
# OneFlow checks some of these shapes with assert.
BAD_SHAPE = (ValueError, RuntimeError, AssertionError)


def _rows(noise: Noise, count: int, length: int) -> np.ndarray:
    """Each has a mean and spread of its own, and drifts, so that no part stands for all."""
    mean = np.linspace(-1, 1, length) + noise.random.uniform(-1, 1, (count, 1))
    return noise.normal((count, length), mean, 2 ** noise.random.uniform(-1, 1, (count, 1)))


def _state(noise: Noise, names: Sequence[str], shape: Any) -> dict[str, Any]:
    return {name: noise.uniform(shape, -2, 2) for name in names}


def _last_axes_sample(parameters: Sequence[str], point: Point, noise: Noise) -> Sample:
    """The axes before the normalised ones are ``batch`` and perhaps one of length 2."""
    first = (point["batch"], 2)[: point["leading"]]
    last = (3, point["width"])[-point["normalized"] :]
    x = _rows(noise, math.prod(first), math.prod(last)).reshape(*first, *last)
    options = {"normalized_shape": last, "eps": point["eps"], "elementwise_affine": point["affine"]}
    return Sample(options, {"x": x}, _state(noise, parameters if point["affine"] else (), last))


def _last_axes_space(build: Any, **fixed: Any) -> Space:
    return Space(
        build=build,
        choices={
            "affine": [True, False],
            "eps": EPS,
            "leading": [1, 2],
            "normalized": [1, 2],
            "batch": Extent(3, 2, 16384),
            "width": Extent(5, 8, 16384),
            **fixed,
        },
        fast_paths={str(width): {"width": width} for width in (768, 4096)},
        # A clause of its own has values that are larger still.
        specials={"x": (*FINITE[:-1], 2.0**15, *NON_FINITE)},
        long_sums=[{"batch": 30_000, "width": 2}, {"batch": 1, "width": 30_000}],
    )


class Tokens(LayerWorkload):
    """Rows are checked one at a time, which cannot judge parameters' gradients. So a backward
    pass is timed without parameters."""

    independent_axes = (0,)
    backward_reads_input = True

    def __init__(self, kit: Kit, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(kit, shape, **options)
        if not self._backward:
            self.state = {"weight": kit.normal(shape[-1], 1, 0.2), "bias": kit.normal(shape[-1])}

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"normalized_shape": shape[-1], "elementwise_affine": not self._backward}


class Groups(LayerWorkload):
    """Without parameters, since samples are checked one at a time."""

    independent_axes = (0,)
    backward_reads_input = True

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"num_groups": 32, "num_channels": shape[1], "affine": False}


def _over_last_axes(name: str, parameters: tuple[str, ...], **rest: Any) -> None:
    LayerSpec(
        path=f"nn.{name}",
        profile="normalization",
        operator=group_norm,
        axes=("batch", "width"),
        parameters=parameters,
        arguments={"normalized_shape": 5},
        extra_repr="(5,), eps=1e-05, elementwise_affine=True",
        settings={"normalized_shape": (2, 3), "eps": 0.5, "elementwise_affine": False},
        errors={
            "other-last-axes": Raises(
                RuntimeError, Sample({"normalized_shape": (2, 3)}, {"x": [[[1, 2]] * 3]})
            )
        },
        space=_last_axes_space(partial(_last_axes_sample, parameters)),
        elements_made=lambda options, step: abs(math.prod(np.ravel(options["normalized_shape"]))),
        **rest,
    )


def _function(name: str, first: str) -> Form:
    """`first` is the option that follows the input."""

    def form(flow: Any, x: Any, **named: Any) -> Any:
        rest = {key: named[key] for key in ("weight", "bias", "eps") if key in named}
        return getattr(flow.nn.functional, name)(x, named[first], **rest)

    return form


FIVE_WIDE = EXACT | {"normalized_shape": 5}

_over_last_axes(
    "LayerNorm",
    AFFINE,
    variant=lambda x, groups, centred: (
        "rms" if not centred else "layer" if groups == x.shape[2] == 1 else "group"
    ),
    statement=(
        "Over the last axes, whose lengths are normalized_shape, the input becomes (x - mean) / "
        "sqrt(variance + eps) * weight + bias, with the biased variance."
    ),
    signatures={
        "__init__": "normalized_shape, eps=1e-05, elementwise_affine=True",
        "forward": "x",
        "reset_parameters": "",
    },
    worked={
        # The rows' means are 1 and 2, and their deviations 2 and 4.
        "rows": Example(
            Sample(
                FIVE_WIDE,
                {"x": [[0, 0, 0, 0, 5], [10, 0, 0, 0, 0]]},
                {"weight": [2, 1, 1, -1, 3], "bias": [1, 0, 0, 0, -1]},
            ),
            y=[[0, -0.5, -0.5, 0.5, 5], [5, -0.5, -0.5, 0.5, -2.5]],
            dy=[[1, 0, 0, 0, 0], [0, 2, 0, 0, 0]],
            dx=[[0.75, -0.25, -0.25, -0.25, 0], [0, 0.375, -0.125, -0.125, -0.125]],
            dweight=[-0.5, -1, 0, 0, 0],
            dbias=[1, 2, 0, 0, 0],
        ),
        "two-axes": Example(
            Sample({"normalized_shape": (2, 2), "eps": 16.0}, {"x": [[[1, 1], [7, 7]]]}),
            y=[-0.6, -0.6, 0.6, 0.6],
        ),
        "large-mean": Example(
            Sample(FIVE_WIDE, {"x": [[2000, 2000, 2000, 2000, 2005]]}),
            y=[-0.5, -0.5, -0.5, -0.5, 2],
        ),
    },
    forms={"nn.functional.layer_norm": _function("layer_norm", "normalized_shape")},
    workloads=Workloads(
        Tokens,
        large={
            "197x768": {"shape": (32, 197, 768)},
            "197x768-backward": {"shape": (32, 197, 768), "backward": True},
            "197x190": {"shape": (64, 197, 190)},
        },
    ),
)


def _rms_worked(size: str, default_eps: float) -> dict[str, Example]:
    return {
        # The root mean square is 3.
        "row": Example(
            Sample(EXACT | {size: 4}, {"x": [[3, -1, 1, 5]]}, {"weight": [2, 3, -3, 6]}),
            y=[2, -1, -1, 10],
            dy=[6, 0, 0, 0],
            dx=[3, 1 / 3, -1 / 3, -5 / 3],
            dweight=[6, 0, 0, 0],
        ),
        "default-eps": Example(
            Sample({size: 2}, {"x": [[2**-9, -(2**-9)]]}),
            y=np.divide([1, -1], math.sqrt(1 + default_eps * 2**18)),
        ),
        # The squares are past the range of float16.
        "large": Example(Sample(EXACT | {size: 2}, {"x": [[2**15, -(2**15)]]}), y=[1, -1]),
    }


_over_last_axes(
    "RMSNorm",
    ("weight",),
    chapter="rms-norm",
    brief=True,
    statement=(
        "Over the last axes, whose lengths are normalized_shape, the input becomes "
        "x / sqrt(mean(x * x) + eps) * weight."
    ),
    signatures={
        "__init__": "normalized_shape, eps=1e-05, elementwise_affine=True, device=None, dtype=None",
        "forward": "x",
    },
    worked=_rms_worked("normalized_shape", 1e-5),
)


def _hidden_sample(point: Point, noise: Noise) -> Sample:
    sample = _last_axes_sample(("weight",), point, noise)
    sample.options = {"hidden_size": point["width"], "eps": point["eps"]}
    return sample


LayerSpec(
    path="nn.RMSLayerNorm",
    profile="normalization",
    operator=group_norm,
    chapter="rms-layer-norm",
    brief=True,
    # OneFlow converts the input to float32, so nothing is due of float64.
    dtypes=("float16", "bfloat16", "float32"),
    statement="Over the last axis, the input becomes x / sqrt(mean(x * x) + eps) * weight.",
    signatures={"__init__": "hidden_size, eps=1e-06", "forward": "hidden_states"},
    axes=("batch", "width"),
    parameters=("weight",),
    arguments={"hidden_size": 5},
    worked=_rms_worked("hidden_size", 1e-6),
    errors={"other-last-axis": Raises(RuntimeError, Sample({"hidden_size": 3}, {"x": [[1, 2]]}))},
    space=_last_axes_space(_hidden_sample, affine=True, normalized=1),
    elements_made=lambda options, step: abs(options["hidden_size"]),
)


def _group_sample(point: Point, noise: Noise) -> Sample:
    """``groups`` is the most that there may be, since they must divide the channels."""
    batch, channels = point["batch"], point["channels"]
    groups = max(g for g in range(1, min(point["groups"], channels) + 1) if channels % g == 0)
    plane = (2, point["height"], point["width"])[-point["axes"] :]
    x = _rows(noise, batch * groups, channels // groups * math.prod(plane))
    options = {
        "num_groups": groups,
        "num_channels": channels,
        "eps": point["eps"],
        "affine": point["affine"],
    }
    state = _state(noise, AFFINE if point["affine"] else (), channels)
    return Sample(options, {"x": x.reshape(batch, channels, *plane)}, state)


TWO_GROUPS = EXACT | {"num_groups": 2, "num_channels": 4}
# The groups' means are 2 and 4, and their deviations 1 and 4.
GROUPS = {"x": [[[1, 1], [3, 3], [0, 8], [8, 0]]]}

LayerSpec(
    path="nn.GroupNorm",
    profile="normalization",
    operator=group_norm,
    has_channels=True,
    statement=(
        "Each of the num_groups runs of adjacent channels in each sample becomes (x - mean) / "
        "sqrt(variance + eps) * weight + bias, with the biased variance of the run, and the weight "
        "and the bias of each channel."
    ),
    signatures={
        "__init__": "num_groups, num_channels, eps=1e-05, affine=True, device=None, dtype=None",
        "forward": "input",
        "reset_parameters": "",
    },
    parameters=AFFINE,
    arguments={"num_groups": 2, "num_channels": 6},
    extra_repr="2, 6, eps=1e-05, affine=True",
    settings={"num_groups": 3, "num_channels": 6, "eps": 0.5, "affine": False},
    worked={
        "groups": Example(
            Sample(TWO_GROUPS, GROUPS, {"weight": [1, 2, 3, 4], "bias": [0, 1, 0, -1]}),
            y=[-1, -1, 3, 3, -3, 3, 3, -5],
            dy=[1, 0, 0, 0, 0, 0, 2, 0],
            dx=[0.5, -0.5, 0, 0, 0, -1, 1, 0],
            dweight=[-1, 0, 0, 2],
            dbias=[1, 0, 0, 2],
        ),
        "two-axes": Example(Sample(TWO_GROUPS, {"x": [[1, 3, 8, 0]]}), y=[-1, 1, 1, -1]),
        "one-channel": Example(
            Sample(EXACT | {"num_groups": 1, "num_channels": 1}, {"x": [[[1, 3]]]}), y=[-1, 1]
        ),
    },
    errors={
        "unequal-groups": Raises(
            ValueError, Sample({"num_groups": 3, "num_channels": 4}, {"x": [[[1, 2, 4]] * 4]})
        ),
        "other-channels": Raises(BAD_SHAPE, Sample(TWO_GROUPS | {"num_channels": 2}, GROUPS)),
        "one-axis": Raises(BAD_SHAPE, Sample(TWO_GROUPS, {"x": [1, 2, 3, 4]})),
    },
    space=Space(
        build=_group_sample,
        choices={
            "affine": [True, False],
            "groups": [2, 1, 32, 4096],
            "eps": EPS,
            "axes": [2, 1, 3],
            "batch": Extent(2, 1, 1024),
            "channels": Extent(6, 4, 2048),
            "height": Extent(3, 2, 1024),
            "width": Extent(3, 4, 4096),
        },
        fast_paths={"32-groups": {"groups": 32, "channels": 64, "height": 8, "width": 8}},
        long_sums=[
            {"batch": 15_000, "channels": 2, "height": 1, "width": 2},
            {"batch": 1, "channels": 2, "height": 1, "width": 30_000},
        ],
        huge={"planes": {"affine": False, "height": 64, "width": 64}},
    ),
    workloads=Workloads(
        Groups,
        large={
            "28x28": {"shape": (32, 256, 28, 28)},
            "28x28-backward": {"shape": (32, 256, 28, 28), "backward": True},
        },
    ),
    forms={"nn.functional.group_norm": _function("group_norm", "num_groups")},
    elements_made=lambda options, step: abs(options["num_channels"]),
)
