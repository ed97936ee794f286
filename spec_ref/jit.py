"""``flow.jit``, which model code carries over from PyTorch. As in OneFlow, it compiles nothing."""

from __future__ import annotations

from typing import Any, TypeVar

__all__ = ["ignore", "is_scripting", "is_tracing", "script", "unused"]

T = TypeVar("T")


def script(function: T) -> T:
    """The function itself."""
    return function


unused = _script_if_tracing = script


def ignore(drop: Any = False) -> Any:
    """A decorator that changes nothing, with or without brackets."""
    return drop if callable(drop) else script


def is_scripting() -> bool:
    """Never."""
    return False


is_tracing = is_scripting
