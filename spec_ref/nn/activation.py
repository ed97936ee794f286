"""Activation functions."""

from __future__ import annotations

import warnings
from typing import Any

from spec_ref.core.creation import ones
from spec_ref.core.tensor import Tensor
from spec_ref.functions.activations import activate
from spec_ref.nn import arguments
from spec_ref.nn.functional import activations as functional
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "QuickGELU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "Softshrink",
    "Softsign",
    "SquareReLU",
    "Tanh",
    "Threshold",
]


class _Activation(Module):
    _shown: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()

    def extra_repr(self) -> str:
        """The arguments that OneFlow shows. It shows `inplace` only if that is set."""
        names = [name for name in self._shown if name != "inplace" or self.inplace]
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)


class _InPlace(_Activation):
    _shown: tuple[str, ...] = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class ReLU(_InPlace):
    """``max(x, 0)``. With `inplace`, the input is overwritten and returned.

    >>> import spec_ref as flow
    >>> flow.nn.ReLU()(flow.tensor([-1.0, 2.0]))
    tensor([0., 2.], dtype=oneflow.float32)
    """

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.relu(x, self.inplace)


class ReLU6(_InPlace):
    """``clip(x, 0, 6)``. With `inplace`, the input is overwritten and returned."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.relu6(x, self.inplace)


class LeakyReLU(_InPlace):
    """`x` where it is positive, and else ``negative_slope * x``."""

    _shown = ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.leaky_relu(x, self.negative_slope, self.inplace)


class SquareReLU(_Activation):
    """``max(x, 0) ** 2``."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.square_relu(x)


class Threshold(_Activation):
    """`value` where ``x <= threshold``, and else `x`."""

    def __init__(self, threshold: float, value: float) -> None:
        super().__init__()
        self.threshold, self.value = threshold, value

    def forward(self, input: Tensor) -> Tensor:
        """`input` has any shape."""
        return functional.threshold(input, self.threshold, self.value)


class Hardshrink(_InPlace):
    """0 where ``abs(x) <= lambd``, and else `x`."""

    _shown = ("lambd", "inplace")

    def __init__(self, lambd: float = 0.5, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lambd = lambd

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.hardshrink(x, self.lambd, self.inplace)


class Softshrink(_InPlace):
    """`x` moved towards 0 by `lambd`, and no further than 0."""

    _shown = ("lambd", "inplace")

    def __init__(self, lambd: float = 0.5, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lambd = lambd

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.softshrink(x, self.lambd, self.inplace)


class Hardsigmoid(_InPlace):
    """``clip(x / 6 + 0.5, 0, 1)``. With `inplace`, the input is overwritten and returned."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.hardsigmoid(x, self.inplace)


class Hardswish(_InPlace):
    """``x * clip(x + 3, 0, 6) / 6``. With `inplace`, the input is overwritten and returned."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.hardswish(x, self.inplace)


class ELU(_InPlace):
    """`x` where it is positive, and else ``alpha * (exp(x) - 1)``."""

    _shown = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.elu(x, self.alpha, self.inplace)


class CELU(_InPlace):
    """`x` where it is positive, and else ``alpha * (exp(x / alpha) - 1)``."""

    _shown = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.celu(x, self.alpha, self.inplace)


class SELU(_InPlace):
    """About 1.0507 times ELU with an alpha of about 1.6733."""

    _shown = ()

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.selu(x, self.inplace)


class Sigmoid(_Activation):
    """``1 / (1 + exp(-x))``."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.sigmoid(x)


class Tanh(_Activation):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        """`input` has any shape."""
        return functional.tanh(input)


class Softsign(_InPlace):
    """``x / (1 + abs(x))``."""

    _shown = ()

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return activate("softsign", x, self.inplace)


class Softplus(_Activation):
    """``log(1 + exp(beta * x)) / beta``, or `x` itself where ``beta * x > threshold``."""

    _shown = ("beta", "threshold")

    def __init__(self, beta: float = 1, threshold: float = 20) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.softplus(x, self.beta, self.threshold)


class LogSigmoid(_Activation):
    """``-log(1 + exp(-x))``."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.logsigmoid(x)


class SiLU(_InPlace):
    """``x * sigmoid(x)``. With `inplace`, the input is overwritten and returned."""

    _shown = ()

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.silu(x, self.inplace)


class Mish(_InPlace):
    """``x * tanh(log(1 + exp(x)))``. With `inplace`, the input is overwritten and returned."""

    _shown = ()

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.mish(x, self.inplace)


class GELU(_Activation):
    """`x` times the normal distribution function, or with ``"tanh"`` the usual estimate of that."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        """`input` has any shape."""
        return functional.gelu(input, self.approximate)


class QuickGELU(_Activation):
    """``x * sigmoid(1.702 * x)``."""

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.quick_gelu(x)


class GLU(_Activation):
    """The first half of the input along `dim`, times the sigmoid of the second half."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        """`input` has an even length along `dim`, which the result halves."""
        return functional.glu(input, self.dim)


class Softmax(_Activation):
    """``exp(x)`` over its sum along `dim`. By default that is 0 for 0, 1 or 3 axes, and else 1."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.softmax(x, self.dim)


class LogSoftmax(_Activation):
    """The logarithm of Softmax, which stays finite where that underflows."""

    _shown = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.log_softmax(x, self.dim)


class Hardtanh(_InPlace):
    """``clip(x, min_val, max_val)``. `min_value` and `max_value` are their deprecated names."""

    _shown = ("min_val", "max_val", "inplace")

    def __init__(
        self,
        min_val: float = -1,
        max_val: float = 1,
        inplace: bool = False,
        min_value: float | None = None,
        max_value: float | None = None,
    ) -> None:
        super().__init__(inplace)
        if min_value is not None or max_value is not None:
            warnings.warn("use min_val and max_val, not min_value and max_value", stacklevel=2)
        self.min_val = min_val if min_value is None else min_value
        self.max_val = max_val if max_value is None else max_value

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape."""
        return functional.hardtanh(x, self.min_val, self.max_val, self.inplace)


class PReLU(_Activation):
    """LeakyReLU whose slopes are the parameter `weight`: one for all, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.num_parameters = arguments.integer("num_parameters", num_parameters, 1)
        slopes = ones(self.num_parameters, dtype=dtype, device=device)
        self.weight = Parameter(slopes.fill_(arguments.real("init", init)))

    def forward(self, x: Tensor) -> Tensor:
        """`x` has any shape. Its channels are along axis 1, if it has that."""
        return functional.prelu(x, self.weight)
