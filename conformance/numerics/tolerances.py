"""The parts from which each operator's allowed error is built, and the comparison itself."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from conformance.numerics.checks import Difference, Mismatch
from spec_ref.kernels.floats import finfo, is_floating
from spec_ref.kernels.rounding import ieee


class Expected(NamedTuple):
    """Exact values, and how far each element of a result may be from them."""

    values: Any
    allowed: Any = 0.0
    near_tie: Any = False
    """Where the allowance is a choice between two results, and so no measure of accuracy."""

    def worked(self, literal: Any) -> Expected:
        """The same allowance around values worked out without the oracle, if a case has them."""
        if literal is None:
            return self
        return self._replace(values=np.reshape(literal, np.shape(self.values)))

    def or_non_finite(self, got: np.ndarray, where: Any = True) -> Expected:
        """At these places, one value that is not finite is as good as another."""
        agree = where & ~np.isfinite(self.values)
        if not np.any(agree) or got.shape != agree.shape:
            return self
        return self._replace(values=np.where(agree & ~np.isfinite(got), got, self.values))


def unit(dtype: Any) -> float:
    """The relative error of one operation. Arithmetic on 16-bit floats is due in float32."""
    return float(np.finfo(np.promote_types(dtype, np.float32)).eps) / 2


def summation(dtype: Any, count: float) -> float:
    """The error of a pairwise or blocked sum of `count` terms, over the sum of their sizes."""
    return 4 * (math.log2(max(count, 1)) + 2) * unit(dtype)


def storage(dtype: Any, magnitude: Any) -> Any:
    """Three roundings to `dtype` of values as large as `magnitude`, and a flushed subnormal."""
    limits = finfo(dtype)
    return 1.5 * float(limits.eps) * magnitude + float(limits.smallest_normal)


@ieee
def compare(got: np.ndarray, expected: Expected) -> float:
    """Raise `Mismatch` for the worst element, or return the largest share of an allowance used."""
    due = np.asarray(expected.values)
    if got.shape != due.shape:
        raise Mismatch(got=f"shape {got.shape}", expected=f"shape {due.shape}")
    if got.size == 0 or np.array_equal(got, due):
        return 0.0

    found = got.astype(np.float64)
    # Most results are finite and within their allowance, which takes far less work to find out.
    if not np.any(expected.near_tie):
        largest = (np.abs(found - due) / expected.allowed).max()
        if 0 < largest <= 1 and np.isfinite(expected.allowed).all():
            return float(largest)
    allowed = np.broadcast_to(
        np.where(np.isfinite(expected.allowed), expected.allowed, 0), due.shape
    )
    error = np.abs(found - due)
    agree = (got == due) | (np.isnan(found) & np.isnan(due))
    if is_floating(got.dtype):
        # A finite value beyond the dtype's range rounds to an infinity.
        agree |= np.isinf(found) & (found == (due + np.sign(due) * allowed).astype(got.dtype))
    share = np.where(agree, 0, np.nan_to_num(error / allowed, nan=np.inf, posinf=np.inf))
    if share.max() <= 1:
        return float(np.where(expected.near_tie, 0, share).max())

    candidates = np.where(share == share.max(), np.nan_to_num(error, nan=np.inf), -1)
    worst = tuple(int(i) for i in np.unravel_index(candidates.argmax(), got.shape))
    bound = f"{allowed[worst]:.3g}" if allowed[worst] else "0 (exact)"
    raise Mismatch(
        Difference(got, due, allowed, share > 1),
        worst=f"element {worst}; {(share > 1).sum()} of {got.size} elements are wrong",
        got=str(got[worst]),
        expected=f"{due[worst]:.17g}" if got.itemsize == 8 else f"{due[worst]:.9g}",
        allowed=f"{bound}, but the error is {error[worst]:.3g}",
    )
