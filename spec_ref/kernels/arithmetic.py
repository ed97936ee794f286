"""Functions of two arrays, element by element, and reductions along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.operators import operator

COMPARISONS = ("equal", "not_equal", "less", "less_equal")


def _empty_binary(x: Any, other: Any, function: str) -> np.ndarray:
    shape = np.broadcast_shapes(x.shape, other.shape)
    return np.empty(shape, bool if function in COMPARISONS else x.dtype)


def _power(x: np.ndarray, other: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "i":
        return np.power(x, other)
    return np.where((other < 0) & (np.abs(x) != 1), 0, np.power(x, np.abs(other))).astype(x.dtype)


def _truncated_quotient(x: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (x - np.fmod(x, other)) // other if x.dtype.kind in "iu" else np.trunc(x / other)


@operator(sharding="elementwise", plumbing=True, empty=_empty_binary)
def binary(x: np.ndarray, other: np.ndarray, function: str) -> np.ndarray:
    """``y = function(x, other)``, for operands of one dtype that broadcast as in NumPy.

    Either may be 0-d. For floats only: "divide", and "xlogy", which is ``x * log(other)``, but 0
    where `x` is 0. For floats and integers: "floor_divide" and "trunc_divide", the quotient rounded
    down and towards 0; "fmod", the remainder with the sign of `x`; and "pow". An integer divided
    by 0 gives 0, and so does a negative power of an integer other than 1 and -1. For any dtype:
    "maximum" and "minimum", which give NaN if either operand is NaN; and "equal", "not_equal",
    "less" and "less_equal", whose `y` is bool.
    """
    if function == "xlogy":
        return np.where(x == 0, 0, x * np.log(other))
    if function == "pow":
        return _power(x, other)
    if function == "floor_divide":
        return x // other if x.dtype.kind in "iu" else np.floor(x / other)
    if function == "trunc_divide":
        return _truncated_quotient(x, other)
    return getattr(np, function)(x, other)


def _empty_select(x: Any, other: Any, condition: Any) -> np.ndarray:
    return np.empty(np.broadcast_shapes(x.shape, other.shape, condition.shape), x.dtype)


@operator(sharding="elementwise", plumbing=True, empty=_empty_select)
def select(x: np.ndarray, other: np.ndarray, condition: np.ndarray) -> np.ndarray:
    """`y` is `x` where the bool `condition` holds, and `other` elsewhere.

    `x` and `other` have one dtype, which may be any. All three broadcast as in NumPy, and may be
    0-d. The value that is not chosen has no effect, even if it is NaN or infinite.
    """
    return np.where(condition, x, other)


def _empty_reduce(x: Any, function: str, count: int) -> np.ndarray:
    dtype = np.int64 if function.startswith("arg") else x.dtype
    return np.empty((x.shape[0], count, x.shape[2]), dtype)


def _ranking(x: np.ndarray, descending: bool) -> np.ndarray:
    """Equal values keep their order, and NaN comes first."""
    numbers = np.where(x != x, np.zeros_like(x), x)
    if descending:
        numbers = ~numbers if x.dtype.kind in "biu" else -numbers
    return np.lexsort((numbers, x == x), axis=1)


@operator(plumbing=True, empty=_empty_reduce)
def reduce(x: np.ndarray, function: str, count: int) -> np.ndarray:
    """From `x`, ``(outer, length, inner)`` of any dtype, to `y`, ``(outer, count, inner)``.

    "max" and "min" have a `count` of 1, and give NaN for a line that has one. "argmax" and
    "argmin" give, as int64, the places of the `count` largest or smallest values of each line, the
    most extreme first. In both, NaN is more extreme than any number, and of equal values the
    earliest comes first. "cumsum" gives the running sums, so its `count` is `length`.
    """
    if function == "cumsum":
        return np.cumsum(x, 1, x.dtype)
    if count == 1:
        return getattr(np, function)(x, 1, keepdims=True)
    return _ranking(x, function == "argmax")[:, :count]
