"""OFRecordImageDecoder and OFRecordImageDecoderRandomCrop."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.clauses.record_decoders import batch_of
from conformance.harness import pictures
from conformance.harness.kit import Kit
from conformance.harness.part_files import entry, feature
from conformance.harness.pictures import LUMA, as_libjpeg_decodes, encoded, noisy, smooth
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import Mismatch, equal, holds
from conformance.numerics.tolerances import Expected

both = Chapter("image-decoder", ["OFRecordImageDecoder", "OFRecordImageDecoderRandomCrop"])
cropping = Chapter("random-crop", ["OFRecordImageDecoderRandomCrop"])

# In 8-bit levels: what the JPEG standard leaves to a decoder's transform, and what encoding one of
# the smooth pictures at the best quality may lose.
DECODER_ERROR = 1
ENCODER_ERROR = 4
WHOLE: dict[str, Any] = {
    "num_attempts": 1,
    "random_area": [2.0, 2.0],
    "random_aspect_ratio": [1e-3, 1e3],
}


def images_of(kit: Kit, module: Any, batch: Any) -> list[np.ndarray]:
    buffer = kit.run(module, batch)
    equal((tuple(buffer.shape), buffer.dtype), ((len(batch),), kit.flow.tensor_buffer))
    images = buffer.numpy()
    equal({image.dtype.name for image in images}, {"uint8"})
    return images


def decoded(kit: Kit, *contents: bytes, **options: Any) -> list[np.ndarray]:
    """The whole images. The cropping decoder is given limits that leave it no other window."""
    limits = WHOLE if kit.class_name.endswith("RandomCrop") else {}
    module = kit.make("encoded", **options, **limits)
    return images_of(kit, module, batch_of(kit, *map(pictures.record, contents)))


@both(
    "jpeg",
    "forward",
    cases={
        "444": params(),
        "422": params(subsampling=1),
        "420": params(subsampling=2, quality=75),
        "progressive": params(progressive=True, quality=90),
    },
)
def jpeg(kit: Kit, **encoding: Any) -> None:
    """With "RGB", colour JPEGs of any sizes become a tensor buffer of uint8 (H, W, 3) arrays, each
    within one level of what libjpeg gives."""
    sizes = ((40, 56), (33, 17), (1, 1), (131, 259))
    contents = [encoded(noisy(kit, *size), **encoding) for size in sizes]
    *images, known = decoded(kit, *contents, encoded(smooth(40, 56)), color_space="RGB")
    for image, content in zip(images, contents, strict=True):
        kit.expect_values(image, Expected(as_libjpeg_decodes(content), DECODER_ERROR))
    kit.expect_values(known, Expected(smooth(40, 56), ENCODER_ERROR))


@both("orientation", "forward")
def orientation(kit: Kit) -> None:
    """EXIF orientation is ignored."""
    # One big-endian TIFF entry: orientation 6, a quarter turn.
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, 6, 0, 0)
    (image,) = decoded(kit, encoded(smooth(24, 40), exif=exif), color_space="RGB")
    kit.expect_values(image, Expected(smooth(24, 40), ENCODER_ERROR))


@both("bgr", "forward")
def bgr(kit: Kit) -> None:
    """By default the channels are blue, green and red."""
    (image,) = decoded(kit, encoded(smooth(24, 40)))
    kit.expect_values(image, Expected(smooth(24, 40)[..., ::-1], ENCODER_ERROR))


@both("gray", "forward")
def gray(kit: Kit) -> None:
    """With "GRAY" an image is (H, W, 1), and colour becomes 0.299 R + 0.587 G + 0.114 B."""
    colour, plain = smooth(24, 40), smooth(24, 40)[..., 0]
    images = decoded(kit, encoded(colour), encoded(plain), color_space="GRAY")
    for image, due in zip(images, (colour @ LUMA, plain), strict=True):
        kit.expect_values(image, Expected(due[..., None], ENCODER_ERROR))


@both("colour-models", "forward", cases={"gray": params(mode="L"), "cmyk": params(mode="CMYK")})
def colour_models(kit: Kit, mode: str) -> None:
    """Gray and CMYK JPEGs are converted to the colour space."""
    pixels = smooth(24, 40)
    due = np.repeat((pixels @ LUMA)[..., None], 3, -1) if mode == "L" else pixels
    (image,) = decoded(kit, encoded(pixels, mode=mode), color_space="RGB")
    kit.expect_values(image, Expected(due, ENCODER_ERROR))


@both("png", "forward")
def png(kit: Kit) -> None:
    """PNGs are decoded exactly, beside JPEGs: colour, gray, and with a palette. Alpha is dropped,
    and 16 bits become the high 8."""
    colour, with_alpha, plain = noisy(kit, 9, 14), noisy(kit, 5, 3, 4), noisy(kit, 4, 6, 1)
    web_safe, thrice = colour // 51 * 51, np.repeat(plain, 3, -1)
    pairs = [
        (encoded(colour, "PNG"), colour),
        (encoded(with_alpha, "PNG"), with_alpha[..., :3]),
        (encoded(plain[..., 0], "PNG"), thrice),
        (encoded(web_safe, "PNG", "P"), web_safe),
        (encoded(plain[..., 0].astype(np.uint16) * 257, "PNG"), thrice),
    ]
    images = decoded(kit, *(content for content, _ in pairs), encoded(colour), color_space="RGB")
    for image, (_, due) in zip(images, pairs, strict=False):
        kit.expect_values(image, due)


def png_of_size(width: int, height: int) -> bytes:
    """A header that claims this size, before the data of one pixel."""
    small = encoded(np.zeros((1, 1, 3), np.uint8), "PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + small[24:29]
    return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]


def refused(kit: Kit, content: bytes) -> None:
    with kit.raises(ValueError, naming=("encoded",)):
        decoded(kit, encoded(smooth(8, 8)), content, color_space="RGB")


@both(
    "not-an-image",
    "forward",
    cases={
        "empty": params(make=lambda: b""),
        "text": params(make=lambda: b"<html>404 Not Found</html>"),
        "absurdly-large": params(make=lambda: png_of_size(60_000, 60_000)),
    },
)
def not_an_image(kit: Kit, make: Callable[[], bytes]) -> None:
    """Bytes that are no image, or claim billions of pixels, are a ValueError that names the
    feature."""
    refused(kit, make())


@both(
    "truncated",
    "forward",
    cases={"jpeg": params(), "progressive": params(progressive=True), "png": params(format="PNG")},
)
def truncated(kit: Kit, **encoding: Any) -> None:
    """An image that is cut short is a ValueError that names the feature."""
    content = encoded(noisy(kit, 48, 48), **encoding)
    refused(kit, content[: len(content) // 2])


@both("bad-feature", "forward")
def bad_feature(kit: Kit) -> None:
    """A feature that is absent, or holds numbers, is an error that names it."""
    for name in ("other", "encoded"):
        batch = batch_of(kit, entry(name, feature("int32", [1])))
        with kit.raises(Exception, naming=("encoded",)):
            kit.run(kit.make("encoded", "RGB"), batch)


@both("bad-color-space", "forward")
def bad_color_space(kit: Kit) -> None:
    """A colour space other than "BGR", "RGB" and "GRAY" is a ValueError."""
    with kit.raises(ValueError):
        decoded(kit, encoded(smooth(8, 8)), color_space="rgb")


@both("bad-input", "forward")
def bad_input(kit: Kit) -> None:
    """Input that is not a reader's batch is a RuntimeError."""
    with kit.raises(RuntimeError):
        kit.run(kit.make("encoded", "RGB"), kit.input([1, 2], device="cpu"))


