"""Softmax, cross-entropy, and the group and batch norms."""

from spec_ref.kernels.host import HostMemory


class RowKernels(HostMemory):
    channels_last: tuple[str, ...] = ()
