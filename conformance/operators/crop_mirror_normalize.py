"""CropMirrorNormalize."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from conformance.model.layer_spec import LayerSpec, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from conformance.timing.workload import Inputs
from spec_ref.kernels.crop_mirror_normalize import crop_mirror_normalize, window_offset

IMAGENET: dict[str, Any] = {"mean": [123.68, 116.779, 103.939], "std": [58.393, 57.12, 57.375]}
CONSTANTS = {
    "imagenet": IMAGENET,
    "one": {"mean": [127.5], "std": [-7.0]},
    "none": {"mean": [0.0], "std": [1.0]},
}


def _sample(point: Point, noise: Noise) -> Sample:
    """``top`` and ``left`` are the window's offsets, unless it lies at 0 or is the whole image."""
    batch, window, position = point["batch"], (point["height"], point["width"]), point["position"]
    margins = [round(point[offset] / (position or 1)) for offset in ("top", "left")]
    if "found" in point:
        axis, margins[axis], position = point["found"]
    channels = 1 if point["color_space"] == "GRAY" else 3
    options = {name: values[:channels] for name, values in CONSTANTS[point["constants"]].items()}
    options |= {name: point[name] for name in ("color_space", "output_layout")}
    if point["crops"]:
        options |= {
            "crop_h": window[0],
            "crop_w": window[1],
            "crop_pos_y": position,
            "crop_pos_x": position,
        }
    else:
        margins = [0, 0]
    shape = (batch, window[0] + margins[0], window[1] + margins[1], channels)
    flips = noise.random.choice(np.array([0, 0, 1, -128], np.int8), batch)
    flips[-1] = 1
    inputs = {
        "x": noise.random.randint(0, 256, shape, np.uint8),
        "mirror": flips if point["flips"] else None,
    }
    return Sample(options, inputs)


def _with(name: str, value: float) -> Callable[[Sample, Noise], None]:
    def edit(sample: Sample, noise: Noise) -> None:
        sample.options[name] = [*sample.options[name][:-1], value]
        sample.inputs["x"][:, ::2] = 0

    return edit


def _searched(point: Point) -> Iterator[Point]:
    """Margins and positions whose product is whole in one precision, and just short in another."""
    rules: list[Callable[[int, float], float]] = [
        lambda margin, position: margin * position,
        lambda margin, position: margin * float(np.float32(position)),
    ]
    pairs = [(margin, k / 100) for margin in range(10, 210, 10) for k in range(1, 100)]
    for rule in rules:
        delicate = [pair for pair in pairs if int(rule(*pair)) != window_offset(*pair)]
        for pair in delicate[:: max(len(delicate) // 4, 1)]:
            yield from ({"found": (axis, *pair), "height": 1, "width": 1} for axis in (0, 1))


class Cropping(LayerWorkload):
    independent_axes = (0,)

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        return shape[0] * options["crop_h"] * options["crop_w"] * shape[3] * (1 + itemsize)

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return self.options | IMAGENET

    def operands(self) -> Inputs:
        return self.noise(self.shape, np.uint8), self.random.randint(0, 2, self.shape[0], np.int8)


LayerSpec(
    path="nn.CropMirrorNormalize",
    profile="core",
    operator=crop_mirror_normalize,
    chapter="crop",
    variant=lambda crop: "nhwc" if crop.channels_last else "nchw",
    axes=("batch", "height", "width", "channels"),
    signatures={
        "__init__": (
            "color_space='BGR', output_layout='NCHW', crop_h=0, crop_w=0, crop_pos_y=0.5, "
            "crop_pos_x=0.5, mean=[0.0], std=[1.0], output_dtype=flow.float32"
        ),
        "forward": "input, mirror=None",
    },
    arguments={"crop_h": 2, "crop_w": 3, "mean": [1.0, 2.0, 3.0], "std": [4.0]},
    typical_inputs=lambda kit: (
        kit.input(kit.random.randint(0, 256, (2, 4, 5, 3), np.uint8)),
        kit.input(np.array([0, 1], np.int8)),
    ),
    inputs=("x", "mirror"),
    dtype_argument="output_dtype",
    space=Space(
        build=_sample,
        choices={
            "color_space": ["BGR", "GRAY"],
            "flips": [True, False],
            "constants": ["imagenet", "one"],
            "position": [0.5, 1.0],
            "crops": [True],
            "batch": Extent(2, 1, 4096),
            "height": Extent(3, 2, 8192),
            "width": Extent(3, 4, 8192),
            "top": Extent(1, 1, 4096),
            "left": Extent(1, 4, 4096),
        },
        variants={layout.lower(): {"output_layout": layout} for layout in ("NCHW", "NHWC")},
        nearby={"color_space": ["RGB"], "constants": ["none"], "position": [0.0], "crops": [False]},
        intervals={"position": (0.1, 1.0)},
        fast_paths={
            "window": {"height": 8, "width": 16},
            "whole": {"height": 8, "width": 16, "crops": False},
            "unscaled": {"height": 8, "width": 16, "constants": "none"},
        },
        specials={
            f"{name} {value}": _with(name, value)
            for name, values in {
                "mean": (0.0, 255.0, -1e4),
                "std": (0.0, 1.0, -1.0, 2e-2, 1e6),
            }.items()
            for value in values
        },
        searched=_searched,
        huge={"window": {"variant": "nchw", "height": 48, "width": 56}},
    ),
    workloads=Workloads(
        Cropping, large={"imagenet": {"shape": (128, 256, 256, 3), "crop_h": 224, "crop_w": 224}}
    ),
)
