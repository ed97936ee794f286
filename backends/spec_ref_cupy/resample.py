"""Chooses among the resampling kernels, and keeps their tables on the device."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import cupy
import numpy as np

from spec_ref import UnsupportedOperator
from spec_ref.kernels.protocol import Array
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import memory, resample_sparse, resample_stencil, uploading
from spec_ref_cupy.launcher import FLOATS, Launch, declare, thread_each
from spec_ref_cupy.resample_stencil import TAPS, Axes, Tables
from spec_ref_cupy.tuning import planner

# Tables are indexed by int, with up to four taps for each output.
MAX_AXIS_LENGTH = 2**28

doubled = declare(
    "resample_doubled.cu",
    "resample_doubled",
    [(dtype, memory.full_pack(dtype), taps) for dtype in FLOATS for taps in TAPS.values()],
)


def plan(
    planes: int, axes: Axes, dtype: np.dtype, skew: int, backward: bool, multiprocessors: int
) -> tuple[Launch, Tables]:
    if dtype not in FLOATS:
        raise UnsupportedOperator(f"resampling on CUDA takes floating tensors, got {dtype}")
    for axis in axes:
        if max(axis.source, axis.target) > MAX_AXIS_LENGTH:
            raise RuntimeError(
                f"on CUDA a resampled axis is at most {MAX_AXIS_LENGTH} long: {axis}"
            )
    if backward or axes[0].mode == "area":
        return resample_sparse.plan(planes, axes, dtype, skew, transposed=backward)
    if not _is_plain_doubling(axes, dtype, skew):
        return resample_stencil.plan(planes, axes, dtype, multiprocessors)
    pack, height, width = memory.full_pack(dtype), axes[0].source, axes[1].source
    threads = planes * height * width // (pack // 2)
    kernel = doubled[dtype, pack, TAPS[axes[0].mode]]
    return kernel.on(thread_each(threads), height=height, width=width, threads=threads), {}


def _is_plain_doubling(axes: Axes, dtype: np.dtype, skew: int) -> bool:
    return (
        len(axes) == 2
        and all(a.target == 2 * a.source and a.step == 0.5 and not a.align_corners for a in axes)
        # Beyond this, the float32 in a nearest index no longer holds every half step.
        and max(axis.source for axis in axes) <= 2**23
        and (skew | axes[1].source * dtype.itemsize) % (memory.PACK_BYTES // 2) == 0
    )


@planner
def _prepared(
    shape: tuple[int, ...], axes: Axes, dtype: np.dtype, skew: int, backward: bool, device: int
) -> tuple[Callable[..., None], tuple[int, ...]]:
    """A launch that lacks only `x` and `y`, and the shape of `y`."""
    planes = math.prod(shape[:2])
    launch, tables = plan(planes, axes, dtype, skew, backward, memory.multiprocessors(device))
    lengths = (axis.source if backward else axis.target for axis in axes)
    run = partial(launch, **uploading.upload_tables(tables)) if tables else launch
    return run, (*shape[:2], *lengths)


def forward(x: Array, axes: tuple[Axis, ...], backward: bool = False) -> Array:
    data, dtype = x.data, x.dtype
    skew = data.ptr % memory.PACK_BYTES
    run, shape = _prepared(x.shape, axes, dtype, skew, backward, data.device_id)
    y = cupy.ndarray(shape, dtype)
    run(x=x, y=y)
    return y


def backward(dy: Array, axes: tuple[Axis, ...]) -> Array:
    return forward(dy, axes, backward=True)
