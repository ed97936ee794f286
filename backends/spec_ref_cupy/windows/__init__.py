"""Pooling, padding, unfolding, convolution and the matrix product."""

from typing import Any

from spec_ref import DeviceKernels
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.current_device import as_kernel, run
from spec_ref_cupy.windows import convolving, padding, pooling, products, unfolding


class WindowKernels(DeviceKernels):
    channels_last: tuple[str, ...] = (
        "max_pool",
        "max_pool_backward",
        "average_pool",
        "average_pool_backward",
    )

    max_pool = as_kernel(pooling.maxima)
    max_pool_backward = as_kernel(pooling.maxima_backward)
    average_pool = as_kernel(pooling.averages)
    average_pool_backward = as_kernel(pooling.averages_backward)
    pad = as_kernel(padding.forward)
    pad_backward = as_kernel(padding.backward)
    unfold = as_kernel(unfolding.unfold)
    fold = as_kernel(unfolding.fold)
    matmul = as_kernel(products.matmul)
    convolution = as_kernel(convolving.forward)
    transposed_convolution = as_kernel(convolving.transposed)

    def convolution_backward(self, dy: Array, *rest: Any, input_gradient: bool = True) -> Any:
        return run(convolving.backward, dy, *rest, input_gradient)
