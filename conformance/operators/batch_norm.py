"""BatchNorm and FusedBatchNorm in 1d to 3d, and SyncBatchNorm."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.cells import TRACKING
from conformance.model.clause import FLOAT32, FLOATS
from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space
from conformance.operators.normalization import (
    AXES,
    MODES,
    RESETS,
    SETTINGS,
    STATE,
    AffineNorm,
    norm_sample,
    norm_space,
)
from spec_ref.kernels.batch_norm import batch_norm

ARGUMENTS = "num_features, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True"
STATEMENT = (
    "Each channel becomes (x - mean) / sqrt(variance + eps) * weight + bias. Training uses the "
    "batch's mean and biased variance, blends the mean and the unbiased variance into the "
    "running statistics by the momentum, and counts the batch. Eval mode uses the running "
    "statistics, if there are any."
)
FUSED_STATEMENT = (
    "The result is max(norm(x) + addend, 0), where norm is the batch norm with the same arguments "
    "and state, and the addend may be left out. No batches are counted."
)
FUSED_STATE: dict[str, Any] = {
    **STATE,
    "buffers": ("running_mean", "running_var"),
    "extra_repr": f"num_features={STATE['extra_repr']}",
}
PLANES = {
    1: {"width": Extent(5, 8, 4096)},
    2: {"height": Extent(3, 2, 1024), "width": Extent(3, 4, 8192)},
    3: dict.fromkeys(AXES, Extent(2, 2, 1024)),
}
BRIEF_MODES: dict[str, Point] = {
    "training": {"tracks": [True, False], "training": True, "momentum": [0.125, 0.75]},
    "frozen": MODES["frozen"],
}

# One channel of mean 1 and variance 4, whose unbiased variance is 5.
CHANNEL = [0, 0, 0, 0, 5]
EXACT = {"num_features": 1, "eps": 2.0**-60, "momentum": 0.25}
AFFINE = {"weight": [2], "bias": [3]}
RUNNING = {"running_mean": [-1], "running_var": [16]}


def _batch(values: Any, axes: int) -> Any:
    """A sample for each value, with one channel and so many further axes of length 1."""
    return np.reshape(values, (-1, 1, *[1] * axes)).tolist()


def _sample(point: Point, noise: Noise) -> Sample:
    sample = norm_sample(point, noise)
    if point.get("flat"):  # (N, C), whose batch takes in the other axis.
        x = sample.inputs["x"]
        sample.inputs["x"] = np.ascontiguousarray(np.moveaxis(x, 1, -1).reshape(-1, x.shape[1]))
    if "addend" in point:
        shape = sample.inputs["x"].shape
        sample.inputs["addend"] = noise.normal(shape) if point["addend"] else None
    return sample


def _brief_space(rank: int, **more: Any) -> Space:
    space = norm_space(BRIEF_MODES, **PLANES[rank])
    flat = {"flat": [False, True]} if rank == 1 else {}
    choices = {**space.choices, "batch": Extent(2, 1, 1024), **flat, **more}
    # BatchNorm2d's sweeps have the long sums, and the state's other special values.
    specials = dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (0.0,))
    return replace(space, build=_sample, choices=choices, specials=specials, long_sums=())


def _typical_inputs(rank: int, kit: Kit) -> tuple[Any, ...]:
    return (kit.input(kit.normal((2, 2, 3, 4, 2)[: 2 + rank])),)


def _errors(rank: int) -> dict[str, Raises]:
    two = {"num_features": 2}
    return {
        "other-rank": Raises(ValueError, Sample(EXACT, {"x": _batch(CHANNEL, rank + 1)})),
        "other-channels": Raises(
            (ValueError, RuntimeError), Sample(two, {"x": _batch(CHANNEL, rank)})
        ),
        "one-value": Raises(ValueError, Sample(EXACT, {"x": _batch([1], rank)})),
    }


def _worked(axes: int) -> dict[str, Example]:
    x = {"x": _batch(CHANNEL, axes)}
    return {
        "training": Example(
            Sample(EXACT, x, AFFINE),
            y=[2, 2, 2, 2, 7],
            running_mean=[0.25],
            running_var=[2],
            num_batches_tracked=1,
            dy=[1, 0, 0, 0, 0],
            dx=[0.75, -0.25, -0.25, -0.25, 0],
            dweight=[-0.5],
            dbias=[1],
        ),
        "eval": Example(
            Sample(EXACT, x, RUNNING, training=False),
            y=[0.25, 0.25, 0.25, 0.25, 1.5],
            running_mean=[-1],
            num_batches_tracked=0,
        ),
    }


def _function(flow: Any, x: Any, *, training: bool, **named: Any) -> Any:
    tensors = [named.get(name) for name in ("running_mean", "running_var", "weight", "bias")]
    options: dict[str, Any] = {name: named[name] for name in ("momentum", "eps") if name in named}
    options |= {"training": True} if training or tensors[0] is None else {}
    return flow.nn.functional.batch_norm(x, *tensors, **options)


def _batch_norm(rank: int, **rest: Any) -> None:
    LayerSpec(
        path=f"nn.BatchNorm{rank}d",
        profile="normalization",
        operator=batch_norm,
        statement=STATEMENT,
        signatures={"__init__": ARGUMENTS, "forward": "x", **RESETS},
        **STATE,
        typical_inputs=partial(_typical_inputs, rank),
        settings=SETTINGS,
        errors=_errors(rank),
        forms={"nn.functional.batch_norm": _function},
        **rest,
    )


BATCH = {"x": _batch(CHANNEL, 2)}

_batch_norm(
    2,
    chapter="batch-norm",
    has_channels=True,
    variant=lambda running_mean, training: (
        "plain" if running_mean is None else TRACKING if training else "frozen"
    ),
    worked={
        **_worked(2),
        "tenths": Example(
            Sample(EXACT | {"eps": 0.1, "momentum": 0.1}, BATCH),
            y=np.divide([-1, -1, -1, -1, 4], math.sqrt(4.1)),
            running_mean=[0.1],
            running_var=[1.4],
        ),
        "large-mean": Example(
            Sample(EXACT, {"x": _batch(np.add(CHANNEL, 2000), 2)}), y=[-0.5, -0.5, -0.5, -0.5, 2]
        ),
        "no-momentum": Example(
            Sample(EXACT | {"momentum": None}, BATCH, {"num_batches_tracked": np.array(3)}),
            running_mean=[0.25],
            running_var=[2],
            num_batches_tracked=4,
        ),
    },
    space=norm_space(MODES, **PLANES[2]),
    workloads=Workloads(
        AffineNorm,
        large={
            "56x56": {"shape": (32, 64, 56, 56)},
            "56x56-backward": {"shape": (32, 64, 56, 56), "backward": True},
            "7x7": {"shape": (64, 960, 7, 7)},
            "7x7-backward": {"shape": (64, 960, 7, 7), "backward": True},
        },
    ),
)
_batch_norm(
    1,
    chapter="batch-norm-1d",
    brief=True,
    worked={
        **_worked(0),
        "no-eps": Example(
            Sample(EXACT | {"eps": 0}, {"x": _batch(CHANNEL, 0)}), y=[-0.5, -0.5, -0.5, -0.5, 2]
        ),
        "eval-of-one-value": Example(Sample(EXACT, {"x": [[5]]}, RUNNING, training=False), y=[1.5]),
    },
    space=_brief_space(1),
)
_batch_norm(
    3, chapter="batch-norm-3d", brief=True, dtypes=FLOAT32, worked=_worked(3), space=_brief_space(3)
)


LayerSpec(
    path="nn.SyncBatchNorm",
    profile="normalization",
    operator=batch_norm,
    brief=True,
    statement=f"In one process it is a batch norm of any input with two axes or more. {STATEMENT}",
    signatures={
        "__init__": ARGUMENTS,
        "forward": "input",
        "convert_sync_batchnorm": "module",
        **RESETS,
    },
    **STATE,
    dtypes=FLOAT32,
    settings=SETTINGS,
    worked=_worked(0) | {f"{name}-5d": example for name, example in _worked(3).items()},
    errors={
        "no-batch": Raises(ValueError, Sample(EXACT, {"x": CHANNEL})),
        **{name: _errors(1)[name] for name in ("other-channels", "one-value")},
    },
    space=_brief_space(2),
)


def _fused_batch_norm(rank: int) -> None:
    x, addend = _batch(CHANNEL, rank), _batch([1, -3, 0, -1, -8], rank)
    # OneFlow departs without parameters and on NaN, so only worked examples have those.
    space = _brief_space(rank, addend=[True, False], affine=True)
    LayerSpec(
        path=f"nn.FusedBatchNorm{rank}d",
        profile="normalization",
        operator=batch_norm,
        chapter=f"fused-batch-norm-{rank}d",
        brief=True,
        statement=FUSED_STATEMENT,
        signatures={"__init__": ARGUMENTS, "forward": "x, addend=None", **RESETS},
        **FUSED_STATE,
        dtypes=FLOATS if rank == 2 else FLOAT32,  # Only their checks of the rank differ.
        typical_inputs=partial(_typical_inputs, rank),
        settings=SETTINGS,
        inputs=("x", "addend"),
        gradients=("x", "addend"),
        worked={
            # The norm is [2, 2, 2, 2, 7]. Of dy, only the first element gets past the ReLU.
            "training": Example(
                Sample(EXACT, {"x": x, "addend": addend}, AFFINE),
                y=[3, 0, 2, 1, 0],
                running_mean=[0.25],
                running_var=[2],
                dy=[1, 4, 0, 0, 8],
                dx=[0.75, -0.25, -0.25, -0.25, 0],
                daddend=[1, 0, 0, 0, 0],
                dweight=[-0.5],
                dbias=[1],
            ),
            "eval": Example(
                Sample(EXACT, {"x": x, "addend": None}, RUNNING | {"bias": [-1]}, training=False),
                y=[0, 0, 0, 0, 0.5],
                running_mean=[-1],
            ),
            "nan": Example(
                Sample(EXACT, {"x": _batch([np.nan, 1], rank), "addend": None}), y=[np.nan] * 2
            ),
            "no-parameters": Example(
                Sample(EXACT | {"affine": False}, {"x": x, "addend": addend}), y=[0.5, 0, 0, 0, 0]
            ),
        },
        errors={
            "other-rank": _errors(rank)["other-rank"],
            "other-addend": Raises(RuntimeError, Sample(EXACT, {"x": x, "addend": addend[:2]})),
        },
        space=replace(space, specials={**space.specials, "x": FINITE}),
    )


for _rank in PLANES:
    _fused_batch_norm(_rank)