def place_of(window: np.ndarray, whole: np.ndarray) -> tuple[int, int]:
    """Where in a noisy image the window was cut."""
    if window.ndim == 3 and window.size and np.all(np.less_equal(window.shape, whole.shape)):
        views = np.lib.stride_tricks.sliding_window_view(whole.astype(int), window.shape)[:, :, 0]
        corners = np.abs(views[:, :, 0, 0] - window[0, 0]).max(axis=-1) <= DECODER_ERROR
        for top, left in np.argwhere(corners):
            if np.abs(views[top, left] - window).max() <= DECODER_ERROR:
                return top, left
    raise Mismatch(
        got=f"an image of {window.shape}", expected=f"a window of the whole {whole.shape}"
    )


def windows(
    kit: Kit, size: tuple[int, int], count: int, subsampling: int = 0, **options: Any
) -> np.ndarray:
    """The top, left, height and width of each of `count` windows, drawn in two calls."""
    content = encoded(noisy(kit, *size), subsampling=subsampling)
    whole, batch = (
        as_libjpeg_decodes(content),
        batch_of(kit, *[pictures.record(content)] * (count // 2)),
    )
    module = kit.make("encoded", "RGB", **{"random_seed": 5} | options)
    crops = [*images_of(kit, module, batch), *images_of(kit, module, batch)]
    return np.array([(*place_of(crop, whole), *crop.shape[:2]) for crop in crops])


def spread_evenly(what: str, shares: np.ndarray) -> None:
    """Of 600 uniform draws, a distribution strays this far less than once in 10^7 runs."""
    distance = np.abs(np.sort(shares) - np.linspace(0, 1, len(shares))).max()
    holds(distance < 0.12, f"{what} spread evenly, but the distribution is off by {distance:.2f}")


@cropping(
    "limits",
    "forward",
    cases={
        "default": params(size=(48, 64)),
        "wide": params(size=(48, 64), random_area=[0.1, 0.3], random_aspect_ratio=[1.5, 3.0]),
        "tall-image": params(size=(90, 30), random_area=[0.2, 0.5]),
    },
)
def limits(kit: Kit, size: tuple[int, int], **options: Any) -> None:
    """Each result is a window of the whole decoded image. Up to a pixel's rounding, its share of
    the area lies within random_area, and its width over its height within random_aspect_ratio."""
    least, most = options.get("random_area", (0.08, 1))
    narrowest, widest = options.get("random_aspect_ratio", (0.75, 1.333333))
    for _, _, height, width in windows(kit, size, 120, **options):
        smallest, largest = ((height + e) * (width + e) / np.prod(size) for e in (-1, 1))
        holds(smallest <= most and largest >= least, f"an allowed area, not {height} x {width}")
        is_allowed = (width - 1) / height <= widest and width / (height - 1) >= narrowest
        holds(is_allowed, f"an allowed ratio, not {height} x {width}")


@cropping("subsampled", "forward")
def subsampled(kit: Kit) -> None:
    """A window of a 4:2:0 JPEG is that part of the whole decoded image too, to its edges."""
    equal(len(windows(kit, (48, 64), 40, subsampling=2)), 40)


@cropping("distribution", "forward")
def distribution(kit: Kit) -> None:
    """The area is uniform, the ratio log-uniform, and the place uniform along each axis."""
    drawn = windows(kit, (120, 120), 600, random_area=[0.04, 0.24], random_aspect_ratio=[0.25, 4.0])
    top, left, height, width = drawn.T
    spread_evenly("areas", (height * width / 120**2 - 0.04) / 0.2)
    spread_evenly("logarithms of the ratios", np.log(width / height * 4) / np.log(16))
    spread_evenly("top edges", (top + 0.5) / (121 - height))
    spread_evenly("left edges", (left + 0.5) / (121 - width))


# No small window has such a ratio, so every draw is refused.
NO_FIT: dict[str, Any] = {"random_aspect_ratio": [1.0001, 1.0002]}


@cropping(
    "fallback",
    "forward",
    cases={
        "very-wide": params(size=(6, 200), due=(6, 7)),
        "very-tall": params(size=(200, 7), due=(9, 7)),
        "flat-sliver": params(size=(1, 40), due=(1, 1), random_aspect_ratio=[0.25, 0.5]),
        "upright-sliver": params(size=(40, 1), due=(1, 1), random_aspect_ratio=[2.0, 4.0]),
        "cut-to-ratio": params(size=(20, 50), due=(20, 20), **NO_FIT),
        "cut-to-area": params(size=(21, 25), due=(11, 11), random_area=[0.1, 0.25], **NO_FIT),
        "tall-cut-to-area": params(size=(60, 21), due=(13, 14), random_area=[0.1, 0.15], **NO_FIT),
        "speck": params(size=(9, 9), due=(1, 1), random_area=[0.001, 0.002], **NO_FIT),
    },
)
def fallback(kit: Kit, size: tuple[int, int], due: tuple[int, int], **options: Any) -> None:
    """If no draw can fit, or none of num_attempts does, the window is the largest of an allowed
    ratio, scaled down to the largest allowed area and rounded down. Its place is still random."""
    drawn = windows(kit, size, 40, **options)
    equal({(height, width) for _, _, height, width in drawn.tolist()}, {due})
    holds(due == size or len(np.unique(drawn, axis=0)) > 1, "windows at several places")


@cropping("attempts", "forward")
def attempts(kit: Kit) -> None:
    """A window is drawn up to num_attempts times. A draw that just fits the image or a bound on
    the ratio is kept."""
    options: dict[str, Any] = {"random_area": [0.3, 0.9], "random_aspect_ratio": [1.0, 1.5]}
    for count, least, most in ((1, 0.2, 0.7), (60, 0, 0.1)):
        sizes = windows(kit, (30, 60), 200, num_attempts=count, **options)[:, 2:]
        share = (sizes == (30, 45)).all(axis=1).mean()
        holds(least <= share <= most, f"{least} to {most} of them at the fallback, not {share}")
    for axis, size in enumerate(((4, 12), (12, 4))):
        drawn = windows(kit, size, 200, random_area=[0.2, 0.4], random_aspect_ratio=[0.5, 2.0])
        holds(any((drawn[:, 2 + axis] == 4) & (drawn[:, 3 - axis] == 3)), "a window of 4 by 3")
    squares = windows(kit, (9, 9), 80, random_area=[0.001, 0.1], random_aspect_ratio=[1.0, 1.0])
    equal(set(squares[:, 2].tolist()), {1, 2, 3})


@cropping("every-place", "forward")
def every_place(kit: Kit) -> None:
    """A window may touch any edge of the image."""
    drawn = windows(kit, (9, 9), 160, random_area=[0.1, 0.85], **NO_FIT)
    equal({(top, left) for top, left, _, _ in drawn.tolist()}, set(np.ndindex(3, 2)))


@cropping("seed", "forward")
def seed(kit: Kit) -> None:
    """Equal seeds give the same windows. Other seeds, each new call and each module without a seed
    give others."""

    def drawn(seed: int | None) -> Any:
        return tuple(map(tuple, windows(kit, (48, 64), 12, random_seed=seed).tolist()))

    for number in (0, 7, -1):
        equal(drawn(number), drawn(number))
    runs = [drawn(number) for number in (0, 7, 8, None, None)]
    equal(len({half for run in runs for half in (run[:6], run[6:])}), 10)


@cropping(
    "bad-settings",
    "forward",
    cases={
        "no-area": params(random_area=[0.0, 0.0]),
        "falling-ratios": params(random_aspect_ratio=[2.0, 1.0]),
        "one-ratio": params(random_aspect_ratio=[1.0]),
        "no-attempts": params(num_attempts=0),
    },
)
def bad_settings(kit: Kit, **options: Any) -> None:
    """Limits that are not a rising pair above 0, and fewer than one attempt, are ValueErrors."""
    with kit.raises(ValueError):
        windows(kit, (8, 8), 2, **options)
