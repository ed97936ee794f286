"""Softmax, cross-entropy, and the group and batch norms."""

from spec_ref import DeviceKernels
from spec_ref_cupy.current_device import as_kernel
from spec_ref_cupy.rows import cross_entropy as losses
from spec_ref_cupy.rows import norms
from spec_ref_cupy.rows import softmax as softmaxes


class RowKernels(DeviceKernels):
    channels_last: tuple[str, ...] = (
        "batch_norm",
        "batch_norm_backward",
        "group_norm",
        "group_norm_backward",
    )

    softmax = as_kernel(softmaxes.forward)
    softmax_backward = as_kernel(softmaxes.backward)
    cross_entropy = as_kernel(losses.forward)
    cross_entropy_backward = as_kernel(losses.backward)
    batch_norm = as_kernel(norms.batch_norm)
    batch_norm_backward = as_kernel(norms.batch_norm_backward)
    group_norm = as_kernel(norms.group_norm)
    group_norm_backward = as_kernel(norms.group_norm_backward)
