"""Launches for instance_norm_channels_last.cu. Shapes are (N, C, L), whatever lies in memory."""

from __future__ import annotations

import math
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref_cupy import instance_norm, memory, sources, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.instance_norm import Plan, Planes, Saved, Shape
from spec_ref_cupy.launcher import BLOCK, EACH_FLOAT_WHOLE_OR_SINGLY, Grid, ceil_div, declare

FILE = "instance_norm_channels_last.cu"
PACK_SLOTS = sources.constant(FILE, "PACK_SLOTS")
SINGLE_SLOTS = sources.constant(FILE, "SINGLE_SLOTS")
RADIX = sources.constant(FILE, "RADIX")
SUM_STEPS = sources.constant(FILE, "SUM_STEPS")
# Wider tiles of a long plane have shorter chunks, and so more partial sums to write and merge.
TILE_CHANNELS = 32

forward_kernel = declare(FILE, "norm_forward_channels_last", EACH_FLOAT_WHOLE_OR_SINGLY)
backward_kernel = declare(FILE, "norm_backward_channels_last", EACH_FLOAT_WHOLE_OR_SINGLY)


class Tiles(NamedTuple):
    """The C++ struct of this name."""

    across: int
    channels: int
    pitch: int
    kept: tuple[int, ...]


class Row(NamedTuple):
    """What one row of a block's threads takes: so many channels, at so many positions."""

    channels: int
    positions: int
    width: int

    @property
    def lanes(self) -> int:
        return self.channels * self.positions // self.width

    @property
    def slots(self) -> int:
        return SINGLE_SLOTS if self.width == 1 else PACK_SLOTS

    def most_in(self, threads: int) -> int:
        """Rows come in multiples of `width`, so that there is a thread to serve each column."""
        rows = min(threads // self.lanes, RADIX ** (SUM_STEPS + 1) // self.positions)
        return max(rows // self.width, 1) * self.width

    def needed_for(self, length: int) -> int:
        return ceil_div(length, self.positions * self.slots * self.width) * self.width


def _rows_to_try(shape: Shape, dtype: np.dtype, skew: int) -> list[Row]:
    """The usual row, and then narrower ones, down to a sector."""
    (_, channels, length), pack = shape, memory.full_pack(dtype)
    span = math.lcm(channels, pack)
    if channels % pack and not (skew or channels * length % pack) and span <= BLOCK:
        return [Row(channels, span // channels, pack)]
    width = 1 if skew or channels % pack else pack
    usual = channels if channels < 2 * TILE_CHANNELS else TILE_CHANNELS
    narrower = (TILE_CHANNELS >> halvings for halvings in range(4))
    fitting = (n for n in narrower if n < usual and n * dtype.itemsize >= memory.SECTOR_BYTES)
    return [Row(tile, 1, width) for tile in (usual, *fitting)]


def division(
    shape: Shape, dtype: np.dtype, skew: int, multiprocessors: int
) -> tuple[int, Planes, Tiles, Grid]:
    """The width of an access, the chunks, the tiles, and a grid with a block for each of both."""
    (batch, channels, length), tried = shape, _rows_to_try(shape, dtype, skew)

    def blocks(row: Row, chunk_length: int) -> int:
        return batch * ceil_div(channels, row.channels) * ceil_div(length, chunk_length)

    if whole := [row for row in tried if row.needed_for(length) <= row.most_in(BLOCK)]:
        row = next((row for row in whole if blocks(row, length) >= multiprocessors), whole[-1])
        rows, chunk_length = row.needed_for(length), length
    else:
        row = tried[0]
        rows = row.most_in(tuning.current.chunk_threads * max(dtype.itemsize // 2, 1))
        rows, slots = min(rows, row.most_in(BLOCK)), row.slots
        while slots > 2 and blocks(row, rows * row.positions * slots) < multiprocessors:
            slots //= 2
        chunk_length = rows * row.positions * slots

    terms = (ceil_div(rows * row.positions, RADIX**step) for step in range(SUM_STEPS))
    kept = tuple(ceil_div(count, RADIX) * row.channels * (count > RADIX) for count in terms)
    chunks = ceil_div(length, chunk_length)
    return (
        row.width,
        Planes(batch * channels, length, channels, chunks, chunk_length, 1 / length),
        Tiles(ceil_div(channels, row.channels), row.channels, channels * row.positions, kept),
        Grid(blocks(row, chunk_length), row.lanes, rows),
    )


@tuning.planner
def plan_forward(
    shape: Shape,
    dtype: np.dtype,
    skew: int,
    multiprocessors: int,
    eps: float,
    momentum: float | None,
    frozen: bool,
) -> Plan:
    """`momentum` is None without running statistics."""
    width, planes, tiles, grid = division(shape, dtype, skew, multiprocessors)
    first, apply = (
        forward_kernel[dtype, width].on(grid, planes=planes, tiles=tiles, eps=eps, measures=does)
        for does in (not frozen, False)
    )
    return instance_norm.forward_steps(first, apply, planes, dtype, eps, momentum, frozen)


def forward(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    running: RunningStatistics | None,
    seen_as: Shape | None = None,
) -> tuple[Array, Saved]:
    """`seen_as` divides the same memory into other planes than the shape of `x` does."""
    shape, dtype, data = x.shape, x.dtype, x.data
    mean, variance, momentum, frozen = instance_norm.unpacked(running)
    skew, multiprocessors = data.ptr % memory.PACK_BYTES, memory.multiprocessors(data.device_id)
    first, merge, apply, plane_bytes, chunk_bytes = plan_forward(
        seen_as or shape, dtype, skew, multiprocessors, eps, momentum, frozen
    )
    assert first is not None
    # All memory is taken first, so that running out of it leaves the buffers as they were.
    y = cupy.ndarray(shape, dtype, strides=memory.channels_last_strides(shape, dtype))
    normalizers, moments = memory.scratch(plane_bytes), memory.scratch(chunk_bytes)
    common = {"x": x, "normalizers": normalizers, "moments": moments}
    common["running_mean"], common["running_variance"] = (mean, variance) if frozen else (None,) * 2
    if apply is None:
        first(weight=weight, bias=bias, y=y, **common)
    else:
        first(weight=None, bias=None, y=None, **common)
    if merge is not None:
        merged = None if apply is None else normalizers
        merge(moments=moments, normalizers=merged, running_mean=mean, running_variance=variance)
    if apply is not None:
        apply(weight=weight, bias=bias, y=y, **common)
    return y, (normalizers, frozen)


@tuning.planner
def plan_backward(
    shape: Shape,
    dtype: np.dtype,
    skew: int,
    multiprocessors: int,
    frozen: bool,
    parameter_gradients: bool,
) -> Plan:
    width, planes, tiles, grid = division(shape, dtype, skew, multiprocessors)
    first, apply = (
        backward_kernel[dtype, width].on(
            grid, planes=planes, tiles=tiles, measures=does, is_frozen=frozen, weighs_first=False
        )
        for does in (parameter_gradients or not frozen, False)
    )
    merge, plane_bytes, chunk_bytes = instance_norm.merging_sums(
        planes, dtype, frozen, parameter_gradients
    )
    return Plan(first, merge, apply if plane_bytes else None, plane_bytes, chunk_bytes)


def backward(
    dy: Array,
    x: Array,
    weight: Array | None,
    saved: Saved,
    parameter_gradients: bool,
    seen_as: Shape | None = None,
) -> tuple[Array, Array | None, Array | None]:
    shape, dtype, data, (normalizers, frozen) = x.shape, x.dtype, x.data, saved
    skew = (data.ptr | dy.data.ptr) % memory.PACK_BYTES
    multiprocessors = memory.multiprocessors(data.device_id)
    first, merge, apply, plane_bytes, chunk_bytes = plan_backward(
        seen_as or shape, dtype, skew, multiprocessors, frozen, parameter_gradients
    )
    assert first is not None
    dx = cupy.ndarray(shape, dtype, strides=memory.channels_last_strides(shape, dtype))
    dweight = cupy.ndarray(shape[1], dtype) if parameter_gradients else None
    dbias = cupy.ndarray(shape[1], dtype) if parameter_gradients else None
    sums, plane_sums = memory.scratch(chunk_bytes), memory.scratch(plane_bytes)
    common = {"dy": dy, "x": x, "normalizers": normalizers, "sums": sums}
    if apply is None:
        first(weight=weight, plane_sums=None, dx=dx, **common)
    else:
        first(weight=None, plane_sums=None, dx=None, **common)
    if merge is not None:
        merge(sums=sums, plane_sums=plane_sums, dweight=dweight, dbias=dbias)
    if apply is not None:
        apply(weight=weight, plane_sums=plane_sums, dx=dx, **common)
    return dx, dweight, dbias
