"""BatchNorm2d."""

from __future__ import annotations

from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.kernels.batch_norm import batch_norm
from spec_ref.nn import arguments
from spec_ref.nn.norm_base import _NormBase, planes

__all__ = ["BatchNorm2d"]


class BatchNorm2d(_NormBase):
    r"""Normalises each channel of an ``(N, C, H, W)`` tensor over the whole batch.

    .. math:: y = \frac{x - \mu}{\sqrt{v + \epsilon}} \cdot \text{weight}_c + \text{bias}_c

    where :math:`\mu` and :math:`v` are the channel's mean and biased variance.

    Args:
        num_features: ``C``.
        eps: added to the variance.
        momentum: the weight of the new batch in the running statistics. With None they are the
            mean over all batches so far.
        affine: whether to learn ``weight`` and ``bias``.
        track_running_stats: whether training keeps ``running_mean`` and the unbiased
            ``running_var``, which eval mode then uses for :math:`\mu` and :math:`v`.

    >>> import spec_ref as flow
    >>> flow.nn.BatchNorm2d(1, eps=0, affine=False)(flow.tensor([[[[1.0]]], [[[3.0]]]])).tolist()
    [[[[-1.0]]], [[[1.0]]]]
    """

    _rank = 4

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`. The result has the widest dtype among `x` and the parameters."""
        self._check_input_dim(require_tensor(x, "x"))
        state, eps = self._checked_state(x), arguments.real("eps", self.eps)
        tracks = state[-1] is not None
        uses_batch, updates = bool(self.training or not tracks), bool(self.training and tracks)
        if uses_batch and x.numel() == x.shape[1] > 0:
            raise ValueError(f"a batch needs more than one value in each channel: {tuple(x.shape)}")
        momentum = self._momentum() if updates else 0.0
        y = apply(batch_norm, x, *state, momentum, eps, uses_batch, fold=planes, updates=updates)
        if updates:
            self.num_batches_tracked.add_(1)
        return y

    def _momentum(self) -> float:
        if self.momentum is None:
            return 1 / (int(self.num_batches_tracked) + 1)
        return arguments.real("momentum", self.momentum)
