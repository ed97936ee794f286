"""Launches for binary.cu."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref.kernels.arithmetic import COMPARISONS
from spec_ref_cupy import memory, strided, tiles, walks
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import dense
from spec_ref_cupy.launcher import FLOATS, FULL_PACKS, Access, Launch, declare, thread_each
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.walks import Numbers, TooManyAxes, View, view_of

FILE = "binary.cu"
ACCESS = Access(streams=("x", "other", "y"))

of_floats = declare(FILE, "binary", FULL_PACKS, ACCESS)
of_integers = declare(FILE, "integer_binary", [(walks.WIDE_INTEGER,)], ACCESS)
choices = declare(FILE, "choose", [(w, memory.full_pack(w)) for w in memory.WORDS.values()], ACCESS)


def _spread(*operands: Array) -> list[Array]:
    """Dense copies in the result's shape, of operands whose strides no kernel takes."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    return [
        operand
        if operand.size == 1 or (operand.shape == shape and operand.flags.c_contiguous)
        else strided.dense_copy(operand, operand.dtype, shape)
        for operand in operands
    ]


@planner
def plan_binary(x: View, other: View, function: str) -> tuple[Launch | None, Numbers]:
    """With the result's shape. There is no launch if that is empty."""
    shape, code = np.broadcast_shapes(x.shape, other.shape), dense.member(FILE, "Binary", function)
    if 0 in shape:
        return None, shape
    if x.dtype in FLOATS:
        width = memory.full_pack(x.dtype)
        grid, tiling, (of_x, of_other) = tiles.plan(shape, width, x, other)
        variant = of_floats[x.dtype, width]
        return variant.on(grid, tiling=tiling, of_x=of_x, of_other=of_other, function=code), shape
    axes = list(zip(shape, x.strides_in(shape), other.strides_in(shape), strict=True))
    walk = walks.walk(walks.merged(axes[::-1]))
    launch = of_integers[walks.WIDE_INTEGER,].on(
        thread_each(walk.total), walk=walk, function=code, number=walks.number(x.dtype)
    )
    return launch, shape


def binary(x: Array, other: Array, function: str) -> Array:
    try:
        launch, shape = plan_binary(view_of(x), view_of(other), function)
    except TooManyAxes:
        x, other = _spread(x, other)
        return binary(x, other, function)
    y = cupy.ndarray(shape, np.bool_ if function in COMPARISONS else x.dtype)
    if launch:
        launch(y=y, x=x, other=other)
    return y


def add(left: Array, right: Array) -> Array:
    return binary(left, right, "add")


def multiply(left: Array, right: Array) -> Array:
    return binary(left, right, "multiply")


@planner
def plan_select(x: View, other: View, condition: View) -> tuple[Launch, Numbers]:
    shape = np.broadcast_shapes(x.shape, other.shape, condition.shape)
    width = memory.full_pack(x.dtype)
    grid, tiling, (of_x, of_other, of_condition) = tiles.plan(shape, width, x, other, condition)
    launch = choices[memory.WORDS[x.dtype.itemsize], width].on(
        grid, tiling=tiling, of_x=of_x, of_other=of_other, of_condition=of_condition
    )
    return launch, shape


def select(x: Array, other: Array, condition: Array) -> Array:
    try:
        launch, shape = plan_select(view_of(x), view_of(other), view_of(condition))
    except TooManyAxes:
        return select(*_spread(x, other, condition))
    y = cupy.ndarray(shape, x.dtype)
    launch(y=y, x=x, other=other, condition=condition)
    return y
