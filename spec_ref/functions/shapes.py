"""Views: tensors that share the memory of another, in a new shape or order or in part."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

from spec_ref.core import global_tensors, operations, views
from spec_ref.core.operations import axis_number
from spec_ref.core.size import integers
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import method, on_whole_tensors
from spec_ref.kernels.arrays import regrouped_strides

__all__ = [
    "chunk",
    "flatten",
    "movedim",
    "narrow",
    "permute",
    "reshape",
    "select",
    "split",
    "squeeze",
    "swapaxes",
    "swapdims",
    "t",
    "transpose",
    "unbind",
    "unsqueeze",
    "view",
]


def _axis(input: Tensor, dim: int) -> int:
    """A 0-d tensor counts as having one axis."""
    return axis_number(dim, max(require_tensor(input, "input").ndim, 1))


def _real_axis(input: Tensor, dim: int) -> int:
    if require_tensor(input, "input").ndim == 0:
        raise RuntimeError("a 0-d tensor has no axis to take parts of")
    return axis_number(dim, input.ndim)


def _along(input: Tensor, axis: int, part: int | slice | None) -> Tensor:
    return input._viewed(operations.select, (*[slice(None)] * axis, part))


# New shapes


def reshape(input: Tensor, shape: Sequence[int]) -> Tensor:
    """The same elements in row-major order: a view if the strides allow one, or else a copy.

    One length may be -1, and is then worked out.
    """
    return require_tensor(input, "input").reshape(shape)


@method()
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return input.reshape(require_tensor(other, "other").shape)


@method()
@on_whole_tensors
def view(input: Tensor, *lengths: Any, size: Any = None, shape: Any = None) -> Tensor:
    """As `reshape`, but it raises if the strides allow no view.

    A device's array need not be able to reshape a slice that has gaps. If it cannot, this copies.
    """
    values = require_tensor(input, "input")._values
    new = operations.full_shape(values, integers(lengths, shape if size is None else size))
    if not values.is_contiguous and regrouped_strides(values.array, new) is None:
        raise RuntimeError(
            f"a tensor of shape {values.shape} and strides {values.strides} has no view of shape "
            f"{new}; use reshape(), which may copy"
        )
    return input.reshape(new)


@method()
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view` in the shape of `other`."""
    return view(input, require_tensor(other, "other").shape)


@method()
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """`reshape` so that the axes from `start_dim` to `end_dim` become one. A 0-d tensor stays."""
    first, last, shape = _axis(input, start_dim), _axis(input, end_dim), input.shape
    if first > last:
        raise RuntimeError(f"start_dim {start_dim} comes after end_dim {end_dim} in {tuple(shape)}")
    if first == last:
        return input
    if first and global_tensors.is_batch_split(input):
        return global_tensors.batchwise(lambda rows: flatten(rows, first, last), input)
    return input.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])


@method()
def squeeze(input: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    """A view without the axes of length 1, or without those of them that `dim` names."""
    shape = require_tensor(input, "input").shape
    axes = range(len(shape)) if dim is None else [_axis(input, d) for d in integers([dim])]
    key = tuple(0 if n == 1 and axis in axes else slice(None) for axis, n in enumerate(shape))
    return input._viewed(operations.drop_or_add_axes, key)


@method()
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """A view with a new axis of length 1, which is axis `dim` of the result."""
    axis = axis_number(dim, require_tensor(input, "input").ndim + 1)
    return input._viewed(operations.drop_or_add_axes, (*[slice(None)] * axis, None))


# New orders of the axes


def permute(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    """A view whose axis ``i`` is the input's axis ``dims[i]``."""
    return require_tensor(input, "input").permute(*axes, dims=dims)


@method("transpose", "swapaxes", "swapdims")
def transpose(input: Tensor, dim0: Any = None, dim1: Any = None, *, perm: Any = None) -> Tensor:
    """A view with two axes swapped. Given a list of all the axes instead, it is `permute`."""
    if dim1 is None and (perm is not None or isinstance(dim0, (tuple, list))):
        return permute(input, dim0 if perm is None else perm)
    if dim0 is None or dim1 is None or perm is not None:
        raise TypeError("transpose needs dim0 and dim1, or else perm")
    first, second = _axis(input, dim0), _axis(input, dim1)
    return input.permute([{first: second, second: first}.get(a, a) for a in range(input.ndim)])


swapaxes = swapdims = transpose


@method()
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix, as a view. A tensor with fewer axes keeps its shape."""
    if require_tensor(input, "input").ndim > 2:
        raise RuntimeError(f"t() needs at most 2 axes, got {tuple(input.shape)}; use transpose()")
    return _reversed_axes(input)


def _reversed_axes(input: Tensor) -> Tensor:
    """A view with the axes in reverse order."""
    return input.permute(*reversed(range(input.ndim)))


Tensor.T = property(_reversed_axes)  # type: ignore[attr-defined]


@method()
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """A view in which the axes `source` are at `destination`, and the rest keep their order."""
    old, new = ([_axis(input, d) for d in integers([dims])] for dims in (source, destination))
    if not len(old) == len(set(old)) == len(set(new)) == len(new):
        raise RuntimeError(f"{source} and {destination} must name as many axes, each only once")
    moved = dict(zip(new, old, strict=True))
    rest = (axis for axis in range(input.ndim) if axis not in old)
    return input.permute([moved[a] if a in moved else next(rest) for a in range(input.ndim)])


# Parts


@method()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one entry along an axis, without that axis."""
    return _along(input, _real_axis(input, dim), operator.index(index))


@method()
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` entries along an axis, from `start`, which may count from the end."""
    axis = _real_axis(input, dim)
    start, length, total = operator.index(start), operator.index(length), input.shape[axis]
    if not -total <= start <= total:
        raise IndexError(f"start {start} is out of range for a length of {total}")
    first = start + total * (start < 0)
    if not 0 <= length <= total - first:
        raise RuntimeError(f"{length} entries from {start} do not fit in a length of {total}")
    return _along(input, axis, slice(first, first + length))


@method()
@on_whole_tensors
def split(
    input: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of consecutive parts of an axis: of the given lengths, or of one and then the rest."""
    axis = _real_axis(input, dim)
    total, lengths = input.shape[axis], integers([split_size_or_sections])
    if not isinstance(split_size_or_sections, (tuple, list)):
        (each,) = lengths
        if each < (1 if total else 0):
            raise RuntimeError(f"a length of {total} cannot be split into parts of {each}")
        lengths = tuple(min(each, total - start) for start in range(0, total or 1, each or 1))
    if sum(lengths) != total or min(lengths, default=0) < 0:
        raise RuntimeError(f"the lengths {lengths} do not make up the {total} of dim {dim}")
    ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return views.pieces(input, axis, [slice(start, stop) for start, stop in ends])


@method()
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """`split` into parts of ``ceil(length / chunks)``, of which there may be fewer than asked."""
    axis = _real_axis(input, dim)
    if operator.index(chunks) < 1:
        raise RuntimeError(f"chunks must be positive, got {chunks}")
    return split(input, -(-input.shape[axis] // chunks) or [0] * chunks, axis)


@method()
@on_whole_tensors
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each entry along an axis, without that axis."""
    axis = axis_number(dim, require_tensor(input, "input").ndim)
    return views.pieces(input, axis, range(input.shape[axis]))
