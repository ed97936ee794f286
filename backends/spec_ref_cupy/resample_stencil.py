"""Tables and plans for resample_stencil.cu."""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from spec_ref.kernels import resample as reference
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import memory, tuning
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT_AND_WIDTH,
    GATHERING,
    Launch,
    ceil_div,
    declare,
    thread_each,
)

FILE = "resample_stencil.cu"
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# The taps on each axis, and whether there is a depth.
SMOOTH_FORMS = ((2, 0), (2, 1), (4, 0))
UNCHANGED = Axis("nearest", 1, 1)

Axes = tuple[Axis, ...]
Tables = dict[str, np.ndarray | None]

nearest = declare(FILE, "resample_nearest", EACH_FLOAT_AND_WIDTH, GATHERING)
stencil = declare(
    FILE,
    "resample_stencil",
    [(*variant, *form) for variant in EACH_FLOAT_AND_WIDTH for form in SMOOTH_FORMS],
    GATHERING,
)


class Bands(NamedTuple):
    """The C++ struct of this name."""

    rows: int
    packs: int
    total: int
    depth: int
    threads: int


def in_three_dimensions(axes: Axes) -> Axes:
    return (UNCHANGED, UNCHANGED, *axes)[-3:]


def _firsts(axis: Axis) -> np.ndarray:
    """Each output's first input. A cubic one may lie before the axis."""
    if axis.mode == "cubic":
        return np.floor(reference.positions(axis)).astype(np.int32) - 1
    return reference.matrix(axis).indices[:: TAPS[axis.mode]].astype(np.int32)


def _weights(axis: Axis, dtype: np.dtype, order: Literal["C", "F"]) -> np.ndarray | None:
    """Output by output in C order, and tap by tap in F order."""
    if axis is UNCHANGED:
        return None
    by_output = reference.matrix(axis).data.reshape(axis.target, -1)
    return by_output.ravel(order).astype(memory.accumulator(dtype))


def _walk(axis: Axis, taps: int) -> Tables:
    """The input rows that some output needs, and each output's first among them."""
    firsts = _firsts(axis)
    needed = np.unique(firsts[:, None] + np.arange(taps))
    first_steps = np.searchsorted(needed, firsts)
    ends = np.searchsorted(first_steps + taps - 1, np.arange(len(needed)), side="right")
    steps = np.stack([needed.clip(0, axis.source - 1), ends], axis=1)
    return {"row_firsts": first_steps.astype(np.int32), "steps": steps.astype(np.int32)}


def tables(axes: Axes, dtype: np.dtype) -> Tables:
    taps, (deep, down, across) = TAPS[axes[0].mode], in_three_dimensions(axes)
    found = _walk(down, taps) | {"depth_firsts": _firsts(deep), "column_firsts": _firsts(across)}
    if taps > 1:
        found["depth_weights"] = _weights(deep, dtype, "F")
        found["row_weights"] = _weights(down, dtype, "C")
        found["column_weights"] = _weights(across, dtype, "F")
    return found


def bands(planes: int, packs: tuple[int, ...], multiprocessors: int) -> Bands:
    """`packs` is the depth, the height and the width of a plane's output, in packs."""
    (depth, height, width), tuned = packs, tuning.current

    def threads(band_rows: int) -> int:
        return planes * depth * ceil_div(height, band_rows) * width

    rows = tuned.band_rows
    while rows > tuned.fewest_band_rows and threads(rows) < multiprocessors * BLOCK:
        rows //= 2
    return Bands(rows, width, ceil_div(height, rows), depth, threads(rows))


def plan(
    planes: int, axes: Axes, dtype: np.dtype, multiprocessors: int, channels: int = 1
) -> tuple[Launch, Tables]:
    """For nearest, each column may be several `channels` that lie side by side."""
    taps, (deep, down, across) = TAPS[axes[0].mode], in_three_dimensions(axes)
    found, width = tables(axes, dtype), across.target * channels
    if channels > 1:
        pixels = _firsts(across)[:, None] * channels
        found["column_firsts"] = (pixels + np.arange(channels, dtype=np.int32)).ravel()
    pack = memory.pack_width(dtype, 0, width)
    walked = bands(planes, (deep.target, down.target, width // pack), multiprocessors)
    kernel = nearest[dtype, pack] if taps == 1 else stencil[dtype, pack, taps, len(axes) == 3]
    launch = kernel.on(
        thread_each(walked.threads),
        source=(deep.source, down.source, across.source * channels),
        target=(deep.target, down.target, width),
        bands=walked,
    )
    return launch, found
