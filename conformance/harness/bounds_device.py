"""A device whose arrays are `Bounded`. A run of the reference on it gives all that a call is due.

Each kernel is the operator's own formula, unless `conformance.expected` has bounds for it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

import spec_ref
from conformance.expected import OWN_BOUNDS
from conformance.expected.convolution import bias_gradient
from conformance.numerics.bounded import Bounded
from conformance.numerics.precisions import allowing, allows, in_tf32
from spec_ref.core.operations import Result
from spec_ref.core.tape import record
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.operators import OPERATORS, Kernel, Operator
from spec_ref.kernels.rounding import ieee

__all__ = ["DEVICE", "allowing", "as_exact", "backend", "due", "run_kernel", "with_bounds"]

DEVICE = "bounds"


def as_exact(value: Any) -> Any:
    """A floating array as exact values. Anything else is left as it is."""
    has_floats = isinstance(value, np.ndarray) and is_floating(value.dtype)
    return Bounded.exact(value) if has_floats else value


@ieee
def run_kernel(operator: Operator, kernel: Kernel, *arguments: Any) -> Any:
    results = _bounds(operator, kernel, *arguments)
    if kernel is operator.backward and operator.sharding == "elementwise":
        return _as_product(results, arguments[0])
    return results


def _as_product(result: Any, *factors: Any) -> Any:
    """It is left open where a factor was too large to store."""
    for factor in factors if isinstance(result, Bounded) else ():
        if (spoilt := factor.overflows()).any():
            result = result.left_open(spoilt & np.isfinite(result.nominal()))
    return result


def _bounds(operator: Operator, kernel: Kernel, *arguments: Any) -> Any:
    if allows(operator.name, "tf32", getattr(arguments[0], "dtype", None)):
        arguments = tuple(
            in_tf32(argument) if isinstance(argument, Bounded) and name != "bias" else argument
            for name, argument in zip(kernel.parameters, arguments, strict=True)
        )
    if kernel.name in OWN_BOUNDS:
        return OWN_BOUNDS[kernel.name](*arguments)
    results = kernel.formula(*arguments)
    if kernel is operator.forward:
        for place, _ in operator.state_places:
            if arguments[place] is not None:
                arguments[place][...] = arguments[place].stored()
        if operator.saves:
            return _stored(results[0]), results[1]
    if isinstance(results, tuple):
        return tuple(map(_stored, results))
    return _stored(results)


def _stored(result: Any) -> Any:
    """Indices and truth values are plain arrays."""
    if not isinstance(result, Bounded):
        return None if result is None else as_exact(np.array(result, order="C"))
    return result.value.copy() if result.value.dtype == bool else result.stored()


class _BoundsKernels(spec_ref.DeviceKernels[Any]):
    transfers_copy = True

    def __init__(self) -> None:
        for operator in OPERATORS.values():
            for kernel in operator.kernels:
                setattr(self, kernel.name, partial(run_kernel, operator, kernel))

    def from_host(self, values: np.ndarray, index: int) -> Any:
        return as_exact(values) if is_floating(values.dtype) else values.copy()

    def to_host(self, array: Any) -> np.ndarray:
        return array.nominal() if isinstance(array, Bounded) else array.copy()

    def copy_into(self, destination: Any, source: Any) -> None:
        destination[...] = source

    @ieee
    def cast(self, array: Any, dtype: np.dtype) -> Any:
        if not (isinstance(array, Bounded) and is_floating(dtype) and array.error.any()):
            return super().cast(array, dtype)
        converted = Bounded(array.value, array.error, dtype, array.near_tie)
        return converted.copy() if dtype.itemsize > array.dtype.itemsize else converted.stored()

    def add(self, left: Any, right: Any) -> Any:
        total = _arithmetic(np.add, left, right)
        if not isinstance(total, Bounded):
            return total
        return total.left_open(left.undefined() | right.undefined())

    def multiply(self, left: Any, right: Any) -> Any:
        return _as_product(_arithmetic(np.multiply, left, right), left, right)

    def sum(self, array: Any, axes: tuple[int, ...]) -> Any:
        total = _arithmetic(lambda terms: terms.sum(axes, keepdims=True), array)
        if not isinstance(total, Bounded):
            return total
        return total.left_open(array.overflows().any(axes, keepdims=True))

    @ieee
    def _sum_in_any_order(self, dy: Any, axes: tuple[int, ...]) -> Any:
        return bias_gradient(dy) if dy.size else self.sum(dy, axes)


@ieee
def _arithmetic(function: Callable[..., Any], *operands: Any) -> Any:
    result = function(*operands)
    return result.stored() if isinstance(result, Bounded) else np.asarray(result, operands[0].dtype)


@cache
def backend() -> spec_ref.Backend:
    spec_ref.register_device(DEVICE, _BoundsKernels)
    return replace(spec_ref.load_backend("reference"), device=DEVICE)


def due(tensor: spec_ref.Tensor) -> Any:
    """The `Bounded` of a tensor on this device, or its integers."""
    return tensor._values.array.copy()


def with_bounds(y: Bounded, x: spec_ref.Tensor, gradient: Callable[[Any], Bounded]) -> Any:
    """`y` as a result of `x`, for a composed layer whose bounds are worked out by hand."""
    values = x._values.on_same_device
    return record(Result("by_hand", values(y), lambda dy: [values(gradient(dy.array))]), x)
