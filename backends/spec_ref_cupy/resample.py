"""Chooses among the resampling kernels, and keeps their tables on the device."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from spec_ref import UnsupportedOperator
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import (
    memory,
    resample_channels_last,
    resample_doubled,
    resample_sparse,
    resample_stencil,
    uploading,
)
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import FLOATS, Launch
from spec_ref_cupy.resample_stencil import Axes, Tables
from spec_ref_cupy.tuning import planner

# Tables are indexed by int, with up to four taps for each output.
MAX_AXIS_LENGTH = 2**28


def plan(
    planes: int,
    axes: Axes,
    dtype: np.dtype,
    skew: int,
    backward: bool,
    multiprocessors: int,
    channels: int = 1,
) -> tuple[Launch, Tables]:
    """Of a channels-last tensor, the planes are the samples, and each pixel has `channels`."""
    if dtype not in FLOATS:
        raise UnsupportedOperator(f"resampling on CUDA takes floating tensors, got {dtype}")
    for axis in axes:
        if max(axis.source, axis.target) > MAX_AXIS_LENGTH:
            raise RuntimeError(
                f"on CUDA a resampled axis is at most {MAX_AXIS_LENGTH} long: {axis}"
            )
    if channels > 1:
        return resample_channels_last.plan(
            planes, channels, axes, dtype, skew, backward, multiprocessors
        )
    if doubling := resample_doubled.plan(planes, axes, dtype, skew, backward):
        return doubling, {}
    if backward or axes[0].mode == "area":
        return resample_sparse.plan(planes, axes, dtype, skew, transposed=backward)
    return resample_stencil.plan(planes, axes, dtype, multiprocessors)


@planner
def _prepared(
    shape: tuple[int, ...],
    is_contiguous: bool,
    axes: Axes,
    dtype: np.dtype,
    skew: int,
    backward: bool,
    device: int,
) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """A launch that lacks only `x` and `y`, and the arguments that make `y`."""
    channels = 1 if is_contiguous else shape[1]
    planes, multiprocessors = math.prod(shape[:2]) // channels, memory.multiprocessors(device)
    launch, tables = plan(planes, axes, dtype, skew, backward, multiprocessors, channels)
    run = partial(launch, **uploading.upload_tables(tables)) if tables else launch
    shape = (*shape[:2], *(axis.source if backward else axis.target for axis in axes))
    if is_contiguous:
        return run, (shape, dtype)
    return run, (shape, dtype, None, memory.channels_last_strides(shape, dtype))


def forward(x: Array, axes: tuple[Axis, ...], backward: bool = False) -> Array:
    data = x.data
    skew = data.ptr % memory.PACK_BYTES
    run, output = _prepared(
        x.shape, x.flags.c_contiguous, axes, x.dtype, skew, backward, data.device_id
    )
    y = cupy.ndarray(*output)
    run(x=x, y=y)
    return y


def backward(dy: Array, axes: tuple[Axis, ...]) -> Array:
    return forward(dy, axes, backward=True)
