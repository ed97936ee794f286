"""Random tensors. They are drawn on the host and copied, so a device needs no kernel for them.

The `options` of each function are ``device``, ``requires_grad``, ``placement`` and ``sbp``.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import empty_like, zeros
from spec_ref.core.dtypes import DType
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import method
from spec_ref.functions.generators import Generator, host_stream
from spec_ref.kernels.floats import finfo
from spec_ref.kernels.rounding import ieee

__all__ = [
    "bernoulli",
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
]

T = TypeVar("T", bound=Tensor)


@ieee
def overwrite(tensor: T, draws: Any) -> T:
    """Copy in host values outside autograd: as in OneFlow, a parameter may be drawn in place."""
    with no_grad():
        return tensor.copy_(np.asarray(draws))


@ieee
def rounded_within(draws: Any, dtype: DType, low: float, high: float) -> np.ndarray:
    """`draws` in `dtype`, and within ``[low, high]`` even where rounding would carry one out."""
    first, last, up, down = np.array([low, high, np.inf, -np.inf]).astype(dtype.numpy)
    first = np.nextafter(first, up) if float(first) < low else first
    last = np.nextafter(last, down) if float(last) > high else last
    rounded = np.asarray(draws).astype(dtype.numpy)
    return np.clip(rounded, first, last) if first <= last else rounded


def floating_shape(tensor: Tensor, what: str) -> tuple[int, ...]:
    if not require_tensor(tensor, "tensor").is_floating_point():
        raise RuntimeError(f"{what} values need a floating dtype, got {tensor.dtype}")
    return tuple(tensor.shape)


def _require_exact(dtype: DType, low: int, high: int) -> None:
    if dtype.is_floating_point:
        most = 2 ** (finfo(dtype.numpy).nmant + 1)
        least = -most
    elif dtype is dtypes.bool_:
        least, most = 0, 1
    else:
        least, most = np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max
    if low < least or high > most:
        raise RuntimeError(f"{dtype} cannot hold every integer from {low} to {high}")


# In place


@method()
def uniform_(tensor: T, a: float = 0, b: float = 1, *, generator: Generator | None = None) -> T:
    """Fill with values spread evenly over ``[a, b)``."""
    shape, a, b = floating_shape(tensor, "uniform"), float(a), float(b)
    if not (a <= b and math.isfinite(b - a)):
        raise RuntimeError(f"uniform values need finite bounds with a <= b, got {a} and {b}")
    draws = host_stream(generator, tensor).uniform(a, b, shape)
    return overwrite(tensor, rounded_within(draws, tensor.dtype, a, math.nextafter(b, a)))


@method()
def normal_(tensor: T, mean: float = 0, std: float = 1, generator: Generator | None = None) -> T:
    """Fill with normal values of this mean and standard deviation."""
    shape, mean, std = floating_shape(tensor, "normal"), float(mean), float(std)
    if not std >= 0:
        raise RuntimeError(f"std must be at least 0, got {std}")
    return overwrite(tensor, host_stream(generator, tensor).normal(mean, abs(std), shape))


@method()
def bernoulli_(tensor: T, p: float | Tensor = 0.5, *, generator: Generator | None = None) -> T:
    """Fill with 1 at probability `p`, and else 0. A tensor `p` broadcasts to this one."""
    shape, chances = tuple(tensor.shape), np.asarray(p).astype(np.float64)
    if (outside := ~((chances >= 0) & (chances <= 1))).any():
        raise RuntimeError(f"a probability must be from 0 to 1, got {chances[outside][0]}")
    try:
        chances = np.broadcast_to(chances, shape)
    except ValueError:
        raise RuntimeError(f"p of shape {chances.shape} does not broadcast to {shape}") from None
    return overwrite(tensor, host_stream(generator, tensor).random(shape) < chances)


# New tensors


def _blank(shape: Sequence[Any], size: Any = None, **options: Any) -> Tensor:
    if size is not None and shape:
        raise TypeError("the size is given twice, by position and by name")
    return zeros(*(shape if size is None else [size]), **options)


def _blank_like(input: Tensor, dtype: DType | None = None, **options: Any) -> Tensor:
    if options.get("placement") is None:
        return empty_like(input, dtype, **options)
    return zeros(require_tensor(input, "input").shape, dtype=dtype or input.dtype, **options)


def rand(*shape: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    """Values spread evenly over ``[0, 1)``, float32 unless `dtype` says otherwise."""
    return uniform_(_blank(shape, **options), generator=generator)


def randn(*shape: Any, generator: Generator | None = None, **options: Any) -> Tensor:
    """Standard normal values, float32 unless `dtype` says otherwise."""
    return normal_(_blank(shape, **options), generator=generator)


def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """`rand`, with the shape of `input`, and by default its dtype and device."""
    return uniform_(_blank_like(input, **options), generator=generator)


def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Any) -> Tensor:
    """`randn`, with the shape of `input`, and by default its dtype and device."""
    return normal_(_blank_like(input, **options), generator=generator)


def randint(
    low: Any = None,
    high: Any = None,
    size: Any = None,
    *,
    dtype: DType | None = None,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Integers from `low` to ``high - 1``, each as likely. ``randint(high, size)`` starts at 0."""
    if size is None:
        high, size = None, high
    if high is None:
        low, high = None, low
    if high is None or not isinstance(size, (tuple, list)):
        raise TypeError("randint takes (low, high, size) or (high, size), with a tuple for size")
    low, high = 0 if low is None else operator.index(low), operator.index(high)
    if low >= high:
        raise RuntimeError(f"low must be less than high, got {low} and {high}")
    tensor = zeros(size, dtype=dtype or dtypes.int64, **options)
    _require_exact(tensor.dtype, low, high - 1)
    return overwrite(tensor, host_stream(generator, tensor).integers(low, high, tensor.shape))


