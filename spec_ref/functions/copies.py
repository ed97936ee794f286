"""Functions that copy elements to new places: joining, repeating, flipping and rolling."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from spec_ref.core import rearranging
from spec_ref.core.operations import axis_number
from spec_ref.core.size import integers
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.core.values import broadcast_shape
from spec_ref.functions.declaring import method, on_whole_tensors
from spec_ref.functions.shapes import unsqueeze

__all__ = [
    "broadcast_tensors",
    "broadcast_to",
    "cat",
    "clone",
    "concat",
    "expand",
    "flip",
    "meshgrid",
    "repeat",
    "roll",
    "stack",
    "tile",
    "tril",
    "triu",
]


def clone(input: Tensor) -> Tensor:
    """A copy, through which gradients pass."""
    return require_tensor(input, "input").clone()


# Joining


def _listed(tensors: Sequence[Tensor], function: str) -> Sequence[Tensor]:
    if not isinstance(tensors, (tuple, list)):
        raise TypeError(f"{function} takes a list of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise RuntimeError(f"{function} needs at least one tensor")
    named = {f"tensor {place}": tensor for place, tensor in enumerate(tensors)}
    require_together(**{name: require_tensor(tensor, name) for name, tensor in named.items()})
    return tensors


def cat(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    """The tensors end to end along an axis, in their common dtype.

    Their other lengths must agree, except that a tensor of shape ``(0,)`` goes with any.
    """
    tensors = _listed(inputs, "cat")
    shape = next((tuple(x.shape) for x in tensors if x.shape != (0,)), (0,))
    if not shape:
        raise RuntimeError("0-d tensors have no axis to be joined along; use stack()")
    axis = 0 if shape == (0,) else axis_number(dim, len(shape))
    before, after = shape[:axis], shape[axis + 1 :]
    parts = [x.reshape(*before, 0, *after) if x.shape == (0,) else x for x in tensors]
    for place, x in enumerate(parts):
        if (x.ndim, x.shape[:axis], x.shape[axis + 1 :]) != (len(shape), before, after):
            raise RuntimeError(
                f"tensor {place} has shape {tuple(x.shape)}, "
                f"which must match {shape} in all but dim {dim}"
            )
    return _joined(axis, *parts)


concat = cat


@on_whole_tensors
def _joined(axis: int, *parts: Tensor) -> Tensor:
    return record(rearranging.concatenate([part._values for part in parts], axis), *parts)


def stack(inputs: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Tensors of one shape side by side along a new axis, which is axis `dim` of the result."""
    shape = tuple(_listed(inputs, "stack")[0].shape)
    for place, x in enumerate(inputs):
        if x.shape != shape:
            raise RuntimeError(f"tensor {place} has shape {tuple(x.shape)}, but tensor 0 {shape}")
    return _joined(axis_number(dim, len(shape) + 1), *(unsqueeze(x, dim) for x in inputs))


# Repeating


def _with_axes(input: Tensor, ndim: int) -> Tensor:
    for _ in range(ndim - input.ndim):
        input = unsqueeze(input, 0)
    return input


@method()
@on_whole_tensors
def repeat(input: Tensor, *counts: Any, repeat_shape: Any = None) -> Tensor:
    """So many copies of the whole tensor along each axis. Further counts add leading axes."""
    counts = integers(counts, repeat_shape)
    if len(counts) < require_tensor(input, "input").ndim or min(counts, default=0) < 0:
        raise RuntimeError(
            f"repeat needs a count of 0 or more for each axis of {tuple(input.shape)}, got {counts}"
        )
    padded = _with_axes(input, len(counts))
    return record(rearranging.repeat(padded._values, counts), padded)


@method()
def tile(input: Tensor, *counts: Any, dims: Any = None) -> Tensor:
    """As `repeat`, but leading axes that have no count are kept as they are."""
    counts = integers(counts, dims)
    return repeat(input, (1,) * (require_tensor(input, "input").ndim - len(counts)) + counts)


