"""Parameter."""

from __future__ import annotations

import numpy as np

from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.generators import host_stream


class Parameter(Tensor):
    """A tensor that a module trains. It shares `data`'s memory; one of integers stays frozen."""

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        self.data = require_tensor(data, "data")
        self.requires_grad = requires_grad and data.is_floating_point()


def uniform_by_fan_in(fan_in: int, shape: tuple[int, ...]) -> np.ndarray:
    """The first values of a layer whose outputs each weigh `fan_in` inputs."""
    bound = max(fan_in, 1) ** -0.5
    return host_stream().uniform(-bound, bound, shape)
