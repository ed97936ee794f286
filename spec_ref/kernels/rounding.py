"""The reference computes in float64 and rounds once, at the end."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")


def wide(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, dtype=np.float64)


def ieee(function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy's warnings: here NaN and Inf are specified results, not accidents."""

    @wraps(function)
    def quietly(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return quietly
