"""Launches for instance_norm.cu."""

from __future__ import annotations

from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref_cupy import memory, sources, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_AND_WIDTH,
    REDUCING,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
)

FILE = "instance_norm.cu"
NORM_BLOCK = sources.constant(FILE, "NORM_BLOCK")
BYTES_HELD = sources.constant(FILE, "BYTES_HELD")
SMALL_PLANE_BYTES = sources.constant(FILE, "SMALL_PLANE_BYTES")
NORMALIZER_FIELDS = 3
MOMENT = np.dtype(np.float64)


def _small_lanes(dtype: np.dtype, width: int) -> int:
    """For a small plane. Fewer need fewer shuffles, but packs are best read 128 bytes at a time."""
    return 8 if width == 1 else 128 // (width * dtype.itemsize)


RESIDENT = [(*v, lanes) for v in EACH_FLOAT_AND_WIDTH for lanes in (0, _small_lanes(*v))]

forward_resident = declare(FILE, "norm_forward_resident", RESIDENT)
chunk_moments = declare(FILE, "norm_chunk_moments", EACH_FLOAT_AND_WIDTH, REDUCING)
merge_moments = declare(FILE, "norm_merge_moments", EACH_FLOAT)
forward_frozen = declare(FILE, "norm_forward_frozen", EACH_FLOAT_AND_WIDTH)
forward_apply = declare(FILE, "norm_forward_apply", EACH_FLOAT_AND_WIDTH)
backward_resident = declare(FILE, "norm_backward_resident", RESIDENT)
chunk_sums = declare(FILE, "norm_chunk_sums", EACH_FLOAT_AND_WIDTH, REDUCING)
merge_sums = declare(FILE, "norm_merge_sums", EACH_FLOAT)
backward_apply = declare(FILE, "norm_backward_apply", EACH_FLOAT_AND_WIDTH)


class Planes(NamedTuple):
    """The C++ struct of this name."""

    total: int
    length: int
    channels: int
    chunks: int
    chunk_length: int
    inverse_length: float


class Plan(NamedTuple):
    """A plane that is one chunk needs only `first`, and `merge` for per-channel results."""

    first: Launch | None
    merge: Launch | None
    apply: Launch | None
    plane_bytes: int
    """Of the planes' normalizers, or in the backward pass of their sums."""
    chunk_bytes: int
    """Of what `first` leaves for `merge`."""


Shape = tuple[int, int, int]
Saved = tuple[Array, bool]
"""Each plane's normalizer, and whether that came from frozen statistics."""


def _fixed_lanes(length: int, dtype: np.dtype, width: int) -> int:
    """The LANES of a resident kernel. A tiny plane would leave most of them idle."""
    lanes, size = _small_lanes(dtype, width), length * memory.accumulator(dtype).itemsize
    return lanes if lanes * width < 2 * length and size <= SMALL_PLANE_BYTES else 0


def division(shape: Shape, dtype: np.dtype, width: int) -> tuple[Planes, Grid]:
    """The chunks, and a grid with a group for each."""
    batch, channels, length = shape
    held = BYTES_HELD // memory.accumulator(dtype).itemsize
    # Where a plane must be cut anyway, smaller blocks let more of them overlap their loads.
    chunk_length = length if length <= NORM_BLOCK * held else BLOCK * held
    chunks = ceil_div(length, chunk_length)
    coalescing = min(_small_lanes(dtype, width), ceil_div(chunk_length, width))
    lanes = max(coalescing, ceil_div(chunk_length, held))
    return (
        Planes(batch * channels, length, channels, chunks, chunk_length, 1 / length),
        group_each(batch * channels * chunks, lanes),
    )


def _block_per_channel(planes: Planes) -> Grid:
    batch = planes.total // planes.channels
    lanes = min(planes.chunks, BLOCK if planes.chunks > WARP * batch else WARP)
    return group_each(batch, lanes)._replace(blocks=planes.channels)


def unpacked(running: RunningStatistics | None) -> tuple[Array, Array, float | None, bool]:
    if running is None:
        return None, None, None, False
    return running.mean, running.variance, running.momentum, running.frozen


def forward_steps(
    first: Launch,
    apply: Launch,
    planes: Planes,
    dtype: np.dtype,
    eps: float,
    momentum: float | None,
    frozen: bool,
) -> Plan:
    """Adds the merge, and leaves out what is not needed."""
    plane_bytes = planes.total * NORMALIZER_FIELDS * memory.accumulator(dtype).itemsize
    if frozen or (planes.chunks == 1 and momentum is None):
        return Plan(first, None, None, plane_bytes, 0)
    merge = merge_moments[dtype,].on(
        _block_per_channel(planes), planes=planes, eps=eps, momentum=momentum or 0.0
    )
    moment_bytes = memory.pair_bytes(planes.total * planes.chunks, MOMENT)
    return Plan(first, merge, apply if planes.chunks > 1 else None, plane_bytes, moment_bytes)


