"""Launches for pooled_norm.cu. `groups` is None for a batch norm, whose pools span the batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref_cupy import instance_norm, instance_norm_channels_last, memory, sources, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.instance_norm import BYTES_HELD, MOMENT, NORM_BLOCK, Planes, Shape
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_AND_WIDTH,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
    power_of_two,
)
from spec_ref_cupy.rows.lines import COALESCING_LANES

FILE = "pooled_norm.cu"
POOL_BLOCK = sources.constant(FILE, "POOL_BLOCK")
CHUNKS_OF_THREAD = 4
RESIDENT = [(dtype, width) for dtype, width in EACH_FLOAT_AND_WIDTH if dtype.itemsize < 8]

forward_resident = declare(FILE, "pool_forward_resident", RESIDENT)
backward_resident = declare(FILE, "pool_backward_resident", RESIDENT)
merge_moments = declare(FILE, "pool_merge_moments", EACH_FLOAT)
merge_sums = declare(FILE, "pool_merge_sums", EACH_FLOAT)

Gradients = tuple[Array, Array | None, Array | None]
Step = Callable[..., None]
"""A launch, perhaps with some of its pointers already given."""


class Pools(NamedTuple):
    """The C++ struct of this name."""

    total: int
    size: int
    spacing: int
    pitch: int


class Runs(NamedTuple):
    """The C++ struct of this name."""

    rows: int
    gap: int
    length: int


class Problem(NamedTuple):
    """All that both directions' plans depend on."""

    shape: Shape
    dtype: np.dtype
    skew: int
    channels_last: bool
    multiprocessors: int
    groups: int | None
    centred: bool


def pools_of(planes: Planes, groups: int | None) -> Pools:
    batch = planes.total // planes.channels
    if groups is None:
        return Pools(planes.channels, batch, 1, planes.channels)
    size = planes.channels // groups
    return Pools(batch * groups, size, size, 1)


def _merging(planes: Planes, groups: int | None) -> tuple[Grid, Pools]:
    pools = pools_of(planes, groups)
    lanes = ceil_div(pools.size * planes.chunks, CHUNKS_OF_THREAD)
    # Neighbouring pools' sums may share sectors, so a block takes several if there are plenty.
    return group_each(pools.total, min(lanes, WARP if pools.total > 2 * BLOCK else BLOCK)), pools


def merging_moments(
    planes: Planes, dtype: np.dtype, groups: int | None, eps: float, momentum: float, centred: bool
) -> Launch:
    grid, pools = _merging(planes, groups)
    return merge_moments[dtype,].on(
        grid, planes=planes, pools=pools, eps=eps, momentum=momentum, centred=centred
    )


def merging_sums(planes: Planes, dtype: np.dtype, groups: int | None, centred: bool) -> Launch:
    grid, pools = _merging(planes, groups)
    return merge_sums[dtype,].on(grid, planes=planes, pools=pools, centred=centred)


def normalizer_bytes(count: int, dtype: np.dtype) -> int:
    return count * instance_norm.NORMALIZER_FIELDS * memory.accumulator(dtype).itemsize


