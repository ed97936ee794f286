from dataclasses import replace

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


class OwnMoments(OracleKernels):
    def instance_norm_forward(self, x, weight, bias, eps, running):
        y, saved = super().instance_norm_forward(x, weight, bias, eps, running)
        if weight is None and running is None:
            with np.errstate(all="ignore"):
                mean, variance = self.moments(x)
                y = ((x - mean[..., None]) / np.sqrt(variance[..., None] + eps)).astype(x.dtype)
        return y, saved


class Retouched(OracleKernels):
    def instance_norm_forward(self, x, *rest):
        y, saved = super().instance_norm_forward(x, *rest)
        self.retouch(y)
        return y, saved


@caught_by("norm.wide-statistics")
class HalfStatistics(OwnMoments):
    """Squares are taken in float16, and overflow."""

    def moments(self, x):
        return x.mean(-1), np.square(x - x.mean(-1, keepdims=True)).mean(-1)


@caught_by("norm.large-mean")
class OnePassVariance(OwnMoments):
    """The variance is the mean of squares less the squared mean, in float32."""

    def moments(self, x):
        x = x.astype(np.promote_types(x.dtype, np.float32))
        return x.mean(-1), np.square(x).mean(-1) - np.square(x.mean(-1))


@caught_by("norm.values")
class UnbiasedVariance(OwnMoments):
    """Planes of over 4,096 values use the unbiased variance."""

    def moments(self, x):
        return x.mean(-1, float), x.var(-1, float, ddof=x.shape[-1] > 4096)


@caught_by("norm.values")
class TailLeftOut(OwnMoments):
    """The statistics of a large plane leave out a tail of under four values."""

    def moments(self, x):
        x = x[..., : x.shape[-1] // 4 * 4] if x.shape[-1] > 4096 else x
        return x.mean(-1, float), x.var(-1, float)


@caught_by("norm.values")
class SlightlyLarge(Retouched):
    """float32 outputs are too large by 1 part in 10,000."""

    def retouch(self, y):
        y *= 1 + 1e-4 * (y.dtype == np.float32)


@caught_by("norm.values")
class GridLimit(Retouched):
    """Planes after the 65,535th are never written."""

    def retouch(self, y):
        y.reshape(-1, y.shape[-1])[65535:] = 0


@caught_by("norm.values")
class NarrowDoubles(Retouched):
    """float64 is computed in float32."""

    def retouch(self, y):
        y[...] = y.astype(np.float32)


@caught_by("norm.non-finite")
class NanToZero(Retouched):
    """NaN comes out as 0."""

    def retouch(self, y):
        y[np.isnan(y)] = 0


@caught_by("norm.values")
class DefaultEps(OracleKernels):
    """A positive eps is always taken as 1e-5."""

    def instance_norm_forward(self, x, weight, bias, eps, running):
        return super().instance_norm_forward(x, weight, bias, eps and 1e-5, running)


@caught_by("norm.affine")
class BiasLostInEval(nn.InstanceNorm2d):
    """Eval mode leaves out the bias."""

    def forward(self, x):
        y = super().forward(x)
        return y if self.training or self.bias is None else y - self.bias.reshape(-1, 1, 1)


@caught_by("norm.empty-batch")
class EmptyBatchFlattened(nn.InstanceNorm2d):
    """An empty batch gives shape (0,)."""

    def forward(self, x):
        return super().forward(x) if x.numel() else x.reshape(0)


@caught_by("norm.gradients")
class ConstantStatistics(OracleKernels):
    """The gradient of a large plane treats its statistics as constants."""

    def instance_norm_backward(self, dy, x, weight, saved, *rest):
        saved = saved._replace(frozen=saved.frozen or x.shape[-1] > 16384)
        return super().instance_norm_backward(dy, x, weight, saved, *rest)


@caught_by("norm.gradients")
class AveragedBiasGradient(OracleKernels):
    """The bias's gradient is averaged over the batch."""

    def instance_norm_backward(self, dy, *rest):
        dx, dweight, dbias = super().instance_norm_backward(dy, *rest)
        return dx, dweight, dbias / len(dy)


@caught_by("norm.interleaved-calls")
class SharedWorkspace(OracleKernels):
    """The backward pass uses the statistics of the latest call of that shape."""

    def __init__(self):
        self.latest = {}

    def instance_norm_forward(self, x, *rest):
        y, self.latest[x.shape] = super().instance_norm_forward(x, *rest)
        return y, None

    def instance_norm_backward(self, dy, x, weight, saved, *rest):
        return super().instance_norm_backward(dy, x, weight, self.latest[x.shape], *rest)


@caught_by("norm.running-update")
class MomentumReversed(OracleKernels):
    """The momentum weighs the old statistics, not the new."""

    def instance_norm_forward(self, x, weight, bias, eps, running):
        running = running and replace(running, momentum=1 - running.momentum)
        return super().instance_norm_forward(x, weight, bias, eps, running)


@caught_by("norm.running-eval")
class EvalUsesBatch(OracleKernels):
    """Eval mode ignores the running statistics."""

    def instance_norm_forward(self, x, weight, bias, eps, running):
        running = None if running and running.frozen else running
        return super().instance_norm_forward(x, weight, bias, eps, running)


@caught_by("norm.reset")
class ResetKeepsStatistics(nn.InstanceNorm2d):
    """reset_parameters leaves the running statistics."""

    def reset_parameters(self):
        self._fill(weight=1, bias=0)


@caught_by("norm-1d-3d.values")
class OverChannelsToo(nn.InstanceNorm1d):
    """InstanceNorm1d takes its statistics over all channels of a sample."""

    def forward(self, x):
        whole = nn.InstanceNorm1d(1, self.eps)(x.reshape(len(x), 1, -1)).reshape(x.shape)
        return whole * self.weight[:, None] + self.bias[:, None] if self.affine else whole


@caught_by("norm-1d-3d.values")
class EachDepthAlone(nn.InstanceNorm3d):
    """InstanceNorm3d normalises each depth on its own."""

    def forward(self, x):
        batch, channels, depth, *plane = x.shape
        slices = x.permute(0, 2, 1, 3, 4).reshape(batch * depth, channels, 1, *plane)
        y = super().forward(slices).reshape(batch, depth, channels, *plane)
        return y.permute(0, 2, 1, 3, 4)
