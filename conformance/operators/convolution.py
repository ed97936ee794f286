"""Conv and ConvTranspose, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.layer_spec import Example, Form, LayerSpec, Raises, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.operators import convolution_windows as windows
from conformance.operators.convolution_windows import REFUSAL
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.convolution import Window, convolution, transposed_convolution


def sample_at(rank: int, is_transposed: bool, point: Point, noise: Noise) -> Sample:
    """The channels are those of one group."""
    options, groups = windows.options_at(point, rank), point["many_groups"] or point["groups"]
    inputs, outputs = (1, 1) if point["many_groups"] else (point["channels"], point["out_channels"])
    options |= {"in_channels": groups * inputs, "out_channels": groups * outputs}
    options |= {"groups": groups, "bias": point["bias"]}
    if is_transposed:
        options["output_padding"] = [(s - 1) * point["output_padding"] for s in options["stride"]]
    filters = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    spread = (inputs * math.prod(options["kernel_size"])) ** -0.5
    state = {"weight": noise.uniform((*filters, *options["kernel_size"]), -spread, spread)}
    if point["bias"]:
        state["bias"] = noise.uniform(groups * outputs, -1, 1)
    lengths = windows.lengths_at(point, rank, is_transposed)
    return Sample(options, {"x": noise.normal((point["batch"], groups * inputs, *lengths))}, state)


def _space(rank: int, is_transposed: bool, fast_paths: Mapping[str, Point], **more: Any) -> Space:
    choices = windows.choices(rank, strides=(2, 1) if is_transposed else (1, 2)) | {
        "groups": [1, 2],
        "bias": [True, False],
        "out_channels": Extent(2, 4, 4096),
        "many_groups": Extent(0, 0, 2048),
    }
    if is_transposed:  # Its output is many times its input, which makes large extents costly.
        choices |= {"output_padding": [True, False], "width": Extent(3, 4, 4096)}
        for name, choice in choices.items():
            if isinstance(choice, Extent):
                choices[name] = choice._replace(most=min(choice.most, 1024))
        if rank == 2:
            choices["channels"] = Extent(3, 2, 2048)
    wide = {"channels": 16, "out_channels": 16, "height": 8, "width": 8}
    return Space(
        build=partial(sample_at, rank, is_transposed),
        choices=choices,
        fast_paths={name: wide | options for name, options in fast_paths.items()},
        **more,
    )


SAME_SIZE = {"kernel_size": 3, "padding": 1}


class Convolving(LayerWorkload):
    """Square kernels, without dilation."""

    independent_axes = (0,)

    def __init__(self, kit: Kit, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(kit, shape, **options)
        outputs, taps = options["out_channels"], options["kernel_size"]
        first, second = (shape[1], outputs) if "output_padding" in options else (outputs, shape[1])
        weight = kit.normal((first, second // options.get("groups", 1), taps, taps), 0, 0.05)
        self.state = {"weight": weight, "bias": kit.normal(outputs)}

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        taps, stride = options["kernel_size"], options.get("stride", 1)
        padding = options.get("padding", 0)
        if "output_padding" in options:
            beyond = taps - 2 * padding + options["output_padding"]
            lengths = [(n - 1) * stride + beyond for n in shape[2:]]
        else:
            lengths = [Window(stride, 1, padding, padding).outputs(n, taps) for n in shape[2:]]
        return shape[0], options["out_channels"], *lengths

    @classmethod
    def products(cls, shape: tuple[int, ...], **options: Any) -> int:
        places = shape if "output_padding" in options else cls.output_shape(shape, **options)
        weights = shape[1] * options["out_channels"] * options["kernel_size"] ** 2
        return shape[0] * math.prod(places[2:]) * weights // options.get("groups", 1)

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return self.options | {"in_channels": shape[1]}


def elements_made(
    rank: int, is_transposed: bool, options: Mapping[str, Any], step: Mapping[str, Any]
) -> int:
    """The weight, and the longer of the input and the output, with its padding."""
    channels = abs(options["in_channels"]), abs(options["out_channels"])
    axes = windows.sizes_in(options, rank)
    weights = math.prod(channels) // max(options.get("groups", 1), 1)
    weights *= math.prod(taps for taps, *_ in axes)
    if "x" not in step:
        return weights
    lengths = (
        n * stride + taps * dilation if is_transposed else n + 2 * padding
        for n, (taps, stride, padding, dilation) in zip(step["x"].shape[-rank:], axes, strict=True)
    )
    return weights + len(step["x"]) * max(channels) * math.prod(lengths)


def _function(name: str) -> Form:
    def form(flow: Any, x: Any, weight: Any, bias: Any, **options: Any) -> Any:
        for fixed_by_weight in ("in_channels", "out_channels", "kernel_size"):
            del options[fixed_by_weight]
        offsets = None if bias is False else bias
        return getattr(flow.nn.functional, name)(x, weight, offsets, **options)

    return form


def _call(x: Any, weight: Any = None, **options: Any) -> Sample:
    arguments = {"in_channels": 1, "out_channels": 1, "kernel_size": 2, "bias": False} | options
    return Sample(arguments, {"x": x}, {} if weight is None else {"weight": weight})


def _declare(rank: int, is_transposed: bool, **fields: Any) -> None:
    name = f"Conv{'Transpose' * is_transposed}{rank}d"
    function = f"conv{'_transpose' * is_transposed}{rank}d"
    threes, ones = (3,) * rank, (1,) * rank
    settings = {"kernel_size": 1, "stride": 4, "padding": 7, "dilation": 10}
    own: dict[str, Any] = {
        "operator": convolution,
        "statement": (
            "Each output is its channel's bias plus the sum, over its window and its group's input "
            "channels, of input times weight. The kernel is not flipped, and the padding is zeros."
        ),
        "extra_repr": f"3, 2, kernel_size={threes}, stride={ones}, padding={ones}",
    }
    rest = "dilation=1, groups=1, bias=True, padding_mode='zeros', device=None, dtype=None"
    if is_transposed:
        rest = "output_padding=0, groups=1, bias=True, dilation=1, padding_mode='zeros'"
        settings["output_padding"] = 0
        own = {
            "operator": transposed_convolution,
            "statement": (
                "Each input, times the filters of its channel, is added to a window of its group's "
                "output channels, which start as the bias. The padding is cut from both ends, and "
                "output_padding lengthens the far one."
            ),
        }
    own["space"] = _space(rank, is_transposed, {})
    LayerSpec(
        path=f"nn.{name}",
        profile="convolution",
        chapter=function.replace("_", "-"),
        brief=rank != 2,
        signatures={
            "__init__": f"in_channels, out_channels, kernel_size, stride=1, padding=0, {rest}",
            "forward": "x",
            "reset_parameters": "",
        },
        arguments={"in_channels": 3, "out_channels": 2, "kernel_size": 3, "padding": 1},
        parameters=("weight", "bias"),
        settings={"in_channels": 4, "out_channels": 6, "groups": 2}
        | {name: tuple(range(first, first + rank)) for name, first in settings.items()},
        forms={f"nn.functional.{function}": _function(function)},
        elements_made=partial(elements_made, rank, is_transposed),
        **own | fields,
    )


def _variant(windows: tuple[Window, ...], groups: int) -> str:
    return f"{'grouped' if groups > 1 else 'dense'}-{len(windows)}d"


LINE, TAPS = [[[1, 0, 2]]], [[[3, 5]]]
SQUARE, FILTER = [[[[1, 0, 2], [0, 3, 0]]]], [[[[1, 2], [4, 8]]]]
TWO_CHANNELS = [SQUARE[0] * 2]
# The rows of SQUARE and FILTER, one behind the other.
SOLID, SOLID_FILTER = [[[[[1, 0, 2]], [[0, 3, 0]]]]], [[[[[1, 2]], [[4, 8]]]]]
GROUPED = Example(
    Sample(
        {"in_channels": 2, "out_channels": 2, "kernel_size": 1, "groups": 2},
        {"x": [[[[1]], [[2]]]]},
        {"weight": [[[[3]]], [[[5]]]], "bias": [10, 20]},
    ),
    y=[13, 30],
    dy=[1, 2],
    dx=[3, 10],
    dweight=[1, 4],
    dbias=[1, 2],
)
CONVOLVED = {"y": [25, 16], "dy": [1, 2], "dx": [1, 4, 4, 4, 16, 16], "dweight": [1, 4, 6, 3]}
SPREAD = {
    "y": [1, 2, 2, 4, 4, 11, 14, 16, 0, 12, 24, 0],
    "dy": [1, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0],
    "dx": [1, 16, 8, 0, 4, 2],
    "dweight": [1, 6, 4, 0],
}
DEPTHWISE = {"channels": 1, "out_channels": 1, "groups": 16}
# Those that do not depend on the class.
MISTAKES = {
    "groups": Raises((ValueError, AssertionError), _call(SQUARE, in_channels=3, groups=2)),
    "other-channels": Raises((RuntimeError, ValueError), _call(SQUARE, in_channels=2)),
    "out-groups": Raises(REFUSAL, _call(TWO_CHANNELS, in_channels=2, out_channels=3, groups=2)),
    "unknown-padding-mode": Raises(REFUSAL, _call(SQUARE, padding_mode="ones")),
    "five-axes": Raises(REFUSAL, _call([SQUARE])),
    "integers": Raises(REFUSAL, _call(np.array(SQUARE, np.int32))),
}

_declare(
    1,
    is_transposed=False,
    worked={
        "plain": Example(_call(LINE, TAPS), y=[3, 10], dy=[1, 2], dx=[3, 11, 10], dweight=[1, 4])
    },
    errors={"four-axes": Raises(REFUSAL, _call(SQUARE))},
)
_declare(
    2,
    is_transposed=False,
    variant=_variant,
    worked={
        "plain": Example(_call(SQUARE, FILTER), **CONVOLVED),
        "strided": Example(_call(SQUARE, FILTER, stride=2, padding=1), y=[8, 16, 0, 3]),
        "dilated": Example(_call(SQUARE, FILTER, dilation=(1, 2)), y=[5]),
        "groups": GROUPED,
        "valid": Example(_call(SQUARE, FILTER, padding="valid"), y=[25, 16]),
        "same": Example(_call(SQUARE, FILTER, padding="same"), y=[25, 16, 2, 6, 3, 0]),
    },
    errors=MISTAKES
    | {
        "strided-same": Raises(ValueError, _call(SQUARE, padding="same", stride=2)),
        "unknown-padding": Raises(ValueError, _call(SQUARE, padding="full")),
        "large-kernel": Raises(RuntimeError, _call(SQUARE, kernel_size=4)),
        "no-outputs": Raises(RuntimeError, _call([[[[1, 2, 3]] * 3]], kernel_size=4)),
        "no-groups": Raises((*REFUSAL, ZeroDivisionError), _call(SQUARE, groups=0)),
        "no-stride": Raises(REFUSAL, _call(SQUARE, stride=0)),
        "no-dilation": Raises(REFUSAL, _call(SQUARE, dilation=0)),
        "three-strides": Raises(REFUSAL, _call(SQUARE, stride=(1, 1, 1))),
    },
    space=_space(
        2,
        is_transposed=False,
        fast_paths={
            "3x3": {},
            "1x1": {"kernel_size": 1, "padding": 0},
            "depthwise": DEPTHWISE,
            "stem": {"channels": 3, "kernel_size": 7, "stride": 2, "padding": 3},
        },
        huge={"3x3": {"height": 32, "width": 32}},
    ),
    has_channels=True,
    workloads=Workloads(
        Convolving,
        large={
            "3x3": {"shape": (16, 64, 56, 56), "out_channels": 64, **SAME_SIZE},
            "1x1": {"shape": (16, 256, 56, 56), "out_channels": 64, "kernel_size": 1},
            "3x3-57x57": {"shape": (7, 65, 57, 57), "out_channels": 63, **SAME_SIZE},
            "halving": {"shape": (8, 64, 56, 56), "out_channels": 128, "stride": 2, **SAME_SIZE},
            "depthwise": {"shape": (8, 96, 56, 56), "out_channels": 96, "groups": 96, **SAME_SIZE},
        },
    ),
)
_declare(
    3,
    is_transposed=False,
    worked={"plain": Example(_call(SOLID, SOLID_FILTER, kernel_size=(2, 1, 2)), **CONVOLVED)},
    errors={"three-axes": Raises(REFUSAL, _call(LINE))},
)

_declare(
    1,
    is_transposed=True,
    worked={
        "strided": Example(
            _call(LINE, TAPS, stride=2),
            y=[3, 5, 0, 0, 6, 10],
            dy=[1, 0, 0, 1, 2, 1],
            dx=[3, 5, 11],
            dweight=[5, 2],
        )
    },
    errors={"four-axes": Raises(REFUSAL, _call(SQUARE))},
)
DOUBLING = {"kernel_size": 4, "stride": 2, "padding": 1, "output_padding": 0}
_declare(
    2,
    is_transposed=True,
    variant=_variant,
    worked={
        "plain": Example(_call(SQUARE, FILTER), **SPREAD),
        "output-padding": Example(
            _call(SQUARE, FILTER, stride=2, padding=1, output_padding=(0, 1)),
            y=[8, 0, 0, 8, 16, 0, 3, 6, 0, 0],
        ),
        "output-padding-within-dilation": Example(
            _call([LINE], [TAPS], kernel_size=(1, 2), dilation=(1, 2), output_padding=(0, 1)),
            y=[3, 0, 11, 0, 10, 0],
            dy=[1, 2, 3, 4, 5, 6],
            dx=[18, 26, 34],
            dweight=[7, 13],
        ),
        "groups": GROUPED,
    },
    errors=MISTAKES,
    space=_space(
        2,
        is_transposed=True,
        fast_paths={"2x2": {"kernel_size": 2, "padding": 0, "output_padding": 0}, "4x4": DOUBLING},
        huge={"3x3": {"height": 32, "width": 32}},
    ),
    workloads=Workloads(
        Convolving, large={"4x4": {"shape": (16, 128, 28, 28), "out_channels": 64, **DOUBLING}}
    ),
)
_declare(
    3,
    is_transposed=True,
    worked={"plain": Example(_call(SOLID, SOLID_FILTER, kernel_size=(2, 1, 2)), **SPREAD)},
    errors={"three-axes": Raises(REFUSAL, _call(LINE))},
)
