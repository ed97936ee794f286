"""What is drawn: options, shapes, strides, values and steps. All are legal, and all shrink."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from conformance.expected.resample import axes_for
from conformance.fuzz.programs import Program
from conformance.numerics.layouts import VIEWS

Draw = Callable[[st.SearchStrategy[Any]], Any]
Step = dict[str, Any]

MOST_ELEMENTS, MOST_STEPS = 60_000, 5
LAYOUTS = st.one_of(st.just("dense"), st.sampled_from(VIEWS))
MODES = {1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}
# Kernels change course at multiples of their vector, warp and tile sizes.
NEAR_MULTIPLES = st.builds(
    lambda count, unit, offset: count * unit + offset,
    st.integers(1, 9),
    st.sampled_from([4, 8, 16, 32, 64, 128, 256, 1024, 4096]),
    st.sampled_from([0, 1, -1, 2, -2]),
)
LENGTHS = st.one_of(st.integers(1, 8), st.integers(1, 70), st.integers(1, 300), NEAR_MULTIPLES)


def _shape(draw: Draw, rank: int, room: float = MOST_ELEMENTS) -> list[int]:
    """The last axes have the first call on the room."""
    shape: list[int] = []
    for _ in range(rank):
        shape.insert(0, (draw(LENGTHS) - 1) % max(int(room / math.prod(shape)), 1) + 1)
    return shape


def _values(draw: Draw, shape: Sequence[int], dtype: str, may_have_nan: bool = False) -> np.ndarray:
    """From a seed, since drawing each element would leave no time for shapes."""
    random = np.random.RandomState(draw(st.integers(0, 2**16)))
    if dtype == "uint8":
        return random.randint(0, 256, tuple(shape), np.uint8)
    mean, spread = draw(st.sampled_from([0, 1, -3, 50])), draw(st.sampled_from([1, 0.01, 20, 0]))
    values = np.array(random.standard_normal(tuple(shape)) * spread + mean, dtype)
    values[np.abs(values) < np.finfo(dtype).smallest_normal] = 0
    if oddity := draw(st.sampled_from([0, 0, 0, 0, 300, -300, *[math.nan] * may_have_nan])):
        values.flat[draw(st.integers(-values.size, values.size - 1))] = oddity
    return values


def _call(draw: Draw, x: np.ndarray, **rest: Any) -> Step:
    return {"do": "call", "x": x, "layout": draw(LAYOUTS), **rest}


def _gradient(draw: Draw, shape: Sequence[int], dtype: str) -> dict[str, Any]:
    if not draw(st.booleans()):
        return {}
    return {"dy": _values(draw, shape, dtype), "dy_layout": draw(LAYOUTS)}


def _steps(draw: Draw, call: Callable[[], Step], assign: Callable[[], Step] | None = None) -> Any:
    kinds: list[Callable[[], Step]] = [
        call,
        call,
        call,
        lambda: {"do": "mode", "training": draw(st.booleans())},
        lambda: {"do": "replace", "by": draw(st.sampled_from(["state_dict", "copy"]))},
        lambda: {"do": "backward"},
        *filter(None, [assign]),
    ]
    steps: list[Step] = []
    # Each step has its own choice to go on, which lets the shrinker drop any one of them.
    while len(steps) < MOST_STEPS and draw(st.booleans()):
        steps.append(draw(st.sampled_from(kinds))())
    return [*steps, call()]


def _norm(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    channels, rank = draw(st.one_of(st.integers(1, 5), st.integers(1, 70))), int(name[-2])
    options = {
        "num_features": channels,
        "eps": draw(st.sampled_from([1e-5, 1e-3, 0.5])),
        "momentum": draw(st.sampled_from([0.1, 0.0, 0.9, 1.0])),
        "affine": draw(st.booleans()),
        "track_running_stats": draw(st.booleans()),
    }
    names = ["weight", "bias"] * options["affine"] + ["running_mean"] * options[
        "track_running_stats"
    ]

    def call() -> Step:
        batch, *plane = _shape(draw, 1 + rank, MOST_ELEMENTS / channels)
        plane[-1] += math.prod(plane) == 1 and options["track_running_stats"]
        shape = (batch, channels, *plane)
        return _call(draw, _values(draw, shape, dtype, True), **_gradient(draw, shape, dtype))

    def assign() -> Step:
        values = _values(draw, [channels], dtype)
        return {"do": "assign", "name": draw(st.sampled_from(names)), "values": values}

    return options, _steps(draw, call, assign if names else None)


def _resample(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    rank = draw(st.sampled_from([2, 1, 3]))
    options: dict[str, Any] = {"mode": draw(st.sampled_from(["nearest", *MODES[rank], "area"]))}
    if options["mode"] in MODES[rank]:
        options["align_corners"] = draw(st.booleans())
    if draw(st.booleans()):
        options["size"], factors = _shape(draw, rank, MOST_ELEMENTS / 4), [1.0] * rank
    else:
        factor = st.one_of(st.sampled_from([2.0, 0.5, 3.0, 1.5, 1.0, 4.0]), st.floats(0.2, 5))
        factors = (
            [draw(factor)] * rank if draw(st.booleans()) else [draw(factor) for _ in range(rank)]
        )
        options["scale_factor"] = factors

    def call() -> Step:
        growth = math.prod(max(factor, 1) for factor in factors)
        drawn = zip(_shape(draw, rank, MOST_ELEMENTS / growth), factors, strict=True)
        lengths = [max(length, math.ceil(1.01 / f)) if f < 1 else length for length, f in drawn]
        axes = axes_for((1, 1, *lengths), **options)
        # Where a factor leaves a length as it was, the spec accepts two results (OP-8).
        assume(all(a.source != a.target or f == 1 for a, f in zip(axes, factors, strict=True)))
        targets = [axis.target for axis in axes]
        planes = _shape(draw, 2, MOST_ELEMENTS / max(math.prod(lengths), math.prod(targets)))
        x = _values(draw, (*planes, *lengths), dtype)
        return _call(draw, x, **_gradient(draw, (*planes, *targets), dtype))

    return options, _steps(draw, call)


def _crop(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    space = draw(st.sampled_from(["RGB", "GRAY", "BGR"]))
    channels, side = 1 if space == "GRAY" else 3, st.one_of(st.just(0), LENGTHS)
    count = st.sampled_from([1, channels])
    position = st.one_of(st.just(0.5), st.floats(0, 1))
    options = {
        "color_space": space,
        "output_layout": draw(st.sampled_from(["NCHW", "NHWC"])),
        "crop_h": draw(side),
        "crop_w": draw(side),
        "crop_pos_y": draw(position),
        "crop_pos_x": draw(position),
        "mean": [draw(st.integers(-400, 1200)) / 4 for _ in range(draw(count))],
        "std": [draw(st.sampled_from([1.0, 58.393, 0.25, -7.0])) for _ in range(draw(count))],
    }

    def call() -> Step:
        shape = _shape(draw, 3)
        flips = _values(draw, shape[:1], "uint8").view(np.int8) // draw(st.sampled_from([127, 1]))
        mirror = flips if draw(st.booleans()) else None
        return _call(draw, _values(draw, (*shape, channels), "uint8"), mirror=mirror)

    return options, _steps(draw, call)


def _scheme(draw: Draw) -> dict[str, Any]:
    return {
        "quantization_formula": draw(st.sampled_from(["google", "google", "cambricon"])),
        "quantization_scheme": draw(st.sampled_from(["symmetric", "affine"])),
        "quantization_bit": draw(st.sampled_from([8, 7, 6, 5, 4, 3, 2])),
    }


def _any_tensor(draw: Draw, dtype: str) -> np.ndarray:
    return _values(draw, _shape(draw, draw(st.integers(1, 4))), dtype, may_have_nan=True)


def _observer(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    options = _scheme(draw) | {
        "momentum": draw(st.sampled_from([0.95, 0.5, 0.0, 1.0, 0.123])),
        "stop_update_after_iters": draw(st.sampled_from([1000, 1, 0, 2**40])),
    }
    step = st.one_of(st.integers(0, 3), st.sampled_from([999, 1000, 1001, 2**32, 2**40 + 1]))

    def assign() -> Step:
        buffer = draw(st.sampled_from(["moving_max", "moving_min"]))
        return {"do": "assign", "name": buffer, "values": np.abs(_values(draw, [1], dtype))}

    return options, _steps(
        draw, lambda: _call(draw, _any_tensor(draw, dtype), step=draw(step)), assign
    )


def _min_max(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    options = _scheme(draw)
    per_slice = options["quantization_formula"] == "google" and draw(st.booleans())
    options["per_layer_quantization"] = not per_slice
    return options, _steps(draw, lambda: _call(draw, _any_tensor(draw, dtype)))


def _quantizer(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    options = _scheme(draw)

    def call() -> Step:
        x, random = _any_tensor(draw, dtype), np.random.RandomState(draw(st.integers(0, 99)))
        count = len(x) if draw(st.booleans()) else 1
        scale = random.uniform(0.01, 2, count) if draw(st.booleans()) else np.full(count, 0.25)
        if options["quantization_formula"] == "cambricon":
            scale = random.randint(-7, 3, count).astype(float)
        zero_point = random.randint(0, 2 ** options["quantization_bit"], count)
        return _call(draw, x, scale=scale.astype(dtype), zero_point=zero_point.astype(dtype))

    return options, _steps(draw, call)


def _reader(draw: Draw, name: str, dtype: str) -> tuple[Any, Any]:
    random = np.random.RandomState(draw(st.integers(0, 99)))

    def record(length: int) -> np.ndarray:
        # Shifted, so that their varints have every length.
        return random.randint(-(2**63), 2**63, length, np.int64) >> random.randint(0, 64, length)

    lengths = st.lists(st.one_of(st.integers(0, 5), st.integers(0, 2100)), max_size=6)
    parts = draw(st.lists(lengths, min_size=1, max_size=4).filter(any))
    options = {"parts": [list(map(record, part)) for part in parts]}
    dtypes = st.sampled_from(["int64", "int32", "int8", "float64"])
    read = st.fixed_dictionaries(
        {"do": st.just("read"), "length": st.integers(1, 70), "dtype": dtypes}
    )
    batch_size = draw(st.one_of(st.integers(1, 5), st.integers(1, 70)))
    return options | {"batch_size": batch_size}, draw(
        st.lists(read, min_size=1, max_size=MOST_STEPS)
    )


FAMILIES = {
    "InstanceNorm2d": _norm,
    "upsample": _resample,
    "CropMirrorNormalize": _crop,
    "MovingAverageMinMaxObserver": _observer,
    "OFRecordReader": _reader,
    "InstanceNorm1d": _norm,
    "InstanceNorm3d": _norm,
    "MinMaxObserver": _min_max,
    "FakeQuantization": _quantizer,
    "Quantization": _quantizer,
}


@st.composite
def programs(draw: Draw, name: str, dtypes: Sequence[str]) -> Program:
    dtype = draw(st.sampled_from(dtypes))
    options, steps = FAMILIES[name](draw, name, dtype)
    return {"class": name, "dtype": dtype, "options": options, "steps": steps}
