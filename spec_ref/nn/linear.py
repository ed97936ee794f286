"""Linear."""

from __future__ import annotations

from spec_ref.core import dtypes
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.devices import DeviceLike
from spec_ref.core.tensor import Tensor
from spec_ref.nn.functional.linear_maps import linear
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter, uniform_by_fan_in

__all__ = ["Linear"]


class Linear(Module):
    """``x @ weight.T + bias`` along the last axis of `x`, which may have any other axes."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self.weight = Parameter(zeros(out_features, in_features, dtype=dtype, device=device))
        offsets = Parameter(zeros(out_features, dtype=dtype, device=device)) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias anew, uniformly within ``1 / sqrt(in_features)`` of 0."""
        with no_grad():
            for parameter in (self.weight, self.bias):
                if parameter is not None:
                    parameter.copy_(uniform_by_fan_in(self.in_features, tuple(parameter.shape)))

    def forward(self, x: Tensor) -> Tensor:
        """From ``(..., in_features)`` to ``(..., out_features)``."""
        return linear(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        features = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{features}, bias={self.bias is not None}"
