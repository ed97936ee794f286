"""Whole arrays to and from the dtype that they are computed in."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.rounding import ieee

FLOAT32 = np.dtype(np.float32)


def working_dtype(dtype: np.dtype) -> np.dtype:
    return FLOAT32 if dtype.itemsize == 2 else dtype


@ieee
def narrowed(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return array if array.dtype == dtype else array.astype(dtype)


def widened(array: np.ndarray) -> np.ndarray:
    return narrowed(array, working_dtype(array.dtype))
