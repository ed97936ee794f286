"""The reference computes in float64 and rounds once, at the end."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from spec_ref.kernels.floats import is_floating

P = ParamSpec("P")
R = TypeVar("R")


def wide(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, dtype=np.float64)


def ieee(function: Callable[P, R]) -> Callable[P, R]:
    """Silence NumPy's warnings: here NaN and Inf are specified results, not accidents."""

    @wraps(function)
    def quietly(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return quietly


def widened(
    least: Any, state: Sequence[str] = (), saves: bool = False
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Run a formula in the dtype `least` or a wider one, and round its results once.

    Args:
        state: the arguments that it updates in place.
        saves: it returns a pair, whose second item is left as it is.
    """

    def widen(value: Any) -> Any:
        if isinstance(value, np.ndarray) and is_floating(value.dtype):
            return value.astype(np.promote_types(value.dtype, least), copy=False)
        return value

    def decorate(formula: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(formula)

        @wraps(formula)
        @ieee
        def kernel(*arguments: Any, **named: Any) -> Any:
            narrow = signature.bind(*arguments, **named).arguments
            dtype = next(iter(narrow.values())).dtype
            operands = {name: widen(value) for name, value in narrow.items()}
            results = formula(**operands)
            for name in state:
                if narrow[name] is not operands[name]:
                    narrow[name][...] = operands[name]

            def rounded(result: Any) -> Any:
                if result is None:
                    return None
                # Indices and truth values keep their own dtype.
                result = np.asarray(result, order="C")
                is_rounded = is_floating(result.dtype) and is_floating(dtype)
                return result.astype(dtype, copy=False) if is_rounded else result

            if saves:
                return rounded(results[0]), results[1]
            return tuple(map(rounded, results)) if isinstance(results, tuple) else rounded(results)

        return kernel

    return decorate
