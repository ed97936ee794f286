"""Losses.

A `reduction` is ``"none"`` for the losses themselves, or their ``"sum"`` or ``"mean"``.
Weights have no gradient. A floating target has one, if it requires it.
"""

from __future__ import annotations

from typing import Any

from spec_ref.core.tensor import Tensor
from spec_ref.nn import arguments
from spec_ref.nn.functional import ctc, losses
from spec_ref.nn.module import Module

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CTCLoss",
    "CombinedMarginLoss",
    "CrossEntropyLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "MarginRankingLoss",
    "NLLLoss",
    "SmoothL1Loss",
    "TripletMarginLoss",
]


class _Loss(Module):
    _reductions: tuple[str, ...] = losses.REDUCTIONS

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = arguments.choice("reduction", reduction, self._reductions)


class _WeightedLoss(_Loss):
    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.register_buffer("weight", weight)


class CrossEntropyLoss(_WeightedLoss):
    r"""The negative logarithm of the probability that the softmax of the scores gives the target.

    .. math:: \ell = -\sum_c \text{weight}_c \, q_c \log \operatorname{softmax}(x)_c, \quad
        q_c = (1 - \epsilon)\,t_c + \epsilon / C

    where :math:`t` is the target's probabilities, or 1 at its class and 0 elsewhere.

    Args:
        weight: one for each class. It is a buffer.
        ignore_index: a target of this class has no loss and no gradient.
        reduction: ``"none"``, ``"sum"`` or ``"mean"``. A mean divides by the weights of the
            targets that are not ignored, or with probabilities by the number of losses.
        label_smoothing: :math:`\epsilon`, from 0 to 1.

    >>> import spec_ref as flow
    >>> flow.nn.CrossEntropyLoss()(flow.tensor([[0.0, 0.0]]), flow.tensor([1]))
    tensor(0.6931, dtype=oneflow.float32)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(weight, reduction)
        self.ignore_index = losses.checked_ignore_index(ignore_index)
        self.label_smoothing = losses.checked_smoothing(label_smoothing)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss.

        Args:
            input: scores ``(N, C, *rest)``, or ``(C,)``.
            target: int32 or int64 classes ``(N, *rest)``, or probabilities shaped like `input`.
        """
        settings = self.ignore_index, self.reduction, self.label_smoothing
        return losses.cross_entropy(input, target, self.weight, *settings)


class NLLLoss(_WeightedLoss):
    """``-weight[c] * input[c]`` for the target's class ``c``.

    Args:
        weight: one for each class. It is a buffer.
        ignore_index: a target of this class has no loss and no gradient.
        reduction: a mean divides by the weights of the targets that are not ignored.
    """

    def __init__(
        self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, reduction)
        self.ignore_index = losses.checked_ignore_index(ignore_index)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss.

        Args:
            input: logarithms of probabilities ``(N, C, *rest)``, or ``(C,)``.
            target: int32 or int64 classes ``(N, *rest)``.
        """
        return losses.nll_loss(input, target, self.weight, self.ignore_index, self.reduction)


class L1Loss(_Loss):
    """``abs(input - target)``. Where the two are equal, the gradient is 0."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The two broadcast."""
        return losses.l1_loss(input, target, self.reduction)


class MSELoss(_Loss):
    """``(input - target) ** 2``. The mean of no losses is 0, as in OneFlow."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The two broadcast."""
        return losses.mse_loss(input, target, self.reduction)