@method()
def expand(input: Tensor, *sizes: Any, size: Any = None) -> Tensor:
    """The tensor broadcast to a shape, in which -1 keeps a length.

    Where an axis grows the result is a copy, since a device's views have no zero strides. A
    framework may give a view, so do not change either tensor in place while the other is in use.
    """
    sizes, shape = integers(sizes, size), tuple(require_tensor(input, "input").shape)
    added = len(sizes) - len(shape)
    problem = RuntimeError(f"shape {shape} cannot be expanded to {sizes}; only a length of 1 grows")
    if added < 0:
        raise problem
    counts = []
    for axis, (old, new) in enumerate(zip((1,) * added + shape, sizes, strict=True)):
        is_kept = new == old or (new == -1 and axis >= added)
        if not is_kept and (old != 1 or new < 0):
            raise problem
        counts.append(1 if is_kept else new)
    if set(counts) <= {1}:
        return _with_axes(input, len(sizes)) if added else input.reshape(shape)
    return repeat(input, counts)


@method()
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return expand(input, require_tensor(other, "other").shape)


@method()
def broadcast_to(input: Tensor, shape: Sequence[int]) -> Tensor:
    """The same as `expand`."""
    return expand(input, shape)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor expanded to the shape to which they all broadcast."""
    shape: tuple[int, ...] = ()
    for tensor in _listed(tensors, "broadcast_tensors"):
        shape = broadcast_shape(shape, tuple(tensor.shape))
    return tuple(expand(tensor, shape) for tensor in tensors)


def meshgrid(*tensors: Any, indexing: str = "ij") -> tuple[Tensor, ...]:
    """Each vector expanded to a grid, along whose axis ``i`` vector ``i`` runs.

    With ``indexing="xy"`` the first two axes change places.
    """
    is_list = len(tensors) == 1 and isinstance(tensors[0], (tuple, list))
    vectors = _listed(tensors[0] if is_list else tensors, "meshgrid")
    if indexing not in ("ij", "xy"):
        raise RuntimeError(f'indexing must be "ij" or "xy", got {indexing!r}')
    if any(x.ndim > 1 or x.dtype is not vectors[0].dtype for x in vectors):
        got = ", ".join(f"{x.dtype} {tuple(x.shape)}" for x in vectors)
        raise RuntimeError(f"meshgrid takes vectors or scalars of one dtype, got {got}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = [vectors[axis].numel() for axis in axes]
    return tuple(
        expand(x.reshape([n if a == axis else 1 for a, n in enumerate(shape)]), shape)
        for axis, x in zip(axes, vectors, strict=True)
    )


# Reordering and clearing


@method()
@on_whole_tensors
def flip(input: Tensor, *axes: Any, dims: Any = None) -> Tensor:
    """A copy with the order reversed along each of these axes."""
    dims, ndim = integers(axes, dims), require_tensor(input, "input").ndim
    flipped = [axis_number(dim, max(ndim, 1)) for dim in dims]
    if len(set(flipped)) < len(flipped):
        raise RuntimeError(f"dims {dims} names an axis twice")
    return record(rearranging.flip(input._values, flipped if ndim else []), input)


@method()
@on_whole_tensors
def roll(
    input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None
) -> Tensor:
    """A copy with the entries moved on along each axis, the last ones coming round to the front.

    Without `dims`, the elements move in row-major order.
    """
    shape = require_tensor(input, "input").shape
    if dims is None:
        return roll(input.reshape(-1), shifts, 0).reshape(shape)
    distances, axes = integers([shifts]), [axis_number(d, len(shape)) for d in integers([dims])]
    if len(distances) != len(axes):
        raise RuntimeError(f"roll needs one shift for each axis, got {shifts} for dims {dims}")
    return record(rearranging.roll(input._values, list(zip(axes, distances, strict=True))), input)


@method()
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros where ``column - row > diagonal``, in the last two axes."""
    return _triangle(input, diagonal, is_upper=False)


@method()
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros where ``column - row < diagonal``, in the last two axes."""
    return _triangle(input, diagonal, is_upper=True)


@on_whole_tensors
def _triangle(input: Tensor, diagonal: int, is_upper: bool) -> Tensor:
    if require_tensor(input, "input").ndim < 2:
        raise RuntimeError(f"a triangle needs at least 2 axes, got shape {tuple(input.shape)}")
    return record(rearranging.triangle(input._values, operator.index(diagonal), is_upper), input)
