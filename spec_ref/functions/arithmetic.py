"""Functions of two tensors, element by element. Either may be a Python number."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from spec_ref.core import dtypes, operations
from spec_ref.core.apply import apply
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.functions.declaring import method, with_gradient
from spec_ref.functions.operands import (
    Operand,
    as_tensors,
    binary,
    combined,
    elementwise,
    floating,
    in_place,
    reflected,
    result_type,
    summed_to,
    widened,
)
from spec_ref.kernels import arithmetic as kernels

__all__ = [
    "add",
    "addcdiv",
    "addcmul",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "div",
    "floor_divide",
    "fmod",
    "masked_fill",
    "maximum",
    "minimum",
    "mul",
    "neg",
    "negative",
    "pow",
    "reciprocal",
    "square",
    "sub",
    "where",
]

Partial = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From ``dy`` and the two operands to the gradient of one, in the result's shape."""


def _plumbed(operation: Callable[..., operations.Result], a: Tensor, b: Tensor) -> Tensor:
    return record(operation(a._values, b._values, (a.requires_grad, b.requires_grad)), a, b)


def _differentiable(function: str, of_left: Partial, of_right: Partial) -> Callable[..., Tensor]:
    """A function of the `binary` kernel, for local operands of one dtype."""

    def local(a: Tensor, b: Tensor) -> Tensor:
        wanted = (of_left, a.requires_grad, a.shape), (of_right, b.requires_grad, b.shape)

        def backward(*tensors: Tensor) -> list[Tensor | None]:
            wide = [widened(tensor) for tensor in tensors]
            return [
                summed_to(of(*wide).to(tensors[0].dtype), shape) if needs else None
                for of, needs, shape in wanted
            ]

        # A dividend may change afterwards, unless the divisor needs a gradient.
        reads = (b if function == "divide" and not b.requires_grad else a, b)
        return with_gradient(function, binary(function, a, b), (a, b), backward, reads)

    return local


def _sum_of(
    operation: Callable[..., operations.Result], input: Operand, other: Operand, alpha: float
) -> Tensor:
    dtype = result_type(input, other)
    if alpha != 1:
        if isinstance(alpha, operations.FLOATS) and not dtype.is_floating_point:
            raise RuntimeError(f"alpha must be an integer for operands of {dtype}, got {alpha}")
        other = (widened(other.to(dtype)) if isinstance(other, Tensor) else other) * alpha
    return combined(partial(_plumbed, operation), input, other, dtype)


@method("add", "__add__", "__radd__")
def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """``input + alpha * other``."""
    return _sum_of(operations.add, input, other, alpha)


@method("sub", "__sub__")
def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """``input - alpha * other``."""
    return _sum_of(operations.subtract, input, other, alpha)


@method("mul", "__mul__", "__rmul__")
def mul(input: Operand, other: Operand) -> Tensor:
    """``input * other``."""
    return combined(partial(_plumbed, operations.multiply), input, other, result_type(input, other))


@method("neg", "negative", "__neg__")
def neg(input: Tensor) -> Tensor:
    """``-input``."""
    values = require_tensor(input, "input")
    return mul(values, 255 if values.dtype is dtypes.uint8 else -1)


@method()
def square(input: Tensor) -> Tensor:
    """``input * input``."""
    return mul(require_tensor(input, "input"), input)


