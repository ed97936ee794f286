"""Images for the clauses, encoded and put into records. Pillow is imported only when it is used."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.harness.part_files import entry, feature

if TYPE_CHECKING:
    from conformance.harness.kit import Kit

LUMA = np.array([0.299, 0.587, 0.114])


def smooth(rows: int, columns: int) -> np.ndarray:
    """Red rises to the right and green downwards, gently enough for JPEG to keep them."""
    down, across = np.meshgrid(*(np.linspace(0, 1, n) for n in (rows, columns)), indexing="ij")
    return np.stack([60 + 120 * across, 70 + 100 * down, 50 + 20 * down * across], -1).astype(
        np.uint8
    )


def noisy(kit: Kit, rows: int, columns: int, channels: int = 3) -> np.ndarray:
    return kit.random.randint(0, 256, (rows, columns, channels), np.uint8)


def encoded(pixels: np.ndarray, format: str = "JPEG", mode: str = "", **options: Any) -> bytes:
    from PIL import Image

    image, file = Image.fromarray(pixels), io.BytesIO()
    if format == "JPEG":
        options = {"quality": 100, "subsampling": 0} | options
    (image.convert(mode) if mode else image).save(file, format, **options)
    return file.getvalue()


def as_libjpeg_decodes(content: bytes) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def record(content: bytes) -> bytes:
    return entry("encoded", feature("bytes", [content]))
