"""A running sum that keeps what rounding took from it, for float64, which has no wider type."""

from __future__ import annotations

import math

from spec_ref_numba.compiling import part


@part
def added(total: float, lost: float, term: float) -> tuple[float, float]:
    """The new `total` and `lost`, by Knuth's two-sum."""
    new = total + term
    taken = new - total
    return new, lost + ((total - (new - taken)) + (term - taken))


@part
def settled(total: float, lost: float) -> float:
    """Beside an infinite total, `lost` is NaN."""
    return total + lost if math.isfinite(lost) else total
