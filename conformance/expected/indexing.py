"""The bounds of `scatter_sum`, whose terms may be added one at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import unit
from spec_ref.kernels import indexing


def scatter_sum(x: Any, index: np.ndarray, length: int) -> Any:
    """Each addition may cost a rounding of the whole sum. So a lone term is copied exactly."""

    def added(terms: np.ndarray) -> np.ndarray:
        return indexing.scatter_sum.forward.formula(terms, index, length)

    if not isinstance(x, Bounded):
        return added(x)
    additions = added(np.ones(index.shape)) - 1
    error = np.where(additions > 0, additions * unit(x.dtype) * added(np.abs(x.value)), 0)
    return Bounded(
        added(x.value), error + added(x.error) if x.error.any() else error, x.dtype
    ).stored()
