"""Activation functions. With `inplace`, the input is overwritten and returned."""

from __future__ import annotations

from spec_ref.core.global_tensors import batchwise, is_batch_split
from spec_ref.core.operations import axis_number
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions.activations import (
    activate,
    gelu,
    log_softmax,
    mish,
    quick_gelu,
    relu,
    relu_,
    require_floats,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softshrink,
    softsign,
    square_relu,
    tanh,
    threshold,
)
from spec_ref.functions.operands import widened
from spec_ref.nn.arguments import real

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "quick_gelu",
    "relu",
    "relu6",
    "relu_",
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


def leaky_relu(
    x: Tensor, alpha: float = 0.01, inplace: bool = False, *, negative_slope: float | None = None
) -> Tensor:
    """`x` where it is positive, and else ``alpha * x``. `negative_slope` is a second name."""
    slope = alpha if negative_slope is None else negative_slope
    return activate("leaky_relu", x, inplace, negative_slope=slope)


def elu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and else ``alpha * (exp(x) - 1)``."""
    return activate("elu", x, inplace, alpha=alpha)


def celu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and else ``alpha * (exp(x / alpha) - 1)``."""
    if real("alpha", alpha) == 0:
        raise RuntimeError("celu divides by alpha, so it cannot be 0")
    return activate("celu", x, inplace, alpha=alpha)


def hardtanh(
    x: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """``clip(x, min_val, max_val)``, with a gradient of 0 at both ends."""
    if not real("min_val", min_val) <= real("max_val", max_val):
        raise ValueError(f"min_val must not be above max_val, got {min_val} and {max_val}")
    return activate("hardtanh", x, inplace, min_val=min_val, max_val=max_val)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """``clip(input, 0, 6)``."""
    return hardtanh(input, 0.0, 6.0, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """``clip(input / 6 + 0.5, 0, 1)``."""
    return activate("hardsigmoid", input, inplace)


def hardswish(x: Tensor, inplace: bool = False) -> Tensor:
    """``x * hardsigmoid(x)``."""
    return activate("hardswish", x, inplace)


def hardshrink(x: Tensor, lambd: float = 0.5, inplace: bool = False) -> Tensor:
    """0 where ``abs(x) <= lambd``, and else `x`."""
    return activate("hardshrink", x, inplace, lambd=lambd)


def logsigmoid(x: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, which stays finite where that underflows."""
    return activate("logsigmoid", x)


def prelu(x: Tensor, alpha: Tensor) -> Tensor:
    """`leaky_relu` with slopes that are learnt: one for all, or one for each index of axis 1."""
    require_floats("prelu", x)
    require_together(x=x, alpha=require_tensor(alpha, "alpha"))
    if alpha.dtype is not x.dtype:
        raise RuntimeError(
            f"x is {x.dtype} but the weight is {alpha.dtype}; convert one with .to()"
        )
    channels = x.shape[1] if x.ndim > 1 else 1
    if alpha.ndim > 1 or alpha.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu needs one slope, or one for each of the {channels} channels of "
            f"{tuple(x.shape)}, got {tuple(alpha.shape)}"
        )
    wide, slopes = widened(x), widened(alpha)
    slopes = slopes.reshape([alpha.numel() if axis == 1 else 1 for axis in range(x.ndim)])
    # Each side is selected, not scaled, so that an infinity is never multiplied by 0.
    return (relu(wide) + slopes * wide.masked_fill(wide > 0, 0)).to(x.dtype)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `input` along `dim`, times the sigmoid of the second half."""
    require_floats("glu", input)
    if input.ndim == 0 or input.shape[axis_number(dim, input.ndim)] % 2:
        raise RuntimeError(f"glu needs an even length along axis {dim}, got {tuple(input.shape)}")
    if axis_number(dim, input.ndim) and is_batch_split(input):
        return batchwise(lambda rows: glu(rows, dim), input)
    values, gates = input.chunk(2, dim)
    return values * sigmoid(gates)
