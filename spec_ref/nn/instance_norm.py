"""InstanceNorm1d, InstanceNorm2d and InstanceNorm3d."""

from __future__ import annotations

import math
from itertools import chain
from typing import Any

import numpy as np

from spec_ref.core import dtypes, ranks
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import ones, zeros
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.operations import Result
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.core.values import Values
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.nn import arguments
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter

State = dict[str, Tensor | None]
RUNNING = ("running_mean", "running_var")


class _InstanceNorm(Module):
    _rank: int

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        tracks = track_running_stats
        self.register_parameter("weight", Parameter(ones(num_features)) if affine else None)
        self.register_parameter("bias", Parameter(zeros(num_features)) if affine else None)
        self.register_buffer("running_mean", zeros(num_features) if tracks else None)
        self.register_buffer("running_var", ones(num_features) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros(dtype=dtypes.int64) if tracks else None)

    def reset_running_stats(self) -> None:
        """Set the running mean and the counter to 0 and the running variance to 1, in place."""
        self._fill(running_mean=0, running_var=1, num_batches_tracked=0)

    def reset_parameters(self) -> None:
        """Reset the running statistics, and set the weight to 1 and the bias to 0, in place."""
        self.reset_running_stats()
        self._fill(weight=1, bias=0)

    @no_grad()
    def _fill(self, **values: int) -> None:
        for name, value in values.items():
            if getattr(self, name) is not None:
                getattr(self, name).fill_(value)

    def forward(self, x: Tensor) -> Tensor:
        """Normalise `x`. The result has the widest dtype among `x` and the parameters."""
        self._check_input_dim(require_tensor(x, "x"))
        if type(self)._forward is _InstanceNorm._forward:
            return self._normalized(x)  # The same, without two views on the tape.
        planes = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        return self._forward(planes).reshape(x.shape)

    def _check_input_dim(self, input: Tensor) -> None:
        """Raise ValueError unless `input` has this class's number of axes."""
        if input.ndim != self._rank:
            raise ValueError(f"expected {self._rank}D input (got {input.ndim}D input)")

    def _forward(self, x: Tensor) -> Tensor:
        """Normalise an ``(N, C, L)`` tensor over its last axis, then apply weight and bias."""
        if require_tensor(x, "x").ndim != 3:
            raise ValueError(f"expected 3D input (got {x.ndim}D input)")
        return self._normalized(x)

    def _normalized(self, x: Tensor) -> Tensor:
        state = {"weight": self._slot("weight"), "bias": self._slot("bias")}
        if self.track_running_stats:
            state |= {name: self._slot(name) for name in RUNNING}
        return self._locally(x, state) if x._layout is None else self._across_ranks(x, state)

    def _updates(self, x: Tensor, state: State) -> bool:
        """Whether this call blends `x` into the running statistics."""
        tracks = state.get("running_mean") is not None and self.momentum is not None
        return bool(tracks and self.training and x.numel())

    def _across_ranks(self, x: Tensor, state: State) -> Tensor:
        """Each rank normalises its own samples, and updates its own copy of the buffers."""
        require_together(x=x, **state)
        buffers = {n: t.detach() for n, t in state.items() if n in RUNNING and t is not None}
        updated: list[tuple[int, list[np.ndarray]]] = []

        def on_piece(rows: Tensor, *tensors: Tensor | None) -> Tensor:
            own = dict(zip(state, tensors, strict=True))
            copies = {n: t.clone() for n, t in own.items() if n in buffers and t is not None}
            y = self._locally(rows, own | copies)
            if self._updates(x, state):
                updated.append((len(rows), [copy.numpy() for copy in copies.values()]))
            return y

        y = batchwise(on_piece, x, shared=list((state | buffers).values()))
        if self._updates(x, state):
            # An update is linear in the samples, so the whole batch's is the mean of the pieces'.
            reports = ranks.world().gather("running statistics", updated)
            samples, statistics = zip(*chain.from_iterable(reports), strict=True)
            means = np.average(np.array(statistics, np.float64), axis=0, weights=samples)
            for buffer, mean in zip(buffers.values(), means, strict=True):
                buffer.copy_(mean)
        return y

    def _locally(self, x: Tensor, state: State) -> Tensor:
        weight, bias, eps = state["weight"], state["bias"], arguments.real("eps", self.eps)
        if self._check_state(x, state):
            return self._in_one_dtype(x, weight, bias, eps, state)

        # Kernels take one dtype. Buffers may widen the computation but not the result.
        working = dtypes.promote(*(t.dtype for t in (x, *state.values()) if t is not None))
        result = dtypes.promote(*(t.dtype for t in (x, weight, bias) if t is not None))
        weight, bias = (None if p is None else p.to(working) for p in (weight, bias))
        return self._in_one_dtype(x.to(working), weight, bias, eps, state).to(result)

    def _in_one_dtype(
        self, x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float, state: State
    ) -> Tensor:
        running_mean, running_var = state.get("running_mean"), state.get("running_var")
        frozen = not self.training
        if running_mean is None or not (x.numel() if frozen else self._updates(x, state)):
            return _normalize(x, weight, bias, eps, None)
        if not frozen and math.prod(x.shape[2:]) == 1:
            raise ValueError("a running variance needs more than one value in each plane")
        momentum = 0.0 if frozen else arguments.real("momentum", self.momentum)
        buffers = (running_mean._values, require_tensor(running_var, "running_var")._values)
        mean, variance = (buffer.cast(x.dtype).contiguous() for buffer in buffers)
        running = RunningStatistics(mean.array, variance.array, momentum, frozen)
        y = _normalize(x, weight, bias, eps, running)
        if not frozen:
            buffers[0].written_through(mean)
            buffers[1].written_through(variance)
        return y

    def _check_state(self, x: Tensor, state: State) -> bool:
        """Refuse parameters and buffers that do not fit `x`. Return whether all have its dtype."""
        arguments.require_floating("x", x)
        values, alike = x._values, True
        channels = values.shape[1:2]
        for name, tensor in state.items():
            if tensor is None:
                continue
            own = tensor._values
            if own.device is not values.device or tensor._layout is not None:
                require_together(x=x, **{name: tensor})
            if own.dtype is not values.dtype:
                arguments.require_floating(name, tensor)
                alike = False
            if own.shape != channels:
                raise ValueError(
                    f"the input has {channels[0]} channels, but num_features is "
                    f"{self.num_features} and {name} has shape {own.shape}"
                )
        return alike

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load as any module does, but take a missing ``num_batches_tracked`` as 0."""
        if self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", np.zeros((), np.int64))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={self.affine}, track_running_stats={self.track_running_stats}"
        )


class InstanceNorm1d(_InstanceNorm):
    """As `InstanceNorm2d`, for ``(N, C, L)``."""

    _rank = 3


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

    _rank = 4


class InstanceNorm3d(_InstanceNorm):
    """As `InstanceNorm2d`, for ``(N, C, D, H, W)``."""

    _rank = 5


def _normalize(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    running: RunningStatistics | None,
) -> Tensor:
    values = x._values.contiguous()
    shape, kernels = values.shape, values.kernels
    if 0 in shape:
        return _normalize_nothing(x, weight, bias)
    planes = values.array.reshape((shape[0], shape[1], -1))
    scale = None if weight is None else weight._values.contiguous()
    shift = None if bias is None else bias._values.contiguous()
    y, saved = kernels.instance_norm_forward(
        planes, scale and scale.array, shift and shift.array, eps, running
    )

    def backward(dy: Values) -> list[Values | None]:
        trains = any(p is not None and p.requires_grad for p in (weight, bias))
        dx, *rest = kernels.instance_norm_backward(
            dy.contiguous().array.reshape(planes.shape),
            planes,
            scale and scale.array,
            saved,
            trains,
        )
        return [None if a is None else dy.beside(a) for a in (dx.reshape(shape), *rest)]

    reads = [values] if scale is None else [values, scale]
    result = Result("instance_norm", values.beside(y.reshape(shape)), backward, reads, True)
    return record(result, x, weight, bias)


def _normalize_nothing(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    def backward(dy: Values) -> list[Values]:
        sum_of_nothing = Values.full(dy.shape[1:2], 0, dy.dtype, dy.device)
        return [dy, sum_of_nothing, sum_of_nothing]

    return record(Result("instance_norm", x._values.clone(), backward), x, weight, bias)
