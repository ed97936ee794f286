"""Unfold and Fold."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.operators import convolution_windows as windows
from conformance.operators.convolution_windows import REFUSAL
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.convolution import Window, fold, unfold


def _columns(planes: Sequence[int], options: Mapping[str, Any]) -> tuple[int, ...]:
    """The shape to which planes of this one unfold."""
    axes = windows.sizes_in(options, 2)
    count = math.prod(
        Window(stride, dilation, padding, padding).outputs(length, taps)
        for length, (taps, stride, padding, dilation) in zip(planes[2:], axes, strict=True)
    )
    return planes[0], planes[1] * math.prod(taps for taps, *_ in axes), count


def _planes(point: Point) -> tuple[int, ...]:
    return point["batch"], point["channels"], *windows.lengths_at(point, 2)


def _unfolding(point: Point, noise: Noise) -> Sample:
    return Sample(windows.options_at(point, 2), {"x": noise.normal(_planes(point))})


def _folding(point: Point, noise: Noise) -> Sample:
    planes, options = _planes(point), windows.options_at(point, 2)
    x = noise.normal(_columns(planes, options))
    return Sample(options | {"output_size": list(planes[2:])}, {"x": x})


def _padded_size(lengths: Sequence[int], options: Mapping[str, Any]) -> int:
    axes = zip(lengths, windows.sizes_in(options, 2), strict=True)
    return math.prod(abs(length) + 2 * padding for length, (_, _, padding, _) in axes)


def _taps(options: Mapping[str, Any]) -> int:
    return math.prod(taps for taps, *_ in windows.sizes_in(options, 2))


def _unfolded_elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    if "x" not in step:
        return 0
    *leading, height, width = step["x"].shape
    planes = 1, math.prod(leading), height, width
    return planes[1] * _padded_size(planes[2:], options) + abs(math.prod(_columns(planes, options)))


def _folded_elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    planes = math.prod(step["x"].shape[:-1]) // _taps(options) if "x" in step else 0
    return planes * _padded_size(windows.per_axis(options["output_size"], 2), options)


class Unfolding(LayerWorkload):
    independent_axes = (0,)

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return _columns(shape, options)


class Folding(LayerWorkload):
    independent_axes = (0,)

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return shape[0], shape[1] // _taps(options), *options["output_size"]


def _declare(name: str, build: Any, leading: str = "", **fields: Any) -> None:
    LayerSpec(
        path=f"nn.{name}",
        profile="convolution",
        signatures={
            "__init__": f"{leading}kernel_size, dilation=1, padding=0, stride=1",
            "forward": "input",
        },
        space=Space(
            build=build,
            choices=windows.choices(2)
            | {"batch": Extent(2, 1, 1024), "channels": Extent(2, 2, 2048)},
            fast_paths={"patches": {"kernel_size": 4, "stride": 4, "padding": 0, "width": 8}},
            huge={"3x3": {"height": 32, "width": 32}},
        ),
        forms={f"nn.functional.{name.lower()}": None},
        **fields,
    )


def _call(x: Any, **options: Any) -> Sample:
    return Sample({"kernel_size": 2} | options, {"x": x})


PLANE, COLUMNS = [[[[1, 2, 3], [4, 5, 6]]]], [[[1, 2], [3, 4], [5, 6], [7, 8]]]
SETTINGS = {"kernel_size": (1, 2), "dilation": (3, 4), "padding": 5, "stride": (6, 7)}
USUAL = {"kernel_size": 3, "padding": 1}
SHOWN = "kernel_size=3, dilation=1, padding=1, stride=1"

_declare(
    "Unfold",
    _unfolding,
    operator=unfold,
    statement=(
        "Each window becomes a column, which holds its channels one after another, each with its "
        "taps in row order. The padding is zeros."
    ),
    arguments=USUAL,
    extra_repr=SHOWN,
    settings=SETTINGS,
    worked={
        "plain": Example(
            _call(PLANE), y=[1, 2, 2, 3, 4, 5, 5, 6], dy=COLUMNS, dx=[1, 5, 4, 5, 13, 8]
        ),
        "channels": Example(
            _call([[[[1, 2]], [[3, 4]]]], kernel_size=(1, 2), padding=(0, 1), stride=2),
            y=[0, 2, 1, 0, 0, 4, 3, 0],
        ),
    },
    errors={
        "large-kernel": Raises(REFUSAL, _call(PLANE, kernel_size=5)),
        "five-axes": Raises(REFUSAL, _call([PLANE])),
    },
    elements_made=_unfolded_elements,
    workloads=Workloads(Unfolding, large={"3x3": {"shape": (8, 32, 56, 56), **USUAL}}),
)
_declare(
    "Fold",
    _folding,
    "output_size, ",
    operator=fold,
    statement=(
        "Each element of a column is added where Unfold would have read it, unless that is in the "
        "padding. An output that no window meets is 0."
    ),
    axes=("batch", "rows", "windows"),
    arguments={"output_size": (3, 5), **USUAL},
    extra_repr=f"output_size=(3, 5), {SHOWN}",
    settings={"output_size": (8, 9), **SETTINGS},
    worked={
        "plain": Example(
            _call(COLUMNS, output_size=(2, 3)),
            y=[1, 5, 4, 5, 13, 8],
            dy=PLANE,
            dx=[1, 2, 2, 3, 4, 5, 5, 6],
        ),
        "gaps": Example(
            _call(COLUMNS, output_size=(2, 4), padding=(0, 1), stride=3),
            y=[3, 0, 2, 4, 7, 0, 6, 8],
        ),
    },
    errors={
        "other-windows": Raises(REFUSAL, _call(COLUMNS, output_size=(2, 4))),
        "other-rows": Raises(REFUSAL, _call([COLUMNS[0][:3]], output_size=(2, 3))),
    },
    elements_made=_folded_elements,
    workloads=Workloads(
        Folding, large={"3x3": {"shape": (8, 288, 3136), "output_size": (56, 56), **USUAL}}
    ),
)
