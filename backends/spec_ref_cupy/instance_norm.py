"""Launches for instance_norm.cu."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.protocol import Array
from spec_ref_cupy import memory, sources
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    EACH_FLOAT_AND_WIDTH,
    WARP,
    Grid,
    ceil_div,
    declare,
    group_each,
    thread_each,
)

FILE = "instance_norm.cu"
NORM_BLOCK = sources.constant(FILE, "NORM_BLOCK")
BYTES_HELD = sources.constant(FILE, "BYTES_HELD")
MOMENT = np.dtype(np.float64)

forward_resident = declare(FILE, "norm_forward_resident", EACH_FLOAT_AND_WIDTH)
chunk_moments = declare(FILE, "norm_chunk_moments", EACH_FLOAT_AND_WIDTH)
merge_moments = declare(FILE, "norm_merge_moments", EACH_FLOAT)
frozen_normalizers = declare(FILE, "norm_frozen_normalizers", EACH_FLOAT)
forward_apply = declare(FILE, "norm_forward_apply", EACH_FLOAT_AND_WIDTH)
backward_resident = declare(FILE, "norm_backward_resident", EACH_FLOAT_AND_WIDTH)
chunk_sums = declare(FILE, "norm_chunk_sums", EACH_FLOAT_AND_WIDTH)
merge_sums = declare(FILE, "norm_merge_sums", EACH_FLOAT)
backward_apply = declare(FILE, "norm_backward_apply", EACH_FLOAT_AND_WIDTH)


class Planes(NamedTuple):
    """The C++ struct of this name."""

    total: int
    length: int
    channels: int
    chunks: int
    chunk_length: int


class Plan(NamedTuple):
    planes: Planes
    per_chunk: Grid
    per_channel: Grid


class Saved(NamedTuple):
    normalizers: Array
    frozen: bool


@lru_cache(maxsize=1024)
def plan(shape: tuple[int, int, int], dtype: np.dtype, width: int) -> Plan:
    batch, channels, length = shape
    held = BYTES_HELD // memory.accumulator(dtype).itemsize
    # Where a plane must be cut anyway, smaller blocks let more of them overlap their loads.
    chunk_length = length if length <= NORM_BLOCK * held else BLOCK * held
    chunks = ceil_div(length, chunk_length)
    # Up to a warp, more lanes coalesce better; beyond it, fewer need less synchronising.
    lanes = max(min(WARP, ceil_div(chunk_length, 2 * width)), ceil_div(chunk_length, held))
    return Plan(
        Planes(batch * channels, length, channels, chunks, chunk_length),
        per_chunk=group_each(batch * channels * chunks, lanes),
        per_channel=group_each(batch, min(chunks, WARP))._replace(blocks=channels),
    )


def forward(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    running: RunningStatistics | None,
) -> tuple[Array, Saved]:
    dtype, width = x.dtype, memory.pack_width(x.dtype, x.shape[2:], x)
    planes, per_chunk, per_channel = plan(x.shape, dtype, width)
    y = cupy.empty(x.shape, dtype)
    normalizers = memory.pairs(planes.total, memory.accumulator(dtype))
    operands = {"x": x, "weight": weight, "bias": bias, "y": y, "normalizers": normalizers}
    buffers = {
        "running_mean": running and running.mean,
        "running_variance": running and running.variance,
    }

    if running is not None and running.frozen:
        frozen_normalizers[dtype,](
            thread_each(planes.total), **buffers, normalizers=normalizers, planes=planes, eps=eps
        )
        forward_apply[dtype, width](per_chunk, **operands, planes=planes)
        return y, Saved(normalizers, frozen=True)

    resident = planes.chunks == 1
    merges = running is not None or not resident
    moments = memory.pairs(planes.total * planes.chunks, MOMENT) if merges else None
    common = {"moments": moments, "planes": planes, "eps": eps}
    if resident:
        forward_resident[dtype, width](per_chunk, **operands, **common)
    else:
        chunk_moments[dtype, width](per_chunk, x=x, **common)
    if merges:
        merge_moments[dtype,](
            per_channel,
            normalizers=None if resident else normalizers,
            momentum=running.momentum if running else 0.0,
            **buffers,
            **common,
        )
    if not resident:
        forward_apply[dtype, width](per_chunk, **operands, planes=planes)
    return y, Saved(normalizers, frozen=False)


def backward(
    dy: Array, x: Array, weight: Array | None, saved: Saved, parameter_gradients: bool
) -> tuple[Array, Array | None, Array | None]:
    dtype, width = x.dtype, memory.pack_width(x.dtype, x.shape[2:], x, dy)
    planes, per_chunk, per_channel = plan(x.shape, dtype, width)
    resident = planes.chunks == 1 and not saved.frozen
    needs_plane_sums = planes.chunks > 1 and not saved.frozen
    merges = parameter_gradients or needs_plane_sums

    accumulator = memory.accumulator(dtype)
    dx = cupy.empty(x.shape, dtype)
    dweight = cupy.empty(planes.channels, dtype) if parameter_gradients else None
    dbias = cupy.empty(planes.channels, dtype) if parameter_gradients else None
    sums = memory.pairs(planes.total * planes.chunks, accumulator) if merges else None
    plane_sums = memory.pairs(planes.total, accumulator) if needs_plane_sums else None
    common = {"dy": dy, "x": x, "normalizers": saved.normalizers, "planes": planes}

    if resident:
        backward_resident[dtype, width](per_chunk, weight=weight, dx=dx, sums=sums, **common)
    elif merges:
        chunk_sums[dtype, width](per_chunk, sums=sums, **common)
    if merges:
        merge_sums[dtype,](
            per_channel,
            sums=sums,
            plane_sums=plane_sums,
            dweight=dweight,
            dbias=dbias,
            planes=planes,
        )
    if not resident:
        backward_apply[dtype, width](
            per_chunk, weight=weight, plane_sums=plane_sums, dx=dx, **common
        )
    return dx, dweight, dbias
