"""Plans for resample_doubled.cu."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spec_ref.kernels.resample import Axis
from spec_ref_cupy import memory, sources
from spec_ref_cupy.launcher import (
    FULL_PACKS,
    GATHERING,
    Access,
    Launch,
    ceil_div,
    declare,
    thread_each,
)
from spec_ref_cupy.resample_stencil import SMOOTH_FORMS, TAPS, Axes

FILE = "resample_doubled.cu"
DOUBLED_ROWS = sources.constant(FILE, "DOUBLED_ROWS")
GRADIENT_ROWS = sources.constant(FILE, "GRADIENT_ROWS")
# Beyond this, the float32 in a nearest index no longer holds every half step.
LONGEST_AXIS = 2**23

nearest = declare(FILE, "double_nearest", FULL_PACKS, GATHERING)
smooth = declare(
    FILE, "double_smoothly", [(*p, *form) for p in FULL_PACKS for form in SMOOTH_FORMS], GATHERING
)
gradient = declare(
    FILE,
    "double_backward",
    [(*p, taps) for p in FULL_PACKS for taps in (1, 2)],
    Access(gathers=("x",)),
)


class Slices(NamedTuple):
    """The C++ struct of this name."""

    height: int
    width: int
    packs: int
    bands: int
    threads: int


def plan(planes: int, axes: Axes, dtype: np.dtype, skew: int, backward: bool) -> Launch | None:
    """None if these kernels do not do this resampling."""
    mode, pack, is_deep = axes[0].mode, memory.full_pack(dtype), len(axes) == 3
    if not (len(axes) > 1 and mode in TAPS and all(map(_is_doubled, axes))):
        return None
    if (is_deep and (backward or mode != "linear")) or (backward and mode == "cubic"):
        return None
    depth, height, width = (1, *(axis.source for axis in axes))[-3:]
    # The gradient takes the first output's tap of weight 0 to be input 1.
    if backward and height == 1:
        return None
    rows, columns = (GRADIENT_ROWS, pack) if backward else (DOUBLED_ROWS, pack // 2)
    if (skew | width * dtype.itemsize) % (columns * dtype.itemsize):
        return None

    packs, bands = width // columns, ceil_div(height, rows)
    threads = planes * (depth + 1 if is_deep else 1) * bands * packs
    grid, slices = thread_each(threads), Slices(height, width, packs, bands, threads)
    if backward:
        return gradient[dtype, pack, TAPS[mode]].on(grid, slices=slices)
    if mode == "nearest":
        return nearest[dtype, pack].on(grid, slices=slices)
    return smooth[dtype, pack, TAPS[mode], is_deep].on(grid, slices=slices, gaps=depth + 1)


def _is_doubled(axis: Axis) -> bool:
    is_plain = axis.step == 0.5 and not axis.align_corners
    return is_plain and axis.target == 2 * axis.source and axis.source <= LONGEST_AXIS
