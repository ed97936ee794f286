"""What the batch and group norms share. ``z`` is ``(x - mean) * inverse``, the normalised value."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from spec_ref_numba.compiling import part
from spec_ref_numba.elementwise.arithmetic import cast
from spec_ref_numba.elementwise.reductions import total
from spec_ref_numba.instance_norm_parts import is_ordinary
from spec_ref_numba.lanes import Lanes
from spec_ref_numba.loops import Formula, loop
from spec_ref_numba.simd import number_at, rounded, working_zero

LONGEST_KEPT = 2**14
# So many values ahead of a pass that reads memory, its next lines are fetched.
LEAD = 1024
# Each value of a shorter plane counts as a channel, unless the tensor is too small to repay that.
SHORTEST_PLANE, SMALLEST_REGROUPED = 16, 2**12


def deviations(x: Lanes, centre: Lanes) -> tuple[Lanes, Lanes]:
    return (gap := x - centre), gap * gap


def _affine(x: Lanes, mean: Lanes, scale: Lanes, shift: Lanes) -> Lanes:
    return (x - mean) * scale + shift


def terms(dy: Lanes, x: Lanes, mean: Lanes, inverse: Lanes) -> tuple[Lanes, Lanes]:
    """Of the weight's gradient and the bias's."""
    return dy * ((x - mean) * inverse), dy


def _input_gradient(dy: Lanes, x: Lanes, mean: Lanes, inverse: Lanes, *factors: Lanes) -> Lanes:
    gain, along, plain = factors
    return (dy * gain - plain - (x - mean) * inverse * along) * inverse


AFFINE = Formula("affine", _affine)
INPUT_GRADIENT = Formula("norm_gradient", _input_gradient)
affine, input_gradient = loop(_affine), loop(_input_gradient)
gradient_sums = loop(terms, totals=2, light=True)
_deviation_sums = loop(deviations, totals=2, light=True)
_wide_deviation_sums = loop(deviations, totals=2, wide=True)


@part
def moments(
    x: Any, rows: int, length: int, pitch: int, eps: float, centred: bool, ahead: Any
) -> Any:
    """The mean and the variance of some rows together; or 0 and the mean square.

    As in the instance norm, the sums are about a rough mean, and are taken again if the variance
    would cancel, or in float64 if the squares may have left float32's range. It fetches `ahead`.
    """
    share, mean, variance, is_wide = 1 / (rows * length), 0.0, 0.0, False
    if centred:
        last = (rows - 1) * pitch + length - 1
        mean = 0.25 * number_at(x, 0) + 0.25 * number_at(x, length // 3)
        mean += 0.25 * number_at(x, last - length // 3) + 0.25 * number_at(x, last)
    attempts = 0
    while attempts < 4:
        centre = rounded(mean, working_zero(x)) if mean - mean == 0 else 0.0
        if is_wide:
            first, second = _wide_deviation_sums((rows, length), (), ((x, pitch), centre))
        else:
            first, second = _deviation_sums((rows, length), (), ((x, pitch), centre, (ahead,)))
        correction = first * share if centred else 0.0
        mean, variance = centre + correction, second * share - correction * correction
        if not (is_wide or is_ordinary(variance + eps)):
            is_wide = True
        elif not correction * correction > 2 * variance:
            break
        attempts += 1
    return mean, 0.0 if variance < 0 else variance


@part
def inverse_deviation(variance: float, eps: float) -> float:
    return 1 / math.sqrt(variance + eps)


def has_short_planes(x: np.ndarray) -> bool:
    return 1 < x.shape[2] < SHORTEST_PLANE and x.size >= SMALLEST_REGROUPED


def parameter_gradients(terms: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """From the terms of both, ``(2, any, C, ...)``."""
    sums = total(terms, (1, *range(3, terms.ndim))).reshape(2, -1)
    return cast(sums[0], dtype), cast(sums[1], dtype)


_kept_constant = lru_cache(64)(np.full)


def or_constant(parameter: np.ndarray | None, value: int, x: np.ndarray) -> np.ndarray:
    """The parameter, or in its absence this value for each channel."""
    if parameter is not None:
        return parameter
    channels = x.shape[1]
    return (_kept_constant if channels <= LONGEST_KEPT else np.full)(channels, value, x.dtype)
