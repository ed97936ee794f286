"""Arrays that carry their allowed error through a NumPy formula.

Running an operator's formula on these gives the exact result, and how far from it a sound kernel
in the nominal dtype may be. The rules leave room for the usual rewrites of a formula: a product
with a reciprocal, a fused multiply-add, a factor moved into a sum, and any order of summation.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from conformance.numerics.dot_products import rounding_error
from conformance.numerics.elementary import ROUNDINGS, RULES_BY_NAME
from conformance.numerics.tolerances import Expected, storage, summation, unit
from spec_ref.kernels.summation import pairwise_sum


def _spread(part: Any, shape: tuple[int, ...]) -> np.ndarray:
    return part if isinstance(part, np.ndarray) and part.shape == shape else np.full(shape, part)


class Bounded(NDArrayOperatorsMixin):
    """Exact float64 values, the error that each may have, and the dtype that they stand for.

    Of a comparison, the values are bool, and the error is 1 where either answer will do.
    """

    def __init__(self, value: Any, error: Any, dtype: Any, near_tie: Any = False) -> None:
        self.value, self.dtype = np.asarray(value), np.dtype(dtype)
        self.error = _spread(error, self.value.shape)
        self.near_tie = _spread(near_tie, self.value.shape)

    @classmethod
    def exact(cls, values: np.ndarray) -> Bounded:
        return cls(values.astype(np.float64), 0.0, values.dtype)

    @classmethod
    def of(cls, expected: Expected, dtype: Any) -> Bounded:
        return cls(
            np.asarray(expected.values, np.float64),
            np.asarray(expected.allowed, np.float64),
            dtype,
            expected.near_tie,
        )

    def expected(self) -> Expected:
        return Expected(self.value, self.error, self.near_tie)

    def undefined(self) -> np.ndarray:
        """Where a comparison with NaN chose a number, and its other branch is NaN."""
        return self.near_tie & np.isfinite(self.value) & np.isnan(self.error)

    def left_open(self, where: np.ndarray) -> Bounded:
        """The same, but `undefined` at these places."""
        if not where.any():
            return self
        error = np.where(where, np.nan, self.error)
        return Bounded(self.value, error, self.dtype, self.near_tie | where)

    def overflows(self) -> np.ndarray:
        """Where a computed value is too large to store. It spoils the next step, unless fused."""
        return np.isinf(self.nominal()) & np.isfinite(self.value)

    def nominal(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.value.astype(self.dtype)

    def stored(self) -> Bounded:
        """As a kernel's result: contiguous, and rounded to its dtype unless it is exact."""
        error = self.error + np.where(self.error == 0, 0, storage(self.dtype, np.abs(self.value)))
        return Bounded(self.value, error, self.dtype, self.near_tie).copy()

    # What a device's array has

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return self.value.ndim

    @property
    def size(self) -> int:
        return self.value.size

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(stride // 8 * self.dtype.itemsize for stride in self.value.strides)

    @property
    def flags(self) -> Any:
        return self.value.flags

    def __len__(self) -> int:
        return len(self.value)

    # Moving values changes no error.

    def rearranged(self, move: Callable[[np.ndarray], Any]) -> Bounded:
        return Bounded(move(self.value), move(self.error), self.dtype, move(self.near_tie))

    def __getitem__(self, index: Any) -> Bounded:
        return self.rearranged(lambda part: part[index])

    def __setitem__(self, index: Any, source: Any) -> None:
        source = _lifted(source, self.dtype)
        self.value[index], self.error[index] = source.value, source.error
        self.near_tie[index] = source.near_tie

    def transpose(self, *axes: Any) -> Bounded:
        return self.rearranged(lambda part: part.transpose(*axes))

    def reshape(self, *shape: Any) -> Bounded:
        return self.rearranged(lambda part: part.reshape(*shape))

    def copy(self) -> Bounded:
        return self.rearranged(np.ndarray.copy)

    # Arithmetic

    def sum(self, axis: Any = None, keepdims: bool = False) -> Bounded:
        value = self.value.sum(axis, keepdims=keepdims)
        if self.dtype == np.float64 and axis is not None:
            # NumPy's running sum along an outer axis would drift past the allowance.
            axes = [a % self.ndim for a in np.atleast_1d(axis).astype(int).tolist()]
            value = pairwise_sum(self.value, axes).reshape(value.shape)
        adding = summation(self.dtype, self.size // max(value.size, 1))
        error = (self.error + adding * np.abs(self.value)).sum(axis, keepdims=keepdims)
        return Bounded(value, error, self.dtype)

    def max(self, axis: Any = None, keepdims: bool = False) -> Bounded:
        value, error = (part.max(axis, keepdims=keepdims) for part in (self.value, self.error))
        return Bounded(value, error, self.dtype)

    def any(self) -> bool:
        return bool(self.value.any())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        rule = UFUNC_RULES.get(ufunc) or RULES_BY_NAME.get(ufunc.__name__)
        if method != "__call__" or options or rule is None:
            raise _no_rule(ufunc.__name__ + " in place" * ("out" in options))
        dtype = next(o.dtype for o in operands if isinstance(o, Bounded))
        lifted = [_lifted(operand, dtype) for operand in operands]
        value = ufunc(*(operand.value for operand in lifted))
        return Bounded(value, rule(value, unit(dtype), *lifted), dtype)

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        if function not in FUNCTION_RULES:
            raise _no_rule(function.__name__)
        return FUNCTION_RULES[function](self.dtype, *arguments, **named)


def _no_rule(name: str) -> NotImplementedError:
    return NotImplementedError(f"np.{name} has no rule for its error; add one to {__name__}")


def _lifted(operand: Any, dtype: np.dtype) -> Bounded:
    return operand if isinstance(operand, Bounded) else Bounded(operand, 0.0, dtype)


# Each rule takes the exact result, the unit roundoff and the operands, and gives the error.


def _sum_error(value: Any, u: float, a: Bounded, b: Bounded) -> Any:
    return a.error + b.error + ROUNDINGS * u * (np.abs(a.value) + np.abs(b.value))


def _product_error(value: Any, u: float, a: Bounded, b: Bounded) -> Any:
    carried = (np.abs(a.value) + a.error) * b.error + a.error * np.abs(b.value)
    # An exact 0 times an infinity gives NaN, where the result's own size gives the due infinity.
    return np.where(np.isinf(value), np.inf, carried + ROUNDINGS * u * np.abs(value))


def _quotient_error(value: Any, u: float, a: Bounded, b: Bounded) -> Any:
    carried = (a.error + np.abs(value) * b.error) / np.abs(b.value)
    return np.where(np.isinf(b.value), 0, carried) + ROUNDINGS * u * np.abs(value)


def _matmul_error(value: Any, u: float, a: Bounded, b: Bounded) -> Any:
    left, right = np.abs(a.value), np.abs(b.value)
    error = rounding_error(left, right, a.dtype)
    error = error + a.error @ right if a.error.any() else error
    return error + (left + a.error) @ b.error if b.error.any() else error


def _is_close(a: Bounded, b: Bounded) -> Any:
    reach = a.error + b.error
    return (np.abs(a.value - b.value) <= reach) & (reach > 0) & np.isfinite(reach)


def _choice_error(value: Any, u: float, a: Bounded, b: Bounded) -> Any:
    chosen = np.where(value == a.value, a.error, b.error)
    return np.where(_is_close(a, b), np.maximum(a.error, b.error), chosen)


def _order_doubt(value: Any, u: float, a: Bounded, b: Bounded) -> Any:
    """``x > 0`` and ``not x <= 0`` are one test, except on NaN."""
    return (_is_close(a, b) | np.isnan(a.value) | np.isnan(b.value)).astype(np.float64)


UFUNC_RULES: dict[np.ufunc, Callable[..., Any]] = {
    **dict.fromkeys((np.add, np.subtract), _sum_error),
    np.multiply: _product_error,
    np.square: lambda value, u, a: _product_error(value, u, a, a),
    np.divide: _quotient_error,
    np.matmul: _matmul_error,
    **dict.fromkeys((np.negative, np.absolute, np.invert), lambda value, u, a: a.error.copy()),
    **dict.fromkeys((np.maximum, np.minimum), _choice_error),
    **dict.fromkeys((np.less, np.less_equal, np.greater, np.greater_equal), _order_doubt),
    **dict.fromkeys((np.equal, np.not_equal), lambda value, u, a, b: _is_close(a, b) * 1.0),
    **dict.fromkeys(
        (np.bitwise_and, np.bitwise_or), lambda value, u, a, b: np.maximum(a.error, b.error)
    ),
}


def _where(dtype: np.dtype, *operands: Any) -> Bounded:
    """Where the condition is in doubt, either branch will do."""
    condition, a, b = (_lifted(operand, dtype) for operand in operands)
    value = np.where(condition.value, a.value, b.value).astype(np.float64)
    error, doubt = np.where(condition.value, a.error, b.error), condition.error > 0
    if doubt.any():
        error = np.where(doubt, np.abs(a.value - b.value) + np.maximum(a.error, b.error), error)
    return Bounded(value, error, dtype, doubt)


def _filled(fill: float, dtype: np.dtype, like: Bounded, shape: Any = None) -> Bounded:
    return Bounded(np.full(like.shape if shape is None else shape, fill), 0.0, dtype)


def _moved(function: Any, dtype: np.dtype, x: Bounded, *arguments: Any, **named: Any) -> Bounded:
    return x.rearranged(lambda part: function(part, *arguments, **named))


def _joined(function: Any, dtype: np.dtype, pieces: Any, axis: int = 0) -> Bounded:
    parts = ((p.value, p.error, p.near_tie) for p in (_lifted(piece, dtype) for piece in pieces))
    value, error, near_tie = (function(part, axis) for part in zip(*parts, strict=True))
    return Bounded(value, error, dtype, near_tie)


MOVES = (
    *(np.broadcast_to, np.expand_dims, np.flip, np.moveaxis, np.repeat, np.squeeze, np.swapaxes),
    *(np.take, np.take_along_axis),
)
FUNCTION_RULES: dict[Any, Callable[..., Bounded]] = {
    **{function: partial(_moved, function) for function in MOVES},
    **{function: partial(_joined, function) for function in (np.concatenate, np.stack)},
    np.where: _where,
    np.clip: lambda dtype, x, low, high: np.minimum(np.maximum(x, low), high),
    np.pad: lambda dtype, x, widths: x.rearranged(lambda part: np.pad(part, widths)),
    np.zeros_like: partial(_filled, 0.0),
    np.ones_like: partial(_filled, 1.0),
    np.full_like: lambda dtype, like, fill, shape=None: _filled(float(fill), dtype, like, shape),
}
