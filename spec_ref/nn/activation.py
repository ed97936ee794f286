"""Activation functions."""

from __future__ import annotations

from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.kernels import activation
from spec_ref.kernels.operators import Operator
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

__all__ = ["Hardswish", "ReLU"]


class _Activation(Module):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def _applied(self, operator: Operator, x: Tensor) -> Tensor:
        arguments.require_floating("x", require_tensor(x, "x"))
        return apply(operator, x, out=x if self.inplace else None)

    def extra_repr(self) -> str:
        """``inplace=True``, if it is."""
        return "inplace=True" if self.inplace else ""


class ReLU(_Activation):
    """``max(x, 0)``. With `inplace`, the input is overwritten and returned.

    >>> import spec_ref as flow
    >>> flow.nn.ReLU()(flow.tensor([-1.0, 2.0]))
    tensor([0., 2.], dtype=oneflow.float32)
    """

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return self._applied(activation.relu, x)


class Hardswish(_Activation):
    """``x * clip(x + 3, 0, 6) / 6``. With `inplace`, the input is overwritten and returned."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return self._applied(activation.hardswish, x)
