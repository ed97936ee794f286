"""Upsample, its two fixed forms, and interpolate."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import islice, product
from typing import Any

import numpy as np

from conformance.expected.resample import axes_for
from conformance.model.layer_spec import LayerSpec, Workloads
from conformance.model.spaces import FINITE, NON_FINITE, Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.core.apply import apply
from spec_ref.kernels.resample import Axis, resample_forward

AXES = ("depth", "height", "width")
EXTENTS: dict[int, Point] = {
    1: {"width": Extent(3, 8, 16384)},
    2: {"height": Extent(3, 2, 8192), "width": Extent(3, 4, 8192)},
    3: {"depth": Extent(2, 1, 1024), "height": Extent(1, 2, 1024), "width": Extent(3, 4, 1024)}
    | {"batch": Extent(2, 1, 1024), "channels": Extent(1, 2, 1024)},
}
CORNERS = {"align_corners": [False, True]}
VARIANTS: dict[str, Point] = {
    **{
        f"{mode}-{rank + 2}d": {"mode": mode, **extents}
        for mode in ("nearest", "area")
        for rank, extents in EXTENTS.items()
    },
    **{
        mode: {"mode": mode, **CORNERS, **EXTENTS[rank]}
        for mode, rank in {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}.items()
    },
}
FOUND_FOR_EACH_RULE = 2


def _amounts(point: Point, lengths: list[int]) -> tuple[str, list[Any]]:
    """The size or the factors. ``near`` moves them just off the ratio."""
    ratio, near = point["ratio"], point["near"]
    if "to" in point:
        return "size", [1] * (len(lengths) - 1) + [point["to"]]
    if near == "factor-above":  # It gives the same lengths as the ratio, but another step.
        return "scale_factor", [ratio + 0.8 / max(lengths)] * len(lengths)
    ratios = [ratio] * len(lengths)
    if near in ("first-axis-kept", "last-axis-kept"):
        ratios[0 if near == "first-axis-kept" else -1] = 1.0
    if point["by"] == "scale_factor" and not near.startswith("size"):
        return "scale_factor", ratios
    sizes = [math.floor(n * r) for n, r in zip(lengths, ratios, strict=True)]
    sizes[-1] += {"size-above": 1, "size-below": -1}.get(near, 0)
    return "size", [max(size, 1) for size in sizes]


def _sample(point: Point, noise: Noise) -> Sample:
    ratio, lengths = point["ratio"], [point[axis] for axis in AXES if axis in point]
    lengths = [max(length, math.ceil(1 / ratio)) for length in lengths]
    by, amounts = _amounts(point, lengths)
    if "found" in point:
        axis, length, amount = point["found"]
        by, amounts = (
            "size" if type(amount) is int else "scale_factor",
            [type(amount)(1)] * len(lengths),
        )
        lengths, amounts[axis] = [1] * len(lengths), amount
        lengths[axis] = length
    elif by == "scale_factor":
        # Where a factor keeps some lengths but not all, frameworks differ and nothing is due.
        kept = [math.floor(n * f) == n for n, f in zip(lengths, amounts, strict=True)]
        if not all(kept):
            amounts = [1.0 if is_kept else f for f, is_kept in zip(amounts, kept, strict=True)]
    options = {"mode": point["mode"], by: amounts if len(amounts) > 1 else amounts[0]}
    if "align_corners" in point:
        options["align_corners"] = point["align_corners"]
    # Not centred, or long averages would vanish and hide a wrong factor.
    return Sample(options, {"x": noise.normal((point["batch"], point["channels"], *lengths), 1)})


def _non_finite(sample: Sample, noise: Noise) -> None:
    """A rounded position may move an interpolating mode's tap, and so the reach of a NaN."""
    if sample.options["mode"] == "nearest":
        sample.inputs["x"].flat[:3] = NON_FINITE


