"""The random window of the cropping decoder (as oneflow/user/image/random_crop_generator.cpp)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np


class Limits(NamedTuple):
    area: tuple[float, float]
    """The least and greatest share of the image."""
    ratio: tuple[float, float]
    """The least and greatest width over height."""
    attempts: int


def crop(image: np.ndarray, limits: Limits, random: np.random.Generator) -> np.ndarray:
    rows, columns = image.shape[:2]
    height, width = _window_size(rows, columns, limits, random)
    top, left = random.integers([rows - height, columns - width], endpoint=True)
    return image[top : top + height, left : left + width].copy()


def _window_size(
    rows: int, columns: int, limits: Limits, random: np.random.Generator
) -> tuple[int, int]:
    (least, most), (narrowest, widest) = limits.area, limits.ratio
    pixels = rows * columns
    # The largest window of an allowed ratio. The products are in float32, which decides the floor.
    tall = min(rows, max(int(np.float32(columns) * (np.float32(1) / np.float32(narrowest))), 1))
    broad = min(columns, max(int(np.float32(rows) * np.float32(widest)), 1))
    if tall * broad < least * pixels:
        return tall, broad

    for _ in range(limits.attempts):
        area = random.uniform(least, most) * pixels
        ratio = math.exp(random.uniform(math.log(narrowest), math.log(widest)))
        height, width = (
            max(round(math.sqrt(square)), 1) for square in (area / ratio, area * ratio)
        )
        if height <= rows and width <= columns and narrowest <= width / height <= widest:
            return height, width

    shrink = math.sqrt(min(most * pixels / (tall * broad), 1))
    return max(int(tall * shrink), 1), max(int(broad * shrink), 1)
