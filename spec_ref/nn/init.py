"""``flow.nn.init``. Each initialiser fills a tensor in place, outside autograd, and returns it."""

from __future__ import annotations

import math
import numbers
from typing import TypeVar

import numpy as np

from spec_ref.core.autograd import no_grad
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions import sampling
from spec_ref.functions.declaring import method
from spec_ref.functions.generators import host_stream
from spec_ref.nn import arguments

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)

_CONVOLUTIONS = [f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)]
_GAINS: dict[str, float] = {
    **dict.fromkeys(["linear", *_CONVOLUTIONS, "sigmoid"], 1),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for the nonlinearity after it.

    `param` is the slope of ``"leaky_relu"`` below 0, by default 0.01.
    """
    if arguments.choice("nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"]) in _GAINS:
        return _GAINS[nonlinearity]
    if isinstance(param, bool) or not isinstance(param, numbers.Real | None):
        raise ValueError(f"the slope of leaky_relu must be a number, got {param!r}")
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs reach one output of a weight ``(out, in, *window)``, and the reverse."""
    return _fans(tensor, "NCHW")


def _fans(tensor: Tensor, data_format: str) -> tuple[int, int]:
    shape = tuple(require_tensor(tensor, "tensor").shape)
    if len(shape) < 2:
        raise ValueError(f"fan in and fan out need a tensor of two axes or more, got {shape}")
    if data_format.startswith("NC"):
        window = shape[2:]
    elif data_format.startswith("N") and data_format.endswith("C"):
        window = shape[1:-1]
    else:
        raise ValueError(f"data_format must be like 'NCHW' or 'NHWC', got {data_format!r}")
    return math.prod(shape[1:]), shape[0] * math.prod(window)


def constant_(tensor: T, val: float) -> T:
    """Every element becomes `val`."""
    require_tensor(tensor, "tensor")
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: T) -> T:
    """Every element becomes 1."""
    return constant_(tensor, 1)


def zeros_(tensor: T) -> T:
    """Every element becomes 0."""
    return constant_(tensor, 0)


def eye_(tensor: T) -> T:
    """A matrix gets 1 on its diagonal, and 0 elsewhere."""
    if require_tensor(tensor, "tensor").ndim != 2:
        raise ValueError(f"eye_ needs a tensor of two axes, got {tuple(tensor.shape)}")
    return sampling.overwrite(tensor, np.eye(tensor.shape[0], tensor.shape[1], dtype=np.float32))


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0) -> T:
    """Values spread evenly over ``[a, b)``."""
    return sampling.uniform_(tensor, a, b)


def normal_(tensor: T, mean: float = 0.0, std: float = 1.0) -> T:
    """Normal values of this mean and standard deviation."""
    return sampling.normal_(tensor, mean, std)


@method()
def trunc_normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> T:
    """Normal values, given that they lie in ``[a, b]``. The bounds are not in units of `std`."""
    from scipy.special import log_ndtr, ndtri_exp  # It is slow to import.

    shape = sampling.floating_shape(tensor, "normal")
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a <= b, got std={std}, a={a}, b={b}")
    # The logarithm of the distribution function keeps its precision far into the lower tail.
    scale = -std if a > mean else std
    low, high = sorted(log_ndtr((bound - mean) / scale) for bound in (a, b))
    shares = host_stream(like=tensor).uniform(2.0**-53, 1, shape)
    draws = mean + scale * ndtri_exp(high + np.log1p(shares * math.expm1(low - high)))
    return sampling.overwrite(tensor, sampling.rounded_within(draws, tensor.dtype, a, b))


def _uniform_of(tensor: T, std: float) -> T:
    bound = math.sqrt(3) * std
    return uniform_(tensor, -bound, bound)


def _xavier_std(tensor: Tensor, gain: float, data_format: str) -> float:
    return gain * math.sqrt(2 / max(sum(_fans(tensor, data_format)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str, data_format: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _fans(tensor, data_format), strict=True))
    fan = fans[arguments.choice("mode", mode, fans)]
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


@method()
def xavier_uniform_(tensor: T, gain: float = 1.0, *, data_format: str = "NCHW") -> T:
    """Uniform values about 0, of deviation ``gain * sqrt(2 / (fan_in + fan_out))``."""
    return _uniform_of(tensor, _xavier_std(tensor, gain, data_format))


@method()
def xavier_normal_(tensor: T, gain: float = 1.0, *, data_format: str = "NCHW") -> T:
    """Normal values about 0, of deviation ``gain * sqrt(2 / (fan_in + fan_out))``."""
    return normal_(tensor, 0, _xavier_std(tensor, gain, data_format))


@method()
def kaiming_uniform_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    data_format: str = "NCHW",
) -> T:
    """Uniform values about 0, of deviation ``calculate_gain(nonlinearity, a) / sqrt(fan)``."""
    return _uniform_of(tensor, _kaiming_std(tensor, a, mode, nonlinearity, data_format))


@method()
def kaiming_normal_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    *,
    data_format: str = "NCHW",
) -> T:
    """Normal values about 0, of deviation ``calculate_gain(nonlinearity, a) / sqrt(fan)``."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity, data_format))


@method()
def orthogonal_(tensor: T, gain: float = 1.0) -> T:
    """A random matrix whose rows, or else whose columns, are orthogonal and of length `gain`.

    The axes after the first count as one.
    """
    shape = sampling.floating_shape(tensor, "orthogonal")
    if len(shape) < 2:
        raise ValueError(f"orthogonal_ needs a tensor of two axes or more, got {shape}")
    rows, columns = shape[0], math.prod(shape[1:])
    tall = host_stream(like=tensor).standard_normal((max(rows, columns), min(rows, columns)))
    q, r = np.linalg.qr(tall)
    # Without this, QR's own choice of signs would favour some matrices.
    q *= np.copysign(1, np.diagonal(r))
    return sampling.overwrite(tensor, gain * (q.T if rows < columns else q).reshape(shape))
