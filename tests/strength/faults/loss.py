"""Faults of the losses and the distances."""

import numpy as np

from spec_ref import nn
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


@caught_by("bce-with-logits-loss.worked")
class SigmoidSaturates(OracleKernels):
    """The loss of scores is that of their sigmoid, whose logarithms stop at -100."""

    @np.errstate(all="ignore")
    def elementwise_loss(self, x, target, weight, pos_weight, kind, *rest):
        if kind == "bce_with_logits" and pos_weight is None:
            x, kind = 1 / (1 + np.exp(-x)), "bce"
        return super().elementwise_loss(x, target, weight, pos_weight, kind, *rest)


@caught_by("bce-with-logits-loss.sweep-options-backward")
class PosWeightWithoutGradient(OracleKernels):
    """The backward kernel ignores pos_weight."""

    def elementwise_loss_backward(self, dy, x, target, weight, pos_weight, *rest):
        return super().elementwise_loss_backward(dy, x, target, weight, None, *rest)


@caught_by("bce-loss.worked")
class ProbabilityClamped(OracleKernels):
    """The probability is kept 1e-7 from 0 and from 1, in place of a limit on its logarithm."""

    def elementwise_loss(self, x, target, weight, pos_weight, kind, *rest):
        x = np.clip(x, 1e-7, 1 - 1e-7).astype(x.dtype) if kind == "bce" else x
        return super().elementwise_loss(x, target, weight, pos_weight, kind, *rest)


@caught_by("bce-loss.worked-backward")
class OtherLeastVariance(OracleKernels):
    """At a probability of 0 or 1 the slope is divided by 1e-7, not by 1e-12."""

    def elementwise_loss_backward(self, dy, x, *rest):
        dx, dtarget = super().elementwise_loss_backward(dy, x, *rest)
        if rest[3] == "bce":
            dx[(x == 0) | (x == 1)] *= 1e-5
        return dx, dtarget


@caught_by("l1-loss.worked-backward")
class SlopeOnTarget(OracleKernels):
    """Where the input equals its target, the slope of the absolute value is 1."""

    def elementwise_loss_backward(self, dy, x, target, *rest):
        x = x + (x == target).astype(x.dtype) if rest[2] == "l1" else x
        return super().elementwise_loss_backward(dy, x, target, *rest)


@caught_by("smooth-l1-loss.sweep-options")
class HuberLoss(OracleKernels):
    """It is the Huber loss, which is beta times as large."""

    def elementwise_loss(self, x, target, weight, pos_weight, kind, beta, reduction):
        y = super().elementwise_loss(x, target, weight, pos_weight, kind, beta, reduction)
        return np.asarray(y * (beta or 1), y.dtype)


@caught_by("loss.half-mean")
class SumStoredBeforeMean(OracleKernels):
    """The sum is rounded to the input's dtype before it is divided."""

    @np.errstate(all="ignore")
    def elementwise_loss(self, x, *rest):
        if rest[-1] != "mean":
            return super().elementwise_loss(x, *rest)
        total = super().elementwise_loss(x, *rest[:-1], "sum")
        return np.asarray(float(total) / x.size, x.dtype)


@caught_by("kl-div-loss.no-mass")
class LogarithmOfZero(OracleKernels):
    """A target of 0 has the loss 0 * log(0), which is NaN."""

    def elementwise_loss(self, x, target, weight, pos_weight, kind, *rest):
        y = super().elementwise_loss(x, target, weight, pos_weight, kind, *rest)
        return np.asarray(y * np.nan) if kind == "kl_div" and (target == 0).any() else y


@caught_by("nll-loss.worked")
class MeanOverTargets(nn.NLLLoss):
    """A mean divides by the number of targets, whatever their weights."""

    def forward(self, input, target):
        losses = nn.functional.nll_loss(input, target, self.weight, self.ignore_index, "none")
        return losses.mean() if self.reduction == "mean" else super().forward(input, target)


@caught_by("cosine-similarity.worked")
class EpsOnEachNorm(nn.CosineSimilarity):
    """eps bounds each norm, and not their product."""

    def forward(self, x1, x2):
        first, second = (nn.functional.normalize(x, 2, self.dim, self.eps) for x in (x1, x2))
        return (first * second).sum(self.dim)


@caught_by("pairwise-distance.worked-backward")
class RootOfZero(nn.PairwiseDistance):
    """A distance of 0 has the gradient of a square root there, which gives NaN."""

    def forward(self, x1, x2):
        if self.p != 2:
            return super().forward(x1, x2)
        return (x1 - x2 + self.eps).square().sum(-1, self.keepdim).sqrt()


@caught_by("triplet-margin-loss.sweep-options")
class NeverSwapped(nn.TripletMarginLoss):
    """swap is ignored."""

    def forward(self, anchor, positive, negative):
        self.swap = False
        return super().forward(anchor, positive, negative)


@caught_by("ctc-loss.worked")
class MeanOverBatchOnly(nn.CTCLoss):
    """A mean does not divide by the targets' lengths."""

    def forward(self, *operands):
        losses = nn.functional.ctc_loss(*operands, self.blank, "none", self.zero_infinity)
        return losses.mean() if self.reduction == "mean" else super().forward(*operands)


@caught_by("ctc-loss.sweep-options")
class InputLengthsIgnored(nn.CTCLoss):
    """Every sequence is taken to have all the steps."""

    def forward(self, log_probs, targets, input_lengths, target_lengths):
        whole = [len(log_probs)] * len(input_lengths)
        return super().forward(log_probs, targets, whole, target_lengths)


@caught_by("ctc-loss.worked-backward")
class PlainDerivative(nn.CTCLoss):
    """The gradient lacks the term exp(log_probs)."""

    def forward(self, log_probs, *integers):
        total = log_probs.exp().sum()
        return super().forward(log_probs, *integers) - (total - total.detach())


@caught_by("combined-margin-loss.worked")
class AngleShiftedFirst(nn.CombinedMarginLoss):
    """It adds m2 to the angle before it multiplies by m1."""

    def forward(self, x, label):
        return nn.CombinedMarginLoss(self.m1, self.m1 * self.m2, self.m3)(x, label)


@caught_by("combined-margin-loss.worked")
class LabelClamped(nn.CombinedMarginLoss):
    """A label that is out of range names the nearest class."""

    def forward(self, x, label):
        return super().forward(x, label.clamp(0, x.shape[1] - 1))
