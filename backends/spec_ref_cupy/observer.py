"""Launches for observer.cu."""

from __future__ import annotations

from typing import NamedTuple

import cupy

from spec_ref.kernels.observer import Observation
from spec_ref.kernels.protocol import Array
from spec_ref.kernels.quantization import Scheme
from spec_ref_cupy import memory
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    LOADS_IN_FLIGHT,
    WARP,
    Grid,
    ceil_div,
    declare,
    group_each,
)
from spec_ref_cupy.quantization import RULES

FILE = "observer.cu"
BLOCKS_PER_MULTIPROCESSOR = 4
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

find_ranges = declare(FILE, "observer_ranges", EACH_FLOAT)
finish = declare(FILE, "observer_finish", EACH_FLOAT)
finish_slices = declare(FILE, "observer_finish_slices", EACH_FLOAT)


class Slices(NamedTuple):
    """The C++ struct of this name."""

    total: int
    length: int
    chunks: int


def _ranges(x: Array, count: int, step: Array | None, last_step: int) -> tuple[Array, Slices]:
    """Slices are cut into chunks only until the device is full."""
    length = x.size // count
    threads = ceil_div(length, LOADS_IN_FLIGHT * memory.full_pack(x.dtype))
    resident = BLOCKS_PER_MULTIPROCESSOR * memory.multiprocessors(x.device.id)
    slices = Slices(count, length, min(ceil_div(threads, BLOCK), ceil_div(resident, count)))
    ranges = memory.pairs(count * slices.chunks, memory.accumulator(x.dtype))
    grid = group_each(count * slices.chunks, min(threads, BLOCK))
    find_ranges[x.dtype,](grid, x=x, step=step, ranges=ranges, slices=slices, last_step=last_step)
    return ranges, slices


def of_slices(x: Array, scheme: Scheme) -> tuple[Array, Array]:
    ranges, slices = _ranges(x, len(x), None, 0)
    scale, zero_point = cupy.empty(len(x), x.dtype), cupy.empty(len(x), x.dtype)
    finish_slices[x.dtype,](
        group_each(slices.total, min(slices.chunks, WARP)),
        ranges=ranges,
        scale=scale,
        zero_point=zero_point,
        slices=slices,
        rule=RULES.index(scheme.rule),
        bits=scheme.bits,
    )
    return scale, zero_point


def forward(
    x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
) -> tuple[Array, Array]:
    last_step = min(max(observation.last_step, INT64_MIN), INT64_MAX)
    blocks, ranges = 0, None
    if observation.training and observation.last_step >= INT64_MIN:
        ranges, (_, _, blocks) = _ranges(x, 1, step, last_step)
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
