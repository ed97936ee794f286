"""Encoded images to uint8 ``(H, W, C)``. Pillow does the decoding."""

from __future__ import annotations

import io
import zlib
from contextlib import closing
from types import FunctionType, MethodType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from spec_ref.limits import Limit

if TYPE_CHECKING:
    from PIL.Image import Image

CHANNELS = {"BGR": 3, "RGB": 3, "GRAY": 1}
# Not all that Pillow knows: some of its other decoders start programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP")
DECODED_PIXELS = Limit("the size of a decoded image", 2**27, "pixels")
"""A few bytes can claim any size. This is more than any camera's."""


def decode(encoded: bytes, color_space: str) -> np.ndarray:
    """Alpha is dropped, and EXIF orientation ignored. A ValueError says what is wrong."""
    from PIL import Image, UnidentifiedImageError  # Slow to import, and few programs need it.

    try:
        # Closing frees the pixels at once, though the image's new methods refer back to it.
        with closing(Image.open(io.BytesIO(encoded), formats=FORMATS)) as image:
            if image.format == "PNG" and not _has_sound_png_header(encoded):
                raise UnidentifiedImageError
            if (count := image.width * image.height) > DECODED_PIXELS.most:
                excess = DECODED_PIXELS.error(count, f"{image.width} x {image.height}")
                raise Image.DecompressionBombError(excess)
            _load_strictly(image)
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


def _load_strictly(image: Any) -> None:
    """Many training scripts turn on LOAD_TRUNCATED_IMAGES, which fills a cut image with gray.

    That switch is a global of Pillow's, which all threads share. So it is left alone, and the
    methods that consult it run on copies of their globals in which it is off.
    """
    from PIL import ImageFile

    off = {"LOAD_TRUNCATED_IMAGES": False}
    in_plugins = {"ImageFile": SimpleNamespace(**vars(ImageFile) | off)}
    if image.format in ("JPEG", "MPO"):
        image.load_read = _with_globals(image.load_read, in_plugins)
    elif image.format == "PNG":
        image.load_end = _with_globals(image.load_end, in_plugins)
        image.png.read = _with_globals(image.png.read, in_plugins)
    if image.tile:  # WebP has none: libwebp decodes it, and knows no such switch.
        _with_globals(MethodType(ImageFile.ImageFile.load, image), off)()


def _with_globals(method: Any, changes: dict[str, Any]) -> MethodType:
    old = method.__func__
    new = FunctionType(old.__code__, old.__globals__ | changes, closure=old.__closure__)
    return MethodType(new, method.__self__)


def _has_sound_png_header(encoded: bytes) -> bool:
    """The checksums of the chunks before the pixels. With the switch on, opening skips most."""
    start = 8
    while encoded[start + 4 : start + 8] not in (b"IDAT", b"IEND", b""):
        end = start + 8 + int.from_bytes(encoded[start : start + 4], "big")
        if zlib.crc32(encoded[start + 4 : end]).to_bytes(4, "big") != encoded[end : end + 4]:
            return False
        start = end + 4
    return True
