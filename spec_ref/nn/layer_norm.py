"""The norms that treat each sample on its own: GroupNorm, LayerNorm, RMSNorm and RMSLayerNorm."""

from __future__ import annotations

import warnings
from typing import Any

from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import ones, zeros
from spec_ref.core.tensor import Tensor
from spec_ref.nn import arguments
from spec_ref.nn.functional import norms
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter

__all__ = ["GroupNorm", "LayerNorm", "RMSLayerNorm", "RMSNorm"]


class _Affine(Module):
    def __init__(self, shape: tuple[int, ...], affine: bool, **options: Any) -> None:
        super().__init__()
        self.register_parameter("weight", Parameter(ones(shape, **options)) if affine else None)
        self.register_parameter("bias", Parameter(zeros(shape, **options)) if affine else None)

    @no_grad()
    def reset_parameters(self) -> None:
        """Set the weight to 1 and the bias to 0, in place."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                parameter.fill_(value)


class GroupNorm(_Affine):
    r"""Normalises each group of adjacent channels in each sample of an ``(N, C, ...)`` tensor.

    .. math:: y = \frac{x - \mu}{\sqrt{v + \epsilon}} \cdot \text{weight}_c + \text{bias}_c

    where :math:`\mu` and :math:`v` are the group's mean and biased variance.

    Args:
        num_groups: it must divide `num_channels`.
        num_channels: ``C``.
        eps: added to the variance.
        affine: whether to learn ``weight`` and ``bias``, with an entry for each channel.

    >>> import spec_ref as flow
    >>> flow.nn.GroupNorm(2, 4, eps=0)(flow.tensor([[1.0, 3.0, 8.0, 0.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-05,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        norms.checked_groups(num_groups, arguments.integer("num_channels", num_channels, low=1))
        super().__init__((num_channels,), affine, device=device, dtype=dtype)
        self.num_groups = num_groups
        self.num_channels = num_channels
        self.eps = eps
        self.affine = affine

    def forward(self, input: Tensor) -> Tensor:
        """Normalise `input`. The result has the widest dtype among it and the parameters."""
        return norms.group_norm(
            input, self.num_groups, self.weight, self.bias, self.eps, self.num_channels
        )

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return f"{self.num_groups}, {self.num_channels}, eps={self.eps}, affine={self.affine}"


class LayerNorm(_Affine):
    r"""Normalises a tensor over its last axes, whose lengths are `normalized_shape`.

    .. math:: y = \frac{x - \mu}{\sqrt{v + \epsilon}} \cdot \text{weight} + \text{bias}

    where :math:`\mu` and :math:`v` are the mean and the biased variance over those axes.

    Args:
        normalized_shape: one length, or several.
        eps: added to the variance.
        elementwise_affine: whether to learn ``weight`` and ``bias``, which have that shape.

    >>> import spec_ref as flow
    >>> flow.nn.LayerNorm(2, eps=0)(flow.tensor([[1.0, 3.0], [8.0, 0.0]])).tolist()
    [[-1.0, 1.0], [1.0, -1.0]]
    """

    def __init__(
        self, normalized_shape: Any, eps: float = 1e-05, elementwise_affine: bool = True
    ) -> None:
        shape = norms.checked_shape(normalized_shape)
        super().__init__(shape, elementwise_affine)
        self.normalized_shape = shape
        self.eps = eps
        self.elementwise_affine = elementwise_affine

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`. The result has the widest dtype among `x` and the parameters."""
        return norms.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return _settings(self)


class RMSNorm(Module):
    r"""Divides a tensor by its root mean square over its last axes, `normalized_shape`.

    .. math:: y = \frac{x}{\sqrt{\text{mean}(x^2) + \epsilon}} \cdot \text{weight}

    The arguments are those of `LayerNorm`. There is no bias.

    >>> import spec_ref as flow
    >>> flow.nn.RMSNorm(4, eps=0)(flow.tensor([[0.0, 0.0, 0.0, 3.0]])).tolist()
    [[0.0, 0.0, 0.0, 2.0]]
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-05,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = norms.checked_shape(normalized_shape)
        self.eps = eps
        self.elementwise_affine = elementwise_affine
        self.register_parameter("weight", None)
        if elementwise_affine:
            self.weight = Parameter(ones(self.normalized_shape, device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`. The weight is converted to its dtype, which the result has too."""
        weight = self._slot("weight")
        if weight is not None and isinstance(x, Tensor) and x.is_floating_point():
            weight = weight.to(x.dtype)
        return norms.over_last_axes(x, self.normalized_shape, weight, None, self.eps, centred=False)

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return _settings(self)


class RMSLayerNorm(Module):
    """Deprecated: an `RMSNorm` over the last axis, which keeps `eps` as ``variance_epsilon``."""

    def __init__(self, hidden_size: int, eps: float = 1e-06) -> None:
        super().__init__()
        warnings.warn("RMSLayerNorm is deprecated; use RMSNorm", stacklevel=2)
        self.weight = Parameter(ones(arguments.integer("hidden_size", hidden_size, low=0)))
        self.variance_epsilon = eps

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Normalise `hidden_states`. The result has the wider of its dtype and the weight's."""
        weight, eps = self.weight, self.variance_epsilon
        return norms.over_last_axes(hidden_states, weight.shape, weight, None, eps, centred=False)


def _settings(norm: LayerNorm | RMSNorm) -> str:
    return f"{norm.normalized_shape}, eps={norm.eps}, elementwise_affine={norm.elementwise_affine}"
