"""The plain mathematical functions of each element. Other operations compose their gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy  # Its submodules load on first use.

from spec_ref.kernels.operators import operator

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "abs": np.abs,
    "sign": lambda x: np.sign(np.where(np.isnan(x), 0, x)),
    "sin": np.sin,
    "cos": np.cos,
    "erf": lambda x: scipy.special.erf(x),
    "erfinv": lambda x: scipy.special.erfinv(x),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "acos": np.arccos,
}


@operator(sharding="elementwise", plumbing=True)
def unary(x: np.ndarray, function: str) -> np.ndarray:
    """`function` of each element of a floating `x`, which has any shape, 0-d too.

    `function` is ``exp``, ``expm1``, ``log``, ``log1p``, ``log2``, ``sqrt``, ``rsqrt``, ``abs``,
    ``sign``, ``sin``, ``cos``, ``acos``, ``erf``, ``erfinv``, ``floor``, ``ceil`` or ``round``.
    Outside its domain the result is NaN, and at a pole an infinity. ``round`` takes a tie to the
    even integer. NaN stays NaN, but its ``sign`` is 0. For a function that it lacks, a kernel
    raises `UnsupportedOperator`, or in C returns ``OFC_UNSUPPORTED``.
    """
    return FUNCTIONS[function](x)
