"""Encoded images to uint8 ``(H, W, C)``. Pillow does the decoding."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image

CHANNELS = {"BGR": 3, "RGB": 3, "GRAY": 1}
# Not all that Pillow knows: some of its other decoders start programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP")
MAX_PIXELS = 2**27
"""A few bytes can claim any size. This is more than any camera's."""


def decode(encoded: bytes, color_space: str) -> np.ndarray:
    """Alpha is dropped, and EXIF orientation ignored. A ValueError says what is wrong."""
    from PIL import Image, UnidentifiedImageError  # Here, so that all else works without Pillow.

    try:
        with _refusing_truncation(), Image.open(io.BytesIO(encoded), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError(
                    f"{image.width} x {image.height} is more than {MAX_PIXELS} pixels"
                )
            pixels = np.asarray(_eight_bit(image).convert("L" if color_space == "GRAY" else "RGB"))
    except UnidentifiedImageError:
        raise ValueError(
            f"is not an image in {', '.join(FORMATS)}, or its header is damaged: "
            f"its {len(encoded)} bytes begin {encoded[:8]!r}"
        ) from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ValueError(f"is too large an image: {error}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ValueError(f"is a truncated or damaged image: {error}") from None
    pixels = np.atleast_3d(pixels)
    return np.array(pixels[..., ::-1] if color_space == "BGR" else pixels, order="C")


def _eight_bit(image: Image) -> Image:
    from PIL import Image

    if image.mode.startswith("I"):
        # Pillow would clip 16-bit gray at 255, where it shortens 16-bit colour.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image


@contextmanager
def _refusing_truncation() -> Iterator[None]:
    """Many training scripts turn on Pillow's global switch that fills a cut image with gray."""
    from PIL import ImageFile

    if not ImageFile.LOAD_TRUNCATED_IMAGES:
        yield
        return
    ImageFile.LOAD_TRUNCATED_IMAGES = False
    try:
        yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = True
