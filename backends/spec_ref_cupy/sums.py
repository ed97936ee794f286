"""Launches for sums.cu."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref_cupy import memory, sources, strided, walks
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT_WHOLE_OR_SINGLY,
    FLOATS,
    WARP,
    Grid,
    Launch,
    ceil_div,
    declare,
    group_each,
    power_of_two,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.walks import Numbers, TooManyAxes, View, view_of

FILE = "sums.cu"
OUTPUT_AXES = sources.constant(FILE, "OUTPUT_AXES")
MOST_COLUMN_GROUPS = sources.constant(FILE, "MOST_COLUMN_GROUPS")
TERMS_PER_THREAD = 16
# A sum is cut into chunks only until it has this many blocks, which fill any GPU.
ENOUGH_BLOCKS = 1024

VARIANTS = [*EACH_FLOAT_WHOLE_OR_SINGLY, (walks.WIDE_INTEGER, 1)]
of_rows = declare(FILE, "sum_rows", VARIANTS)
of_columns = declare(FILE, "sum_columns", VARIANTS)


class Summands(NamedTuple):
    """The C++ struct of this name."""

    inner: int
    inner_stride: int
    outer_stride: int
    total: int
    rest: int = 0


class Stage(NamedTuple):
    """How one launch shares out the work."""

    variant: Any
    grid: Grid
    chunks: int
    values: dict[str, Any]


def _summands(axes: list[Numbers], rest: int = 0) -> Summands:
    (inner, inner_stride), (outer, outer_stride), *_ = *axes, (1, 0), (1, 0)
    return Summands(inner, inner_stride, outer_stride, inner * outer, rest)


def _variant(dtype: np.dtype, is_packed: bool) -> tuple[np.dtype, int]:
    if dtype not in FLOATS:
        return walks.WIDE_INTEGER, 1
    return dtype, memory.full_pack(dtype) if is_packed else 1


def _by_rows(dtype: np.dtype, width: int, kept: list[Numbers], summed: list[Numbers]) -> Stage:
    """`width` is that of a pack, or 0 if there can be none."""
    packs, rest = None, 0
    if width and not any(stride % width for _, stride, _ in kept):
        if len(summed) == 1 and summed[0][0] > width * width * TERMS_PER_THREAD:
            rest = summed[0][0] % width
        packs = walks.in_packs([(length - rest, stride) for length, stride in summed], width)
    outputs, terms = walks.walk(kept), _summands(packs, rest) if packs else _summands(summed)
    # Up to a warp, more lanes mean longer runs of neighbouring addresses.
    threads = max(ceil_div(terms.total, TERMS_PER_THREAD), min(terms.total // 4, WARP), 1)
    chunks = min(ceil_div(threads, BLOCK), ceil_div(ENOUGH_BLOCKS, outputs.total))
    grid = group_each(outputs.total * chunks, min(threads, BLOCK))
    values = {"outputs": outputs, "terms": terms}
    return Stage(of_rows[_variant(dtype, bool(packs))], grid, chunks, values)


def _by_columns(dtype: np.dtype, width: int, kept: list[Numbers], summed: list[Numbers]) -> Stage:
    is_aligned = width and not any(stride % width for _, stride in summed)
    packs = walks.in_packs(kept, width) if is_aligned else None
    outputs, terms = walks.walk(packs or kept), _summands(summed)
    threads = ceil_div(terms.total, TERMS_PER_THREAD)
    groups = min(power_of_two(threads), MOST_COLUMN_GROUPS if packs else BLOCK // WARP)
    lanes = min(BLOCK // groups, power_of_two(outputs.total))
    groups = min(power_of_two(threads), MOST_COLUMN_GROUPS, BLOCK // lanes)
    across = ceil_div(outputs.total, lanes)
    chunks = min(ceil_div(threads, groups), ceil_div(ENOUGH_BLOCKS, across))
    values = {"outputs": outputs, "terms": terms, "across": across, "result_stride": kept[0][2]}
    grid = Grid(across * chunks, lanes, groups)
    return Stage(of_columns[_variant(dtype, bool(packs))], grid, chunks, values)


def _kept_shape(shape: Numbers, axes: Numbers) -> Numbers:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


@planner
def plan(view: View, axes: Numbers, dtype: np.dtype, divisor: int) -> tuple[Launch, Numbers]:
    """A launch, and the shape of its partial sums; or () if it gives the result itself."""
    shape = _kept_shape(view.shape, axes)
    every = list(zip(view.shape, view.strides_in(view.shape), strict=True))
    steps = walks.dense_strides(shape)
    kept = walks.by_first_stride((*a, steps[n]) for n, a in enumerate(every) if n not in axes)
    summed = walks.by_first_stride(a for n, a in enumerate(every) if n in axes)
    if len(kept) > OUTPUT_AXES or len(summed) > 2:
        raise TooManyAxes
    width = memory.full_pack(view.dtype) if view.dtype in FLOATS and not view.skew else 0
    is_by_columns = kept and (not summed or abs(kept[0][1]) < abs(summed[0][1]))
    stage = (_by_columns if is_by_columns else _by_rows)(view.dtype, width, kept, summed)

    count, is_last = math.prod(shape), stage.chunks == 1
    scale, dtype = (1 / divisor, dtype) if is_last else (1, walks.widest(dtype))
    launch = stage.variant.on(
        stage.grid,
        chunks=stage.chunks,
        totals=(count, scale, walks.number(dtype)),
        number=walks.number(view.dtype),
        **stage.values,
    )
    return launch, () if is_last else (stage.chunks, count)


def sum_into(result: Array, array: Array, axes: Numbers, divisor: int = 1) -> None:
    """`result` is dense, with an element for each sum. Both are floating, or neither is."""
    try:
        launch, partial_shape = plan(view_of(array), axes, result.dtype, divisor)
    except TooManyAxes:
        order = sorted(range(array.ndim), key=lambda axis: axis in axes)
        rows = strided.dense_copy(array.transpose(order), array.dtype).reshape(result.size, -1)
        return sum_into(result, rows, (1,), divisor)
    if not partial_shape:
        return launch(sums=result, x=array)
    partial_sums = cupy.ndarray(partial_shape, walks.widest(array.dtype))
    launch(sums=partial_sums, x=array)
    sum_into(result, partial_sums, (0,), divisor)


def total(array: Array, axes: Numbers) -> Array:
    result = cupy.ndarray(_kept_shape(array.shape, axes), array.dtype)
    if array.size:
        sum_into(result, array, axes)
    else:
        strided.fill(result, 0)
    return result
