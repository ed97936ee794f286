"""Clipping gradients."""

from __future__ import annotations

import math
from collections.abc import Iterable

from spec_ref.core import dtypes
from spec_ref.core.creation import tensor
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.copies import stack

__all__ = ["clip_grad_norm_", "clip_grad_value_"]

# Added to the norm, so that gradients of 0 are not divided by 0.
_GUARD = 1e-6


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    gradients = (require_tensor(parameter, "a parameter").grad for parameter in given)
    return [g.detach() for g in gradients if g is not None and g.numel()]


def _beside(value: Tensor, other: Tensor) -> Tensor:
    if other.is_global:
        return value.to_global(other.placement, other._require_layout("sbp").copied().sbp)
    return value.to(other.device)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    fused: bool = False,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients in place by ``min(max_norm / (norm + 1e-6), 1)``, and return `norm`.

    Args:
        norm_type: the order of `norm`, which takes all the gradients as one vector.
        fused: a way in which OneFlow saves time. It has no effect here.
        error_if_nonfinite: a norm that is NaN or infinite is a RuntimeError, and changes nothing.
    """
    gradients, max_norm, order = _gradients(parameters), float(max_norm), float(norm_type)
    if not gradients:
        return tensor(0.0)
    if len({gradient.is_global for gradient in gradients}) > 1:
        raise RuntimeError("the parameters must be all global or all local")
    dtype = dtypes.promote(*(gradient.dtype for gradient in gradients))
    # The norm of 16-bit gradients may be past their own range.
    wide = dtypes.promote(dtype, dtypes.float32)
    norms = [_beside(g.to(wide).reshape(-1).norm(order), gradients[0]) for g in gradients]
    norm = stack(norms).norm(order)
    if error_if_nonfinite and not math.isfinite(norm.item()):
        raise RuntimeError(f"the gradients' norm of order {order} is non-finite: {norm.item()}")
    factor = (max_norm / (norm + _GUARD)).clamp(max=1.0)
    for gradient in gradients:
        gradient.copy_(gradient.to(wide) * _beside(factor, gradient))
    return norm.to(dtype)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Bring each element of the gradients within ``[-clip_value, clip_value]``, in place."""
    if not (limit := float(clip_value)) >= 0:
        raise ValueError(f"clip_value must be at least 0, got {clip_value}")
    for gradient in _gradients(parameters):
        gradient.copy_(gradient.clamp(-limit, limit))
