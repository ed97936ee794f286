"""Indexing by tensors and masks.

An index out of range is an IndexError. A device may raise it by its next synchronisation, or read a
zero and write nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.operations import axis_number
from spec_ref.core.tensor import NUMBERS, Tensor, require_tensor, require_together
from spec_ref.core.values import broadcast_shape
from spec_ref.functions import gathering, subscripts
from spec_ref.functions.declaring import method, on_whole_tensors

__all__ = ["gather", "index_select", "masked_select", "nonzero", "scatter", "scatter_add"]


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape(1)


def _folded(x: Tensor, axis: int) -> Tensor:
    return x.reshape(gathering.around(x.shape, axis, axis + 1))


def _corner(name: str, x: Tensor, index: Tensor, whole_axis: int | None = None) -> Tensor:
    """The part of `x` that has the shape of `index`, but for one axis. Both have an axis."""
    lengths = [x.shape[a] if a == whole_axis else n for a, n in enumerate(index.shape)]
    if index.ndim != x.ndim or any(n > most for n, most in zip(lengths, x.shape, strict=True)):
        but = "" if whole_axis is None else f" but along dim {whole_axis}"
        raise RuntimeError(
            f"index must have the axes of {name}, and be no longer{but}; "
            f"got {tuple(index.shape)} and {tuple(x.shape)}"
        )
    return x if lengths == list(x.shape) else x[tuple(map(slice, lengths))]


def _checked_axis(input: Tensor, dim: int, index: Tensor) -> int:
    gathering.require_indices("index", index)
    require_together(input=require_tensor(input, "input"), index=index)
    return axis_number(dim, max(input.ndim, 1))


@method()
@on_whole_tensors
def gather(input: Tensor, dim: int, index: Tensor, sparse_grad: bool = False) -> Tensor:
    """The elements that `index` names along `dim`: ``y[i, j] = input[i, index[i, j]]`` for dim 1.

    `index` has the axes of `input`, is no longer along the others, and is not negative.
    """
    if sparse_grad:
        raise ValueError("sparse_grad must be False: there are no sparse tensors")
    axis, places = _checked_axis(input, dim, index), _with_an_axis(index)
    x = _corner("input", _with_an_axis(input), places, axis)
    return gathering.gathered(_folded(x, axis), _folded(places, axis)).reshape(index.shape)


@method()
@on_whole_tensors
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that the vector `index` names, in its order. None is negative."""
    axis = _checked_axis(input, dim, index)
    if index.ndim > 1:
        raise IndexError(f"index must be a vector, got shape {tuple(index.shape)}")
    count = index.numel()
    y = gathering.gathered(_folded(input, axis), index.reshape(1, count, 1))
    return y.reshape([count if a == axis else length for a, length in enumerate(input.shape)])


def _scattering(
    combine: Callable[[Tensor, Tensor, Tensor], Tensor],
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float,
) -> Tensor:
    """``combine(input, index, src)`` gives the result, from operands of three axes."""
    axis, index = _checked_axis(input, dim, index), _with_an_axis(index)
    if isinstance(src, NUMBERS):
        src = gathering.on_device_of(input, np.full(index.shape, src, input.dtype.numpy))
    require_together(input=input, src=require_tensor(src, "src"))
    if src.dtype is not input.dtype:
        raise RuntimeError(f"input is {input.dtype} but src is {src.dtype}; convert one with .to()")
    whole = _with_an_axis(input)
    x, src = _corner("input", whole, index, axis), _corner("src", _with_an_axis(src), index)
    y = combine(*(_folded(tensor, axis) for tensor in (x, index, src)))
    if x is whole:
        return y.reshape(input.shape)
    result = input.clone()
    result[tuple(map(slice, x.shape))] = y.reshape(x.shape)
    return result


def _added(x: Tensor, index: Tensor, src: Tensor) -> Tensor:
    return x + gathering.scattered(src, index, x.shape[1])


def _replaced(x: Tensor, index: Tensor, src: Tensor) -> Tensor:
    return gathering.replaced(x, gathering.indices_on_host(index), src)


@method()
@on_whole_tensors
def scatter(
    input: Tensor, dim: int, index: Tensor, src: Tensor | float, *, reduce: str | None = None
) -> Tensor:
    """A copy of `input` with ``y[i, index[i, j]] = src[i, j]`` for dim 1, and so for any other.

    `index` is as in `gather`, and no longer than `src`, which may be a number. Of several values
    for one place, the last stays. With ``reduce="add"`` this is `scatter_add`.
    """
    if reduce not in (None, "add"):
        raise ValueError(f"reduce must be None or 'add', got {reduce!r}")
    return _scattering(_added if reduce else _replaced, input, dim, index, src)


@method()
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """As `scatter`, but each value is added to what is in its place."""
    return scatter(input, dim, index, require_tensor(src, "src"), reduce="add")


@method()
def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Tensor | float, *, reduce: str | None = None
) -> Tensor:
    """`scatter`, in place."""
    return input.copy_(scatter(input, dim, index, src, reduce=reduce))


@method()
def scatter_add_(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return input.copy_(scatter_add(input, dim, index, src))


@method()
@on_whole_tensors
def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements at which `mask` holds, in order. The two broadcast."""
    require_together(input=require_tensor(input, "input"), mask=require_tensor(mask, "mask"))
    if mask.dtype not in (dtypes.bool_, dtypes.uint8, dtypes.int8):
        raise RuntimeError(f"mask must be bool, got {mask.dtype}")
    shape: Sequence[int] = broadcast_shape(tuple(input.shape), tuple(mask.shape))
    places = np.broadcast_to(np.arange(input.numel()).reshape(input.shape), shape)
    chosen = np.broadcast_to(gathering.indices_on_host(mask) != 0, shape)
    return subscripts.getitem(input.reshape(input.numel()), places[chosen])


@method()
@on_whole_tensors
def nonzero(input: Tensor, as_tuple: bool = False) -> Any:
    """The int64 indices of the elements that are not 0, in order, as ``(count, input.ndim)``.

    With `as_tuple`, a vector for each axis instead.
    """
    chosen = gathering.indices_on_host(require_tensor(input, "input")) != 0
    if as_tuple:
        vectors = np.nonzero(np.atleast_1d(chosen))
        return tuple(gathering.on_device_of(input, v.astype(np.int64)) for v in vectors)
    return gathering.on_device_of(input, np.argwhere(chosen).astype(np.int64))
