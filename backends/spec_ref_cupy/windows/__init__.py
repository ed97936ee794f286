"""Pooling, padding, unfolding, convolution and the matrix product."""

from spec_ref import DeviceKernels


class WindowKernels(DeviceKernels):
    channels_last: tuple[str, ...] = ()
