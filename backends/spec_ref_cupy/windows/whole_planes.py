"""Launches for whole_planes.cu."""

from __future__ import annotations

import math

import cupy
import numpy as np

from spec_ref_cupy import memory, strided
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    FULL_PACKS,
    GATHERING,
    LOADS_IN_FLIGHT,
    REDUCING,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
    thread_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows.volumes import slab_planes

FILE = "whole_planes.cu"

summing = declare(FILE, "plane_means", FULL_PACKS, REDUCING._replace(streams=("x",)))
filling = declare(FILE, "fill_planes", FULL_PACKS, GATHERING)


@planner
def _plan_means(planes: int, length: int, dtype: np.dtype, scale: float) -> Launch:
    width = memory.full_pack(dtype)
    per_thread = LOADS_IN_FLIGHT * width
    chunks, terms = ceil_div(length, per_thread * BLOCK), min(length, per_thread * BLOCK)
    blocks, lanes, groups, _ = group_each(planes * chunks, ceil_div(terms, per_thread))
    shared_bytes = (groups * terms + width) * dtype.itemsize
    return summing[dtype, width].on(
        Grid(blocks, max(lanes * groups, WARP), 1, shared_bytes),
        planes=planes,
        length=length,
        chunks=chunks,
        per_block=groups,
        lanes=lanes,
        run=ceil_div(terms, lanes) | 1,  # Runs of an odd length start in different banks.
        scale=scale,
    )


def means(x: Array, scale: float) -> Array:
    """`scale` times the sum of each plane of ``(N, C, *spatial)``, whose axes it keeps."""
    planes = x.shape[0] * x.shape[1]
    launch = _plan_means(planes, x.size // planes, x.dtype, scale)
    if (chunks := launch.values["chunks"]) == 1:
        y = cupy.ndarray((*x.shape[:2], *[1] * (x.ndim - 2)), x.dtype)
        launch(x=x, y=y, partials=None)
        return y
    shape = (*x.shape[:2], chunks, *[1] * (x.ndim - 3))
    partials = cupy.ndarray(shape, memory.accumulator(x.dtype))
    launch(x=x, y=None, partials=partials)
    y = means(partials, scale)
    return y if y.dtype == x.dtype else strided.dense_copy(y, x.dtype)


@planner
def _plan_fill(shape: tuple[int, ...], period: int, dtype: np.dtype, scale: float) -> Launch:
    count, length, width = math.prod(shape), math.prod(shape[2:]), memory.full_pack(dtype)
    planes = slab_planes(count // length, length, width)
    return filling[dtype, width].on(
        thread_each(ceil_div(planes * length, width if length >= width else 1)),
        count=count,
        slab=planes * length,
        shift=planes % period,
        length=length,
        period=period,
        scale=scale,
    )


def filled(shape: tuple[int, ...], values: Array, scale: float = 1.0) -> Array:
    """A new ``(N, C, *spatial)``, from a value for each channel or for each plane."""
    y = cupy.ndarray(shape, values.dtype)
    _plan_fill(shape, values.size, values.dtype, scale)(x=values, y=y)
    return y
