"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from spec_ref.core.tensor import Tensor
from spec_ref.functions.arithmetic import maximum
from spec_ref.optim.optimizer import Moments, Optimizer, ParamGroup, Params, require_at_least_zero


class _AdaptiveMoments(Optimizer):
    def __init__(
        self,
        params: Params,
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        do_bias_correction: bool = True,
        contiguous_params: bool = False,
        fused: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "do_bias_correction": do_bias_correction,
            "bias_correction1": 1.0,
            "bias_correction2": 1.0,
            "contiguous_params": contiguous_params,
            "fused": fused,
        }
        super().__init__(params, options)

    def _check(self, settings: Mapping[str, Any]) -> None:
        require_at_least_zero(settings, "lr", "eps", "weight_decay")
        if len(betas := settings["betas"]) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise AssertionError(f"betas must be two numbers in [0, 1), got {betas}")

    def _change(self, gradient: Tensor, moments: Moments, group: ParamGroup) -> Tensor:
        beta1, beta2 = group["betas"]
        if group["do_bias_correction"]:
            # As in OneFlow, this counts the optimiser's steps, even those that a parameter missed.
            steps = self.state["step"] + 1
            group.update(bias_correction1=1 - beta1**steps, bias_correction2=1 - beta2**steps)
        mean = moments.updated("exp_avg", lambda old: beta1 * old + (1 - beta1) * gradient)
        square = moments.updated(
            "exp_avg_sq", lambda old: beta2 * old + (1 - beta2) * gradient * gradient
        )
        if group["amsgrad"]:
            latest = square
            square = moments.updated("max_exp_avg_sq", lambda old: maximum(old, latest))
        spread = square.sqrt() * group["bias_correction2"] ** -0.5 + group["eps"]
        return group["lr"] / group["bias_correction1"] * (mean / spread)


class Adam(_AdaptiveMoments):
    """Steps by ``lr * m / (sqrt(v) + eps)``, for running means `m` of `g` and `v` of its square.

    Args:
        betas: the shares of the old `m` and `v` that each step keeps.
        weight_decay: `g` is ``grad + weight_decay * p``.
        amsgrad: the largest `v` so far takes the place of `v`.
        do_bias_correction: at step `t`, each mean is first divided by ``1 - beta**t``.
        contiguous_params, fused: ways in which OneFlow saves time. They have no effect here.
    """

    def _next(self, value: Tensor, gradient: Tensor, moments: Moments, group: ParamGroup) -> Tensor:
        if group["weight_decay"]:
            gradient = gradient + group["weight_decay"] * value
        return value - self._change(gradient, moments, group)


class AdamW(_AdaptiveMoments):
    """`Adam`, but the decay passes the means by: each step takes ``lr * weight_decay * p`` off `p`.

    As in OneFlow, `weight_decay` is 0 by default.
    """

    def _next(self, value: Tensor, gradient: Tensor, moments: Moments, group: ParamGroup) -> Tensor:
        change = self._change(gradient, moments, group)
        if group["weight_decay"]:
            change = change + group["lr"] * group["weight_decay"] * value
        return value - change
