"""How kernels are compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]


def kernel(function: Kernel) -> Kernel:
    """Its cache is renewed when its own file changes, and not when one that it imports does."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no folder to write the cache in.
        return numba.njit(**options)(function)


def part(function: Kernel) -> Kernel:
    """A part of a kernel, which is inlined into it."""
    return numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(function)
