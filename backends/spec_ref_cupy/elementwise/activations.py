"""Launches for activation.cu and unary.cu."""

from __future__ import annotations

import numpy as np

from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import dense
from spec_ref_cupy.launcher import FULL_PACKS, Launch, declare
from spec_ref_cupy.tuning import planner

FILE, UNARY_FILE = "activation.cu", "unary.cu"

values = declare(FILE, "activation", FULL_PACKS)
gradients = declare(FILE, "activation_backward", FULL_PACKS)
plain_functions = declare(UNARY_FILE, "unary", FULL_PACKS)


@planner
def plan(
    count: int,
    dtype: np.dtype,
    is_skewed: bool,
    function: str,
    alpha: float,
    beta: float,
    is_backward: bool,
) -> Launch:
    kernel, code = gradients if is_backward else values, dense.member(FILE, "Activation", function)
    return dense.launch(kernel, count, dtype, is_skewed, function=code, alpha=alpha, beta=beta)


def forward(x: Array, function: str, alpha: float, beta: float, out: Array | None) -> Array:
    # The kernel stores whole packs.
    y = dense.empty_like(x) if out is None or dense.skew(out) else out
    plan(x.size, x.dtype, dense.skew(x), function, alpha, beta, False)(y=y, x=x)
    return y


def backward(dy: Array, x: Array, function: str, alpha: float, beta: float) -> Array:
    dx = dense.empty_like(x)
    plan(x.size, x.dtype, dense.skew(dy, x), function, alpha, beta, True)(dx=dx, dy=dy, x=x)
    return dx


def relu_backward(dy: Array, y: Array) -> Array:
    return backward(dy, y, "relu", 0.0, 0.0)


@planner
def plan_unary(count: int, dtype: np.dtype, is_skewed: bool, function: str) -> Launch:
    code = dense.member(UNARY_FILE, "Unary", function)
    return dense.launch(plain_functions, count, dtype, is_skewed, function=code)


def unary(x: Array, function: str) -> Array:
    y = dense.empty_like(x)
    plan_unary(x.size, x.dtype, dense.skew(x), function)(y=y, x=x)
    return y
