"""Tokens for ``Module.to`` and ``Tensor.contiguous``."""

from __future__ import annotations

import enum


class MemoryFormat(enum.Enum):
    contiguous_format = enum.auto()
    channels_last = enum.auto()

    def __repr__(self) -> str:
        return f"oneflow.{self.name}"

    __str__ = __repr__


def checked_format(value: object) -> MemoryFormat:
    if not isinstance(value, MemoryFormat):
        raise TypeError(f"memory_format must be one such as flow.channels_last: {value!r}")
    return value
