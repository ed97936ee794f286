"""Softmax, cross-entropy, and the group and batch norms."""

from spec_ref.kernels.host import HostMemory
from spec_ref_numba.rows import batch_norm, cross_entropy, group_norm, softmax


class RowKernels(HostMemory):
    channels_last: tuple[str, ...] = (
        *("batch_norm", "batch_norm_backward"),
        *("group_norm", "group_norm_backward"),
    )

    # Each backward kernel comes first, since the forward one hides its module's name.
    batch_norm_backward = staticmethod(batch_norm.backward)
    batch_norm = staticmethod(batch_norm.forward)
    group_norm_backward = staticmethod(group_norm.backward)
    group_norm = staticmethod(group_norm.forward)
    softmax_backward = staticmethod(softmax.backward)
    softmax = staticmethod(softmax.forward)
    cross_entropy_backward = staticmethod(cross_entropy.backward)
    cross_entropy = staticmethod(cross_entropy.forward)
