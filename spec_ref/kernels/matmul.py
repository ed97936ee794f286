"""The matrix product. Its gradients are matrix products too."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.operators import operator


def _empty_product(
    x: Any, other: Any, bias: Any, transpose_x: bool, transpose_other: bool
) -> np.ndarray:
    rows, columns = x.shape[2 if transpose_x else 1], other.shape[1 if transpose_other else 2]
    return np.zeros((x.shape[0], rows, columns), x.dtype)


@operator(plumbing=True, empty=_empty_product)
def matmul(
    x: np.ndarray,
    other: np.ndarray,
    bias: np.ndarray | None,
    transpose_x: bool,
    transpose_other: bool,
) -> np.ndarray:
    """``y[b] = x[b] @ other[b] + bias``, of shape ``(B, M, N)``.

    `x` is ``(B, M, K)``, or ``(B, K, M)`` with `transpose_x`. `other` is ``(B, K, N)``, or
    ``(B, N, K)`` with `transpose_other`. `bias` is ``(N,)`` or None. All have one dtype, floating
    or integer. The terms may be added in any order, but 16-bit floats are summed in float32.
    """
    left = np.swapaxes(x, 1, 2) if transpose_x else x
    right = np.swapaxes(other, 1, 2) if transpose_other else other
    return left @ right if bias is None else left @ right + bias
