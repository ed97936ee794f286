"""The taps of `resample_line`, worked out in float64 for a block of outputs at a time.

They are the same as those of `spec_ref.kernels.resample`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.resample import Axis
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.simd import LANES, pointer

# The rules. Area has two taps at most unless it shrinks, and is then like linear.
NEAREST_BY_SIZE, NEAREST_BY_STEP, LINEAR, LINEAR_ALIGNED, AREA_PAIR, AREA = range(6)
BLOCK = 2048

Geometry = tuple[int, float, float, float]
"""The rule, the source's and the target's lengths, and the step."""


@part
def _taps(rule: int, j: float, geometry: Geometry) -> tuple[float, float, float, float]:
    """The first and last inputs of output `j`, and their weights. In `AREA` those between too."""
    _, source, target, step = geometry
    # Half a unit keeps the quotients from whole numbers, so a product with this is exact enough.
    inverse = 1 / target
    if rule == NEAREST_BY_SIZE:
        first = np.floor((j * source + 0.5) * inverse)
        return first, first, 1.0, 1.0
    if rule == NEAREST_BY_STEP:
        first = min(np.float64(np.floor(np.float32(j * step))), source - 1)
        return first, first, 1.0, 1.0
    if rule >= AREA_PAIR:
        first = np.floor((j * source + 0.5) * inverse)
        last = np.floor(((j + 1) * source - 0.5) * inverse)
        weight = 1 / (last - first + 1) if rule == AREA else 0.5
        return first, last, weight, weight
    if rule == LINEAR:
        position = max((j + 0.5) * step - 0.5, 0.0)
    else:
        position = j * (source - 1) / max(target - 1, 1.0)
    first = np.floor(position)
    low, high = 1 - (position - first), 1 - (first + 1 - position)
    return min(first, source - 1), min(first + 1, source - 1), low, high


@part
def _fill_by(rule: int, places: Any, weights: Any, start: int, count: int, geometry: Any) -> None:
    """The last output is repeated to fill a vector. Only int32 converts to and from vectors."""
    for k in range((count + LANES - 1) // LANES * LANES):
        j = min(start + np.float64(np.int32(k)), geometry[2] - 1)
        first, last, low, high = _taps(rule, j, geometry)
        places[k] = np.int32(first)
        if rule >= LINEAR:
            places[BLOCK + k], weights[k], weights[BLOCK + k] = np.int32(last), low, high


@kernel
def fill(places: Any, weights: Any, start: int, count: int, geometry: Geometry) -> None:
    """The first taps, and from `BLOCK` on the last. Each rule has its own loop, to vectorise."""
    rule, to, by = geometry[0], pointer(places), pointer(weights)
    if rule == NEAREST_BY_SIZE:
        _fill_by(NEAREST_BY_SIZE, to, by, start, count, geometry)
    elif rule == NEAREST_BY_STEP:
        _fill_by(NEAREST_BY_STEP, to, by, start, count, geometry)
    elif rule == LINEAR:
        _fill_by(LINEAR, to, by, start, count, geometry)
    elif rule == LINEAR_ALIGNED:
        _fill_by(LINEAR_ALIGNED, to, by, start, count, geometry)
    elif rule == AREA_PAIR:
        _fill_by(AREA_PAIR, to, by, start, count, geometry)
    else:
        _fill_by(AREA, to, by, start, count, geometry)


@part
def outputs_before(place: int, tap: int, geometry: Geometry) -> int:
    """How many have their first (0) or last (1) tap before the input `place`."""
    rule, _, target, step = geometry
    # A bisection, whose first two probes are likely to enclose the answer closely.
    low, high, guess = 0, int(target), int((place - 3) / step) - 1
    while low < high:
        middle = guess if low <= guess < high else (low + high) // 2
        if _taps(rule, np.float64(middle), geometry)[tap] < place:
            low = middle + 1
        else:
            high = middle
        guess = int((place + 3) / step) + 1
    return low


def _rule(axis: Axis) -> int:
    if axis.mode == "nearest":
        return NEAREST_BY_SIZE if axis.scale is None else NEAREST_BY_STEP
    if axis.mode == "area":
        return AREA if axis.source > axis.target else AREA_PAIR
    return LINEAR_ALIGNED if axis.align_corners else LINEAR


def geometry_of(axis: Axis) -> Geometry | None:
    # Beyond these a place is no int32, or a quotient in float64 may cross a whole number.
    if axis.mode == "cubic" or axis.source >= 2**31 or axis.source * axis.target >= 2**50:
        return None
    return _rule(axis), float(axis.source), float(axis.target), axis.step
