"""A table of vectors."""

from __future__ import annotations

from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.devices import DeviceLike
from spec_ref.core.dtypes import DType
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.nn import arguments, init
from spec_ref.nn.functional import lookups
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter

__all__ = ["Embedding"]


class Embedding(Module):
    """Each index becomes that row of `weight`, which is ``(num_embeddings, embedding_dim)``.

    Args:
        padding_idx: this row starts as zeros, and gets no gradient. It may count from the end.
        max_norm: before a lookup, each row that it names and whose norm is larger is multiplied in
            place by ``max_norm / (norm + 1e-7)``.
        norm_type: the ``p`` of that norm.
        scale_grad_by_freq: a row's gradient is divided by how often the call names that row.
        sparse: it must be False, as in OneFlow.
        _weight: the table, which is taken as it is, in place of a random one.

    >>> import spec_ref as flow
    >>> flow.nn.Embedding(2, 1, _weight=flow.tensor([[5.0], [7.0]]))(flow.tensor([1, 0])).tolist()
    [[7.0], [5.0]]
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        lookups.refuse_sparse(sparse)
        self.num_embeddings = arguments.integer("num_embeddings", num_embeddings, 0)
        self.embedding_dim = arguments.integer("embedding_dim", embedding_dim, 0)
        self.padding_idx = lookups.padding_row(padding_idx, self.num_embeddings)
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        shape = self.num_embeddings, self.embedding_dim
        if _weight is None:
            self.weight = Parameter(zeros(shape, dtype=dtype, device=device))
            self.reset_parameters()
        elif require_tensor(_weight, "_weight").shape != shape:
            raise ValueError(f"_weight must have shape {shape}, got {tuple(_weight.shape)}")
        else:
            self.weight = Parameter(_weight)

    def reset_parameters(self) -> None:
        """Draw the weight from the standard normal distribution, with zeros at `padding_idx`."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with no_grad():
                self.weight[self.padding_idx] = 0

    def forward(self, indices: Tensor) -> Tensor:
        """`indices` are int32 or int64, from 0, in any shape. The result has one more axis."""
        settings = self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        return lookups.embedding(indices, self.weight, *settings)

    def extra_repr(self) -> str:
        defaults = {"padding_idx": None, "max_norm": None, "norm_type": 2}
        changed = (
            f", {name}={getattr(self, name)}"
            for name, default in (defaults | {"scale_grad_by_freq": False}).items()
            if getattr(self, name) != default
        )
        return f"{self.num_embeddings}, {self.embedding_dim}{''.join(changed)}"
