"""Faults of the batch, group, layer and RMS norms."""

import numpy as np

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
