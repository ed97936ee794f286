"""Pooling, padding, unfolding, convolution and the matrix product."""

from spec_ref.kernels.host import HostMemory


class WindowKernels(HostMemory):
    channels_last: tuple[str, ...] = ()
