"""Checks that several layers make of their arguments."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar

from spec_ref.core.tensor import Tensor

T = TypeVar("T")
RESULTS_KEPT = 256


def integer(name: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, got {value!r}")
    number = int(value)
    if (low is not None and number < low) or (high is not None and number > high):
        bounds = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {bounds}, got {value}")
    return number


def real(name: str, value: Any) -> float:
    if not isinstance(value, (float, numbers.Real)):
        raise TypeError(f"{name} must be a number, got {value!r}")
    return float(value)


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def require_floating(name: str, tensor: Tensor) -> None:
    if not tensor._values.dtype.is_floating_point:
        raise RuntimeError(f"{name} must be float16, float32 or float64, got {tensor.dtype}")


def remembered(check: Callable[..., T]) -> Callable[..., T]:
    """Keep a pure function's recent results, since checks can cost more than a small kernel.

    Equal arguments of different types, such as 2 and 2.0, are told apart, also within a tuple.
    """
    results: dict[object, T] = {}

    @wraps(check)
    def call(*given: Any) -> T:
        key = [given, *map(type, given)]
        for value in given:
            if type(value) is tuple:
                key += map(type, value)
        try:
            return results[tuple(key)]
        except KeyError:
            pass
        except TypeError:  # A list, which could change later.
            return check(*given)
        if len(results) >= RESULTS_KEPT:
            results.clear()
        result = results[tuple(key)] = check(*given)
        return result

    return call


def warn_if_named(name: str | None) -> None:
    if name is not None:
        warnings.warn("the argument name is deprecated and has no effect", stacklevel=3)
