"""Launches for elementwise_loss.cu."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref_cupy import sources, sums
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import dense
from spec_ref_cupy.launcher import FULL_PACKS, Access, Launch, declare
from spec_ref_cupy.tuning import planner

FILE = "elementwise_loss.cu"
ACCESS = Access(streams=("x", "target", "weight", "pos_weight", "y", "dy", "dx", "dtarget"))

losses = declare(FILE, "elementwise_loss", FULL_PACKS, ACCESS)
gradients = declare(FILE, "elementwise_loss_backward", FULL_PACKS, ACCESS)


def _divisor(x: Array, reduction: str) -> int:
    return x.size if reduction == "mean" else len(x) if reduction == "batchmean" else 1


@planner
def plan_forward(
    count: int, dtype: np.dtype, is_skewed: bool, kind: str, beta: float, is_weighted: bool
) -> Launch:
    code, weighting = dense.member(FILE, "Loss", kind), sources.enum(FILE, "Weighting")(is_weighted)
    return dense.launch(losses, count, dtype, is_skewed, kind=code, beta=beta, weighting=weighting)


def forward(
    x: Array,
    target: Array,
    weight: Array | None,
    pos_weight: Array | None,
    kind: str,
    beta: float,
    reduction: str,
) -> Array:
    arrays = {"x": x, "target": target, "weight": weight, "pos_weight": pos_weight}
    is_weighted = weight is not None or pos_weight is not None
    launch = plan_forward(x.size, x.dtype, dense.skew(*arrays.values()), kind, beta, is_weighted)
    if reduction == "none":
        y = cupy.ndarray(x.shape, x.dtype)
        launch(y=y, sums=None, **arrays)
        return y
    y, of_blocks = cupy.ndarray((), x.dtype), cupy.ndarray(launch.grid.blocks, np.float64)
    launch(y=None, sums=of_blocks, **arrays)
    sums.sum_into(y, of_blocks, (0,), _divisor(x, reduction))
    return y


@planner
def plan_backward(
    count: int,
    dtype: np.dtype,
    is_skewed: bool,
    kind: str,
    beta: float,
    divisor: int,
    is_weighted: bool,
    of_both: bool,
) -> Launch:
    values = {
        "kind": dense.member(FILE, "Loss", kind),
        "weighting": sources.enum(FILE, "Weighting")(is_weighted),
        "wanted": sources.enum(FILE, "Gradients")(of_both),
    }
    return dense.launch(gradients, count, dtype, is_skewed, beta=beta, scale=1 / divisor, **values)


def backward(
    dy: Array,
    x: Array,
    target: Array,
    weight: Array | None,
    pos_weight: Array | None,
    kind: str,
    beta: float,
    reduction: str,
    parameter_gradients: bool,
) -> tuple[Array, Array | None]:
    each, dtotal = (dy, None) if reduction == "none" else (None, dy)
    arrays = {"dy": each, "x": x, "target": target, "weight": weight, "pos_weight": pos_weight}
    is_skewed, divisor = dense.skew(*arrays.values()), _divisor(x, reduction)
    is_weighted = not (each is None and weight is None and pos_weight is None)
    settings = kind, beta, divisor, is_weighted, parameter_gradients
    launch = plan_backward(x.size, x.dtype, is_skewed, *settings)
    dx, dtarget = dense.empty_like(x), dense.empty_like(x) if parameter_gradients else None
    launch(dx=dx, dtarget=dtarget, dtotal=dtotal, **arrays)
    return dx, dtarget