def randperm(
    n: int, *, generator: Generator | None = None, dtype: DType | None = None, **options: Any
) -> Tensor:
    """The integers from 0 to ``n - 1`` in a random order, int64 unless `dtype` says otherwise."""
    tensor = zeros(operator.index(n), dtype=dtype or dtypes.int64, **options)
    _require_exact(tensor.dtype, 0, len(tensor) - 1)
    return overwrite(tensor, host_stream(generator, tensor).permutation(len(tensor)))


def normal(
    mean: float | Tensor,
    std: float | Tensor = 1.0,
    size: Any = None,
    *,
    out: Tensor | None = None,
    generator: Generator | None = None,
    **options: Any,
) -> Tensor:
    """Normal values: of shape `size` from two numbers, or else one for each entry of the tensors.

    Tensors broadcast, and the result has no gradient with respect to them.
    """
    if isinstance(mean, Tensor) or isinstance(std, Tensor):
        if size is not None:
            raise TypeError("size goes with a mean and a std that are both numbers")
        if not (np.asarray(std) >= 0).all():
            raise RuntimeError("every std must be at least 0")
        with no_grad():
            like = mean + std
            assert isinstance(like, Tensor)
            wide = dtypes.promote(like.dtype, dtypes.float32)
            floating_shape(like, "normal")
            drawn = (randn_like(like, dtype=wide, generator=generator) * std + mean).to(like.dtype)
        drawn.requires_grad = options.pop("requires_grad", False)
        if options:
            raise TypeError(f"{', '.join(options)} cannot be given with a tensor mean or std")
    elif size is None:
        raise TypeError("normal needs a size, unless mean or std is a tensor")
    else:
        if out is not None:
            options["dtype"] = options.get("dtype") or require_tensor(out, "out").dtype
        drawn = normal_(zeros(size, **options), mean, std, generator)
    if out is None:
        return drawn
    if require_tensor(out, "out").shape != drawn.shape:
        raise RuntimeError(f"out has shape {tuple(out.shape)}, not {tuple(drawn.shape)}")
    return out.copy_(drawn)


@method()
def bernoulli(
    input: Tensor,
    p: float | None = None,
    *,
    dtype: DType = dtypes.float32,
    generator: Generator | None = None,
) -> Tensor:
    """1 with the probability that each element of `input` gives, or else with `p`; otherwise 0.

    As in OneFlow, the result is float32 whatever `input` is, unless `dtype` says otherwise.
    """
    return bernoulli_(empty_like(input, dtype), input if p is None else p, generator=generator)
