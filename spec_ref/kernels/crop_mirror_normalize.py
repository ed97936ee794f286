"""Crop, mirror and normalise uint8 images of shape ``(N, H, W, C)``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.rounding import ieee


@dataclass(frozen=True)
class Crop:
    """The window, which lies inside the image, and what to do with its pixels."""

    top: int
    """The window's first row."""
    left: int
    """Its first column."""
    height: int
    """Its number of rows."""
    width: int
    """Its number of columns."""
    mean: tuple[float, ...]
    """One for each channel."""
    std: tuple[float, ...]
    """One for each channel. It may be 0."""
    channels_last: bool
    """The output's shape is ``(N, height, width, C)``, and not ``(N, C, height, width)``."""
    dtype: np.dtype
    """The output's, which is floating."""

    def output_shape(self, count: int) -> tuple[int, int, int, int]:
        if self.channels_last:
            return count, self.height, self.width, len(self.mean)
        return count, len(self.mean), self.height, self.width


@lru_cache(256)
def window_offset(margin: int, position: float) -> int:
    """Where the window starts, given the pixels to spare and a position from 0 to 1.

    The product is in float32 (oneflow/user/kernels/image_preprocess_kernels.cu), so a margin of
    90 at 0.7 gives 63, where float64 would give 62.
    """
    return min(int(np.float32(margin) * np.float32(position)), margin)


@ieee
def inverse_std(crop: Crop) -> np.ndarray:
    return np.float32(1) / np.array(crop.std, dtype=np.float32)


@ieee
def forward(images: np.ndarray, mirror: np.ndarray | None, crop: Crop) -> np.ndarray:
    window = images[:, crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
    if mirror is not None:
        window = np.where(mirror[:, None, None, None] != 0, window[:, :, ::-1], window)
    # This operator is defined in float32, whatever the output's dtype.
    mean = np.array(crop.mean, dtype=np.float32)
    normalized = (window.astype(np.float32) - mean) * inverse_std(crop)
    if not crop.channels_last:
        normalized = normalized.transpose(0, 3, 1, 2)
    return normalized.astype(crop.dtype, order="C")


@operator(
    sharding="rows",
    per_row=("mirror",),
    empty=lambda images, mirror, crop: np.empty(crop.output_shape(images.shape[0]), crop.dtype),
    rounds_itself=True,
)
def crop_mirror_normalize(images: np.ndarray, mirror: np.ndarray | None, crop: Crop) -> np.ndarray:
    """Cut the window from each of the `images`, which are uint8 ``(N, H, W, C)``, and normalise it.

    `y` is contiguous, with the shape and dtype that `crop` gives. Its row ``i`` and column ``j``
    come from the pixel at ``(top + i, left + j)``. `mirror` is int8 ``(N,)``, or None for all 0.
    Where it is not 0, the pixel is that at ``(top + i, left + width - 1 - j)`` instead.

    Each value is ``(pixel - mean[c]) * (1 / std[c])``, computed in float32 whatever the dtype.
    """
    return forward(images, mirror, crop)
