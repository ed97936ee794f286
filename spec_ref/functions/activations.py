"""The activation functions that the namespace has, as well as ``nn.functional``."""

from __future__ import annotations

import math
import numbers
from typing import Any

from spec_ref.core import global_tensors
from spec_ref.core.apply import apply
from spec_ref.core.dtypes import DType
from spec_ref.core.operations import axis_number
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import method
from spec_ref.functions.unary import as_floating
from spec_ref.kernels import activation as kernels
from spec_ref.kernels.softmax import softmax as softmax_kernel

__all__ = [
    "gelu",
    "log_softmax",
    "mish",
    "quick_gelu",
    "relu",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softshrink",
    "softsign",
    "square_relu",
    "tanh",
    "threshold",
]


def require_floats(function: str, x: Tensor) -> None:
    if not require_tensor(x, "x").is_floating_point():
        raise RuntimeError(f"{function} needs a tensor of a floating dtype, got {x.dtype}")


def activate(function: str, x: Tensor, inplace: bool = False, /, **parameters: Any) -> Tensor:
    """`parameters` are the kernel's alpha and beta, in order, under the caller's names."""
    require_floats(function, x)
    for name, value in parameters.items():
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, got {value!r}")
    alpha, beta, *_ = *map(float, parameters.values()), 0.0, 0.0
    return apply(kernels.activation, x, function, alpha, beta, in_place=bool(inplace))


@method()
def relu(x: Tensor, inplace: bool = False) -> Tensor:
    """``max(x, 0)``. Integers keep their dtype."""
    if require_tensor(x, "x").is_floating_point():
        return apply(kernels.relu, x, in_place=bool(inplace))
    y = x.clamp(min=0) if x.dtype.numpy.kind == "i" else x.clone()
    return x.copy_(y) if inplace else y


@method()
def relu_(x: Tensor) -> Tensor:
    """`relu` in place."""
    return relu(x, inplace=True)


@method()
def sigmoid(x: Tensor) -> Tensor:
    """``1 / (1 + exp(-x))``. Integers give float32."""
    return activate("sigmoid", as_floating(x))


@method()
def sigmoid_(x: Tensor) -> Tensor:
    """`sigmoid` in place."""
    return activate("sigmoid", x, True)


@method()
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent. Integers give float32."""
    return activate("tanh", as_floating(x))


@method()
def tanh_(x: Tensor) -> Tensor:
    """`tanh` in place."""
    return activate("tanh", x, True)


@method()
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function, or with ``"tanh"`` the usual estimate of that."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate must be 'none' or 'tanh', got {approximate!r}")
    return activate("gelu_tanh" if approximate == "tanh" else "gelu", x)


def quick_gelu(x: Tensor) -> Tensor:
    """``x * sigmoid(1.702 * x)``."""
    return activate("quick_gelu", x)


def square_relu(x: Tensor) -> Tensor:
    """``max(x, 0) ** 2``."""
    return activate("square_relu", x)


@method()
def silu(x: Tensor, inplace: bool = False) -> Tensor:
    """``x * sigmoid(x)``."""
    return activate("silu", x, inplace)


@method()
def mish(x: Tensor, inplace: bool = False) -> Tensor:
    """``x * tanh(log(1 + exp(x)))``."""
    return activate("mish", x, inplace)


@method()
def selu(x: Tensor, inplace: bool = False) -> Tensor:
    """About 1.0507 times `elu` with an alpha of about 1.6733."""
    return activate("selu", x, inplace)


@method()
def softsign(x: Tensor) -> Tensor:
    """``x / (1 + abs(x))``."""
    return activate("softsign", x)


@method()
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """``log(1 + exp(beta * x)) / beta``, or `x` itself where ``beta * x > threshold``."""
    return activate("softplus", x, beta=beta, threshold=threshold)


def softshrink(
    x: Tensor, alpha: float = 0.5, inplace: bool = False, *, lambd: float | None = None
) -> Tensor:
    """`x` moved towards 0 by `alpha`, and no further than 0. `lambd` is a second name for that."""
    lambd = alpha if lambd is None else lambd
    if isinstance(lambd, numbers.Real) and not float(lambd) >= 0:
        raise RuntimeError(f"softshrink cannot shrink by a negative amount, got {lambd}")
    return activate("softshrink", x, inplace, lambd=lambd)


def threshold(x: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` where ``x <= threshold``, and else `x`."""
    return activate("threshold", x, inplace, threshold=threshold, value=value)


@method()
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """``exp(input)`` over its sum along `dim`, after a cast to `dtype`.

    Without `dim`, the axis is 0 for a tensor of 0, 1 or 3 axes, and else 1.
    """
    return _softmax(require_tensor(input, "input").to(dtype=dtype), dim, log=False)


@method()
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _softmax(require_tensor(input, "input").to(dtype=dtype), dim, log=True)


def _softmax(x: Tensor, dim: int | None, log: bool) -> Tensor:
    require_floats("log_softmax" if log else "softmax", x)
    axis = int(x.ndim not in (0, 1, 3)) if dim is None else axis_number(dim, max(x.ndim, 1))
    if x.is_global and axis:
        return global_tensors.batchwise(lambda rows: _softmax(rows, axis, log), x)

    def fold(shape: tuple[int, ...]) -> tuple[int, ...]:
        parts = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
        return tuple(map(math.prod, parts))

    return apply(softmax_kernel, x, log, fold=fold)
