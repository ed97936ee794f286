"""Pooling, padding, unfolding, convolution and the matrix product."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.convolution import Window
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.host import HostMemory
from spec_ref_numba.windows import convolution as convolving
from spec_ref_numba.windows import matmul as multiplying
from spec_ref_numba.windows import padding, pooling
from spec_ref_numba.windows.widening import narrowed, widened


class WindowKernels(HostMemory):
    channels_last: tuple[str, ...] = (
        "max_pool",
        "max_pool_backward",
        "average_pool",
        "average_pool_backward",
    )

    max_pool = staticmethod(pooling.max_pool)
    max_pool_backward = staticmethod(pooling.max_pool_backward)
    average_pool = staticmethod(pooling.average_pool)
    average_pool_backward = staticmethod(pooling.average_pool_backward)
    pad = staticmethod(padding.pad)
    pad_backward = staticmethod(padding.pad_backward)
    unfold = staticmethod(convolving.unfold)
    fold = staticmethod(convolving.fold)
    convolution = staticmethod(convolving.convolution)
    transposed_convolution = staticmethod(convolving.transposed_convolution)

    def convolution_backward(
        self,
        dy: np.ndarray,
        x: np.ndarray,
        weight: np.ndarray,
        windows: tuple[Window, ...],
        groups: int,
        parameter_gradients: bool,
        input_gradient: bool = True,
    ) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
        dx = convolving.input_gradient(dy, x, weight, windows, groups) if input_gradient else None
        if not parameter_gradients:
            return dx, None, None
        dbias = self.sum(convolving.planes(dy), (0, 2)).reshape(-1)
        return dx, convolving.weight_gradient(dy, x, weight, windows, groups), dbias

    def matmul(
        self,
        x: np.ndarray,
        other: np.ndarray,
        bias: np.ndarray | None,
        transpose_x: bool,
        transpose_other: bool,
    ) -> np.ndarray:
        if x.itemsize > 2 or not is_floating(x.dtype):
            return multiplying.matmul(x, other, bias, transpose_x, transpose_other)
        operands = widened(x), widened(other), None if bias is None else widened(bias)
        return narrowed(multiplying.matmul(*operands, transpose_x, transpose_other), x.dtype)
