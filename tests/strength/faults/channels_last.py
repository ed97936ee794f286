"""Faults of kernels that take channels-last strides."""

import numpy as np

from spec_ref.backend import KERNELS
from spec_ref.kernels.arrays import to_channels_last_order
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


class Declared(OracleKernels):
    channels_last = KERNELS


@caught_by("*-norm.sweep-channels-last-*-fast-paths-*")
class StridesIgnored(Declared):
    """The norm declares channels-last, and reads the memory as if it were contiguous."""

    def instance_norm_forward(self, x, *others):
        memory = x if x.flags.c_contiguous else to_channels_last_order(x)
        return super().instance_norm_forward(memory.reshape(x.shape), *others)


@caught_by("*-resample.sweep-channels-last-*-channels-*")
class LastLanesDropped(Declared):
    """Past 32 channels, channels-last resampling leaves out those beyond a multiple of 8."""

    def resample_forward(self, x, axes):
        y = super().resample_forward(x, axes)
        if not x.flags.c_contiguous and x.shape[1] > 32:
            y[:, x.shape[1] // 8 * 8 :] = 0
        return y


@caught_by("*-norm.sweep-channels-last-backward-*-lengths-*")
class OneTileOfPixels(Declared):
    """The channels-last norm takes its bias's gradient from the first 4,096 pixels."""

    def instance_norm_backward(self, dy, *others):
        dx, dweight, dbias = super().instance_norm_backward(dy, *others)
        if not dy.flags.c_contiguous:
            dbias = dy[..., :4096].sum((0, 2), np.float64).astype(dy.dtype)
        return dx, dweight, dbias


@caught_by("*-norm.sweep-channels-last-*-large-mean-*")
class OnePassAcrossChannels(Declared):
    """The channels-last norm takes its variance from the mean of squares, in float32."""

    def instance_norm_forward(self, x, weight, bias, eps, running):
        y, saved = super().instance_norm_forward(x, weight, bias, eps, running)
        if x.flags.c_contiguous or saved.frozen or x.dtype != np.float32:
            return y, saved
        dense = np.ascontiguousarray(x)
        mean = dense.mean(-1, keepdims=True)
        y = (dense - mean) / np.sqrt(np.abs((dense**2).mean(-1, keepdims=True) - mean**2) + eps)
        return (y if weight is None else y * weight[:, None] + bias[:, None]), saved
