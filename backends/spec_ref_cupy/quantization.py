"""Launches for quantization.cu."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref.kernels.quantization import Scheme
from spec_ref_cupy import memory
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT_AND_WIDTH,
    LOADS_IN_FLIGHT,
    Grid,
    Launch,
    ceil_div,
    declare,
)
from spec_ref_cupy.tuning import planner

RULES = ("symmetric", "affine", "cambricon")  # in the order of the C++ enum

kernel = declare("quantization.cu", "quantize", EACH_FLOAT_AND_WIDTH)


@planner
def plan(
    shape: tuple[int, int], dtype: np.dtype, skew: int, scheme: Scheme, restore: bool
) -> Launch:
    slices, length = shape
    width = memory.pack_width(dtype, skew, length if slices > 1 else 0)
    return kernel[dtype, width].on(
        Grid(ceil_div(slices * length, BLOCK * LOADS_IN_FLIGHT * width)),
        levels=(RULES.index(scheme.rule), *scheme.levels, restore),
        count=slices * length,
        slice_packs=length // width if slices > 1 else 0,
    )


def forward(
    x: Array, scale: Array, zero_point: Array | None, scheme: Scheme, restore: bool
) -> Array:
    launch = plan(x.shape, x.dtype, x.data.ptr % memory.PACK_BYTES, scheme, restore)
    y = cupy.ndarray(x.shape, x.dtype)
    launch(x=x, scale=scale, zero_point=zero_point, y=y)
    return y
