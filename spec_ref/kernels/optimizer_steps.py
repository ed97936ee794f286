"""The settings of the fused optimiser kernels. A device need not have those kernels."""

from __future__ import annotations

from typing import NamedTuple


class SgdStep(NamedTuple):
    """With ``g = gradient + weight_decay * value``, a step is ``value += rate * direction``.

    Without a buffer, the direction is `g`. Otherwise ``buffer = momentum * buffer + (1 - dampening)
    * g``, and the direction is that; or with `nesterov`, ``g + momentum * buffer``.
    """

    rate: float
    """Negative, unless the optimiser maximises."""
    weight_decay: float
    """If it is 0, `g` is `gradient` even where `value` is not finite."""
    momentum: float
    dampening: float
    nesterov: bool


class AdamStep(NamedTuple):
    """With ``g = gradient + weight_decay * value``, a step is:

    - ``mean = beta1 * mean + (1 - beta1) * g``
    - ``square = beta2 * square + (1 - beta2) * g * g``
    - if there is a `largest`, ``largest = maximum(largest, square)``, which keeps a NaN, and then
      takes the place of `square` below
    - ``value -= rate * mean / (sqrt(square) * root_scale + eps) + shrinkage * value``

    A term whose `weight_decay` or `shrinkage` is 0 is left out, even where `value` is not finite.
    """

    rate: float
    beta1: float
    beta2: float
    eps: float
    root_scale: float
    weight_decay: float
    shrinkage: float
