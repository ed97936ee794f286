"""Whole arrays to and from the dtype that they are computed in."""

from __future__ import annotations

import numpy as np

from spec_ref_numba.elementwise.arithmetic import cast
from spec_ref_numba.templates import working


def narrowed(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return array if array.dtype == dtype else cast(array, dtype)


def widened(array: np.ndarray) -> np.ndarray:
    return narrowed(array, working(array.dtype))
