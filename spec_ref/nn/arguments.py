"""Checks that several layers make of their arguments."""

from __future__ import annotations

import copy
import numbers
import warnings
from collections.abc import Collection
from typing import Any, TypeVar

import numpy as np

from spec_ref.core.tensor import Tensor
from spec_ref.functions.gathering import indices_on_host

T = TypeVar("T")


def integer(name: str, value: Any, low: int | None = None, high: int | None = None) -> int:
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, got {value!r}")
    number = int(value)
    if (low is not None and number < low) or (high is not None and number > high):
        bounds = f"at least {low}" if high is None else f"from {low} to {high}"
        raise ValueError(f"{name} must be {bounds}, got {value}")
    return number


def real(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is past the range of a float") from None


def whole_numbers(name: str, value: Any) -> np.ndarray:
    """As int64 on the host, from a tensor or from numbers. A whole float counts."""
    given = indices_on_host(value.detach()) if isinstance(value, Tensor) else np.asarray(value)
    if given.dtype.kind not in "iuf" or not (np.isfinite(given) & (given == given.round())).all():
        raise TypeError(f"{name} must hold whole numbers, got {given}")
    return given.astype(np.int64)


def unwrapped(value: Any) -> Any:
    """The number in a 0-d tensor, which OneFlow's operators take for one. Else `value` itself."""
    is_number = isinstance(value, Tensor) and value.ndim == 0 and value.dtype.is_numeric
    return value.item() if is_number else value


def choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def require_floating(name: str, tensor: Tensor) -> None:
    if not tensor._values.dtype.is_floating_point:
        raise RuntimeError(f"{name} must have a floating dtype, got {tensor.dtype}")


def floating_shape(name: str, tensor: Tensor) -> tuple[int, ...]:
    """`require_floating`, and then the shape, without the cost of making a `Size`."""
    if not tensor._values.dtype.is_floating_point:
        require_floating(name, tensor)
    return (tensor._layout or tensor._values).shape


def warn_if_named(name: str | None) -> None:
    if name is not None:
        warnings.warn("the argument name is deprecated and has no effect", stacklevel=3)


def unshared(value: T) -> T:
    """A list is copied, or editing one module's would edit the default of all."""
    return copy.copy(value) if isinstance(value, list) else value
