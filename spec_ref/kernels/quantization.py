"""Quantisation of ``x`` with shape ``(slices, length)``, with a scale for each slice."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.rounding import ieee


@dataclass(frozen=True)
class Scheme:
    """How values map to levels."""

    rule: str
    """``"symmetric"`` or ``"affine"`` for the google formula, else ``"cambricon"``."""
    bits: int
    """From 2 to 8."""

    @property
    def levels(self) -> tuple[int, int]:
        """The lowest level and the highest."""
        lowest = 0 if self.rule == "affine" else -(2 ** (self.bits - 1))
        return lowest, lowest + 2**self.bits - 1


@ieee
def step_sizes(scale: np.ndarray, scheme: Scheme) -> np.ndarray:
    """The distance between levels. Cambricon's scale is an exponent."""
    step = scale.astype(np.promote_types(scale.dtype, np.float32))
    return np.exp2(np.trunc(step)) if scheme.rule == "cambricon" else step


@ieee
def forward(
    x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray | None, scheme: Scheme, restore: bool
) -> np.ndarray:
    """Each value's level, or with `restore` the value that its level stands for."""
    step = step_sizes(scale, scheme)[:, None]
    offset = 0 if zero_point is None else zero_point[:, None]
    # The quotient and the sum are rounded as a kernel's are, since that decides a near tie.
    quotient = np.where((x == 0) & (step == 0), 0, x / step)
    level = np.clip(np.rint(quotient + offset), *scheme.levels)
    return ((level - offset) * step if restore else level).astype(x.dtype)


@operator(
    "quantization",
    sharding="rows",
    per_row=("scale", "zero_point"),
    passes_gradient=True,
    rounds_itself=True,
)
def quantize(
    x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray | None, scheme: Scheme, restore: bool
) -> np.ndarray:
    """Give each value's level, or with `restore` the value that its level stands for.

    `x` and `y` are floating ``(slices, length)``, and `scale` and `zero_point` are ``(slices,)``.
    `zero_point` is None, which counts as 0, unless the rule is affine. A slice's ``step`` is its
    scale, or for cambricon ``2 ** trunc(scale)``.

    ``level = clip(rint(x / step + zero_point), low, high)``, where ties go to even, NaN stays NaN,
    and ``0 / 0`` counts as 0. The quotient and the sum are each rounded to float32, unless the
    dtype is float64. ``low`` is 0 if the rule is affine, and else ``-2 ** (bits - 1)``; and
    ``high = low + 2 ** bits - 1``. With `restore`, `y` is ``(level - zero_point) * step``.
    """
    return forward(x, scale, zero_point, scheme, restore)
