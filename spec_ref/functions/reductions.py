"""Functions that reduce axes. A `dim` of None, or one that is empty, means all of them."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from spec_ref.core import dtypes, global_tensors, operations
from spec_ref.core.apply import apply
from spec_ref.core.dtypes import DType
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.arithmetic import maximum, minimum, where
from spec_ref.functions.declaring import method, on_whole_tensors, with_gradient
from spec_ref.functions.indexing import gather
from spec_ref.functions.operands import reshaped_result, widened
from spec_ref.kernels import arithmetic as kernels

__all__ = [
    "all",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "cumsum",
    "max",
    "mean",
    "min",
    "norm",
    "std",
    "sum",
    "topk",
    "var",
]

Dims: TypeAlias = int | Sequence[int] | None


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


def _axes(input: Tensor, dim: Dims) -> list[int]:
    """A 0-d tensor takes the dims 0 and -1, and has no axis to reduce."""
    ndim = require_tensor(input, "input").ndim
    dims = [] if dim is None else list(dim) if isinstance(dim, Sequence) else [dim]
    axes = [operations.axis_number(d, ndim or 1) for d in dims]
    if len(set(axes)) < len(axes):
        raise RuntimeError(f"dim names an axis twice: {tuple(dims)}")
    return axes if dim is not None and ndim else list(range(ndim))


def _count(input: Tensor, dim: Dims) -> int:
    return math.prod(input.shape[axis] for axis in _axes(input, dim))


def _reduced_shape(shape: Sequence[int], axes: Sequence[int], keepdim: bool) -> list[int]:
    return [1 if a in axes else n for a, n in enumerate(shape) if keepdim or a not in axes]


def _floats(input: Tensor, name: str) -> Tensor:
    if not require_tensor(input, "input").is_floating_point():
        raise RuntimeError(f"{name} needs a floating tensor, got {input.dtype}")
    return widened(input)


@method()
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum, which is int64 for integers and bool. With `dtype`, `input` is converted first."""
    axes = _axes(input, dim)
    if dtype is not None:
        return sum(input.to(dtype), dim, keepdim).to(dtype)
    if input.is_global:
        return global_tensors.total(input, axes, keepdim)
    return record(operations.total(input._values, axes, keepdim), input)


@method()
def mean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The mean. That of no elements is 0, as in OneFlow."""
    return (sum(_floats(input, "mean"), dim, keepdim) / (_count(input, dim) or 1)).to(input.dtype)


def _variance(x: Tensor, dim: Dims, unbiased: bool | None, keepdim: bool | None) -> Tensor:
    deviations = x - mean(x, dim, keepdim=True)
    freedom = builtins.max(_count(x, dim) - (unbiased is None or bool(unbiased)), 0)
    return sum(deviations * deviations, dim, bool(keepdim)) / freedom


def _root(x: Tensor, p: float) -> Tensor:
    """Its slope at 0 is taken as 0, and not as infinite."""
    return where(x.eq(0), x.detach(), x) ** (1 / p)


@method()
def var(input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    """The sum of squared deviations from the mean, over ``n - 1`` if `unbiased` and else ``n``."""
    return _variance(_floats(input, "var"), dim, unbiased, keepdim).to(input.dtype)


@method()
def std(input: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False) -> Tensor:
    """The root of `var`. Where it is 0, so is its gradient."""
    return _root(_variance(_floats(input, "std"), dim, unbiased, keepdim), 2).to(input.dtype)


def _magnitude(x: Tensor) -> Tensor:
    return maximum(x, -x)


def vector_norm(input: Tensor, p: float = 2, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The `p`-norm of the elements along `dim`, however many axes that names."""
    x = _floats(input, "norm")
    if p == 0:
        result = sum(where(x.eq(0), 0, x**0), dim, keepdim)
    elif p == 1:
        result = sum(_magnitude(x), dim, keepdim)
    elif p == 2:
        result = _root(sum(x * x, dim, keepdim), 2)
    elif math.isinf(p):
        result = (amax if p > 0 else amin)(_magnitude(x), dim, keepdim)
    elif p > 0:
        result = _root(sum(_root(_magnitude(x), 1 / p), dim, keepdim), p)
    else:
        result = sum(_magnitude(x) ** p, dim, keepdim) ** (1 / p)
    return result.to(input.dtype)


