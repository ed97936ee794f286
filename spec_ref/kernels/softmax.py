"""Softmax and its logarithm. Any axis of a tensor is the middle one of a view with three."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.operators import operator


@operator()
def softmax(x: np.ndarray, log: bool) -> np.ndarray:
    """``y = exp(x) / sum(exp(x))`` along the middle axis of `x`, which is (outer, length, inner).

    With `log`, `y` is the logarithm of that. No finite `x` may overflow, and no logarithm may
    become -inf because its exponential underflows. An element of -inf gives 0, or with `log` -inf.
    A row of nothing but -inf gives NaN. So does an element of NaN or +inf, and the rest of its row
    may then be anything. If `inner` is 1, sum in pairs or in blocks. Otherwise one running sum will
    do.
    """
    shifted = x - x.max(1, keepdims=True)
    powers = np.exp(shifted)
    total = row_sums(powers)
    return shifted - np.log(total) if log else powers / total


@softmax.gradient()
def softmax_backward(dy: np.ndarray, y: np.ndarray, log: bool) -> np.ndarray:
    """``dx = y * (dy - sum(dy * y))``, or with `log` ``dx = dy - exp(y) * sum(dy)``.

    All three are (outer, length, inner), and the sums are along the middle axis.
    """
    return dy - np.exp(y) * row_sums(dy) if log else y * (dy - row_sums(dy * y))


def row_sums(terms: np.ndarray) -> np.ndarray:
    # NumPy adds in pairs only along the axis that is last in memory.
    return terms.transpose(0, 2, 1).copy().sum(2)[:, None]
