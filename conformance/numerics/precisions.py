"""The reduced precisions that the backend under test has declared, and so is allowed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded

# TF32 keeps 10 bits of the fraction. Some hardware rounds the others off, and some drops them.
TF32 = 2.0**-10

_declared: ContextVar[Mapping[str, Collection[str]]] = ContextVar("precisions")


@contextmanager
def allowing(precisions: Mapping[str, Collection[str]]) -> Iterator[None]:
    """Widen the bounds of these operators' float32 calls. It takes a `Backend.precisions`."""
    token = _declared.set(precisions)
    try:
        yield
    finally:
        _declared.reset(token)


def allows(operator: str, precision: str, dtype: Any) -> bool:
    return precision in _declared.get({}).get(operator, ()) and dtype == np.float32


def in_tf32(operand: Bounded) -> Bounded:
    """With the error that it has once it is cut to TF32."""
    cut = np.where(np.isfinite(operand.value), TF32 * np.abs(operand.value), 0)
    return Bounded(operand.value, operand.error + cut, operand.dtype, operand.near_tie)
