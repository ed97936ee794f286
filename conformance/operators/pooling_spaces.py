"""The legal calls of the poolings, in each rank."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from conformance.harness.traits import PLANE_AXES
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space

LENGTHS = {"depth": Extent(3, 2, 256), "height": Extent(5, 4, 2048), "width": Extent(5, 4, 4096)}
# Each is 0, and so leaves the option alone, unless it is the extent that is being swept.
FAR = {"kernel": Extent(0, 0, 32), "stride": Extent(0, 0, 32), "dilation": Extent(0, 0, 32)}
FIXED = {
    "kernel": [3, 2, (1, 2, 5), 1],
    "stride": [2, 1, None, (2, 3, 1)],
    "padding": [1, 0, "half"],
    "ceil_mode": [False, True],
}


def extents(rank: int) -> dict[str, Extent]:
    """Of ``(N, C, *spatial)``."""
    lengths = {axis: LENGTHS[axis] for axis in PLANE_AXES[-rank:]}
    return {"batch": Extent(2, 1, 2048), "channels": Extent(1, 2, 4096), **lengths}


def _each(value: Any, rank: int) -> tuple[Any, ...]:
    return tuple(value[-rank:]) if isinstance(value, (tuple, list)) else (value,) * rank


def _window(point: Point, rank: int) -> dict[str, Any]:
    """A far value is capped, and goes to the last two axes only, so that windows stay small."""
    far = {name: min(point.get(f"far_{name}", 0), FAR[name].most + 1) for name in FAR}
    kernel, stride, dilation = (
        _each((2, n, n) if n else point.get(name, 1), rank) for name, n in far.items()
    )
    most = math.inf if point["padding"] == "half" else point["padding"]
    return {
        "kernel_size": kernel,
        "stride": None if None in stride else stride,
        "padding": tuple(min(taps // 2, most) for taps in kernel),
    } | ({"dilation": dilation} if "dilation" in point else {})


def _fixed(rank: int, flags: tuple[str, ...], point: Point, noise: Noise) -> Sample:
    """The lengths grow until two windows fit, and an even one until an input is left over."""
    options = _window(point, rank)
    kernel, dilation = options["kernel_size"], options.get("dilation", (1,) * rank)
    axes = zip(PLANE_AXES[-rank:], kernel, options["stride"] or kernel, dilation, strict=True)
    lengths = [
        max(point[axis], gap * (taps - 1) + 1 + step + (point[axis] + 1) % 2)
        for axis, taps, step, gap in axes
    ]
    x = noise.normal((point["batch"], point["channels"], *lengths))
    options |= {name: point[name] for name in ("ceil_mode", *flags) if point[name] is not None}
    return Sample(options, {"x": x})


def _fixed_space(rank: int, far: list[str], flags: dict[str, Any], **more: Any) -> Space:
    plane = {"channels": 16, "height": 8, "width": 8}
    return Space(
        build=partial(_fixed, rank, tuple(flags)),
        choices=FIXED
        | flags
        | extents(rank)
        | {f"far_{name}": FAR[name] for name in far}
        | ({"dilation": [1, 2, (1, 1, 3)]} if "dilation" in far else {}),
        fast_paths={"3x3": plane, "2x2": plane | {"kernel": 2, "padding": 0}},
        huge={"planes": {"height": 64, "width": 64}} if rank == 2 else {},
        **more,
    )


def _all_negative(sample: Sample, noise: Noise) -> None:
    """A maximum that starts from 0, or padding that counts as 0, then wins."""
    sample.inputs["x"] = noise.uniform(sample.inputs["x"].shape, -30_000, -20_000)


def _tied(sample: Sample, noise: Noise) -> None:
    sample.inputs["x"] = noise.array(noise.random.randint(-1, 2, sample.inputs["x"].shape))


def _nearly_tied(sample: Sample, noise: Noise) -> None:
    """Values that a narrower dtype cannot tell apart."""
    x = sample.inputs["x"]
    step = {"float32": 2.0**-23, "float64": 2.0**-52}.get(x.dtype.name, 2.0**-7)
    sample.inputs["x"] = noise.array(1 + step * noise.random.randint(8, size=x.shape))


def _near_the_largest(sample: Sample, noise: Noise) -> None:
    """Their sum overflows float16, and their average does not."""
    sample.inputs["x"] = noise.uniform(sample.inputs["x"].shape, 30_000, 60_000)


MAXIMA = {"negative": _all_negative, "tied": _tied, "nearly-tied": _nearly_tied}
AVERAGES = {"near-the-largest": _near_the_largest}


def max_pool(rank: int) -> Space:
    return _fixed_space(rank, list(FAR), {"return_indices": [False, True]}, specials=MAXIMA)


def avg_pool(rank: int) -> Space:
    flags: dict[str, Any] = {"count_include_pad": [True, False]}
    if rank > 1:  # 0 stands for none in OneFlow alone, so a clause of its own tries that.
        flags["divisor_override"] = [None, 5]
    return _fixed_space(rank, ["kernel", "stride"], flags, specials=AVERAGES)


def _adaptive(rank: int, point: Point, noise: Noise) -> Sample:
    outputs = _each(point["output_size"], rank)
    options = {"output_size": (*outputs[:-1], point["many_outputs"] or outputs[-1])}
    if "return_indices" in point:
        options["return_indices"] = point["return_indices"]
    return Sample(options, {"x": noise.normal([point[name] for name in extents(rank)])})


def _rounded_steps(dtype: type) -> Iterator[tuple[int, int]]:
    """The lengths and outputs at which multiples of a rounded ``n / m`` give other windows."""
    for m in count(3):
        j, n = np.arange(m + 1), np.arange(1, 4 * m)[:, None]
        edges: Any = j.astype(dtype) * (n / m).astype(dtype)
        is_off = (np.floor(edges) != j * n // m) | (np.ceil(edges) != -(-j * n // m))
        for length in n[is_off[:, :-1].any(axis=1), 0][:1]:
            yield int(length), m


def _searched(usual: Point) -> Iterator[Point]:
    """Each axis in turn has them. With many planes, a stray input is the maximum of one."""
    axes = [axis for axis in PLANE_AXES if axis in usual]
    for dtype in (np.float32, np.float64):
        for length, outputs in islice(_rounded_steps(dtype), 3):
            for axis in axes:
                size = tuple(outputs if other == axis else 2 for other in axes)
                yield {axis: length, "output_size": size, "channels": 16}


def adaptive_pool(rank: int, is_max: bool) -> Space:
    choices = {"output_size": [1, 2, (2, 3, 4), (4, 7, 9)], "many_outputs": Extent(0, 0, 512)}
    whole = {1: {"width": 2**16}, 2: {"height": 256, "width": 256}}
    return Space(
        build=partial(_adaptive, rank),
        choices=choices | extents(rank) | ({"return_indices": [False, True]} if is_max else {}),
        # A NaN has a clause of its own, since OneFlow passes over it.
        specials=MAXIMA | {"x": (*FINITE, np.inf, -np.inf)} if is_max else AVERAGES,
        searched=_searched,
        long_sums=[]
        if is_max
        else [{"batch": 1, "channels": 2} | whole.get(rank, dict.fromkeys(PLANE_AXES, 40))],
    )


def _unpool(rank: int, point: Point, noise: Noise) -> Sample:
    options, shape = _window(point, rank), [point[name] for name in extents(rank)]
    kernel, padding = options["kernel_size"], options["padding"]
    # The padding may take all of a single window, which would leave no output.
    for axis, (taps, margin) in enumerate(zip(kernel, padding, strict=True), start=2):
        shape[axis] = max(shape[axis], 1 + (taps <= 2 * margin))
    axes = zip(shape[2:], kernel, options["stride"] or kernel, padding, strict=True)
    plane = math.prod((n - 1) * step + taps - 2 * margin for n, taps, step, margin in axes)
    places = noise.random.permutation(plane)[: math.prod(shape[2:])]
    indices = (places + noise.random.randint(plane, size=(*shape[:2], 1))) % plane
    return Sample(options, {"x": noise.normal(shape), "indices": indices.reshape(shape)})


def max_unpool(rank: int) -> Space:
    """Each plane's indices differ, and so there are at least as many outputs as inputs."""
    window = {"kernel": [2, (2, 3, 4)], "stride": [None, 2, (3, 2, 3)], "padding": [0, 1]}
    small = {name: extent._replace(most=512) for name, extent in extents(rank).items()}
    return Space(build=partial(_unpool, rank), choices=window | small)


def elements_made(rank: int, options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    """For any pooling: the output, or all the inputs that its fixed windows read."""
    if "x" not in step:
        return 0
    shape = step["x"].shape
    if "output_size" in options:
        pairs = zip(shape[-rank:], _each(options["output_size"], rank), strict=True)
        return math.prod(shape[:-rank]) * math.prod(max(n, abs(m or 0)) for n, m in pairs)
    kernel = _each(options["kernel_size"], rank)
    axes = zip(shape[-rank:], kernel, _each(options.get("stride") or kernel, rank), strict=True)
    if "indices" in step:
        lengths = [n * abs(stride) + abs(taps) for n, taps, stride in axes]
    else:
        lengths = [(n // max(stride, 1) + 1) * min(abs(taps), n) for n, taps, stride in axes]
    return math.prod(shape[:-rank]) * math.prod(lengths)
