"""Plumbing on each element. Integers, and the functions that networks rarely use, go to NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # Its submodules load on first use.

from spec_ref.kernels.protocol import UnsupportedOperator
from spec_ref.kernels.rounding import ieee
from spec_ref_numba import copying, elementary, lanes
from spec_ref_numba.elementwise.mapping import CONTIGUOUS, mapped, mapped_to, update
from spec_ref_numba.loops import Formula
from spec_ref_numba.templates import BOOL, FLOAT32, FLOAT64, FLOATS, working

# With three axes, the strides of channels-last are more often those of a transposed sequence.
IMAGE_AXES = 4
SMALLEST_COMPILED = 2**12
SMALLEST_SHARED_FILL = 2**20
# No floating dtype overflows below this, so NumPy has nothing to warn of.
SAFE = 60_000


def _formulas(functions: dict[str, Callable[..., Any]], cost: int = 1) -> dict[str, Formula]:
    # The lambda makes this file the formula's source, whose changes renew the cache.
    return {
        name: Formula(name, lambda *given, function=function: function(*given), cost=cost)
        for name, function in functions.items()
    }


ADD, MULTIPLY = Formula("add", lambda x, y: x + y), Formula("multiply", lambda x, y: x * y)
COPY, FILL = Formula("copy", lambda x: x), Formula("fill", lambda like, value: value)
SELECT = Formula("select", lambda x, other, condition: lanes.where(condition > 0, x, other))
UNARY = _formulas(
    {
        "sqrt": lanes.sqrt,
        "rsqrt": lambda x: 1 / lanes.sqrt(x),
        "abs": abs,
        "sign": lanes.sign,
        "floor": lambda x: x.applied("floor"),
        "ceil": lambda x: x.applied("ceil"),
        "round": lambda x: x.applied("rint"),
    }
) | _formulas(
    {name: getattr(elementary, name) for name in ("exp", "expm1", "log", "log1p", "log2", "erf")}, 3
)
RARE_UNARY: dict[str, Callable[..., Any]] = {
    "sin": np.sin,
    "cos": np.cos,
    "acos": np.arccos,
    "erfinv": lambda x: scipy.special.erfinv(x),
}
BINARY = _formulas({"divide": operator.truediv, "maximum": lanes.maximum, "minimum": lanes.minimum})
COMPARISONS = _formulas(
    {
        "equal": lanes.Lanes.equals,
        "not_equal": lambda x, other: ~x.equals(other),
        "less": operator.lt,
        "less_equal": operator.le,
    }
)
POWERS = {
    0.0: Formula("zeroth_power", lambda x: x.like(1)),
    1.0: COPY,
    2.0: Formula("square", lambda x: x * x),
    3.0: Formula("cube", lambda x: x * x * x),
    -1.0: Formula("reciprocal", lambda x: 1 / x),
}
RARE_BINARY: dict[str, Callable[..., Any]] = {
    "xlogy": lambda x, other: np.where(x == 0, 0, x * np.log(other)),
    "floor_divide": lambda x, other: np.floor(x / other),
    "trunc_divide": lambda x, other: np.trunc(x / other),
    "fmod": np.fmod,
    "pow": np.power,
}


def _integer_power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """Only 1 and -1 have negative powers that are not 0, and the parity decides those."""
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return power * ((exponent >= 0) | (np.abs(base) == 1))


ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "pow": _integer_power,
    "trunc_divide": lambda x, other: np.floor_divide(x - np.fmod(x, other), other),
}


@ieee
def _by_numpy(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    return np.asarray(function(*operands), order="C")


def _widened_by_numpy(function: Callable[..., Any], *operands: np.ndarray) -> np.ndarray:
    dtype = operands[0].dtype
    wide = (each if dtype.itemsize > 2 else cast(each, working(dtype)) for each in operands)
    result = _by_numpy(function, *wide)
    return result if result.dtype == dtype else cast(result, dtype)


def add(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.dtype in FLOATS:
        return mapped(ADD, (left, right), (), IMAGE_AXES)
    return _by_numpy(np.add, left, right)


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    if left.dtype in FLOATS:
        return mapped(MULTIPLY, (left, right), (), IMAGE_AXES)
    return _by_numpy(np.multiply, left, right)


def cast(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    source = array.dtype
    if source == dtype:
        return copying.dense(array)
    # The kernel would round twice from float64 to 16 bits.
    is_exact = source != FLOAT64 or dtype == FLOAT32
    is_loaded = source in FLOATS or source == BOOL or source == np.uint8
    if array.size >= SMALLEST_COMPILED and dtype in FLOATS and is_loaded and is_exact:
        return mapped_to((dtype,), COPY, (array,), (), CONTIGUOUS)[0]
    return _by_numpy(lambda values: values.astype(dtype, order="C"), array)


def fill(array: np.ndarray, value: float) -> None:
    is_float = array.dtype in FLOATS
    if is_float and type(value) in (int, float) and -SAFE < value < SAFE:
        if array.nbytes < SMALLEST_SHARED_FILL or not array.flags.carray:
            array[...] = value
        else:
            update(FILL, (array,), (array,), (float(array.dtype.type(value)),))
    else:
        array[...] = _by_numpy(lambda: np.full((), value, array.dtype))


def unary(x: np.ndarray, function: str) -> np.ndarray:
    if function in UNARY:
        return mapped(UNARY[function], (x,))
    if function not in RARE_UNARY:
        raise UnsupportedOperator(f"the Numba backend has no function {function!r}")
    return _widened_by_numpy(RARE_UNARY[function], x)


def binary(x: np.ndarray, other: np.ndarray, function: str) -> np.ndarray:
    if x.dtype not in FLOATS:
        return _by_numpy(ON_INTEGERS.get(function) or getattr(np, function), x, other)
    if function in COMPARISONS:
        return mapped_to((BOOL,), COMPARISONS[function], (x, other))[0]
    if function in BINARY:
        return mapped(BINARY[function], (x, other))
    if function == "pow" and other.ndim == 0 and (power := POWERS.get(float(other))):
        return mapped(power, (x,))
    return _widened_by_numpy(RARE_BINARY[function], x, other)


def select(x: np.ndarray, other: np.ndarray, condition: np.ndarray) -> np.ndarray:
    if x.dtype in FLOATS:
        return mapped(SELECT, (x, other, condition))
    return _by_numpy(np.where, condition, x, other)