class SmoothL1Loss(_Loss):
    """With ``d = abs(input - target)``: ``d * d / (2 * beta)`` below `beta`, else ``d - beta / 2``.

    With a `beta` of 0 it is `L1Loss`.
    """

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction)
        self.beta = beta

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The two broadcast."""
        return losses.smooth_l1_loss(input, target, self.beta, self.reduction)


class BCELoss(_WeightedLoss):
    r"""The cross entropy of a probability :math:`x` with a target :math:`t`.

    .. math:: \ell = -\text{weight} \, (t \log x + (1 - t) \log (1 - x))

    Each logarithm is at least -100. `weight` is a buffer, and broadcasts to the input.
    """

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The two have one shape, and `input` is from 0 to 1."""
        return losses.binary_cross_entropy(input, target, self.weight, self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    r"""`BCELoss` of the sigmoid of a score :math:`x`, which may be of any size.

    .. math:: \ell = -\text{weight} \, (p \, t \log \sigma(x) + (1 - t) \log \sigma(-x))

    `weight` and :math:`p`, which is `pos_weight`, broadcast to the input. `weight` is a buffer. As
    in OneFlow `pos_weight` is not: it is in no state dict, and ``to`` does not move it.
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        super().__init__(weight, reduction)
        self.pos_weight = pos_weight

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The two have one shape."""
        settings = self.weight, self.pos_weight, self.reduction
        return losses.binary_cross_entropy_with_logits(input, target, *settings)


class KLDivLoss(_Loss):
    """``target * (log(target) - input)``, or 0 where the target is not positive.

    Args:
        reduction: it may also be ``"batchmean"``, which divides the sum by the length of axis 0.
        log_target: the target holds logarithms, as the input does.
    """

    _reductions = losses.KL_REDUCTIONS

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction)
        self.log_target = log_target

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """`input` holds logarithms of probabilities. The two broadcast."""
        return losses.kl_div(input, target, self.log_target, self.reduction)


class MarginRankingLoss(_Loss):
    """``max(margin - target * (input1 - input2), 0)``."""

    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.margin = margin

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        """The three broadcast. `target` is 1 where `input1` is to be the larger, and else -1."""
        return losses.margin_ranking_loss(input1, input2, target, self.margin, self.reduction)


class TripletMarginLoss(_Loss):
    """``max(d(anchor, positive) - d(anchor, negative) + margin, 0)``.

    ``d`` is `PairwiseDistance` with `p` and `eps`. With `swap`, ``d(positive, negative)`` stands
    for the second distance where it is less. As in OneFlow, `size_average` and `reduce` have no
    effect.
    """

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        size_average: Any = None,
        reduce: Any = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction)
        self.margin, self.p, self.eps, self.swap = margin, p, eps, swap

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """The three broadcast. Each vector along the last axis has one loss."""
        names = ("margin", "p", "eps", "swap", "reduction")
        settings = {name: getattr(self, name) for name in names}
        return losses.triplet_margin_loss(anchor, positive, negative, **settings)


class CTCLoss(_Loss):
    """The negative logarithm of the probability that a sequence of classes spells the target.

    A sequence spells what is left once its repeats are merged and its blanks dropped. As in
    OneFlow and PyTorch, the gradient has the further term ``exp(log_probs)``. That cancels in the
    `log_softmax` from which the input comes.

    Args:
        blank: the class that spells nothing.
        reduction: a mean first divides each loss by the length of its target, or by 1 if that is 0.
        zero_infinity: a target that cannot be spelt has a loss and a gradient of 0. Otherwise its
            loss is infinite, and its gradient has no meaning.

    >>> import spec_ref as flow
    >>> halves = flow.full((2, 1, 2), 0.5).log()
    >>> flow.nn.CTCLoss()(halves, flow.tensor([[1]]), [2], [1]).neg().exp()
    tensor(0.7500, dtype=oneflow.float32)
    """

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any
    ) -> Tensor:
        """The loss. The last three arguments are read on the host, and may be on any device.

        Args:
            log_probs: ``(T, N, C)``, or ``(T, C)`` for one sequence.
            targets: classes, as padded rows ``(N, S)`` or end to end in one vector.
            input_lengths, target_lengths: a tensor, tuple or list with one for each sequence.
        """
        settings = self.blank, self.reduction, self.zero_infinity
        return ctc.ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)


class CombinedMarginLoss(Module):
    """Puts a margin on each row's label, whose entry becomes ``cos(m1 * acos(x) + m2) - m3``.

    The result is scores, for a `CrossEntropyLoss` to take once they are scaled. `m1` is the margin
    of SphereFace, `m2` that of ArcFace, and `m3` that of CosFace.

    >>> import spec_ref as flow
    >>> flow.nn.CombinedMarginLoss(m3=0.25)(flow.tensor([[1.0, 0.5]]), flow.tensor([0])).tolist()
    [[0.75, 0.5]]
    """

    def __init__(self, m1: float = 1.0, m2: float = 0.0, m3: float = 0.0) -> None:
        super().__init__()
        self.m1, self.m2, self.m3 = m1, m2, m3

    def forward(self, x: Tensor, label: Tensor) -> Tensor:
        """`x` has cosines ``(N, C)``. A row whose label is not from 0 to ``C - 1`` is unchanged."""
        return losses.combined_margin(x, label, self.m1, self.m2, self.m3)
