"""Launches for dropout.cu."""

from __future__ import annotations

import math

import cupy
import numpy as np

from spec_ref_cupy import sources
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import dense
from spec_ref_cupy.launcher import FULL_PACKS, Launch, declare, packed
from spec_ref_cupy.tuning import planner

FILE = "dropout.cu"

kernel = declare(FILE, "dropout", FULL_PACKS)


@planner
def plan(count: int, dtype: np.dtype, is_skewed: bool, p: float) -> Launch:
    return dense.launch(
        kernel,
        count,
        dtype,
        is_skewed,
        last_dropped=math.ceil(p * 2**32) - 1,
        scale=1 / (1 - p) if p < 1 else 0,
        stream=(0, 0),
    )


def forward(x: Array, p: float, seed: int, offset: int) -> tuple[Array, Array]:
    y, mask = cupy.ndarray(x.shape, x.dtype), cupy.ndarray(x.shape, np.bool_)
    stream = packed((seed, offset), sources.struct_dtype(FILE, "Stream"))
    plan(x.size, x.dtype, dense.skew(x), p)(stream, y=y, mask=mask, x=x)
    return y, mask
