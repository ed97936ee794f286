"""Parameter."""

from __future__ import annotations

from spec_ref.core.tensor import Tensor, require_tensor


class Parameter(Tensor):
    """A tensor that a module trains. It shares `data`'s memory; one of integers stays frozen."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.data = require_tensor(data, "data")
        self.requires_grad = requires_grad and data.is_floating_point()
