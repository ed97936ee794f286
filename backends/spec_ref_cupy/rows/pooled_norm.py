"""Launches for pooled_norm.cu. `groups` is None for a batch norm, whose pools span the batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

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
    lanes = min(ceil_div(pools.size * planes.chunks, CHUNKS_OF_THREAD), BLOCK)
    return group_each(pools.total, lanes), pools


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


def _resident(problem: Problem, is_forward: bool) -> tuple[int, Planes, Pools, Grid] | None:
    """The width of an access, and a grid with a block for each pool, if a block can hold one."""
    (batch, channels, length), dtype = problem.shape, problem.dtype
    width = memory.pack_width(dtype, problem.skew, length)
    if problem.channels_last or not problem.centred or (dtype, width) not in RESIDENT:
        return None
    planes = Planes(batch * channels, length, channels, 1, length, 0)
    pools = pools_of(planes, problem.groups)
    threads = POOL_BLOCK if is_forward else NORM_BLOCK
    lanes = ceil_div(length * memory.accumulator(dtype).itemsize, BYTES_HELD)
    lanes = power_of_two(lanes) if lanes < WARP else ceil_div(lanes, WARP) * WARP
    if lanes * pools.size > threads:
        return None
    # While there is room, a plane's lanes grow until they read 128 bytes at a time.
    wanted = min(WARP, length // width, 128 // (width * dtype.itemsize))
    while lanes < wanted and 2 * lanes * pools.size <= NORM_BLOCK:
        lanes *= 2
    rows = ceil_div(pools.size * lanes, WARP) * WARP // lanes
    planes = planes._replace(inverse_length=1 / (pools.size * length))
    return width, planes, pools, Grid(pools.total, lanes, rows)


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
    if resident := _resident(problem, is_forward=True):
        width, planes, pools, grid = resident
        write = forward_resident[dtype, width].on(
            grid, planes=planes, pools=pools, eps=eps, momentum=momentum
        )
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
    if resident := _resident(problem, is_forward=False):
        width, planes, pools, grid = resident
        write = backward_resident[dtype, width].on(
            grid, planes=planes, pools=pools, weighs_first=weighs_first
        )
        planes = planes._replace(chunks=ceil_div(grid.lanes, WARP))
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
