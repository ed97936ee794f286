"""Conv2d."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.convolution import Window, convolution

# Each is 0, and so leaves the option alone, unless it is the extent that is being swept.
FAR = {"kernel": 32, "stride": 32, "padding": 64, "dilation": 64}
WINDOWS = {
    f"{axis}_{name}": Extent(0, 0, most)
    for name, most in FAR.items()
    for axis in ("height", "width")
}
LENGTHS = {
    "batch": Extent(2, 1, 4096),
    "in_channels": Extent(3, 2, 4096),
    "out_channels": Extent(2, 4, 4096),
    "many_groups": Extent(0, 0, 2048),
    "height": Extent(3, 2, 4096),
    "width": Extent(5, 4, 4096),
}


def _pair(value: Any) -> list[int]:
    return np.broadcast_to(value, 2).tolist()


def _sample(point: Point, noise: Noise) -> Sample:
    """The channels are those of one group. The lengths grow where the kernel would not fit."""
    is_same, pairs = point["padding"] == "same", {}
    for name in FAR:
        own = zip(
            ("height", "width"),
            _pair(0 if is_same and name == "padding" else point[name]),
            strict=True,
        )
        pairs[name] = [point.get(f"{axis}_{name}") or value for axis, value in own]
    lengths = [
        max(point[axis], dilation * (kernel - 1) + 1 - 2 * padding + stride)
        for axis, kernel, stride, padding, dilation in zip(
            ("height", "width"), *pairs.values(), strict=True
        )
    ]
    groups = point.get("many_groups") or point["groups"]
    inputs, outputs = (
        (1, 1) if point.get("many_groups") else (point["in_channels"], point["out_channels"])
    )
    options = {
        "in_channels": groups * inputs,
        "out_channels": groups * outputs,
        "kernel_size": pairs["kernel"],
        "stride": pairs["stride"],
        "padding": "same" if is_same else pairs["padding"],
        "dilation": pairs["dilation"],
        "groups": groups,
        "bias": point["bias"],
    }
    spread = (inputs * math.prod(pairs["kernel"])) ** -0.5
    state = {"weight": noise.uniform((groups * outputs, inputs, *pairs["kernel"]), -spread, spread)}
    if point["bias"]:
        state["bias"] = noise.uniform(groups * outputs, -1, 1)
    return Sample(options, {"x": noise.normal((point["batch"], groups * inputs, *lengths))}, state)


class Convolving(LayerWorkload):
    independent_axes = (0,)

    def __init__(self, kit: Kit, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(kit, shape, **options)
        filters = (options["out_channels"], shape[1], *_pair(options["kernel_size"]))
        self.state = {"weight": kit.normal(filters, 0, 0.05), "bias": kit.normal(filters[0])}

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        padding = options.get("padding", 0)
        if padding == "same":
            return shape[0], options["out_channels"], *shape[2:]
        steps = (_pair(options.get(name, 1)) for name in ("stride", "dilation"))
        windows = map(Window, *steps, _pair(padding), _pair(padding))
        lengths = map(Window.outputs, windows, shape[2:], _pair(options["kernel_size"]))
        return shape[0], options["out_channels"], *lengths

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return self.options | {"in_channels": shape[1]}


def _elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    """The weight, and the padded input and the output at a stride of 1."""
    channels = abs(options["in_channels"]), abs(options["out_channels"])
    kernel, dilation = (
        np.abs(_pair(options.get(name, 1))).tolist() for name in ("kernel_size", "dilation")
    )
    weights = math.prod(channels) // max(options.get("groups", 1), 1) * math.prod(kernel)
    if "x" not in step:
        return weights
    padding = options.get("padding", 0)
    zeros = (
        [k * d for k, d in zip(kernel, dilation, strict=True)]
        if padding == "same"
        else _pair(padding)
    )
    batch, _, *lengths = step["x"].shape
    return weights + batch * max(channels) * math.prod(
        n + 2 * abs(z) for n, z in zip(lengths, zeros, strict=True)
    )


def _call(x: Any, weight: Any = None, **options: Any) -> Sample:
    arguments = {"in_channels": 1, "out_channels": 1, "kernel_size": 2, "bias": False} | options
    return Sample(arguments, {"x": x}, {} if weight is None else {"weight": weight})


SQUARE, FILTER = [[[[1, 0, 2], [0, 3, 0]]]], [[[[1, 2], [4, 8]]]]
TWO_CHANNELS = [SQUARE[0] * 2]
REFUSAL = (AssertionError, RuntimeError, TypeError, ValueError)

LayerSpec(
    path="nn.Conv2d",
    profile="convolution",
    operator=convolution,
    chapter="conv2d",
    variant=lambda windows, groups: f"{'grouped' if groups > 1 else 'dense'}-{len(windows)}d",
    statement=(
        "Each output is its channel's bias plus the sum, over its window and its group's input "
        "channels, of input times weight. The kernel is not flipped, and the padding is zeros."
    ),
    signatures={
        "__init__": (
            "in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, "
            "groups=1, bias=True, padding_mode='zeros', device=None, dtype=None"
        ),
        "forward": "x",
        "reset_parameters": "",
    },
    arguments={"in_channels": 3, "out_channels": 2, "kernel_size": 3, "padding": 1},
    extra_repr="3, 2, kernel_size=(3, 3), stride=(1, 1), padding=(1, 1)",
    parameters=("weight", "bias"),
    settings={
        "in_channels": 4,
        "out_channels": 6,
        "kernel_size": (1, 2),
        "stride": (3, 4),
        "padding": (5, 6),
        "dilation": (7, 8),
        "groups": 2,
    },
    worked={
        "plain": Example(
            _call(SQUARE, FILTER),
            y=[25, 16],
            dy=[1, 2],
            dx=[1, 4, 4, 4, 16, 16],
            dweight=[1, 4, 6, 3],
        ),
        "strided": Example(_call(SQUARE, FILTER, stride=2, padding=1), y=[8, 16, 0, 3]),
        "dilated": Example(_call(SQUARE, FILTER, dilation=(1, 2)), y=[5]),
        "groups": Example(
            Sample(
                {"in_channels": 2, "out_channels": 2, "kernel_size": 1, "groups": 2},
                {"x": [[[[1]], [[2]]]]},
                {"weight": [[[[3]]], [[[5]]]], "bias": [10, 20]},
            ),
            y=[13, 30],
            dy=[1, 2],
            dx=[3, 10],
            dbias=[1, 2],
        ),
        "valid": Example(_call(SQUARE, FILTER, padding="valid"), y=[25, 16]),
        "same": Example(_call(SQUARE, FILTER, padding="same"), y=[25, 16, 2, 6, 3, 0]),
        "unbatched": Example(_call(SQUARE[0], FILTER), y=[25, 16]),
    },
    errors={
        "groups": Raises((ValueError, AssertionError), _call(SQUARE, in_channels=3, groups=2)),
        "strided-same": Raises(ValueError, _call(SQUARE, padding="same", stride=2)),
        "unknown-padding": Raises(ValueError, _call(SQUARE, padding="full")),
        "other-channels": Raises((RuntimeError, ValueError), _call(SQUARE, in_channels=2)),
        "large-kernel": Raises(RuntimeError, _call(SQUARE, kernel_size=4)),
        "out-groups": Raises(REFUSAL, _call(TWO_CHANNELS, in_channels=2, out_channels=3, groups=2)),
        "no-groups": Raises((*REFUSAL, ZeroDivisionError), _call(SQUARE, groups=0)),
        "no-stride": Raises(REFUSAL, _call(SQUARE, stride=0)),
        "no-dilation": Raises(REFUSAL, _call(SQUARE, dilation=0)),
        "three-strides": Raises(REFUSAL, _call(SQUARE, stride=(1, 1, 1))),
        "unknown-padding-mode": Raises(REFUSAL, _call(SQUARE, padding_mode="ones")),
        "five-axes": Raises(REFUSAL, _call([SQUARE])),
        "integers": Raises(REFUSAL, _call(np.array(SQUARE, np.int32))),
    },
    elements_made=_elements,
    space=Space(
        build=_sample,
        choices={
            "kernel": [3, 1, (2, 5)],
            "dilation": [1, 2],
            "groups": [1, 2],
            "bias": [True, False],
        },
        variants={
            "padded": {"stride": [1, 2, (3, 1)], "padding": [1, 0, (2, 1)], **LENGTHS, **WINDOWS},
            "same": {"stride": 1, "padding": "same"}
            | {name: extent.odd for name, extent in LENGTHS.items()},
        },
        fast_paths={
            name: {"in_channels": 16, "out_channels": 16, "height": 8, "width": 8, **options}
            for name, options in {
                "3x3": {},
                "1x1": {"kernel": 1, "padding": 0},
                "depthwise": {"in_channels": 1, "out_channels": 1, "groups": 16},
            }.items()
        },
        huge={"3x3": {"variant": "padded", "height": 32, "width": 32}},
    ),
    workloads=Workloads(
        Convolving,
        large={
            "3x3": {"shape": (16, 64, 56, 56), "out_channels": 64, "kernel_size": 3, "padding": 1},
            "1x1": {"shape": (16, 256, 56, 56), "out_channels": 64, "kernel_size": 1},
        },
    ),
)
