"""Adam and AdamW."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from spec_ref.core.tensor import Tensor
from spec_ref.functions.arithmetic import maximum
from spec_ref.kernels.optimizer_steps import AdamStep
from spec_ref.optim.optimizer import Optimizer, ParamGroup, Params, require_at_least_zero, updated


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

    def _decay(self, group: ParamGroup) -> tuple[float, float]:
        """The `weight_decay` and the `shrinkage` of `AdamStep`."""
        raise NotImplementedError

    def _plan(self, group: ParamGroup) -> tuple[str, Sequence[str | None], AdamStep]:
        beta1, beta2 = group["betas"]
        if group["do_bias_correction"]:
            # As in OneFlow, this counts the optimiser's steps, even those that a parameter missed.
            steps = self.state["step"] + 1
            group.update(bias_correction1=1 - beta1**steps, bias_correction2=1 - beta2**steps)
        rate = group["lr"] / group["bias_correction1"]
        root_scale = group["bias_correction2"] ** -0.5
        step = AdamStep(rate, beta1, beta2, group["eps"], root_scale, *self._decay(group))
        largest = "max_exp_avg_sq" if group["amsgrad"] else None
        return "fused_adam_step", ["exp_avg", "exp_avg_sq", largest], step

    def _next(
        self, value: Tensor, gradient: Tensor, moments: Sequence[Any], step: AdamStep
    ) -> Tensor:
        if step.weight_decay:
            gradient = gradient + step.weight_decay * value
        beta1, beta2 = step.beta1, step.beta2
        mean = updated(moments[0], lambda old: beta1 * old + (1 - beta1) * gradient)
        square = updated(moments[1], lambda old: beta2 * old + (1 - beta2) * gradient * gradient)
        if moments[2] is not None:
            latest = square
            square = updated(moments[2], lambda old: maximum(old, latest))
        change = step.rate * (mean / (square.sqrt() * step.root_scale + step.eps))
        if step.shrinkage:
            change = change + step.shrinkage * value
        return value - change


class Adam(_AdaptiveMoments):
    """Steps by ``lr * m / (sqrt(v) + eps)``, for running means `m` of `g` and `v` of its square.

    Args:
        betas: the shares of the old `m` and `v` that each step keeps.
        weight_decay: `g` is ``grad + weight_decay * p``.
        amsgrad: the largest `v` so far takes the place of `v`.
        do_bias_correction: at step `t`, each mean is first divided by ``1 - beta**t``.
        contiguous_params, fused: ways in which OneFlow saves time. They have no effect here.
    """

    def _decay(self, group: ParamGroup) -> tuple[float, float]:
        return group["weight_decay"], 0


class AdamW(_AdaptiveMoments):
    """`Adam`, but the decay passes the means by: each step takes ``lr * weight_decay * p`` off `p`.

    As in OneFlow, `weight_decay` is 0 by default.
    """

    def _decay(self, group: ParamGroup) -> tuple[float, float]:
        return 0, group["lr"] * group["weight_decay"]
