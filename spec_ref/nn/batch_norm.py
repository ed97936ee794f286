"""BatchNorm and FusedBatchNorm in 1d to 3d, and SyncBatchNorm."""

from __future__ import annotations

from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.nn import functional
from spec_ref.nn.functional.norms import over_batch
from spec_ref.nn.module import Module
from spec_ref.nn.norm_base import STATE, _NormBase

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "FusedBatchNorm1d",
    "FusedBatchNorm2d",
    "FusedBatchNorm3d",
    "SyncBatchNorm",
]


class _OverBatch(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)

    def _normalized(self, x: Tensor, joins_ranks: bool = False) -> Tensor:
        self._check_input_dim(require_tensor(x, "x"))
        mean, variance = self._slot("running_mean"), self._slot("running_var")
        if self.training and not self.track_running_stats:
            mean = variance = None
        updates = self.training and mean is not None
        counter = self._slot("num_batches_tracked") if updates else None
        momentum = self.momentum if updates else 0.0
        if momentum is None:
            if counter is None:
                raise TypeError(f"{self._get_name()} counts no batches, so it needs a momentum")
            momentum = 1 / (int(counter) + 1)
        weight, bias = self._slot("weight"), self._slot("bias")
        uses_batch = self.training or mean is None
        y = over_batch(x, mean, variance, weight, bias, uses_batch, momentum, self.eps, joins_ranks)
        if counter is not None:
            counter.add_(1)
        return y


class _BatchNorm(_OverBatch):
    """The base of BatchNorm1d to BatchNorm3d, and of SyncBatchNorm."""

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`. The result has the widest dtype among `x` and the parameters."""
        return self._normalized(x)


class BatchNorm1d(_BatchNorm):
    """As `BatchNorm2d`, for ``(N, C)`` or ``(N, C, L)``."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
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

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """As `BatchNorm2d`, for ``(N, C, D, H, W)``."""

    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """As `BatchNorm2d`, for ``(N, C, ...)``, but in training the inputs of all ranks are one batch.

    Every rank makes each call and each backward pass. Their batches may differ in size, and may be
    empty. A rank's ``weight`` and ``bias`` get the gradient of its own samples, which
    `parallel.DistributedDataParallel` then averages. In eval mode the ranks exchange nothing.
    """

    def _check_input_dim(self, input: Tensor) -> None:
        """Raise ValueError unless `input` has a batch axis and at least one channel."""
        if input.ndim < 2:
            raise ValueError(f"expected at least 2D input (got {input.ndim}D input)")
        if input.shape[1] == 0:
            raise ValueError(f"the input has no channels: {tuple(input.shape)}")

    def forward(self, input: Tensor) -> Tensor:
        """Normalise this rank's part of the batch."""
        return self._normalized(input, joins_ranks=self.training)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module) -> Module:
        """Put a SyncBatchNorm in the place of each batch norm in `module`, which may be one itself.

        It takes over the settings, the mode, and the very parameters and buffers.
        """
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            converted = SyncBatchNorm(module.num_features, *settings)
            for name in (*STATE, "num_batches_tracked", "training"):
                setattr(converted, name, getattr(module, name))
        for name, child in list(module._modules.items()):
            if child is not None:
                converted.add_module(name, cls.convert_sync_batchnorm(child))
        return converted


class _FusedBatchNorm(_OverBatch):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.register_buffer("num_batches_tracked", None)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        """Normalise `x`, add `addend`, which has its shape, and apply ReLU."""
        if addend is None:
            return functional.relu(self._normalized(x))
        # Checked first, so that a refusal leaves the running statistics alone.
        require_together(x=require_tensor(x, "x"), addend=require_tensor(addend, "addend"))
        if addend.shape != x.shape:
            raise RuntimeError(f"x has shape {tuple(x.shape)} but addend {tuple(addend.shape)}")
        # As in OneFlow's kernels, the norm is rounded to its dtype before the addition.
        return functional.relu(self._normalized(x) + addend)

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"num_features={super().extra_repr()}"


class FusedBatchNorm1d(_FusedBatchNorm):
    """As `FusedBatchNorm2d`, for ``(N, C)`` or ``(N, C, L)``."""

    _ranks = (2, 3)


class FusedBatchNorm2d(_FusedBatchNorm):
    """``relu(norm(x) + addend)``, where ``norm`` is a `BatchNorm2d` with the same arguments.

    It does not count its batches, so `momentum` cannot be None.

    >>> import spec_ref as flow
    >>> x = flow.tensor([[[[1.0, 3.0]]]])
    >>> flow.nn.FusedBatchNorm2d(1, eps=0)(x, flow.full_like(x, 0.5)).tolist()
    [[[[0.0, 1.5]]]]
    """

    _ranks = (4,)


class FusedBatchNorm3d(_FusedBatchNorm):
    """As `FusedBatchNorm2d`, for ``(N, C, D, H, W)``."""

    _ranks = (5,)
