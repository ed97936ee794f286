"""Tables and plans for resample_stencil.cu."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels import resample as reference
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import memory, tuning
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT_AND_WIDTH,
    Launch,
    ceil_div,
    declare,
    thread_each,
)

FILE = "resample_stencil.cu"
TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
AXIS_NAMES = ("depth", "row", "column")
UNCHANGED = Axis("nearest", 1, 1)

Axes = tuple[Axis, ...]
Tables = dict[str, np.ndarray | None]

nearest = declare(FILE, "resample_nearest", EACH_FLOAT_AND_WIDTH)
stencil = declare(
    FILE,
    "resample_stencil",
    [(*variant, taps) for variant in EACH_FLOAT_AND_WIDTH for taps in (2, 4)],
)


def in_three_dimensions(axes: Axes) -> Axes:
    return (UNCHANGED, UNCHANGED, *axes)[-3:]


def _firsts(axis: Axis) -> np.ndarray:
    """Each output's first input. A cubic one may lie before the axis."""
    if axis.mode == "cubic":
        return np.floor(reference.positions(axis)).astype(np.int32) - 1
    return reference.matrix(axis).indices[:: TAPS[axis.mode]].astype(np.int32)


def _weights(axis: Axis, dtype: np.dtype) -> np.ndarray | None:
    if axis is UNCHANGED:
        return None
    by_output = reference.matrix(axis).data.reshape(axis.target, -1)
    return np.ascontiguousarray(by_output.T, memory.accumulator(dtype))


def plan(planes: int, axes: Axes, dtype: np.dtype, multiprocessors: int) -> tuple[Launch, Tables]:
    taps, padded = TAPS[axes[0].mode], in_three_dimensions(axes)
    depth, height, width = (axis.target for axis in padded)
    pack = memory.pack_width(dtype, 0, width)

    def threads(band_rows: int) -> int:
        return planes * depth * ceil_div(height, band_rows) * (width // pack)

    band_rows = tuning.current.band_rows
    while band_rows > 1 and threads(band_rows) < multiprocessors * BLOCK:
        band_rows //= 2
    tables: Tables = {}
    for name, axis in zip(AXIS_NAMES, padded, strict=True):
        tables[f"{name}_firsts"] = _firsts(axis)
        if taps > 1:
            tables[f"{name}_weights"] = _weights(axis, dtype)
    launch = (nearest[dtype, pack] if taps == 1 else stencil[dtype, pack, taps]).on(
        thread_each(threads(band_rows)),
        source=tuple(axis.source for axis in padded),
        target=(depth, height, width),
        band_rows=band_rows,
        threads=threads(band_rows),
    )
    return launch, tables
