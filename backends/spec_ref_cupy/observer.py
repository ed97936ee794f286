"""Launches for observer.cu."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref_cupy import memory, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    LOADS_IN_FLIGHT,
    REDUCING,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
)
from spec_ref_cupy.quantization import RULES

FILE = "observer.cu"
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

find_ranges = declare(FILE, "observer_ranges", EACH_FLOAT, REDUCING)
finish = declare(FILE, "observer_finish", EACH_FLOAT)
finish_slices = declare(FILE, "observer_finish_slices", EACH_FLOAT)


class Slices(NamedTuple):
    """The C++ struct of this name."""

    total: int
    length: int
    chunks: int


class Plan(NamedTuple):
    find_ranges: Launch | None
    finish: Launch
    range_bytes: int


def _plan_ranges(
    count: int, length: int, dtype: np.dtype, multiprocessors: int, last_step: int
) -> tuple[Launch, Slices, int]:
    """Slices are cut into chunks only until the device is full."""
    threads = ceil_div(length, LOADS_IN_FLIGHT * memory.full_pack(dtype))
    resident = tuning.current.observer_blocks * multiprocessors
    slices = Slices(count, length, min(ceil_div(threads, BLOCK), ceil_div(resident, count)))
    grid = group_each(count * slices.chunks, min(threads, BLOCK))
    launch = find_ranges[dtype,].on(grid, slices=slices, last_step=last_step)
    return launch, slices, memory.pair_bytes(count * slices.chunks, dtype)


@tuning.planner
def plan_slices(
    shape: tuple[int, int], dtype: np.dtype, multiprocessors: int, scheme: Scheme
) -> Plan:
    first, slices, range_bytes = _plan_ranges(*shape, dtype, multiprocessors, 0)
    second = finish_slices[dtype,].on(
        group_each(slices.total, min(slices.chunks, BLOCK)),
        slices=slices,
        rule=RULES.index(scheme.rule),
        bits=scheme.bits,
    )
    return Plan(first, second, range_bytes)


def of_slices(x: Array, scheme: Scheme) -> tuple[Array, Array]:
    dtype, multiprocessors = x.dtype, memory.multiprocessors(x.data.device_id)
    first, second, range_bytes = plan_slices(x.shape, dtype, multiprocessors, scheme)
    ranges = memory.scratch(range_bytes)
    scale, zero_point = cupy.ndarray(len(x), dtype), cupy.ndarray(len(x), dtype)
    assert first is not None
    first(x=x, step=None, ranges=ranges)
    second(ranges=ranges, scale=scale, zero_point=zero_point)
    return scale, zero_point


@tuning.planner
def plan(size: int, dtype: np.dtype, multiprocessors: int, observation: Observation) -> Plan:
    last_step = min(max(observation.last_step, INT64_MIN), INT64_MAX)
    first, chunks, range_bytes = None, 0, 0
    if observation.training and observation.last_step >= INT64_MIN:
        first, (_, _, chunks), range_bytes = _plan_ranges(
            1, size, dtype, multiprocessors, last_step
        )
    second = finish[dtype,].on(
        Grid(1),
        count=chunks,
        last_step=last_step,
        rule=RULES.index(observation.rule),
        bits=observation.bits,
        momentum=observation.momentum,
    )
    return Plan(first, second, range_bytes)


def forward(
    x: Array, step: Array, moving_max: Array, moving_min: Array, observation: Observation
) -> tuple[Array, Array]:
    dtype, multiprocessors = x.dtype, memory.multiprocessors(x.data.device_id)
    first, second, range_bytes = plan(x.size, dtype, multiprocessors, observation)
    ranges = memory.scratch(range_bytes)
    scale, zero_point = cupy.ndarray(1, dtype), cupy.ndarray(1, dtype)
    if first is not None:
        first(x=x, step=step, ranges=ranges)
    second(
        ranges=ranges,
        step=step,
        moving_max=moving_max,
        moving_min=moving_min,
        scale=scale,
        zero_point=zero_point,
    )
    return scale, zero_point