def merging_sums(
    planes: Planes, dtype: np.dtype, frozen: bool, parameter_gradients: bool
) -> tuple[Launch | None, int, int]:
    """The backward pass's `merge`, `plane_bytes` and `chunk_bytes`."""
    needs_plane_sums = planes.chunks > 1 and not frozen
    if not (parameter_gradients or needs_plane_sums):
        return None, 0, 0
    return (
        merge_sums[dtype,].on(_block_per_channel(planes), planes=planes),
        memory.pair_bytes(planes.total * needs_plane_sums, dtype),
        memory.pair_bytes(planes.total * planes.chunks, dtype),
    )


@tuning.planner
def plan_forward(
    shape: Shape, dtype: np.dtype, skew: int, eps: float, momentum: float | None, frozen: bool
) -> Plan:
    """`momentum` is None without running statistics."""
    variant = dtype, memory.pack_width(dtype, skew, shape[2])
    planes, per_chunk = division(shape, *variant)
    is_cut = planes.chunks > 1
    resident = forward_resident[(*variant, _fixed_lanes(shape[2], *variant))]
    kernel = forward_frozen[variant] if frozen else chunk_moments[variant] if is_cut else resident
    first = kernel.on(per_chunk, planes=planes, eps=eps)
    apply = forward_apply[variant].on(per_chunk, planes=planes)
    return forward_steps(first, apply, planes, dtype, eps, momentum, frozen)


def forward(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    running: RunningStatistics | None,
) -> tuple[Array, Saved]:
    shape, dtype = x.shape, x.dtype
    mean, variance, momentum, frozen = unpacked(running)
    skew = x.data.ptr % memory.PACK_BYTES
    first, merge, apply, plane_bytes, chunk_bytes = plan_forward(
        shape, dtype, skew, eps, momentum, frozen
    )
    assert first is not None
    # All memory is taken first, so that running out of it leaves the buffers as they were.
    y, normalizers = cupy.ndarray(shape, dtype), memory.scratch(plane_bytes)
    moments = memory.scratch(chunk_bytes)
    if frozen:
        buffers = {"running_mean": mean, "running_variance": variance}
        first(x=x, weight=weight, bias=bias, y=y, normalizers=normalizers, **buffers)
    elif apply is None:
        first(x=x, weight=weight, bias=bias, y=y, normalizers=normalizers, moments=moments)
    else:
        first(x=x, moments=moments)
    if merge is not None:
        merged = None if apply is None else normalizers
        merge(moments=moments, normalizers=merged, running_mean=mean, running_variance=variance)
    if apply is not None:
        apply(x=x, weight=weight, bias=bias, y=y, normalizers=normalizers)
    return y, (normalizers, frozen)


@tuning.planner
def plan_backward(
    shape: Shape, dtype: np.dtype, skew: int, frozen: bool, parameter_gradients: bool
) -> Plan:
    variant = dtype, memory.pack_width(dtype, skew, shape[2])
    planes, per_chunk = division(shape, *variant)
    is_resident = planes.chunks == 1 and not frozen
    merge, plane_bytes, chunk_bytes = merging_sums(planes, dtype, frozen, parameter_gradients)
    resident = backward_resident[(*variant, _fixed_lanes(shape[2], *variant))]
    kernel = resident if is_resident else chunk_sums[variant]
    apply = backward_apply[variant].on(per_chunk, planes=planes, weighs_first=False)
    return Plan(
        kernel.on(per_chunk, planes=planes) if is_resident or merge else None,
        merge,
        None if is_resident else apply,
        plane_bytes,
        chunk_bytes,
    )


def backward(
    dy: Array, x: Array, weight: Array | None, saved: Saved, parameter_gradients: bool
) -> tuple[Array, Array | None, Array | None]:
    shape, dtype, (normalizers, frozen) = x.shape, x.dtype, saved
    skew = (x.data.ptr | dy.data.ptr) % memory.PACK_BYTES
    first, merge, apply, plane_bytes, chunk_bytes = plan_backward(
        shape, dtype, skew, frozen, parameter_gradients
    )
    dx = cupy.ndarray(shape, dtype)
    dweight = cupy.ndarray(shape[1], dtype) if parameter_gradients else None
    dbias = cupy.ndarray(shape[1], dtype) if parameter_gradients else None
    sums, plane_sums = memory.scratch(chunk_bytes), memory.scratch(plane_bytes)
    if first is not None and apply is None:
        first(dy=dy, x=x, weight=weight, normalizers=normalizers, dx=dx, sums=sums)
    elif first is not None:
        first(dy=dy, x=x, normalizers=normalizers, sums=sums)
    if merge is not None:
        merge(sums=sums, plane_sums=plane_sums, dweight=dweight, dbias=dbias)
    if apply is not None:
        apply(dy=dy, x=x, weight=weight, normalizers=normalizers, plane_sums=plane_sums, dx=dx)
    return dx, dweight, dbias