def _resident(problem: Problem, threads: int) -> tuple[int, Grid, dict[str, Any]] | None:
    """The width of an access, the grid and the geometry, if so many threads can hold a pool."""
    (batch, channels, length), dtype = problem.shape, problem.dtype
    width = memory.pack_width(dtype, problem.skew, length)
    if problem.channels_last or not problem.centred or (dtype, width) not in RESIDENT:
        return None
    if problem.groups is None:
        runs, values = Runs(1, (channels - 1) * length, length), batch * length
    else:
        runs, values = Runs(channels // problem.groups, 0, length), length
    lanes = ceil_div(values * memory.accumulator(dtype).itemsize, BYTES_HELD)
    lanes = power_of_two(lanes) if lanes < WARP else ceil_div(lanes, WARP) * WARP
    if lanes * runs.rows > threads or runs.gap * dtype.itemsize >= 2**32:
        return None
    # While there is room, a row's lanes grow until they read whole sectors and fill a warp.
    wanted = max(min(COALESCING_LANES, values // width), WARP // runs.rows)
    while lanes < wanted and 2 * lanes * runs.rows <= NORM_BLOCK:
        lanes *= 2
    planes = Planes(batch * channels, length, channels, 1, values, 1 / (runs.rows * values))
    pools = pools_of(planes, problem.groups)
    grid = Grid(pools.total, lanes, ceil_div(runs.rows * lanes, WARP) * WARP // lanes)
    return width, grid, {"planes": planes, "pools": pools, "runs": runs}


def _problem(x: Array, address: int, groups: int | None, centred: bool) -> Problem:
    skew, multiprocessors = address % memory.PACK_BYTES, memory.multiprocessors(x.data.device_id)
    channels_last = not x.flags.c_contiguous
    return Problem(x.shape, x.dtype, skew, channels_last, multiprocessors, groups, centred)


def _empty_like(problem: Problem) -> Array:
    shape, dtype = problem.shape, problem.dtype
    strides = memory.channels_last_strides(shape, dtype) if problem.channels_last else None
    return cupy.ndarray(shape, dtype, strides=strides)


class ForwardPlan(NamedTuple):
    """Without the two steps before it, `write` does everything."""

    write: Step
    steps: tuple[Step, Launch] | None
    plane_bytes: int
    chunk_bytes: int


@tuning.planner
def plan_forward(problem: Problem, eps: float, momentum: float) -> ForwardPlan:
    shape, dtype, skew, channels_last, multiprocessors, groups, centred = problem
    plane_bytes = normalizer_bytes(shape[0] * shape[1], dtype)
    measure: Step
    write: Step
    if resident := _resident(problem, POOL_BLOCK):
        width, grid, geometry = resident
        write = forward_resident[dtype, width].on(grid, **geometry, eps=eps, momentum=momentum)
        return ForwardPlan(write, None, plane_bytes, 0)

    if channels_last:
        width, planes, tiles, grid = instance_norm_channels_last.division(
            shape, dtype, skew, multiprocessors
        )
        kernel = instance_norm_channels_last.forward_kernel[dtype, width]
        on = partial(kernel.on, grid, planes=planes, tiles=tiles, eps=eps)
        untracked = dict.fromkeys(("running_mean", "running_variance"))
        unwritten = dict.fromkeys(("weight", "bias", "y", "normalizers"))
        measure = partial(on(measures=True), **untracked, **unwritten)
        write = partial(on(measures=False), **untracked, moments=None)
    else:
        variant = dtype, memory.pack_width(dtype, skew, shape[2])
        planes, grid = instance_norm.division(shape, *variant)
        measure = instance_norm.chunk_moments[variant].on(grid, planes=planes, eps=eps)
        write = instance_norm.forward_apply[variant].on(grid, planes=planes)
    merge = merging_moments(planes, dtype, groups, eps, momentum, centred)
    chunk_bytes = memory.pair_bytes(planes.total * planes.chunks, MOMENT)
    return ForwardPlan(write, (measure, merge), plane_bytes, chunk_bytes)


def forward(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    running: RunningStatistics | None,
    groups: int | None,
    centred: bool,
) -> tuple[Array, Array]:
    """The output, and each plane's normalizer."""
    mean, variance, momentum, _ = instance_norm.unpacked(running)
    problem = _problem(x, x.data.ptr, groups, centred)
    write, steps, plane_bytes, chunk_bytes = plan_forward(problem, eps, momentum or 0.0)
    # All memory is taken first, so that running out of it leaves the buffers as they were.
    y, normalizers = _empty_like(problem), memory.scratch(plane_bytes)
    buffers = {"running_mean": mean, "running_variance": variance}
    if steps is None:
        write(x=x, weight=weight, bias=bias, y=y, normalizers=normalizers, **buffers)
    else:
        (measure, merge), moments = steps, memory.scratch(chunk_bytes)
        measure(x=x, moments=moments)
        merge(moments=moments, normalizers=normalizers, **buffers)
        write(x=x, weight=weight, bias=bias, y=y, normalizers=normalizers)
    return y, normalizers


class BackwardPlan(NamedTuple):
    write: Step
    steps: tuple[Step, Launch] | None
    by_channel: Launch | None
    """Finds a group norm's parameter gradients. A batch norm's are its pools' own sums."""
    plane_bytes: int
    chunk_bytes: int


@tuning.planner
def plan_backward(problem: Problem, parameter_gradients: bool) -> BackwardPlan:
    shape, dtype, skew, channels_last, multiprocessors, groups, centred = problem
    weighs_first = groups is not None
    measure: Step
    write: Step
    if resident := _resident(problem, NORM_BLOCK):
        width, grid, geometry = resident
        write = backward_resident[dtype, width].on(grid, **geometry, weighs_first=weighs_first)
        planes = geometry["planes"]._replace(chunks=ceil_div(grid.lanes, WARP))
    elif channels_last:
        width, planes, tiles, grid = instance_norm_channels_last.division(
            shape, dtype, skew, multiprocessors
        )
        on = partial(
            instance_norm_channels_last.backward_kernel[dtype, width].on,
            grid,
            planes=_pooled(planes, groups),
            tiles=tiles,
            is_frozen=False,
            weighs_first=weighs_first,
        )
        measure = partial(on(measures=True), weight=None, plane_sums=None, dx=None)
        write = partial(on(measures=False), sums=None)
    else:
        variant = dtype, memory.pack_width(dtype, skew, shape[2])
        planes, grid = instance_norm.division(shape, *variant)
        measure = instance_norm.chunk_sums[variant].on(grid, planes=planes)
        write = instance_norm.backward_apply[variant].on(
            grid, planes=_pooled(planes, groups), weighs_first=weighs_first
        )

    by_channel = None
    if weighs_first and parameter_gradients:
        by_channel = merging_sums(planes, dtype, None, True)
    chunk_bytes = memory.pair_bytes(planes.total * planes.chunks, dtype)
    if resident:
        return BackwardPlan(write, None, by_channel, 0, chunk_bytes if by_channel else 0)
    steps = measure, merging_sums(planes, dtype, groups, centred)
    plane_bytes = memory.pair_bytes(planes.total, dtype)
    return BackwardPlan(write, steps, by_channel, plane_bytes, chunk_bytes)


def _pooled(planes: Planes, groups: int | None) -> Planes:
    """For a kernel that takes means over a whole pool."""
    return planes._replace(inverse_length=1 / (pools_of(planes, groups).size * planes.length))


def empty_gradients(x: Array, are_wanted: bool) -> tuple[Array | None, Array | None]:
    """Of the weight and the bias."""
    if not are_wanted:
        return None, None
    return cupy.ndarray(x.shape[1], x.dtype), cupy.ndarray(x.shape[1], x.dtype)


def backward(
    dy: Array,
    x: Array,
    weight: Array | None,
    normalizers: Array,
    groups: int | None,
    centred: bool,
    parameter_gradients: bool,
) -> Gradients:
    problem = _problem(x, x.data.ptr | dy.data.ptr, groups, centred)
    write, steps, by_channel, plane_bytes, chunk_bytes = plan_backward(problem, parameter_gradients)
    dx, sums = _empty_like(problem), memory.scratch(chunk_bytes)
    dweight, dbias = empty_gradients(x, parameter_gradients)
    of_pools = {"dweight": None if groups else dweight, "dbias": None if groups else dbias}
    common = {"dy": dy, "x": x, "normalizers": normalizers}
    if steps is None:
        write(weight=weight, dx=dx, sums=sums, **of_pools, **common)
    else:
        (measure, merge), plane_sums = steps, memory.scratch(plane_bytes)
        measure(sums=sums, **common)
        merge(sums=sums, weight=weight if groups else None, plane_sums=plane_sums, **of_pools)
        write(weight=weight, plane_sums=plane_sums, dx=dx, **common)
    if by_channel is not None:
        by_channel(sums=sums, weight=None, plane_sums=None, dweight=dweight, dbias=dbias)
    return dx, dweight, dbias
