"""Hashes of values that are the same on every machine, though libraries differ in the last bit."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from conformance.numerics.tolerances import Expected
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.rounding import ieee

# A prime, so that the repeats of the weights line up with no row or plane.
PERIOD = 4099


@cache
def _weights() -> np.ndarray:
    return np.random.RandomState(0).uniform(0.5, 1.5, PERIOD)


def _weighted_sum(sizes: np.ndarray) -> str:
    """To six digits. The terms are not negative, so nothing cancels."""
    return f"{(sizes * np.resize(_weights(), sizes.size)).sum():.5e}"


def _bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@ieee
def _floats(values: np.ndarray, allowed: Any) -> list[Any]:
    flat = values.astype(np.float64).ravel()
    bounds = np.broadcast_to(np.asarray(allowed, np.float64), values.shape).ravel()
    finite = np.isfinite(flat)
    others = np.where(np.isnan(flat), 2, np.sign(flat) * ~finite).astype(np.int8)
    flat, bounds = np.where(finite, flat, 0), np.where(finite & np.isfinite(bounds), bounds, 0)
    # A value far below its allowed error is rounding noise.
    flat[np.abs(flat) < bounds / 2] = 0
    sums = map(_weighted_sum, (np.maximum(flat, 0), np.maximum(-flat, 0), bounds))
    return [*sums, _bytes(others.tobytes())]


def _canonical(value: Any) -> Any:
    if isinstance(value, Expected):
        values = np.asarray(value.values)
        return [values.shape, *_floats(values, value.allowed), *(int(np.sum(m)) for m in value[2:])]
    if isinstance(value, np.ndarray):
        content = _floats(value, 0) if is_floating(value.dtype) else _bytes(value.tobytes())
        return [value.dtype.name, value.shape, content]
    if isinstance(value, Mapping):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return list(map(_canonical, value))
    if isinstance(value, (set, frozenset)):
        return sorted(repr(_canonical(item)) for item in value)
    if isinstance(value, (float, np.floating)):
        return f"{value:.9g}"
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, (str, bytes, int, slice, type(None))):
        return value
    # The text of any other object may hold its address.
    return value.__name__ if isinstance(value, type) else type(value).__name__


def digest(value: Any) -> str:
    return _bytes(str(_canonical(value)).encode())[:16]
