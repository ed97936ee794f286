"""Softmax, cross-entropy, and the group and batch norms."""

from spec_ref import DeviceKernels


class RowKernels(DeviceKernels):
    channels_last: tuple[str, ...] = ()
