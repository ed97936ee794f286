"""Shapes."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any


class Size(tuple[int, ...]):
    """A tensor's shape."""

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Size(item) if isinstance(key, slice) else item

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"oneflow.Size({list(self)})"


def integers(arguments: Sequence[Any], named: Any = None) -> tuple[int, ...]:
    """Arguments given as ``f(2, 3)``, as ``f((2, 3))``, or by a keyword whose value is `named`."""
    if named is not None:
        if arguments:
            raise TypeError(f"got both {tuple(arguments)} by position and {named} by name")
        arguments = [named]
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)):
        arguments = arguments[0]
    return tuple(operator.index(argument) for argument in arguments)


def lengths(arguments: Sequence[Any]) -> tuple[int, ...]:
    shape = integers(arguments)
    if min(shape, default=0) < 0:
        raise RuntimeError(f"a shape cannot hold a negative length: {shape}")
    return shape
