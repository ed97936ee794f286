"""Faults of the losses and the distances."""

import numpy as np

from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("cross-entropy.worked")
class MeanCountsIgnored(OracleKernels):
    """A mean divides by the number of all targets, whatever their weights."""

    def cross_entropy(self, x, target, weight, ignored, smoothing, reduction):
        is_mean = reduction == "mean"
        loss = super().cross_entropy(
            x, target, weight, ignored, smoothing, "sum" if is_mean else reduction
        )
        return np.asarray(loss / x[:, 0].size, x.dtype) if is_mean else loss


@caught_by("cross-entropy.sweep-specials")
class SoftmaxOverflows(OracleKernels):
    """The scores are exponentiated before their maximum is taken off."""

    @np.errstate(all="ignore")
    def cross_entropy(self, x, *rest):
        return (
            super()
            .cross_entropy(np.log(np.exp(x.astype(np.promote_types(x.dtype, "f4")))), *rest)
            .astype(x.dtype)
        )


@caught_by("class-loss.class-out-of-range")
class ClassWraps(OracleKernels):
    """A class out of range wraps round."""

    def cross_entropy(self, x, target, *rest):
        return super().cross_entropy(x, target % x.shape[1], *rest)