@method()
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The `p`-norm of the elements along `dim`. "fro" and None mean 2.

    As in OneFlow, over exactly two axes a `p` of 1 gives a matrix's largest sum of magnitudes in a
    column, and infinity its largest in a row. Their negatives give the smallest.
    """
    if isinstance(p, str) and p != "fro":
        raise RuntimeError(f'p must be a number or "fro", got {p!r}')
    axes, order = _axes(input, dim), 2 if p is None or isinstance(p, str) else p
    x = input if dtype is None else input.to(dtype)
    if len(axes) != 2 or abs(order) not in (1, math.inf):
        return vector_norm(x, order, dim, keepdim)
    sums = vector_norm(x, 1, axes[0 if abs(order) == 1 else 1], keepdim=True)
    return (amax if order > 0 else amin)(sums, axes, keepdim)


def _along(x: Tensor, axes: Sequence[int], function: str, count: int = 1) -> Tensor:
    """The `reduce` kernel's result, with no gradient, along these axes taken as one."""
    axes, shape = sorted(axes), x.shape
    first = axes[0] if axes else 0
    later = [axis for axis in range(first, x.ndim) if axis not in axes]
    groups = range(first), axes, later
    lines = x.detach().permute([axis for group in groups for axis in group])
    lengths = [math.prod(shape[axis] for axis in group) for group in groups]
    if count > lengths[1]:
        raise RuntimeError(
            f"{function} needs {count} or more elements along axes {axes} of {shape}"
        )
    return apply(kernels.reduce, lines.reshape(lengths), function, count)


@on_whole_tensors
def _extreme(function: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    axes = _axes(input, dim)
    kept = _reduced_shape(input.shape, axes, keepdim=True)

    def backward(dy: Tensor, x: Tensor) -> list[Tensor]:
        # Found again, so that the result may be changed in place.
        hits = x.eq(_along(x, axes, function).reshape(kept)) | x.isnan()
        return [where(hits, widened(dy).reshape(kept) / sum(hits, axes, keepdim=True), 0)]

    y = _along(input, axes, function)
    y = reshaped_result(y, _reduced_shape(input.shape, axes, keepdim))
    return with_gradient(function, y, [input], backward, reads=[input])


@method()
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Tied elements share the gradient evenly."""
    return _extreme("max", input, dim, keepdim)


@method()
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element, as `amax` gives the largest."""
    return _extreme("min", input, dim, keepdim)


@on_whole_tensors
def _place(function: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if isinstance(dim, Sequence):
        raise TypeError(f"{function} takes one dim, got {dim}")
    axes = _axes(input, dim)
    shape = _reduced_shape(input.shape, axes, keepdim and dim is not None)
    return reshaped_result(_along(input, axes, function), shape)


@method()
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """The place of the first NaN, or else of the first largest element.

    Without `dim` it is a 0-d place in the flattened tensor, whatever `keepdim` is.
    """
    return _place("argmax", input, dim, keepdim).to(dtype)


@method()
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    """As `argmax`, for the smallest element."""
    return _place("argmin", input, dim, keepdim).to(dtype)


@method()
def max(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """`amax` of all; with `dim`, the pair of `amax` and `argmax`; with a tensor, `maximum`."""
    if other is not None or isinstance(dim, Tensor):
        return maximum(input, dim if other is None else other)
    if dim is None:
        return amax(input)
    return Extremes(amax(input, dim, keepdim), argmax(input, dim, keepdim))


@method()
def min(input: Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    """`amin` of all; with `dim`, the pair of `amin` and `argmin`; with a tensor, `minimum`."""
    if other is not None or isinstance(dim, Tensor):
        return minimum(input, dim if other is None else other)
    if dim is None:
        return amin(input)
    return Extremes(amin(input, dim, keepdim), argmin(input, dim, keepdim))


@on_whole_tensors
def _ranked(function: str, input: Tensor, count: int, dim: int) -> tuple[Tensor, Tensor]:
    axes = _axes(input, dim)
    shape = [count if axis in axes else length for axis, length in enumerate(input.shape)]
    places = reshaped_result(_along(input, axes, function, count), shape)
    return gather(input, dim, places), places


@method()
def topk(
    input: Tensor, k: int, dim: int | None = None, largest: bool = True, sorted: bool = True
) -> Extremes:
    """The `k` largest or smallest elements along `dim`, by default the last, and their places.

    They are always sorted, the most extreme first, in the order of `argmax` or `argmin`.
    """
    if k < 0:
        raise RuntimeError(f"k must be at least 0, got {k}")
    return Extremes(
        *_ranked("argmax" if largest else "argmin", input, k, -1 if dim is None else dim)
    )


@method()
@on_whole_tensors
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sums along `dim`, which are int64 for integers and bool, unless `dtype` says."""
    axes = _axes(input, dim)
    x = input.to(dtype or (input.dtype if input.is_floating_point() else dtypes.int64))
    if x.dtype is dtypes.bool_:
        raise RuntimeError("cumsum cannot give bool")

    def sums(terms: Tensor) -> Tensor:
        return reshaped_result(_along(terms, axes, "cumsum", _count(terms, dim)), terms.shape)

    return with_gradient("cumsum", sums(x), [x], lambda dy: [sums(dy.flip(axes)).flip(axes)])


@method()
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is not 0."""
    return sum(require_tensor(input, "input").to(dtypes.bool_), dim, keepdim).ne(0)


@method()
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element is 0."""
    return sum(require_tensor(input, "input").logical_not(), dim, keepdim).eq(0)
