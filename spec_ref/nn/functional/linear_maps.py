"""The function of Linear."""

from __future__ import annotations

from spec_ref.core import dtypes
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions.products import product

__all__ = ["linear"]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias`` along the last axis, in the widest of the three dtypes."""
    operands = {"input": input, "weight": weight} | ({} if bias is None else {"bias": bias})
    dtype = dtypes.promote(*(require_tensor(t, name).dtype for name, t in operands.items()))
    require_together(**operands)
    if weight.ndim != 2:
        raise RuntimeError(f"weight must be a matrix, got shape {tuple(weight.shape)}")
    if input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"the last axis of the input must have length {weight.shape[1]}: {input.shape}"
        )
    x, columns = input.to(dtype), weight.to(dtype).permute(1, 0)
    if bias is None or bias.shape == weight.shape[:1]:
        return product(x, columns, None if bias is None else bias.to(dtype))
    return product(x, columns) + bias
