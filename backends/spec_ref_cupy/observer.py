"""Launches for observer.cu."""

from __future__ import annotations

import cupy

from spec_ref.kernels.observer import Observation
from spec_ref.kernels.protocol import Array
from spec_ref_cupy import memory, sources
from spec_ref_cupy.launcher import BLOCK, EACH_FLOAT, Grid, ceil_div, declare

FILE = "observer.cu"
LOADS_IN_FLIGHT = sources.constant(FILE, "LOADS_IN_FLIGHT")
BLOCKS_PER_MULTIPROCESSOR = 4
RULES = ("symmetric", "affine", "cambricon")  # in the order of the C++ enum
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

find_ranges = declare(FILE, "observer_ranges", EACH_FLOAT)
finish = declare(FILE, "observer_finish", EACH_FLOAT)


def forward(
    x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
) -> tuple[Array, Array]:
    last_step = min(max(observation.last_step, INT64_MIN), INT64_MAX)
    blocks, ranges = 0, None
    if observation.training and observation.last_step >= INT64_MIN:
        per_block = BLOCK * LOADS_IN_FLIGHT * memory.full_pack(x.dtype)
        resident = BLOCKS_PER_MULTIPROCESSOR * memory.multiprocessors(x.device.id)
        blocks = min(ceil_div(x.size, per_block), resident)
        ranges = memory.pairs(blocks, memory.accumulator(x.dtype))
        find_ranges[x.dtype,](
            Grid(blocks), x=x, step=step, ranges=ranges, count=x.size, last_step=last_step
        )
    scale, zero_point = cupy.empty(1, x.dtype), cupy.empty(1, x.dtype)
    finish[x.dtype,](
        Grid(1),
        ranges=ranges,
        step=step,
        moving_max=moving_max,
        moving_min=moving_min,
        scale=scale,
        zero_point=zero_point,
        count=blocks,
        last_step=last_step,
        rule=RULES.index(observation.rule),
        bits=observation.bits,
        momentum=observation.momentum,
    )
    return scale, zero_point
