"""Crop, mirror and normalise. The arithmetic is float32 whatever the output's dtype."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import Expected, storage, unit
from spec_ref.kernels import crop_mirror_normalize as oracle
from spec_ref.kernels.rounding import ieee


def forward(
    images: np.ndarray,
    mirror: np.ndarray | None,
    dtype: str = "float32",
    *,
    color_space: str = "BGR",
    output_layout: str = "NCHW",
    crop_h: int = 0,
    crop_w: int = 0,
    crop_pos_y: float = 0.5,
    crop_pos_x: float = 0.5,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
) -> Expected:
    _, rows, columns, channels = images.shape
    height, width = (
        (min(crop_h, rows), min(crop_w, columns)) if crop_h and crop_w else (rows, columns)
    )
    means, stds = np.broadcast_to(mean, channels), np.broadcast_to(std, channels)
    crop = oracle.Crop(
        top=oracle.window_offset(rows - height, crop_pos_y),
        left=oracle.window_offset(columns - width, crop_pos_x),
        height=height,
        width=width,
        mean=tuple(means),
        std=tuple(stds),
        channels_last=output_layout == "NHWC",
        dtype=np.dtype(dtype),
    )
    return of_window(images, mirror, crop)


@ieee
def of_window(images: np.ndarray, mirror: np.ndarray | None, crop: oracle.Crop) -> Expected:
    values = oracle.forward(images, mirror, replace(crop, dtype=np.dtype(np.float64)))
    # A fused pixel * (1 / std) - mean / std cancels, so the error follows the terms.
    shift = np.abs(np.divide(crop.mean, crop.std)).reshape(
        -1, *([] if crop.channels_last else [1, 1])
    )
    arithmetic = 4 * unit(np.float32) * (np.abs(values) + 2 * shift)
    return Expected(values, arithmetic + storage(crop.dtype, np.abs(values)))


def crop_mirror_normalize(images: np.ndarray, mirror: Any, crop: oracle.Crop) -> Bounded:
    due = of_window(images, mirror, crop)
    # With a std of 0, the fused form gives NaN where the plain one gives an infinity.
    allowed = np.where(np.isfinite(due.values), due.allowed, np.inf)
    return Bounded.of(due._replace(allowed=allowed), crop.dtype)
