"""Distances between vectors."""

from __future__ import annotations

from spec_ref.core.tensor import Tensor
from spec_ref.nn.functional import distances
from spec_ref.nn.module import Module

__all__ = ["CosineSimilarity", "PairwiseDistance"]


class CosineSimilarity(Module):
    r"""The cosine of the angle between vectors along `dim`.

    .. math:: y = \frac{x_1 \cdot x_2}{\max(\lVert x_1 \rVert_2 \, \lVert x_2 \rVert_2, \epsilon)}

    `eps` bounds the product of the two norms, where PyTorch bounds each.
    """

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.dim, self.eps = dim, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """The two broadcast, and the result lacks the axis `dim`."""
        return distances.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Module):
    """The `p`-norm of ``x1 - x2 + eps`` along the last axis. Where that is 0, so is its gradient.

    With `keepdim` that axis stays, with a length of 1.
    """

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.p, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        """The two broadcast."""
        return distances.pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)
