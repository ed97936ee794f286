"""The small differentiable operations of Tensor, each with its derivative beside it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.placement import Layout
from spec_ref.core.values import Index, Values

FLOATS = (float, np.floating, dtypes.bfloat16.numpy.type)
Slope = Callable[[Values], Values]


@dataclass(slots=True)
class Result:
    """An operation's value, and how to take a gradient back through it."""

    name: str
    values: Values
    backward: Callable[[Values], Sequence[Values | None]]
    """From the result's gradient to one for each input, in any floating dtype."""
    reads: Sequence[Values] = ()
    """What `backward` reads, and so must not change before it runs."""
    read_for: Sequence[int] = ()
    """For each of `reads`, the only input whose gradient needs it. By default all do."""
    allocates: bool = False
    """Each gradient that `backward` gives has new memory of its own."""
    rearranges: bool = False
    """`backward` gives all of the gradient that it takes, as a view or a copy."""
    layout: Layout | None = None
    """If `values` is a piece of a global tensor."""


# The operands of these three have one dtype. Only the `wanted` gradients are worked out.


def _of_two(
    name: str, y: Values, shapes: Sequence[tuple[int, ...]], wanted: Sequence[bool], *slopes: Slope
) -> Result:
    each = list(zip(slopes, shapes, wanted, strict=True))
    return Result(
        name, y, lambda g: [of(g).sum_to(shape) if due else None for of, shape, due in each]
    )


def _unchanged(gradient: Values) -> Values:
    return gradient


def add(a: Values, b: Values, wanted: Sequence[bool]) -> Result:
    return _of_two("add", a.add(b), (a.shape, b.shape), wanted, _unchanged, _unchanged)


def subtract(a: Values, b: Values, wanted: Sequence[bool]) -> Result:
    return _of_two("sub", a.add(b.negate()), (a.shape, b.shape), wanted, _unchanged, Values.negate)


def multiply(a: Values, b: Values, wanted: Sequence[bool]) -> Result:
    # An operand is kept only for the other's gradient.
    pairs = zip((b, a), wanted, strict=True)
    slopes = (other.multiply if is_due else _unchanged for other, is_due in pairs)
    result = _of_two("mul", a.multiply(b), (a.shape, b.shape), wanted, *slopes)
    result.reads, result.read_for = (a, b), (1, 0)
    return result


def scalar_operand(number: float, other: Values) -> Values:
    """A Python number as an operand: it widens a tensor only to a higher kind of number."""
    other.require_numeric("compute with")
    dtype = other.dtype
    if isinstance(number, FLOATS) and not dtype.is_floating_point:
        dtype = dtypes.float32
    elif dtype is dtypes.bool_ and not isinstance(number, (bool, np.bool_)):
        dtype = dtypes.int64
    return Values.full((), number, dtype, other.device)


def total(x: Values, dim: int | Sequence[int] | None, keepdim: bool) -> Result:
    x.require_numeric("sum")
    shape, axes = x.shape, axis_numbers(dim, len(x.shape))
    kept = (x if x.dtype.is_floating_point else x.cast(dtypes.int64)).sum(axes)
    dropped = [length for axis, length in enumerate(shape) if axis not in axes]
    return Result(
        "sum",
        kept if keepdim else kept.reshape(dropped),
        lambda g: [g.reshape(kept.shape).broadcast_to(shape)],
    )


def identity(name: str, values: Values, layout: Layout | None) -> Result:
    return Result(name, values, lambda g: [g], layout=layout)


def reshape(x: Values, shape: tuple[int, ...]) -> Result:
    original = x.shape
    y = x.regrouped(full_shape(x, shape))
    return Result("reshape", y, lambda g: [g.reshape(original)], rearranges=True)


def full_shape(x: Values, shape: tuple[int, ...]) -> tuple[int, ...]:
    """A new shape for `x`, with the length that -1 stands for."""
    given = shape
    known = math.prod(length for length in shape if length != -1)
    if shape.count(-1) == 1 and known > 0:
        shape = tuple(x.size // known if length == -1 else length for length in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != x.size:
        raise RuntimeError(f"cannot reshape {x.shape} to {given}")
    return shape


def permute(x: Values, dims: Sequence[int]) -> Result:
    axes = [axis_number(dim, len(x.shape)) for dim in dims]
    if sorted(axes) != list(range(len(x.shape))):
        raise RuntimeError(f"{tuple(dims)} does not name each axis of {x.shape} once")
    return Result(
        "permute", x.permute(axes), lambda g: [g.permute(_inverse(axes))], rearranges=True
    )


def _inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def select(x: Values, key: object) -> Result:
    shape, index = x.shape, _full_index(key, x.shape)

    def backward(g: Values) -> list[Values]:
        whole = Values.full(shape, 0, g.dtype, g.device)
        whole.select(index).assign(g)
        return [whole]

    return Result("slice", x.select(index), backward)


def drop_or_add_axes(x: Values, key: object) -> Result:
    """`select` with a key that keeps every element, so that the gradient needs no zeros."""
    shape = x.shape
    return Result("reshape", x.select(_full_index(key, shape)), lambda g: [g.regrouped(shape)])


def _full_index(key: object, shape: tuple[int, ...]) -> Index:
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [place for place, part in enumerate(parts) if part is Ellipsis]
    unnamed = len(shape) - sum(part is not None and part is not Ellipsis for part in parts)
    if unnamed < 0 or len(gaps) > 1:
        raise IndexError(f"too many indices for a tensor of shape {shape}: {key!r}")
    gap = gaps[0] if gaps else len(parts)
    parts[gap : gap + 1] = [slice(None)] * unnamed
    lengths = iter(shape)
    return tuple(None if part is None else _bounded(part, next(lengths)) for part in parts)


def _bounded(part: object, length: int) -> int | slice:
    if isinstance(part, slice):
        start, stop, step = part.indices(length)
        if step < 0:
            raise RuntimeError(f"a slice's step must be positive, got {step}")
        return slice(start, stop, step)
    if not isinstance(part, (int, np.integer)) or isinstance(part, bool):
        raise TypeError(f"an index is an int, a slice, None or ..., got {type(part).__name__}")
    if not -length <= part < length:
        raise IndexError(f"index {part} is out of range for a length of {length}")
    return int(part) % length


def axis_number(dim: int, ndim: int) -> int:
    if not -ndim <= operator.index(dim) < ndim:
        raise IndexError(f"a tensor with {ndim} axes has no dim {dim}")
    return operator.index(dim) % ndim


def axis_numbers(dim: int | Sequence[int] | None, ndim: int) -> list[int]:
    dims = range(ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    return [axis_number(d, ndim) for d in dims]