@cache
def _delicate(mode: str) -> list[tuple[int, Any]]:
    """Lengths, each with a size or a factor, at which an obvious rule picks another input."""
    single = np.float32
    rules: list[Callable[[Any, Any], Any]] = [
        lambda j, step: j * step,
        lambda j, step: j * float(single(step)),
        lambda j, step: single(j) * single(step),
        lambda j, step: j / (1 / step),
        lambda j, step: j / float(single(1 / step)),
        lambda j, step: single(j) / single(1 / step),
        lambda j, step: single(j) * (single(1) / single(1 / step)),
    ]

    def parts(rule: Callable[[Any, Any], Any], n: int, amount: Any) -> bool:
        by_size = type(amount) is int
        j, step = (
            (np.arange(amount), n / amount) if by_size else (np.arange(int(n * amount)), 1 / amount)
        )
        due = j * n // amount if by_size else np.floor(single(j * step))
        wrong = np.floor(rule(j, step)) != due
        if mode == "area":
            wrong |= np.ceil(rule(j, step)) != -(-j * n // amount)
        return bool(wrong.any())

    candidates: list[list[tuple[int, Any]]] = [list(product(range(2, 60, 4), range(2, 100, 4)))]
    if mode == "nearest":
        candidates += [[(64, k / 100) for k in ks] for ks in (range(10, 98), range(103, 400))]
    found = (
        islice((pair for pair in pairs if parts(rule, *pair)), FOUND_FOR_EACH_RULE)
        for rule in rules
        for pairs in candidates
    )
    return list(dict.fromkeys(pair for pairs in found for pair in pairs))


def _searched(point: Point) -> Iterator[Point]:
    if point["mode"] in ("nearest", "area"):
        for axis in range(sum(name in point for name in AXES)):
            yield from ({"found": (axis, *pair)} for pair in _delicate(point["mode"]))


def _copy_or_formula(options: Mapping[str, Any], shape: tuple[int, ...]) -> list[Any]:
    """Where a factor leaves every length unchanged, either is allowed (OP-8)."""
    axes = axes_for(shape, **options)
    if "scale_factor" not in options or any(axis.source != axis.target for axis in axes):
        return []
    factors = np.broadcast_to(options["scale_factor"], len(axes)).tolist()
    formula = tuple(axis._replace(scale=f) for axis, f in zip(axes, factors, strict=True))
    copy = tuple(Axis("nearest", axis.source, axis.target) for axis in axes)
    return [lambda x, way=way: apply(resample_forward, x, way) for way in (copy, formula)]


def _variant(axes: tuple[Axis, ...]) -> str:
    mode, rank = axes[0].mode, len(axes)
    prefix = ("", "bi", "tri")[rank - 1] if mode in ("linear", "cubic") else ""
    return f"{prefix}{mode}-{rank}d"


class Resampling(LayerWorkload):
    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return (*shape[:2], *(axis.target for axis in axes_for(shape, **options)))


def _output_elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    shape = Resampling.output_shape(step["x"].shape, **options) if "x" in step else ()
    return math.prod(max(length, 1) for length in shape)


DOUBLED = {"shape": (8, 64, 128, 128), "scale_factor": 2.0}
DOUBLED_64 = DOUBLED | {"shape": (8, 64, 64, 64)}
_layer = partial(
    LayerSpec,
    operator=resample_forward,
    typical_inputs=lambda kit: (kit.input(kit.normal((2, 2, 3, 4))),),
)

_layer(
    path="nn.functional.upsample",
    shown_as="Upsample",
    profile="core",
    chapter="resample",
    variant=_variant,
    has_channels=True,
    signatures={
        "__init__": "size=None, scale_factor=None, mode='nearest', align_corners=None",
        "forward": "x",
    },
    arguments={"scale_factor": 2.0, "mode": "bilinear"},
    extra_repr="scale_factor=2.0, mode=bilinear",
    alternatives=_copy_or_formula,
    elements_made=_output_elements,
    space=Space(
        build=_sample,
        choices={
            "ratio": [2.0, 1.5, 0.5],
            "by": ["scale_factor", "size"],
            "near": [""],
            "batch": Extent(2, 1, 4096),
            "channels": Extent(1, 2, 4096),
        },
        variants=VARIANTS,
        nearby={
            "near": [
                "factor-above",
                "size-above",
                "size-below",
                "first-axis-kept",
                "last-axis-kept",
            ],
        },
        intervals={"ratio": (0.2, 4.0)},
        fast_paths={
            name: {"ratio": ratio, "height": 8, "width": 8}
            for name, ratio in {
                "doubled": 2.0,
                "quadrupled": 4.0,
                "halved": 0.5,
                "unchanged": 1.0,
            }.items()
        }
        | {"tripled": {"ratio": 3.0}, "pooled": {"to": 1, "height": 8, "width": 8}},
        specials={"x": FINITE, "non-finite": _non_finite},
        searched=_searched,
        long_sums=[
            {"batch": 1, "width": 20_000, "to": 1},
            {"batch": 1, "width": 1, "to": 20_000},
            {"batch": 1, "height": 20_000, "width": 1, "to": 1},
        ],
        huge={
            variant: {"variant": variant, "channels": 1, "height": side, "width": side, **amount}
            for variant, side, amount in [
                ("bilinear", 64, {}),
                ("nearest-4d", 57, {"ratio": 1.75}),
                ("bicubic", 100, {"ratio": 0.57}),
                ("area-4d", 64, {"ratio": 0.375}),
            ]
        }
        | {"pooling": {"variant": "area-4d", "channels": 1, "height": 40, "width": 40, "to": 1}},
    ),
    workloads=Workloads(
        Resampling,
        large={
            "nearest": {**DOUBLED, "mode": "nearest"},
            "bilinear": {**DOUBLED, "mode": "bilinear"},
            "bicubic": {**DOUBLED, "mode": "bicubic"},
            "bilinear-backward": {**DOUBLED, "mode": "bilinear", "backward": True},
            "171-to-300": {"shape": (8, 32, 171, 171), "size": (300, 300), "mode": "bilinear"},
            "trilinear": {"shape": (2, 16, 32, 32, 32), "scale_factor": 2.0, "mode": "trilinear"},
        },
        tiny={"8x8": {"shape": (1, 3, 8, 8), "scale_factor": 2.0, "mode": "bilinear"}},
        channels_last={
            **{mode: {**DOUBLED_64, "mode": mode} for mode in ("nearest", "bilinear", "bicubic")},
            "bilinear-backward": {**DOUBLED_64, "mode": "bilinear", "backward": True},
            "171-to-300": {"shape": (8, 32, 171, 171), "size": (300, 300), "mode": "bilinear"},
        },
    ),
)

FIXED: dict[str, dict[str, Any]] = {
    "nearest": {"size": None, "scale_factor": 3},
    "bilinear": {"size": (2, 3), "scale_factor": None},
}
for _mode, _settings in FIXED.items():
    _layer(
        path=f"nn.Upsampling{_mode.title()}2d",
        signatures={"__init__": "size=None, scale_factor=None", "forward": "x"},
        arguments={"size": (5, 7)},
        extra_repr=f"size=(5, 7), mode={_mode}",
        settings=_settings,
    )

LayerSpec(path="nn.functional.interpolate", operator=resample_forward, is_module=False)
