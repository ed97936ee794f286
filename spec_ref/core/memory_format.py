"""Tokens for ``Module.to(memory_format=...)``."""

from __future__ import annotations

import enum


class MemoryFormat(enum.Enum):
    contiguous_format = enum.auto()
    channels_last = enum.auto()

    def __repr__(self) -> str:
        return f"oneflow.{self.name}"

    __str__ = __repr__
