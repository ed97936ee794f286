"""Launches for quantization.cu."""

from __future__ import annotations

import cupy

from spec_ref.kernels.protocol import Array
from spec_ref.kernels.quantization import Scheme
from spec_ref_cupy import memory
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT_AND_WIDTH,
    LOADS_IN_FLIGHT,
    Grid,
    ceil_div,
    declare,
)

RULES = ("symmetric", "affine", "cambricon")  # in the order of the C++ enum

kernel = declare("quantization.cu", "quantize", EACH_FLOAT_AND_WIDTH)


def forward(
    x: Array, scale: Array, zero_point: Array | None, scheme: Scheme, restore: bool
) -> Array:
    slices, length = x.shape
    width = memory.pack_width(x.dtype, (length,) if slices > 1 else (), x)
    y = cupy.empty(x.shape, x.dtype)
    kernel[x.dtype, width](
        Grid(ceil_div(x.size, BLOCK * LOADS_IN_FLIGHT * width)),
        x=x,
        scale=scale,
        zero_point=zero_point,
        y=y,
        levels=(RULES.index(scheme.rule), *scheme.levels, restore),
        count=x.size,
        slice_packs=length // width if slices > 1 else 0,
    )
    return y
