"""Unfold and Fold."""

from __future__ import annotations

from spec_ref.core.tensor import Tensor
from spec_ref.nn.functional.convolutions import Lengths, fold, unfold
from spec_ref.nn.module import Module

__all__ = ["Fold", "Unfold"]


class Unfold(Module):
    """Copies each window of ``(N, C, H, W)`` to a column of ``(N, C * taps, windows)``.

    A column holds its channels one after another, each with its taps in row order.

    Args:
        kernel_size, dilation, padding, stride: one int for both axes, or a pair. They place the
            windows as for `Conv2d`.

    >>> import spec_ref as flow
    >>> flow.nn.Unfold(2)(flow.ones(1, 3, 4, 4)).shape
    oneflow.Size([1, 12, 9])
    """

    def __init__(
        self, kernel_size: Lengths, dilation: Lengths = 1, padding: Lengths = 0, stride: Lengths = 1
    ) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        """`input` has a floating dtype, and may lack its batch axis."""
        return unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return _shown(self)


class Fold(Module):
    """Adds each column of ``(N, C * taps, windows)`` to its window of ``(N, C, *output_size)``.

    Args:
        output_size: one int for both axes, or a pair.
        kernel_size, dilation, padding, stride: those with which `Unfold` would make the columns.

    >>> import spec_ref as flow
    >>> flow.nn.Fold(4, 2)(flow.ones(1, 12, 9)).shape
    oneflow.Size([1, 3, 4, 4])
    """

    def __init__(
        self,
        output_size: Lengths,
        kernel_size: Lengths,
        dilation: Lengths = 1,
        padding: Lengths = 0,
        stride: Lengths = 1,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.kernel_size = kernel_size
        self.dilation = dilation
        self.padding = padding
        self.stride = stride

    def forward(self, input: Tensor) -> Tensor:
        """`input` has a floating dtype, and may lack its batch axis."""
        steps = self.dilation, self.padding, self.stride
        return fold(input, self.output_size, self.kernel_size, *steps)

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"output_size={self.output_size}, {_shown(self)}"


def _shown(layer: Module) -> str:
    names = ("kernel_size", "dilation", "padding", "stride")
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)
