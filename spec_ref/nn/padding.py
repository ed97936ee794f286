"""Padding. Each class is `functional.pad` in one mode."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from spec_ref.core.tensor import Tensor
from spec_ref.nn import arguments
from spec_ref.nn.functional.pads import pad
from spec_ref.nn.module import Module

__all__ = [
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ZeroPad2d",
]


def _amounts(padding: Any, rank: int) -> tuple[int, ...]:
    amounts = padding if isinstance(padding, (tuple, list)) else (padding,) * (2 * rank)
    return tuple(arguments.integer("padding", amount) for amount in amounts)


class _ConstantPad(Module):
    _rank: ClassVar[int]

    def __init__(self, padding: int | Sequence[int], value: float = 0) -> None:
        super().__init__()
        amounts = _amounts(padding, self._rank)
        self.padding = padding if isinstance(padding, (tuple, list)) else list(amounts)
        self.value = value

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any dtype, and any number of axes in front of those that are padded."""
        return pad(x, self.padding, "constant", self.value)


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`.

    Args:
        padding: one int for both ends, or ``(left, right)``. A negative amount crops.
    """

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`.

    Args:
        padding: one int for all sides, or ``(left, right, top, bottom)``. A negative amount crops.

    >>> import spec_ref as flow
    >>> flow.nn.ConstantPad2d((1, 0, 0, 1), 9)(flow.tensor([[1, 2]])).tolist()
    [[9, 1, 2], [9, 9, 9]]
    """

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`.

    Args:
        padding: one int for all sides, or ``(left, right, top, bottom, front, back)``. A negative
            amount crops.
    """

    _rank = 3


class ZeroPad2d(_ConstantPad):
    """`ConstantPad2d` with zeros."""

    _rank = 2

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)


class _CopyingPad(Module):
    _rank: ClassVar[int]
    _mode: ClassVar[str]

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        amounts = _amounts(padding, self._rank)
        if len(amounts) != 2 * self._rank:
            raise ValueError(f"padding must be an int or {2 * self._rank} of them, got {padding!r}")
        # OneFlow keeps, and so shows, a tuple for an int and a list for a tuple.
        self.padding = list(amounts) if isinstance(padding, (tuple, list)) else amounts

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any dtype."""
        return pad(x, self.padding, self._mode)

    def extra_repr(self) -> str:
        """The amounts."""
        return str(self.padding)


class ReflectionPad1d(_CopyingPad):
    """Pads ``(N, C, L)`` or ``(C, L)`` with its mirror image, which leaves out the end itself.

    Args:
        padding: one int, or ``(left, right)``, each less than the length. A negative amount crops.

    >>> import spec_ref as flow
    >>> flow.nn.ReflectionPad1d((2, 1))(flow.tensor([[1, 2, 3]])).tolist()
    [[3, 2, 1, 2, 3, 2]]
    """

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_CopyingPad):
    """Pads ``(N, C, H, W)`` or ``(C, H, W)`` with its mirror image, without the edge itself.

    Args:
        padding: one int, or ``(left, right, top, bottom)``, each less than its axis's length. A
            negative amount crops.
    """

    _rank, _mode = 2, "reflect"


class ReplicationPad1d(_CopyingPad):
    """Pads ``(N, C, L)`` or ``(C, L)`` with copies of each end.

    Args:
        padding: one int, or ``(left, right)``. A negative amount crops.
    """

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_CopyingPad):
    """Pads ``(N, C, H, W)`` or ``(C, H, W)`` with copies of each edge.

    Args:
        padding: one int, or ``(left, right, top, bottom)``. A negative amount crops.
    """

    _rank, _mode = 2, "replicate"
