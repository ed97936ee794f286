"""The instance norms."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.cells import TRACKING
from conformance.model.layer_spec import LayerSpec, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.instance_norm import instance_norm_forward

AXES = ("depth", "height", "width")
STATE: dict[str, Any] = {
    "parameters": ("weight", "bias"),
    "buffers": ("running_mean", "running_var", "num_batches_tracked"),
    "extra_repr": "2, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True",
    "arguments": {"num_features": 2, "affine": True, "track_running_stats": True},
    "elements_made": lambda options, step: abs(options["num_features"]),
}
SETTINGS = {
    "num_features": 4,
    "eps": 0.5,
    "momentum": 0.25,
    "affine": True,
    "track_running_stats": False,
}
RESETS = dict.fromkeys(("reset_parameters", "reset_running_stats"), "")
MODES: dict[str, Point] = {
    "plain": {"tracks": False, "training": [True, False]},
    "tracking": {"tracks": True, "training": True, "momentum": [0.125, 0.75]},
    "frozen": {"tracks": True, "training": False},
}


def norm_sample(point: Point, noise: Noise) -> Sample:
    batch, channels, plane = (
        point["batch"],
        point["channels"],
        [point[a] for a in AXES if a in point],
    )
    if side := point.get("side"):
        batch, channels, plane = 1, 1, [side, side]
    plane[-1] += math.prod(plane) == 1
    # Each plane has a mean and spread of its own, and drifts, so that no part stands for all.
    per_plane = (batch, channels, *[1] * len(plane))
    mean = np.linspace(-1, 1, math.prod(plane)).reshape(plane) + noise.random.uniform(
        -1, 1, per_plane
    )
    x = noise.normal((batch, channels, *plane), mean, 2 ** noise.random.uniform(-1, 1, per_plane))
    state: dict[str, Any] = {}
    if point["affine"]:
        state |= {name: noise.uniform(channels, -2, 2) for name in ("weight", "bias")}
    if point["tracks"]:
        state["running_mean"] = noise.uniform(channels, -1, 1)
        state["running_var"] = noise.uniform(channels, 0.3, 3)
    options = {
        "num_features": channels,
        "eps": point["eps"],
        "momentum": point.get("momentum", 0.125),
        "affine": point["affine"],
        "track_running_stats": point["tracks"],
    }
    return Sample(options, {"x": x}, state, point["training"])


def norm_space(modes: Mapping[str, Point], **plane: Extent) -> Space:
    return Space(
        build=norm_sample,
        choices={
            "affine": [True, False],
            "eps": [2.0**-17, 0.25],
            "batch": Extent(2, 1, 4096),
            "channels": Extent(3, 2, 8192),
            **plane,
        },
        variants=modes,
        nearby={"momentum": [0.0, 1.0]},
        intervals={"momentum": (0.0, 1.0)},
        fast_paths={"square": {"channels": 16} | {axis: 8 for axis in AXES[1:] if axis in plane}},
        specials={"running_var": (0.0, "tiny", "large")},
        long_sums=[{"batch": 30_000, "channels": 1, "width": 2}, {"batch": 1, "width": 20_000}],
        huge={
            f"{side}x{side}": {
                "variant": "plain",
                "channels": 1,
                "affine": False,
                "height": side,
                "width": side,
            }
            for side in (128, 136)
            if "side" in plane
        },
    )


class AffineNorm(LayerWorkload):
    independent_axes = (1,)
    backward_reads_input = True

    def __init__(self, kit: Kit, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(kit, shape, **options)
        self.state = {"weight": kit.normal(shape[1], 1, 0.2), "bias": kit.normal(shape[1])}

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return {"num_features": shape[1], "affine": True, "track_running_stats": False}


def _instance_norm(name: str, *plane: int, **rest: Any) -> None:
    LayerSpec(
        path=f"nn.{name}",
        operator=instance_norm_forward,
        has_channels=True,
        signatures={
            "__init__": (
                "num_features, eps=1e-05, momentum=0.1, affine=False, track_running_stats=False"
            ),
            "_check_input_dim": "input",
            "_forward": "x",
            "forward": "x",
            **RESETS,
        },
        typical_inputs=lambda kit: (kit.input(kit.normal((2, 2, *plane))),),
        **STATE,
        **rest,
    )


PLANE = {"height": Extent(3, 2, 8192), "width": Extent(3, 4, 8192)}

_instance_norm(
    "InstanceNorm2d",
    *(3, 4),
    profile="core",
    chapter="norm",
    variant=lambda running: (
        "plain" if running is None else "frozen" if running.frozen else TRACKING
    ),
    space=norm_space(MODES, **PLANE, side=Extent(0, 0, 1024, costly=True)),
    workloads=Workloads(
        AffineNorm,
        large={
            "128x128": {"shape": (16, 64, 128, 128)},
            "128x128-backward": {"shape": (16, 64, 128, 128), "backward": True},
            "14x14": {"shape": (32, 256, 14, 14)},
            "14x14-backward": {"shape": (32, 256, 14, 14), "backward": True},
        },
        tiny={"8x8": {"shape": (1, 3, 8, 8)}},
        channels_last={
            "64x64": {"shape": (8, 64, 64, 64)},
            "64x64-backward": {"shape": (8, 64, 64, 64), "backward": True},
            "14x14": {"shape": (32, 256, 14, 14)},
            "14x14-backward": {"shape": (32, 256, 14, 14), "backward": True},
        },
    ),
)
# These two share their kernel with InstanceNorm2d, whose cases sweep its running statistics.
_instance_norm(
    "InstanceNorm1d",
    12,
    settings=SETTINGS,
    chapter="norm-1d",
    space=norm_space({"plain": MODES["plain"]}, width=Extent(5, 8, 65536)),
)
_instance_norm(
    "InstanceNorm3d",
    *(2, 3, 2),
    settings=SETTINGS,
    chapter="norm-3d",
    space=norm_space({"plain": MODES["plain"]}, **dict.fromkeys(AXES, Extent(2, 2, 1024))),
)
