"""Faults of the batch, group, layer and RMS norms."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("batch-norm.worked")
class BiasedRunningVariance(OracleKernels):
    """The running variance is the biased one."""

    def batch_norm(self, x, weight, bias, mean, variance, momentum, eps, training):
        results = super().batch_norm(x, weight, bias, mean, variance, momentum, eps, training)
        if training and variance is not None:
            variance -= momentum * x.var((0, 2)) / (x[:, 0].size - 1)
        return results


@caught_by("batch-norm.worked")
class OnePassBatchVariance(OracleKernels):
    """The variance is the mean of squares less the squared mean, in float32."""

    def batch_norm(self, x, weight, bias, *rest):
        y, saved = super().batch_norm(x, weight, bias, *rest)
        if x.dtype == np.float32 and rest[-1]:
            mean = x.mean((0, 2), keepdims=True)
            variance = np.square(x).mean((0, 2), keepdims=True) - np.square(mean)
            y = (x - mean) / np.sqrt(variance + np.float32(rest[-2])) * weight[:, None] + bias[
                :, None
            ]
        return y, saved


def one_pass(x, groups, eps):
    rows = x.reshape(len(x) * groups, -1)
    mean = rows.mean(1, keepdims=True)
    variance = np.square(rows).mean(1, keepdims=True) - np.square(mean)
    return ((rows - mean) / np.sqrt(variance + np.float32(eps))).reshape(x.shape)


@caught_by("normalization.large-mean")
class OnePassOnLongRows(OracleKernels):
    """Past 1,024 values, a row's variance is the mean of squares less the squared mean."""

    @np.errstate(all="ignore")
    def group_norm(self, x, weight, bias, groups, eps, centred):
        y, saved = super().group_norm(x, weight, bias, groups, eps, centred)
        if x[0].size > 1024 * groups:
            y = one_pass(x, groups, eps)
            y = y if weight is None else y * weight[:, None] + bias[:, None]
        return y, saved


@caught_by("layer-norm.sweep-options")
class UnbiasedRowVariance(OracleKernels):
    """A row's variance is the unbiased one."""

    def group_norm(self, x, weight, bias, groups, eps, centred):
        share = 1 - groups / x[0].size
        gain = np.full(x.shape[1], share**0.5, x.dtype) * (1 if weight is None else weight)
        return super().group_norm(x, gain, bias, groups, eps * share, centred)


@caught_by("group-norm.sweep-sizes")
class RoomFor32Groups(OracleKernels):
    """It takes more than 32 groups for one."""

    def group_norm(self, x, weight, bias, groups, *rest):
        return super().group_norm(x, weight, bias, groups if groups <= 32 else 1, *rest)


@caught_by("group-norm.worked")
class InterleavedGroups(OracleKernels):
    """A group has every num_groups-th channel, not adjacent ones."""

    def group_norm(self, x, weight, bias, groups, *rest):
        order = np.arange(x.shape[1]).reshape(-1, groups).T.ravel()
        y, saved = super().group_norm(x[:, order], weight[order], bias[order], groups, *rest)
        return np.ascontiguousarray(y[:, np.argsort(order)]), saved


@caught_by("rms-norm.worked-backward")
class RmsGradientCentred(OracleKernels):
    """The RMS norm's gradient has the layer norm's term for the mean."""

    def group_norm_backward(self, dy, x, weight, saved, groups, centred, wanted):
        return super().group_norm_backward(dy, x, weight, saved, groups, True, wanted)


@caught_by("rms-norm.worked")
class SquaresInHalf(OracleKernels):
    """The squares are taken in the input's own dtype, and overflow in float16."""

    @np.errstate(all="ignore")
    def group_norm(self, x, *rest):
        y, saved = super().group_norm(x, *rest)
        return y * np.isfinite(x * x), saved


@caught_by("layer-norm.sweep-options-backward")
class WeightAfterProjection(OracleKernels):
    """The weight multiplies dx last, as it may in a batch norm but not within a row."""

    def group_norm_backward(self, dy, x, weight, *rest):
        dx, *others = super().group_norm_backward(dy, x, None, *rest)
        return (dx if weight is None else dx * weight[:, None]), *others


@caught_by("normalization.one-parameter")
class WeightNeedsBias(OracleKernels):
    """A weight without a bias is ignored."""

    def group_norm(self, x, weight, bias, *rest):
        return super().group_norm(x, None if bias is None else weight, bias, *rest)


@caught_by("fused-batch-norm-2d.worked")
class AddsAfterRelu(nn.FusedBatchNorm2d):
    """The addend is added after the ReLU."""

    def forward(self, x, addend=None):
        return super().forward(x) + (0 if addend is None else addend)


@caught_by("normalization.reset-running-stats")
class CountSurvivesReset(nn.BatchNorm3d):
    """reset_running_stats keeps the count of batches."""

    def reset_running_stats(self):
        self._fill(running_mean=0, running_var=1)
