"""Identity, Flatten and PixelShuffle."""

from __future__ import annotations

import operator
from typing import Any

from spec_ref.core.global_tensors import batchwise, is_batch_split
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.shapes import flatten
from spec_ref.nn.module import Module

__all__ = ["Flatten", "Identity", "PixelShuffle"]


class Identity(Module):
    """A layer that does nothing. It takes any arguments, so that it can stand in for another."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        """The input itself."""
        return input


class Flatten(Module):
    """Joins the axes from `start_dim` to `end_dim` into one. By default the batch axis stays."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        """A view if the strides allow one, or else a copy."""
        return flatten(input, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class PixelShuffle(Module):
    """Spreads each group of channels over a block of pixels.

    Give either `upscale_factor`, for a square block, or both its height and its width.
    """

    def __init__(
        self,
        upscale_factor: int | None = None,
        h_upscale_factor: int | None = None,
        w_upscale_factor: int | None = None,
    ) -> None:
        super().__init__()
        factors: list[Any] = [h_upscale_factor, w_upscale_factor]
        if factors.count(None) != (0 if upscale_factor is None else 2):
            raise ValueError("give upscale_factor, or else h_upscale_factor and w_upscale_factor")
        factors = factors if upscale_factor is None else [upscale_factor] * 2
        self.h_upscale_factor, self.w_upscale_factor = map(operator.index, factors)
        if min(factors) < 1:
            raise ValueError(f"the upscale factors must be positive, got {tuple(factors)}")

    def forward(self, input: Tensor) -> Tensor:
        """From ``(..., C * h * w, H, W)`` to a new tensor ``(..., C, H * h, W * w)``."""
        h, w, shape = (
            self.h_upscale_factor,
            self.w_upscale_factor,
            require_tensor(input, "input").shape,
        )
        if len(shape) < 3 or shape[-3] % (h * w):
            raise RuntimeError(
                f"input must be (..., C, H, W) with C a multiple of {h} * {w}, got {tuple(shape)}"
            )
        if len(shape) > 3 and is_batch_split(input):
            return batchwise(lambda rows: PixelShuffle.forward(self, rows), input)
        *batch, channels, height, width = shape
        planes = shape[:-2].numel() // (h * w)
        blocks = input.reshape(planes, h, w, height, width).permute(0, 3, 1, 4, 2).clone()
        return blocks.reshape(*batch, channels // (h * w), height * h, width * w)

    def _get_name(self) -> str:
        # OneFlow exports the class under another name than its own.
        return "PixelShufflev2" if type(self) is PixelShuffle else super()._get_name()

    def extra_repr(self) -> str:
        return f"w_upscale_factor={self.w_upscale_factor}, h_upscale_factor={self.h_upscale_factor}"
