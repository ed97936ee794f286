"""The rounding error of a dot product whose terms are added in any order.

The worst case is one rounding of the whole sum for each term. To allow that always would let TF32
through on long rows, so it is allowed only as far as the operands let roundings pile up.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.numerics.tolerances import summation, unit

# Values within so many roundings of each other round alike when they are added to a long sum.
ALIKE = 256
# A sum that a few terms dominate swallows the others. This is the least allowance for that, in
# roundings of the root of the terms' summed squares. TF32 typically costs 5,000 of those.
DOMINATED = 1024


def _alike_pairs(rows: np.ndarray, u: float) -> np.ndarray:
    """For each row of magnitudes, how many ordered pairs are alike. A zero is like itself only."""
    keys = np.sort(np.rint(np.log(np.where(rows > 0, rows, np.nan)) / (ALIKE * u)))
    places = np.arange(1, rows.shape[-1])
    starts = np.maximum.accumulate(np.where(keys[..., 1:] == keys[..., :-1], 0, places), axis=-1)
    return rows.shape[-1] + 2.0 * (places - starts).sum(axis=-1, keepdims=True)


def _alike_terms(left: np.ndarray, right: np.ndarray, u: float) -> Any:
    """Two terms are alike if both of their factors are. Mostly one operand shows that few are."""
    sides: list[Callable[[], np.ndarray]] = [
        lambda: _alike_pairs(left, u),
        lambda: _alike_pairs(right.swapaxes(-1, -2), u).swapaxes(-1, -2),
    ]
    smaller, larger = sides if left.size <= right.size else sides[::-1]
    pairs = smaller()
    return np.minimum(pairs, larger()) if (pairs > 2 * left.shape[-1]).any() else pairs


def rounding_error(left: np.ndarray, right: np.ndarray, dtype: Any) -> np.ndarray:
    """Of ``left @ right`` in `dtype`, from the operands' magnitudes."""
    if left.ndim == 1:
        return rounding_error(left[None], right, dtype).squeeze(-min(right.ndim, 2))
    if right.ndim == 1:
        return rounding_error(left, right[:, None], dtype)[..., 0]
    count, u, size = left.shape[-1], unit(dtype), left @ right
    # Roundings that have nothing in common grow with the root of their number.
    usual = summation(dtype, count) / u + 2 * math.sqrt(count)
    if count <= usual:
        return usual * u * size
    with np.errstate(all="ignore"):
        repeated = 2 * np.sqrt(_alike_terms(left, right, u))
        swallowed = max(DOMINATED, count) * np.sqrt(np.square(left) @ np.square(right)) / size
    return np.clip(np.fmax(repeated, swallowed), usual, count) * u * size
