"""Launches for optimizer_steps.cu."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from spec_ref.kernels.optimizer_steps import AdamStep, SgdStep
from spec_ref_cupy import sources
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import dense
from spec_ref_cupy.launcher import FULL_PACKS, Access, Launch, declare, packed
from spec_ref_cupy.tuning import planner

FILE = "optimizer_steps.cu"
ACCESS = Access(streams=("value", "gradient", "buffer", "mean", "square", "largest"))

KERNELS = {
    "Sgd": declare(FILE, "sgd_step", FULL_PACKS, ACCESS),
    "Adam": declare(FILE, "adam_step", FULL_PACKS, ACCESS),
}


@planner
def plan(struct: str, count: int, dtype: np.dtype, is_skewed: bool) -> Launch:
    """It has no settings, since they change with each step."""
    blank = np.zeros((), sources.struct_dtype(FILE, struct)).item()
    return dense.launch(KERNELS[struct], count, dtype, is_skewed, step=blank)


@lru_cache(maxsize=16)
def _settings(struct: str, step: SgdStep | AdamStep) -> np.generic:
    return packed(step, sources.struct_dtype(FILE, struct))


def _take(struct: str, step: SgdStep | AdamStep, value: Array, **others: Array | None) -> None:
    launch = plan(struct, value.size, value.dtype, dense.skew(value, *others.values()))
    launch(_settings(struct, step), value=value, **others)


def sgd(value: Array, gradient: Array, buffer: Array | None, step: SgdStep) -> None:
    _take("Sgd", step, value, gradient=gradient, buffer=buffer)


def adam(
    value: Array, gradient: Array, mean: Array, square: Array, largest: Array | None, step: AdamStep
) -> None:
    _take("Adam", step, value, gradient=gradient, mean=mean, square=square, largest=largest)
