"""Bringing tensors and Python numbers to one dtype, and calling a function of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from spec_ref.core import dtypes, global_tensors
from spec_ref.core.apply import apply
from spec_ref.core.autograd import is_grad_enabled
from spec_ref.core.dtypes import DType
from spec_ref.core.operations import FLOATS
from spec_ref.core.tensor import NUMBERS, Tensor, require_together
from spec_ref.core.values import Values, broadcast_shape
from spec_ref.kernels import arithmetic as kernels
from spec_ref.kernels.rounding import ieee

Operand: TypeAlias = "Tensor | float"


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_floating_point else int(dtype is not dtypes.bool_)


def _dtype_of(operand: Operand) -> DType:
    if isinstance(operand, Tensor):
        operand._values.require_numeric("compute with")
        return operand.dtype
    if not isinstance(operand, NUMBERS):
        raise TypeError(f"an operand must be a tensor or a number, got {type(operand).__name__}")
    if isinstance(operand, FLOATS):
        return dtypes.float32
    return dtypes.bool_ if isinstance(operand, (bool, np.bool_)) else dtypes.int64


def result_type(*operands: Operand) -> DType:
    """A 0-d tensor widens a tensor with axes, and a number widens either, only to a higher kind.

    The kinds are bool, integer and floating.
    """
    ranks: dict[int, list[DType]] = {}
    for operand in operands:
        rank = int(operand.ndim == 0) if isinstance(operand, Tensor) else 2
        ranks.setdefault(rank, []).append(_dtype_of(operand))
    return max((dtypes.promote(*ranks[rank]) for rank in sorted(ranks)), key=_kind)


def floating(dtype: DType) -> DType:
    return dtype if dtype.is_floating_point else dtypes.float32


def is_narrow(dtype: DType) -> bool:
    return dtype is dtypes.float16 or dtype is dtypes.bfloat16


def widened(x: Tensor) -> Tensor:
    """16-bit floats as float32, so that a composed formula rounds once and does not overflow."""
    return x.to(dtypes.float32) if is_narrow(x.dtype) else x


@ieee
def working_type(dtype: DType, operands: Sequence[Operand]) -> DType:
    """`dtype`, or float32 if `dtype` has 16 bits and would round an operand."""

    def fits(operand: Operand) -> bool:
        if isinstance(operand, Tensor):
            return operand.dtype is dtype or operand.dtype is dtypes.bool_
        return float(np.array(float(operand)).astype(dtype.numpy)) == float(operand)

    return dtypes.float32 if is_narrow(dtype) and not all(map(fits, operands)) else dtype


def as_tensors(dtype: DType, *operands: Operand, like: Tensor | None = None) -> list[Tensor]:
    """In this dtype. A number becomes 0-d, on the device of `like` or of the first tensor."""
    if like is None:
        like = next((operand for operand in operands if isinstance(operand, Tensor)), None)
    if like is None:
        raise TypeError("at least one operand must be a tensor")
    return [
        operand.to(dtype)
        if isinstance(operand, Tensor)
        else like._copies_of(Values.full((), operand, dtype, like._values.device))
        for operand in operands
    ]


def elementwise(local: Callable[..., Tensor], **operands: Tensor) -> Tensor:
    """Call a function of local tensors that broadcast. Global ones keep their split."""
    require_together(**operands)
    first, *others = operands.values()
    if first.is_global:
        return global_tensors.elementwise(local, first, *others)
    shape = first._values.shape
    for other in others:
        shape = broadcast_shape(shape, other._values.shape)
    return local(first, *others)


def combined(
    local: Callable[[Tensor, Tensor], Tensor], left: Operand, right: Operand, dtype: DType
) -> Tensor:
    """``local(left, right)`` as a tensor of `dtype`."""
    a, b = as_tensors(working_type(dtype, (left, right)), left, right)
    return elementwise(local, left=a, right=b).to(dtype)


def binary(function: str, left: Tensor, right: Operand) -> Tensor:
    """The kernel's result, with no gradient, for local operands in the dtype of `left`."""
    return apply(kernels.binary, *as_tensors(left.dtype, left, right), function)


def summed_to(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """Undo the broadcast of an operand of this shape."""
    return Tensor._of(gradient._values.sum_to(tuple(shape)))


def reshaped_result(y: Tensor, shape: Sequence[int]) -> Tensor:
    """`y`, which nobody else holds, in another shape. So it need not count as a view."""
    result = y.reshape(shape)
    result._view_of = None
    return result


def in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The form of `function` that overwrites its first argument."""

    @wraps(function)
    def update(input: Tensor, *arguments: Any, **named: Any) -> Tensor:
        tensors = [t for t in (input, *arguments, *named.values()) if isinstance(t, Tensor)]
        # The backward pass may read the values that are about to be overwritten.
        is_recorded = is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        old = input.clone() if is_recorded else input
        result = function(
            old,
            *(old if value is input else value for value in arguments),
            **{name: old if value is input else value for name, value in named.items()},
        )
        if result.is_floating_point() and not input.is_floating_point():
            raise RuntimeError(f"a result of {result.dtype} cannot be stored in {input.dtype}")
        return input.copy_(result)

    update.__name__ = update.__qualname__ = function.__name__ + "_"
    update.__doc__ = f"`{function.__name__}` in place."
    return update


def reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: function(other, self)
