"""Linear, which the examples in OneFlow's documentation of Module use."""

from __future__ import annotations

import numpy as np

from spec_ref.core.creation import tensor
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter, uniform_by_fan_in

__all__ = ["Linear"]


class Linear(Module):
    """``x @ weight.T + bias``, composed from tensor operations. It is for small examples."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = self._uniform(out_features, in_features)
        self.register_parameter("bias", self._uniform(out_features) if bias else None)

    def _uniform(self, *shape: int) -> Parameter:
        return Parameter(tensor(uniform_by_fan_in(self.in_features, shape).astype(np.float32)))

    def forward(self, x: Tensor) -> Tensor:
        if require_tensor(x, "x").shape[-1:] != (self.in_features,):
            raise RuntimeError(f"the last axis of x must have length {self.in_features}: {x.shape}")
        y = (x[..., None, :] * self.weight).sum(-1)
        return y if self.bias is None else y + self.bias

    def extra_repr(self) -> str:
        features = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{features}, bias={self.bias is not None}"
