"""Dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar

from spec_ref.core.tensor import Tensor
from spec_ref.functions.generators import Generator
from spec_ref.nn.functional import dropouts
from spec_ref.nn.module import Module

__all__ = ["Dropout", "Dropout1d", "Dropout2d", "Dropout3d"]


class Dropout(Module):
    """In training, zeroes each element with probability `p`, and divides the rest by ``1 - p``.

    Args:
        p: from 0 to 1.
        inplace: the input is overwritten and returned.
        generator: draws the mask, in place of the default one.

    >>> import spec_ref as flow
    >>> flow.nn.Dropout(1.0)(flow.ones(2))
    tensor([0., 0.], dtype=oneflow.float32)
    """

    def __init__(
        self, p: float = 0.5, inplace: bool = False, generator: Generator | None = None
    ) -> None:
        super().__init__()
        dropouts.probability(p)
        self.p = p
        self.inplace = inplace
        self.generator = generator

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """`x` has any shape. `addend` has the same, and is added to the result in either mode."""
        return dropouts.dropout(
            x, self.p, self.training, self.inplace, self.generator, addend=addend
        )

    def extra_repr(self) -> str:
        """`p` and `inplace`."""
        return f"p={self.p}, inplace={self.inplace}"


class _ChannelDropout(Dropout):
    _function: ClassVar[Callable[[Tensor, float, bool], Tensor]]

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """As in OneFlow, `addend` and `generator` are accepted and have no effect."""
        y = type(self)._function(x, self.p, self.training)
        return x.copy_(y) if self.inplace and y is not x else y


class Dropout1d(_ChannelDropout):
    """Dropout of whole channels of ``(N, C, L)`` or ``(C, L)``."""

    _function = dropouts.dropout1d


class Dropout2d(_ChannelDropout):
    """Dropout of whole channels of ``(N, C, H, W)``. Three axes are ``(N, C, L)``."""

    _function = dropouts.dropout2d


class Dropout3d(_ChannelDropout):
    """Dropout of whole channels of ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _function = dropouts.dropout3d
