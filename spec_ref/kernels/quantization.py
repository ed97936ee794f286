"""Quantisation of ``x`` with shape ``(slices, length)``, with a scale for each slice."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.rounding import ieee


@dataclass(frozen=True)
class Scheme:
    rule: str
    """``"symmetric"`` or ``"affine"`` for the google formula, else ``"cambricon"``."""
    bits: int

    @property
    def levels(self) -> tuple[int, int]:
        """The lowest and the highest."""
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
    """`x` is ``(slices, length)``, the others ``(slices,)``. `zero_point` is None unless affine."""
    return forward(x, scale, zero_point, scheme, restore)
