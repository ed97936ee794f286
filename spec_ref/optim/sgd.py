"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spec_ref.core.tensor import Tensor
from spec_ref.kernels.optimizer_steps import SgdStep
from spec_ref.optim.optimizer import Optimizer, ParamGroup, Params, require_at_least_zero, updated


class SGD(Optimizer):
    """Steps against ``g = grad + weight_decay * p``, or against a running sum of it.

    Args:
        lr: the factor on each step.
        momentum: unless it is 0, ``buffer = momentum * buffer + (1 - dampening) * g`` takes the
            place of `g`. The buffer starts at 0, so the first step is damped too.
        nesterov: ``g + momentum * buffer`` takes its place instead.
        maximize: the whole step goes the other way, decay included.
        contiguous_params, fused: ways in which OneFlow saves time. They have no effect here.

    >>> import spec_ref as flow
    >>> p = flow.ones(1, requires_grad=True)
    >>> (p * p).backward()
    >>> flow.optim.SGD([p], lr=0.25).step()
    >>> p.item()
    0.5
    """

    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        maximize: bool = False,
        contiguous_params: bool = False,
        fused: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "contiguous_params": contiguous_params,
            "fused": fused,
        }
        super().__init__(params, options)

    def _check(self, settings: Mapping[str, Any]) -> None:
        require_at_least_zero(settings, "lr", "momentum", "weight_decay")

    def _plan(self, group: ParamGroup) -> tuple[str, Sequence[str | None], SgdStep]:
        rate = group["lr"] if group["maximize"] else -group["lr"]
        step = SgdStep(rate, *(group[name] for name in SgdStep._fields[1:]))
        return "fused_sgd_step", ["momentum_buf" if step.momentum else None], step

    def _next(
        self, value: Tensor, gradient: Tensor, moments: Sequence[Any], step: SgdStep
    ) -> Tensor:
        if step.weight_decay:
            gradient = gradient + step.weight_decay * value
        direction = gradient
        if step.momentum:
            damped = (1 - step.dampening) * gradient
            buffer = updated(moments[0], lambda old: step.momentum * old + damped)
            direction = gradient + step.momentum * buffer if step.nesterov else buffer
        return value + step.rate * direction
