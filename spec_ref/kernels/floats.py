"""The floating dtypes. NumPy takes bfloat16 for a structure, so `kind` does not tell them."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

finfo: Any = ml_dtypes.finfo
"""NumPy's, for bfloat16 too."""


def is_floating(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16
