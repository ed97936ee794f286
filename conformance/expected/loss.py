"""The bounds of the binary cross entropies' gradients, where the formulas' own would mislead."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.elementary import FUNCTION_ROUNDINGS
from conformance.numerics.tolerances import unit
from spec_ref.kernels import elementwise_loss as kernels


def elementwise_loss_backward(
    dy: Any,
    x: Any,
    target: Any,
    weight: Any,
    pos_weight: Any,
    kind: str,
    beta: float,
    reduction: str,
    parameter_gradients: bool,
) -> tuple[Bounded, Bounded | None]:
    along_x, along_target = kernels.slopes(x, target, pos_weight, kind, beta)
    p, t, error = x.value, target.value, along_x.error
    rounding = FUNCTION_ROUNDINGS * unit(x.dtype)
    if kind == "bce" and not (x.error.any() or target.error.any()):
        # `1 - x` is exact near 1. An error there, divided by 1e-12, would let anything through.
        terms = np.abs(t) * (1 - p) + np.abs(1 - t) * p
        error = 2 * rounding * terms / np.maximum(p * (1 - p), kernels.LEAST_VARIANCE)
    elif kind == "bce_with_logits":
        # A sigmoid is often formed from tanh, so its error does not shrink in the tail.
        positive = t if pos_weight is None else t * pos_weight.value
        error = error + rounding * (np.abs(1 - t) + np.abs(positive))
    scale = kernels.loss_gradients(dy, x, weight, reduction)
    dx = Bounded(along_x.value, error, x.dtype) * scale
    return dx.stored(), (along_target * scale).stored() if parameter_gradients else None