def _no_slope(dy: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return Tensor._of(Values.full(dy._values.shape, 0, dy.dtype, dy.device))


_quotient = _differentiable("divide", lambda dy, a, b: dy / b, lambda dy, a, b: -dy * (a / b / b))
_ROUNDED_QUOTIENTS = {
    mode: _differentiable(f"{mode}_divide", _no_slope, _no_slope) for mode in ("floor", "trunc")
}
_remainder = _differentiable(
    "fmod", lambda dy, a, b: dy, lambda dy, a, b: -dy * binary("trunc_divide", a, b)
)


def _numeric_type(input: Operand, other: Operand) -> dtypes.DType:
    dtype = result_type(input, other)
    if dtype is dtypes.bool_:
        raise RuntimeError("both operands are bool, and this needs numbers; convert one with .to()")
    return dtype


@method("div", "__truediv__")
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """``input / other``, which is float32 for integers unless it is rounded: "floor" or "trunc"."""
    if rounding_mode is None:
        return combined(_quotient, input, other, floating(result_type(input, other)))
    if rounding_mode not in _ROUNDED_QUOTIENTS:
        raise RuntimeError(f'rounding_mode must be None, "floor" or "trunc", got {rounding_mode!r}')
    return combined(_ROUNDED_QUOTIENTS[rounding_mode], input, other, _numeric_type(input, other))


@method("floor_divide", "__floordiv__")
def floor_divide(input: Operand, other: Operand) -> Tensor:
    """The quotient, rounded down. Its gradient is 0."""
    return div(input, other, rounding_mode="floor")


@method("fmod", "__mod__")
def fmod(input: Operand, other: Operand) -> Tensor:
    """The remainder, with the sign of `input`. ``%`` is this function, and not Python's."""
    return combined(_remainder, input, other, _numeric_type(input, other))


@method()
def reciprocal(input: Tensor) -> Tensor:
    """``1 / input``."""
    return div(1, require_tensor(input, "input"))


def _base_slope(dy: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(b.eq(0), 0, dy * (b * binary("pow", a, b - 1)))


def _exponent_slope(dy: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(a.eq(0) & b.ge(0), 0, dy * binary("xlogy", binary("pow", a, b), a))


_power = _differentiable("pow", _base_slope, _exponent_slope)


@method("pow", "__pow__")
def pow(input: Operand, exponent: Operand) -> Tensor:
    """``input ** exponent``. Of two tensors it is floating, even if they hold integers."""
    if isinstance(input, Tensor) and isinstance(exponent, Tensor):
        return combined(_power, input, exponent, floating(result_type(input, exponent)))
    return combined(_power, input, exponent, _numeric_type(input, exponent))


def _share(dy: Tensor, larger: Tensor, smaller: Tensor) -> Tensor:
    return where(larger < smaller, 0, where(larger.eq(smaller), dy * 0.5, dy))


def _swapped_share(dy: Tensor, smaller: Tensor, larger: Tensor) -> Tensor:
    return _share(dy, larger, smaller)


_maximum = _differentiable("maximum", _share, _swapped_share)
_minimum = _differentiable("minimum", _swapped_share, _share)


@method()
def maximum(input: Operand, other: Operand) -> Tensor:
    """The larger, or NaN if either is. At a tie each gets half of the gradient."""
    return combined(_maximum, input, other, result_type(input, other))


@method()
def minimum(input: Operand, other: Operand) -> Tensor:
    """The smaller, or NaN if either is. At a tie each gets half of the gradient."""
    return combined(_minimum, input, other, result_type(input, other))


@method("clamp", "clip")
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input` raised to `min` and then lowered to `max`, in its own dtype. NaN stays NaN.

    The gradient passes where the value is kept, which includes both ends.
    """
    if min is None and max is None:
        raise RuntimeError("clamp needs min, max or both")
    x = require_tensor(input, "input")
    for bound, is_low in ((min, True), (max, False)):
        if bound is not None:
            result_type(x, bound)
            if not isinstance(bound, Tensor) and x.dtype.numpy.kind in "iu":
                bound = _within_range(bound, x.dtype)
            (limit,) = as_tensors(x.dtype, bound, like=x)
            x = where(x < limit if is_low else x > limit, limit, x)
    return x


def _within_range(number: float, dtype: dtypes.DType) -> int:
    limits = np.iinfo(dtype.numpy)
    return int(min(max(number, limits.min), limits.max))


@method()
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp` from below."""
    return clamp(input, min=min)


@method()
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp` from above."""
    return clamp(input, max=max)


def _selected(x: Tensor, y: Tensor, condition: Tensor) -> Tensor:
    wanted = [operand.shape if operand.requires_grad else None for operand in (x, y)]

    def backward(dy: Tensor, condition: Tensor) -> list[Tensor | None]:
        choices: list[tuple[Operand, Operand]] = [(dy, 0), (0, dy)]
        return [
            None if shape is None else summed_to(where(condition, *pair), shape)
            for shape, pair in zip(wanted, choices, strict=True)
        ]

    chosen = apply(kernels.select, x, y, condition)
    return with_gradient("where", chosen, (x, y), backward, reads=[condition])


@method()
def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    """`x` where `condition` is not 0, and `y` elsewhere."""
    truth = require_tensor(condition, "condition").to(dtypes.bool_)
    x, y = as_tensors(result_type(x, y), x, y, like=truth)
    return elementwise(_selected, x=x, y=y, condition=truth)


@method()
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input`, with `value` in its dtype where `mask` is not 0."""
    result_type(require_tensor(input, "input"), value)
    (filling,) = as_tensors(input.dtype, value, like=input)
    return where(require_tensor(mask, "mask"), filling, input)


def _accumulated(
    function: Callable[[Tensor, Tensor], Tensor], value: float, **operands: Tensor
) -> Tensor:
    dtype = result_type(*(require_tensor(tensor, name) for name, tensor in operands.items()))
    x, a, b = map(widened, as_tensors(dtype, *operands.values()))
    total = add(x, function(a, b), alpha=value)
    return total.to(dtype) if dtype.is_floating_point else total


@method()
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """``input + value * tensor1 * tensor2``."""
    return _accumulated(mul, value, input=input, tensor1=tensor1, tensor2=tensor2)


@method()
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """``input + value * tensor1 / tensor2``."""
    return _accumulated(div, value, input=input, tensor1=tensor1, tensor2=tensor2)


clip, negative = clamp, neg

method("__rsub__")(reflected(sub))
method("__rtruediv__")(reflected(div))
method("__rfloordiv__")(reflected(floor_divide))
method("__rmod__")(reflected(fmod))
method("__rpow__")(reflected(pow))

method("add_", "__iadd__")(in_place(add))
method("sub_", "__isub__")(in_place(sub))
method("mul_", "__imul__")(in_place(mul))
method("div_", "__itruediv__")(in_place(div))
method("pow_", "__ipow__")(in_place(pow))
method("clamp_", "clip_")(in_place(clamp))
for _function in (addcmul, addcdiv, clamp_min, clamp_max, masked_fill):
    method()(in_place(_function))
