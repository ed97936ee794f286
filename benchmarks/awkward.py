"""Shapes that are hard to share among threads or to fit to vectors, raced against PyTorch."""

from __future__ import annotations

from typing import Any, NamedTuple

from benchmarks import best_torch
from benchmarks.racing import Race, race
from conformance import corpus

FRAMES = 4, 3, 1080, 1920

# Each name starts with its operator. All but the crop are also timed with their backward pass.
SHAPES: dict[str, dict[str, Any]] = {
    "norm-one-frame": {"shape": (1, 3, 1080, 1920)},
    "norm-one-plane": {"shape": (1, 1, 2048, 2048)},
    "norm-one-row": {"shape": (1, 1, 3_000_001)},
    "norm-2x2": {"shape": (256, 512, 2, 2)},
    "norm-4x4": {"shape": (128, 512, 4, 4)},
    "norm-7x7": {"shape": (64, 512, 7, 7)},
    "resample-row-nearest": {"shape": (1, 1, 2_000_000), "size": 725_623, "mode": "nearest"},
    "resample-row-linear": {"shape": (1, 1, 441_000), "size": 960_000, "mode": "linear"},
    "resample-row-area": {"shape": (1, 1, 2_000_000), "size": 1000, "mode": "area"},
    "resample-2x2-nearest": {"shape": (256, 512, 2, 2), "size": (4, 4), "mode": "nearest"},
    "resample-4x4-bilinear": {"shape": (128, 512, 4, 4), "size": (7, 7), "mode": "bilinear"},
    "resample-7x7-area": {"shape": (64, 512, 7, 7), "size": (3, 3), "mode": "area"},
    **{
        f"resample-shrink-{mode}": {"shape": FRAMES, "size": (224, 224), "mode": mode}
        for mode in ("nearest", "bilinear", "bicubic", "area")
    },
    "resample-shrink-trilinear": {
        "shape": (1, 4, 96, 192, 192),
        "size": (24, 32, 32),
        "mode": "trilinear",
    },
    "crop-one-image": {"shape": (1, 2160, 3840, 3), "crop_h": 2001, "crop_w": 2001},
}


class Races(NamedTuple):
    forward: Race
    with_backward: Race | None


def measure(name: str) -> Races:
    arguments, operator = SHAPES[name], name.partition("-")[0]
    case, peers = corpus.matching(f"speed.{operator}")[0], [best_torch.backend()]
    class_name = None
    if operator == "norm":
        class_name, peers = f"InstanceNorm{len(arguments['shape']) - 2}d", best_torch.norm_forms()
    forward = race(case, arguments, peers, class_name)
    if operator == "crop":
        return Races(forward, None)
    return Races(forward, race(case, arguments | {"backward": True}, peers, class_name))
