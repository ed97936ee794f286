"""Launches for cross_entropy.cu."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref_cupy import memory, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import BLOCK, EACH_FLOAT, WARP, Access, Grid, Launch, ceil_div, declare
from spec_ref_cupy.rows.lines import LINE_BLOCK, Division, division, variants

FILE = "cross_entropy.cu"
STREAMS = ("x", "probabilities", "dx", "dtarget")
SUM = np.dtype(np.float64)
# What one block adds up, unless that would leave more sums than this.
TERMS_OF_BLOCK = 16 * BLOCK

forward_kernel = declare(
    FILE, "cross_entropy_forward", variants(), Access(STREAMS, stores_packs=False)
)
total_kernel = declare(FILE, "cross_entropy_total", EACH_FLOAT, Access(STREAMS))
backward_kernel = declare(FILE, "cross_entropy_backward", variants(tensors=1), Access(STREAMS))


class Targets(NamedTuple):
    """The C++ struct of this name."""

    ignored: int
    classes: int
    kept: float
    smooth: float
    is_int64: bool


class Problem(NamedTuple):
    """All that a plan depends on."""

    shape: tuple[int, ...]
    dtype: np.dtype
    target_dtype: np.dtype
    skew: int
    is_weighted: bool
    ignore_index: int
    smoothing: float
    reduction: str

    @property
    def has_indices(self) -> bool:
        return self.target_dtype.kind == "i"

    @property
    def spreads(self) -> bool:
        return self.smoothing != 0 or not self.has_indices

    @property
    def targets(self) -> Targets:
        classes, is_int64 = self.shape[1], self.target_dtype == np.int64
        return Targets(
            self.ignore_index, classes, 1 - self.smoothing, self.smoothing / classes, is_int64
        )

    def divided(self, tensors: int, most_lanes: int) -> Division:
        batch, classes, *rest = self.shape
        may_pack = not (self.skew or (self.spreads and self.is_weighted))
        shape = batch, classes, math.prod(rest)
        return division(shape, self.dtype, may_pack, tensors, most_lanes)

    def totals(self, count: int) -> list[Launch]:
        """The one or two launches that add up so many terms."""
        blocks = min(ceil_div(count, TERMS_OF_BLOCK), TERMS_OF_BLOCK)
        lanes = min(BLOCK, ceil_div(count, WARP) * WARP)
        first = total_kernel[self.dtype,].on(
            Grid(blocks, lanes), targets=self.targets, count=count, is_mean=self.reduction == "mean"
        )
        return [first, *(self.totals(blocks) if blocks > 1 else ())]


def _operands(
    x: Array, target: Array, weight: Array | None, *settings: Any
) -> tuple[Problem, dict[str, Array | None]]:
    indices, probabilities = (target, None) if target.dtype.kind == "i" else (None, target)
    skew = (x.data.ptr | (target.data.ptr if indices is None else 0)) % memory.PACK_BYTES
    problem = Problem(x.shape, x.dtype, target.dtype, skew, weight is not None, *settings)
    return problem, {"x": x, "probabilities": probabilities, "indices": indices, "weight": weight}


def _sums_of(launch: Launch) -> Array | None:
    return memory.scratch(memory.pair_bytes(launch.grid.blocks, SUM))


@tuning.planner
def plan_forward(problem: Problem) -> tuple[Launch, list[Launch]]:
    # Nothing need be held, so small blocks serve the longest lines.
    variant, lines, grid = problem.divided(0, BLOCK)
    scoring = forward_kernel[variant].on(
        grid, lines=lines, targets=problem.targets, spreads=problem.spreads
    )
    return scoring, [] if problem.reduction == "none" else problem.totals(grid.blocks)


def forward(
    x: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Array:
    problem, operands = _operands(x, target, weight, ignore_index, label_smoothing, reduction)
    scoring, totals = plan_forward(problem)
    y = cupy.ndarray(() if totals else (x.shape[0], *x.shape[2:]), x.dtype)
    sums = _sums_of(scoring) if totals else None
    scoring(y=None if totals else y, sums=sums, **operands)
    for total in totals:
        parts, sums = sums, None if total is totals[-1] else _sums_of(total)
        total(parts=parts, indices=None, weight=None, sums=sums, y=y)
    return y


@tuning.planner
def plan_backward(problem: Problem) -> tuple[list[Launch], Launch]:
    """The launches that find a mean's divisor, and the one that writes."""
    variant, lines, grid = problem.divided(1 if problem.has_indices else 0, LINE_BLOCK)
    is_mean = problem.reduction == "mean"
    writing = backward_kernel[variant].on(
        grid,
        lines=lines,
        targets=problem.targets,
        divisor=lines.total if is_mean else 1,
        dy_stride=problem.reduction == "none",
        spreads=problem.spreads,
    )
    return problem.totals(lines.total) if is_mean and problem.has_indices else [], writing


def backward(
    dy: Array,
    x: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
    parameter_gradients: bool,
) -> tuple[Array, Array | None]:
    problem, operands = _operands(x, target, weight, ignore_index, label_smoothing, reduction)
    totals, writing = plan_backward(problem)
    dx, sums = cupy.ndarray(x.shape, x.dtype), None
    dtarget = cupy.ndarray(x.shape, x.dtype) if parameter_gradients else None
    for total in totals:
        parts, sums = sums, _sums_of(total)
        total(parts=parts, indices=target, weight=weight, sums=sums, y=None)
    writing(dy=dy, sums=sums, dx=dx, dtarget=dtarget, **operands)
    return dx, dtarget
