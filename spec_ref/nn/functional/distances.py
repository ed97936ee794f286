"""Distances, and scaling vectors to a length of 1."""

from __future__ import annotations

from spec_ref import functions
from spec_ref.core import dtypes
from spec_ref.core.global_tensors import batchwise, gathered
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.core.values import broadcast_shape
from spec_ref.functions.declaring import with_gradient
from spec_ref.functions.operands import widened
from spec_ref.nn import arguments

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


def promoted(**operands: Tensor) -> tuple[dtypes.DType, list[Tensor]]:
    """The result's dtype, and the operands in float32 or wider, so that it is rounded once."""
    dtype = dtypes.promote(*(require_tensor(t, name).dtype for name, t in operands.items()))
    require_together(**operands)
    if not dtype.is_floating_point:
        raise RuntimeError(f"{' or '.join(operands)} must have a floating dtype, got {dtype}")
    return dtype, [widened(tensor.to(dtype)) for tensor in operands.values()]


def distance(x1: Tensor, x2: Tensor, p: float, eps: float, keepdim: bool = False) -> Tensor:
    gaps = x1 - x2
    on_ranks = batchwise if gaps.ndim > 1 or not gaps.is_global else gathered
    return on_ranks(lambda own: _length(own, p, eps, keepdim), gaps)


def _length(gaps: Tensor, p: float, eps: float, keepdim: bool) -> Tensor:
    # This changes no value. It tells the bounds that a 0 is exact, or its error would swamp `eps`.
    settled = functions.where(gaps.eq(0), 0, gaps.detach())
    gaps = with_gradient("sub", settled, [gaps], lambda dy: [dy]) + arguments.real("eps", eps)
    return gaps.norm(arguments.real("p", p), -1, keepdim)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """As `PairwiseDistance`."""
    dtype, (x1, x2) = promoted(x1=x1, x2=x2)
    return distance(x1, x2, p, eps, keepdim).to(dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """As `CosineSimilarity`."""
    dtype, operands = promoted(x1=x1, x2=x2)
    shape, dim = broadcast_shape(tuple(x1.shape), tuple(x2.shape)), arguments.integer("dim", dim)
    x1, x2 = (x if x.shape == shape else x.expand(*shape) for x in operands)
    lengths = (x1.norm(2, dim) * x2.norm(2, dim)).clamp(min=arguments.real("eps", eps))
    return ((x1 * x2).sum(dim) / lengths).to(dtype)


def normalize(
    input: Tensor,
    p: float = 2.0,
    dim: int = 1,
    eps: float = 1e-12,
    use_l2_norm_kernel: bool = True,
) -> Tensor:
    """``input / max(norm, eps)``, with the `p`-norm along `dim`. The last argument has no effect.

    >>> import spec_ref as flow
    >>> flow.nn.functional.normalize(flow.tensor([[3.0, 4.0]]))
    tensor([[0.6000, 0.8000]], dtype=oneflow.float32)
    """
    dtype, (x,) = promoted(input=input)
    lengths = x.norm(arguments.real("p", p), dim, True)
    return (x / lengths.clamp(min=arguments.real("eps", eps))).to(dtype)
