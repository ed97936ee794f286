"""Launches for softmax.cu."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref_cupy import memory, sources, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.instance_norm import Shape
from spec_ref_cupy.launcher import Launch, declare
from spec_ref_cupy.rows.lines import division, variants

FILE = "softmax.cu"
Form = sources.enum(FILE, "Softmax")

forward_kernel = declare(FILE, "softmax_forward", variants(tensors=1))
backward_kernel = declare(FILE, "softmax_backward", variants(tensors=2))


@tuning.planner
def plan_forward(shape: Shape, dtype: np.dtype, skew: int, log: bool) -> Launch:
    variant, lines, grid = division(shape, dtype, not skew, tensors=1)
    return forward_kernel[variant].on(
        grid, lines=lines, form=Form.LOGARITHMS if log else Form.SHARES
    )


def forward(x: Array, log: bool) -> Array:
    y = cupy.ndarray(x.shape, x.dtype)
    plan_forward(x.shape, x.dtype, x.data.ptr % memory.PACK_BYTES, log)(x=x, y=y)
    return y


@tuning.planner
def plan_backward(shape: Shape, dtype: np.dtype, skew: int, log: bool) -> Launch:
    variant, lines, grid = division(shape, dtype, not skew, tensors=2)
    return backward_kernel[variant].on(
        grid, lines=lines, form=Form.LOGARITHMS if log else Form.SHARES
    )


def backward(dy: Array, y: Array, log: bool) -> Array:
    dx, skew = cupy.ndarray(y.shape, y.dtype), (dy.data.ptr | y.data.ptr) % memory.PACK_BYTES
    plan_backward(y.shape, y.dtype, skew, log)(dy=dy, y=y, dx=dx)
    return dx
