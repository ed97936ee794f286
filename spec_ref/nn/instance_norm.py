"""InstanceNorm1d, InstanceNorm2d and InstanceNorm3d."""

from __future__ import annotations

import math

from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.kernels.instance_norm import RunningStatistics, instance_norm_forward
from spec_ref.nn import arguments
from spec_ref.nn.functional.norms import planes
from spec_ref.nn.norm_base import _NormBase


class _InstanceNorm(_NormBase):
    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`. The result has the widest dtype among `x` and the parameters."""
        self._check_input_dim(require_tensor(x, "x"))
        if type(self)._forward is _InstanceNorm._forward:
            return self._normalized(x)  # The same, without two views on the tape.
        planes = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        return self._forward(planes).reshape(x.shape)

    def _forward(self, x: Tensor) -> Tensor:
        """Normalise an ``(N, C, L)`` tensor over its last axis, then apply weight and bias."""
        if require_tensor(x, "x").ndim != 3:
            raise ValueError(f"expected 3D input (got {x.ndim}D input)")
        return self._normalized(x)

    def _normalized(self, x: Tensor) -> Tensor:
        weight, bias, mean, variance = self._checked_state(x)
        running, updates = None, False
        if mean is not None and not (self.training and self.momentum is None):
            updates = bool(self.training)
            if updates and x.numel() and math.prod(x.shape[2:]) == 1:
                raise ValueError("a running variance needs more than one value in each plane")
            momentum = arguments.real("momentum", self.momentum) if updates else 0.0
            variance = require_tensor(variance, "running_var")
            running = RunningStatistics(mean, variance, momentum, frozen=not updates)
        eps = arguments.real("eps", self.eps)
        return apply(
            instance_norm_forward, x, weight, bias, eps, running, fold=planes, updates=updates
        )


class InstanceNorm1d(_InstanceNorm):
    """As `InstanceNorm2d`, for ``(N, C, L)``."""

    _ranks = (3,)


class InstanceNorm2d(_InstanceNorm):
    r"""Normalises each plane ``x[n, c]`` of an ``(N, C, H, W)`` tensor on its own.

    .. math:: y = \frac{x - \mu}{\sqrt{v + \epsilon}} \cdot \text{weight}_c + \text{bias}_c

    where :math:`\mu` and :math:`v` are the plane's mean and biased variance.

    Args:
        num_features: ``C``. It is compared with the input only if there are parameters or buffers.
        eps: added to the variance.
        momentum: the weight of the new batch in the running statistics; None stops their update.
        affine: whether to learn ``weight`` and ``bias``.
        track_running_stats: whether training keeps ``running_mean`` and the unbiased
            ``running_var``, which eval mode then uses for :math:`\mu` and :math:`v`.

    >>> import spec_ref as flow
    >>> flow.nn.InstanceNorm2d(1, eps=0)(flow.tensor([[[[1.0, 3.0]]]]))
    tensor([[[[-1.,  1.]]]], dtype=oneflow.float32)
    """

    _ranks = (4,)


class InstanceNorm3d(_InstanceNorm):
    """As `InstanceNorm2d`, for ``(N, C, D, H, W)``."""

    _ranks = (5,)
