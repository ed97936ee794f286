"""Launches for layer_norm.cu. Shapes are (rows, length, 1)."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref_cupy import memory, sources, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.instance_norm import BYTES_HELD, MOMENT, Planes, Shape
from spec_ref_cupy.launcher import BLOCK, WARP, Grid, Launch, ceil_div, declare, group_each
from spec_ref_cupy.rows import pooled_norm
from spec_ref_cupy.rows.lines import COALESCING_LANES, PACKED, PACKED_OR_SINGLY
from spec_ref_cupy.rows.pooled_norm import Gradients

FILE = "layer_norm.cu"
MOST_GROUPS = sources.constant(FILE, "MOST_GROUPS")
# A thread keeps one running sum for each column, whose error grows with its rows.
MOST_ROWS = 48
# The threads for which a multiprocessor has registers.
FORWARD_THREADS, BACKWARD_THREADS = 2 * BLOCK, BLOCK

forward_kernel = declare(FILE, "layer_norm_forward", PACKED_OR_SINGLY)
backward_kernel = declare(FILE, "layer_norm_backward", PACKED_OR_SINGLY)


class Plan(NamedTuple):
    write: Launch
    steps: tuple[Launch, Launch] | None
    """Those before it for a row of several chunks: finding their sums, and merging them."""
    row_bytes: int
    chunk_bytes: int
    by_column: Launch | None = None
    column_bytes: int = 0


def _division(
    shape: Shape, dtype: np.dtype, skew: int, threads: int
) -> tuple[int, Planes, Grid, int]:
    """The width of an access, the chunks, a grid of about so many threads, and its step in rows."""
    (rows, length, _), width = shape, memory.full_pack(dtype)
    if skew or length % width or (dtype, width) not in PACKED:
        width = 1
    held = BYTES_HELD // memory.accumulator(dtype).itemsize
    chunk_length = min(length, BLOCK * held)
    chunks = ceil_div(length, chunk_length)
    coalescing = min(WARP if width == 1 else COALESCING_LANES, ceil_div(length, width))
    lanes = max(WARP // MOST_GROUPS, coalescing, ceil_div(chunk_length, held))
    _, lanes, groups, _ = group_each(min(rows, MOST_GROUPS), lanes)
    rounds = ceil_div(rows, groups)
    rows_each = min(ceil_div(rounds, max(threads // (lanes * groups * chunks), 1)), MOST_ROWS)
    blocks = ceil_div(rounds, rows_each)
    planes = Planes(rows, length, 1, chunks, chunk_length, 1 / length)
    return width, planes, Grid(blocks * chunks, lanes, groups), blocks * groups


@tuning.planner
def plan_forward(
    shape: Shape, dtype: np.dtype, skew: int, multiprocessors: int, eps: float, centred: bool
) -> Plan:
    width, planes, grid, step = _division(shape, dtype, skew, multiprocessors * FORWARD_THREADS)
    kernel = forward_kernel[dtype, width]
    on = partial(kernel.on, grid, planes=planes, eps=eps, step=step, centred=centred)
    row_bytes = pooled_norm.normalizer_bytes(planes.total, dtype)
    if planes.chunks == 1:
        return Plan(on(measures=True), None, row_bytes, 0)
    steps = on(measures=True), pooled_norm.merging_moments(planes, dtype, 1, eps, 0.0, centred)
    chunk_bytes = memory.pair_bytes(planes.total * planes.chunks, MOMENT)
    return Plan(on(measures=False), steps, row_bytes, chunk_bytes)


def _address(array: Array | None) -> int:
    return 0 if array is None else array.data.ptr


def forward(
    x: Array, weight: Array | None, bias: Array | None, eps: float, centred: bool
) -> tuple[Array, Array]:
    """The output, and each row's normalizer."""
    shape, dtype, data = x.shape, x.dtype, x.data
    skew = (data.ptr | _address(weight) | _address(bias)) % memory.PACK_BYTES
    plan = plan_forward(shape, dtype, skew, memory.multiprocessors(data.device_id), eps, centred)
    y, normalizers = cupy.ndarray(shape, dtype), memory.scratch(plan.row_bytes)
    if plan.steps is not None:
        (measure, merge), moments = plan.steps, memory.scratch(plan.chunk_bytes)
        measure(x=x, weight=None, bias=None, y=None, normalizers=None, moments=moments)
        merge(moments=moments, normalizers=normalizers, running_mean=None, running_variance=None)
    plan.write(x=x, weight=weight, bias=bias, y=y, normalizers=normalizers, moments=None)
    return y, normalizers


@tuning.planner
def plan_backward(
    shape: Shape,
    dtype: np.dtype,
    skew: int,
    multiprocessors: int,
    centred: bool,
    parameter_gradients: bool,
) -> Plan:
    width, planes, grid, step = _division(shape, dtype, skew, multiprocessors * BACKWARD_THREADS)
    launch = backward_kernel[dtype, width].on(grid, planes=planes, step=step, centred=centred)
    plan = Plan(launch, None, 0, 0)
    if planes.chunks > 1:
        plan = Plan(
            launch,
            (launch, pooled_norm.merging_sums(planes, dtype, 1, centred)),
            memory.pair_bytes(planes.total, dtype),
            memory.pair_bytes(planes.total * planes.chunks, dtype),
        )
    if not parameter_gradients:
        return plan
    # Each block leaves a row of sums, and a column of those is a batch norm's pool.
    columns = Planes(step // grid.groups * planes.length, 1, planes.length, 1, 1, 1)
    return plan._replace(
        by_column=pooled_norm.merging_sums(columns, dtype, None, True),
        column_bytes=memory.pair_bytes(columns.total, dtype),
    )


def backward(
    dy: Array,
    x: Array,
    weight: Array | None,
    normalizers: Array,
    centred: bool,
    parameter_gradients: bool,
) -> Gradients:
    shape, dtype, data = x.shape, x.dtype, x.data
    skew = (data.ptr | dy.data.ptr | _address(weight)) % memory.PACK_BYTES
    plan = plan_backward(
        shape, dtype, skew, memory.multiprocessors(data.device_id), centred, parameter_gradients
    )
    dx = cupy.ndarray(shape, dtype)
    dweight, dbias = pooled_norm.empty_gradients(x, parameter_gradients)
    row_sums, column_sums = memory.scratch(plan.row_bytes), memory.scratch(plan.column_bytes)
    common = {"dy": dy, "x": x, "weight": weight, "normalizers": normalizers}
    if plan.steps is not None:
        (measure, merge), sums = plan.steps, memory.scratch(plan.chunk_bytes)
        measure(row_sums=None, dx=None, chunk_sums=sums, column_sums=None, **common)
        merge(sums=sums, weight=None, plane_sums=row_sums, dweight=None, dbias=None)
    plan.write(row_sums=row_sums, dx=dx, chunk_sums=None, column_sums=column_sums, **common)
    if plan.by_column is not None:
        plan.by_column(sums=column_sums, weight=None, plane_sums=None, dweight=dweight, dbias=dbias)
    return dx, dweight, dbias
