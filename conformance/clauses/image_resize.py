"""image.Resize, and the crop on the buffers of several sizes that it can give."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.record_decoders import batch_of
from conformance.expected import crop_mirror_normalize as expected_crop
from conformance.harness import part_files, pictures
from conformance.harness.kit import Kit
from conformance.harness.pictures import encoded, noisy
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, same
from conformance.numerics.tolerances import Expected, storage, summation
from spec_ref.kernels import image_resize as oracle

clause = Chapter("resize", ["Resize"])

Size = tuple[int, int]

# In 8-bit levels. OpenCV's weights have 11 bits, and it rounds between the two axes.
LEVELS_ALLOWED = 1
# The input's height and width, and the output's.
GEOMETRIES = {
    "up": ((7, 9), (16, 23)),
    "down": ((37, 53), (11, 17)),
    "halved": ((12, 16), (6, 8)),
    "up-and-down": ((9, 31), (13, 12)),
    "down-and-up": ((31, 9), (20, 16)),
    "one-axis": ((9, 14), (9, 5)),
    "other-axis": ((14, 9), (5, 9)),
    "unchanged": ((5, 6), (5, 6)),
    "as-many-pixels": ((6, 20), (12, 10)),
    "from-1": ((1, 1), (3, 2)),
    "to-1": ((9, 5), (1, 1)),
    "photo": ((375, 500), (224, 224)),
    "thumbnail": ((45, 60), (168, 224)),
}
EACH_GEOMETRY = {name: params(old=old, new=new) for name, (old, new) in GEOMETRIES.items()}


def buffer(kit: Kit, images: np.ndarray) -> Any:
    made = kit.flow.tensor_to_tensor_buffer(
        kit.input(images, device=kit.record_device), instance_dims=3
    )
    return kit.named(made, f"<buffer of {images.dtype}{list(images.shape)}>")


def ragged(kit: Kit, *sizes: Size) -> Any:
    """Only a decoder can make a buffer of several sizes."""
    records = (pictures.record(encoded(noisy(kit, *size))) for size in sizes)
    images = kit.nn.OFRecordImageDecoder("encoded", "RGB")(batch_of(kit, *records))
    return kit.named(images, f"<buffer of images {list(sizes)}>")


def due_pixels(image: np.ndarray, height: int, width: int, how: str) -> Expected:
    exact = oracle.unrounded(image, height, width, how)
    rounded = oracle.stored(exact, image.dtype)
    if how in ("nn", "nearest_neighbor"):
        return Expected(rounded)
    if image.dtype == np.uint8:
        return Expected(rounded, LEVELS_ALLOWED)
    # Positions are float32, and neighbouring pixels may differ by twice the largest.
    largest = 2 * np.abs(image).max()
    return Expected(
        exact,
        largest * summation(image.dtype, image.size)
        + storage(image.dtype, largest * max(image.shape)),
    )


def check(kit: Kit, how: str, old: Size, new: Size, channels: int = 3) -> None:
    images = np.stack([noisy(kit, *old, channels) for _ in range(2)])
    module = kit.make(new[::-1], channels=channels, interpolation_type=how)
    resized = kit.run(module, buffer(kit, images))[0]
    due = [due_pixels(image, *new, how) for image in images]
    kit.expect(
        resized, Expected([d.values for d in due], due[0].allowed), "uint8", kit.record_device
    )


def worked(kit: Kit, how: str, row: list[int], due: list[int]) -> None:
    """One row, and the same as one column."""
    allowed = 0 if how.startswith("n") else LEVELS_ALLOWED
    for shape, size in (((1, 1, -1, 1), (len(due), 1)), ((1, -1, 1, 1), (1, len(due)))):
        module = kit.make(size, channels=1, interpolation_type=how)
        resized = kit.run(module, buffer(kit, np.array(row, np.uint8).reshape(shape)))[0]
        kit.expect(resized, Expected(np.reshape(due, shape), allowed), "uint8", kit.record_device)


@clause("bilinear", "forward", cases=EACH_GEOMETRY)
def bilinear(kit: Kit, old: Size, new: Size) -> None:
    """Bilinear blends the two pixels around (j + 0.5) * old / new - 0.5 along each axis, with no
    antialiasing. A result is within one level of that."""
    worked(kit, "bilinear", [0, 200], [0, 50, 150, 200])
    worked(kit, "bilinear", [0, 40, 200, 0, 80, 0], [40, 80])
    check(kit, "bilinear", old, new)


@clause("bicubic", "forward", cases=EACH_GEOMETRY)
def bicubic(kit: Kit, old: Size, new: Size) -> None:
    """Bicubic weighs four pixels by Keys' kernel with a = -0.75, repeats the edge, and holds the
    result from 0 to 255."""
    worked(kit, "bicubic", [100, 228], [86, 129, 199, 242])
    worked(kit, "bicubic", [0, 255], [0, 58, 197, 255])
    check(kit, "bicubic", old, new)


@clause("nearest", "forward", cases=EACH_GEOMETRY)
def nearest(kit: Kit, old: Size, new: Size) -> None:
    """With "nearest_neighbor" or "nn", output j is pixel floor(j * (1 / (new / old))), in float64,
    exactly."""
    worked(kit, "nn", [1, 2, 3], [1, 1, 2, 2, 3])
    worked(kit, "nn", [0, 1, 2, 3, 4, 5], np.repeat(range(6), [6, 6, 6, 5, 6, 5]).tolist())
    check(kit, "nearest_neighbor", old, new)


@clause("area", "forward", cases=EACH_GEOMETRY)
def area(kit: Kit, old: Size, new: Size) -> None:
    """If neither side grows, area averages pixels by their overlap with the output's. Otherwise
    each axis blends pixels i = floor(j * s) and i + 1, where s = old / new, the second by the
    fraction of max(0, j + 1 - (i + 1) / s)."""
    worked(kit, "area", [30, 90, 240], [50, 190])
    worked(kit, "area", [0, 200], [0, 100, 200])
    check(kit, "area", old, new)


@clause("auto", "forward", cases=EACH_GEOMETRY)
def auto(kit: Kit, old: Size, new: Size) -> None:
    """The default, "auto", is area if the output has fewer pixels, and bilinear if not."""
    image, how = noisy(kit, *old), "area" if np.prod(new) < np.prod(old) else "bilinear"
    resized = kit.run(kit.make(list(new[::-1])), buffer(kit, image[None]))[0]
    kit.expect_values(kit.host(resized)[0], due_pixels(image, *new, how))


@clause("rounding", "forward")
def rounding(kit: Kit) -> None:
    """Pixels are rounded to the nearest level, not down: the errors average less than a quarter."""
    image = noisy(kit, 37, 53)
    for how in ("bilinear", "area"):
        resized = kit.host(
            kit.run(kit.make((41, 31), interpolation_type=how), buffer(kit, image[None]))[0]
        )
        kit.expect_values(
            resized.mean(), Expected(oracle.unrounded(image, 31, 41, how).mean(), 0.25)
        )


@clause("fixed-size", "forward")
def fixed_size(kit: Kit) -> None:
    """With target_size=(width, height), images of any sizes give a dense (N, height, width,
    channels), then float32 (N, 2) of new over old, width first, and then None."""
    images = ragged(kit, (8, 20), (16, 5), (4, 10))
    resized, scale, new_size = kit.run(kit.make((10, 4)), images)
    due = [due_pixels(image, 4, 10, "auto").values for image in images.numpy()]
    kit.expect(resized, Expected(due, LEVELS_ALLOWED), "uint8", kit.record_device)
    kit.expect(scale, [[0.5, 0.5], [2, 0.25], [1, 1]], device=kit.record_device)
    same(new_size, None)
    check(kit, "bilinear", (5, 6), (7, 4), channels=1)


@clause("dtypes", "forward")
def dtypes(kit: Kit) -> None:
    """dtype=float32 holds the rounded uint8 result. float32 images are resized without rounding."""
    images, as_floats = noisy(kit, 7, 9)[None], kit.make((5, 11), dtype=kit.flow.float32)
    levels = kit.host(kit.run(kit.make((5, 11)), buffer(kit, images))[0])
    kit.expect(kit.run(as_floats, buffer(kit, images))[0], levels, device=kit.record_device)
    floats = kit.normal((1, 7, 9, 3))
    resized = kit.host(kit.run(as_floats, buffer(kit, floats))[0])
    kit.expect_values(resized[0], due_pixels(floats[0], 11, 5, "auto"))


@clause(
    "aspect-ratio",
    "forward",
    cases={
        "shorter": params(due={(20, 30): (10, 15), (40, 8): (50, 10), (7, 7): (10, 10)}),
        "half-to-even": params(due={(4, 1): (10, 2), (4, 3): (10, 8)}, resize_side="longer"),
        "longer": params(due={(20, 30): (7, 10), (40, 8): (10, 2)}, resize_side="longer"),
        "max-size": params(
            due={(20, 30): (10, 15), (40, 8): (15, 3), (10, 16): (9, 15)}, max_size=15
        ),
        "min-size": params(
            due={(20, 30): (7, 10), (40, 8): (20, 4), (10, 4): (10, 4)},
            resize_side="longer",
            min_size=4,
        ),
        "idle-limit": params(due={(40, 8): (10, 2)}, resize_side="longer", max_size=10),
    },
)
def aspect_ratio(kit: Kit, due: dict[Size, Size], **options: Any) -> None:
    """With keep_aspect_ratio, the side that resize_side names becomes target_size, and the other is
    rounded half to even. If that passes max_size, or min_size, it stops there and the first gives
    way. The results are a buffer, the scales, and int32 (N, 2) of the sizes, width first."""
    images = ragged(kit, *due)
    resized, scale, new_size = kit.run(kit.make(10, keep_aspect_ratio=True, **options), images)
    old, new = (np.array(list(sizes), np.float32)[:, ::-1] for sizes in (due, due.values()))
    kit.expect(new_size, new, "int32", kit.record_device)
    kit.expect(scale, Expected(new / old, storage("float32", new / old)), device=kit.record_device)
    equal((resized.dtype, tuple(resized.shape)), (kit.flow.tensor_buffer, (len(due),)))
    for got, image, size in zip(resized.numpy(), images.numpy(), due.values(), strict=True):
        equal(got.dtype.name, "uint8")
        kit.expect_values(got, due_pixels(image, *size, "auto"))


@clause("thin-image", "forward")
def thin_image(kit: Kit) -> None:
    """A side that would round to 0 keeps one pixel."""
    module = kit.make(4, keep_aspect_ratio=True, resize_side="longer")
    kit.expect(kit.run(module, ragged(kit, (2, 40)))[2], [[4, 1]], "int32", kit.record_device)


@clause("old-arguments", "__init__")
def old_arguments(kit: Kit) -> None:
    """color_space, interp_type, resize_x with resize_y, and resize_shorter stand for the newer
    arguments, and override them."""
    images = buffer(kit, noisy(kit, 8, 12, 1)[None])
    for old, how in {"Linear": "bilinear", "NN": "nearest_neighbor", "Cubic": "bicubic"}.items():
        module = kit.make(
            9, keep_aspect_ratio=True, color_space="gray", interp_type=old, resize_x=1, resize_y=3
        )
        due = kit.run(kit.make((1, 3), channels=1, interpolation_type=how), images)[0]
        kit.expect(kit.run(module, images)[0], kit.host(due), "uint8", kit.record_device)
    module = kit.make((3, 3), resize_side="longer", resize_shorter=1)
    kit.expect(kit.run(module, images)[2], [[2, 1]], "int32", kit.record_device)
    module = kit.make(channels=1, resize_x=3, resize_y=1)
    equal(tuple(kit.run(module, images)[0].shape), (1, 1, 3, 1))
    for lone in ({"resize_x": 5}, {"resize_y": 5}):
        equal(tuple(kit.run(kit.make((3, 2), channels=1, **lone), images)[0].shape), (1, 2, 3, 1))


@clause("bad-size", "__init__")
def bad_size(kit: Kit) -> None:
    """These are ValueErrors in the constructor: a target_size that is not two ints, or with
    keep_aspect_ratio one int, and an unknown resize_side, color_space or interp_type."""
    refused: list[dict[str, Any]] = [
        *({"target_size": size} for size in (None, 5, (5,), (5, 5, 5), (5.0, 5.0))),
        {"target_size": (5, 5), "keep_aspect_ratio": True},
        {"target_size": 5, "keep_aspect_ratio": True, "resize_side": "left"},
        {"target_size": (5, 5), "color_space": "HSV"},
        {"target_size": (5, 5), "interp_type": "Lanczos"},
    ]
    for options in refused:
        with kit.raises(ValueError):
            kit.make(**options)


@clause(
    "bad-settings",
    "forward",
    cases={
        "interpolation": params(target_size=(2, 2), interpolation_type="lanczos"),
        "channels": params(target_size=(2, 2), channels=1),
        "no-width": params(target_size=(0, 2)),
        "above-max-size": params(target_size=5, keep_aspect_ratio=True, max_size=4),
        "below-min-size": params(target_size=5, keep_aspect_ratio=True, min_size=6),
    },
)
def bad_settings(kit: Kit, **options: Any) -> None:
    """These are ValueErrors: an unknown interpolation, channels that are not the image's, a length
    of 0, and a target_size outside min_size to max_size."""
    with kit.raises(ValueError):
        kit.run(kit.make(**options), buffer(kit, noisy(kit, 4, 4)[None]))


@clause("dense-input", "forward")
def dense_input(kit: Kit) -> None:
    """Input that is not a tensor buffer is a RuntimeError."""
    with kit.raises(RuntimeError):
        kit.run(kit.make((2, 2)), kit.input(noisy(kit, 4, 4)[None], device="cpu"))


@clause(
    "bad-images",
    "forward",
    cases={
        "int32": params(images=np.ones((1, 4, 4, 3), np.int32)),
        "no-rows": params(images=np.ones((1, 0, 4, 3), np.uint8)),
    },
)
def bad_images(kit: Kit, images: np.ndarray) -> None:
    """An empty image, and one that is not uint8 or float32, are RuntimeErrors."""
    with kit.raises(RuntimeError):
        kit.run(kit.make((2, 2)), buffer(kit, images))


@clause("bad-dtype", "forward")
def bad_dtype(kit: Kit) -> None:
    """A dtype other than uint8 and float32 is a RuntimeError."""
    with kit.raises(RuntimeError):
        kit.run(kit.make((2, 2), dtype=kit.flow.float64), buffer(kit, noisy(kit, 4, 4)[None]))


@clause("then-crop", "forward")
def then_crop(kit: Kit) -> None:
    """CropMirrorNormalize takes the resized buffer, and places its window in each image by that
    image's own size."""
    resized = kit.run(kit.make(8, keep_aspect_ratio=True), ragged(kit, (16, 30), (25, 10), (8, 8)))[
        0
    ]
    options: dict[str, Any] = {"crop_h": 6, "crop_w": 5, "mean": [1.0, 2.0, 3.0], "std": [2.0]}
    mirror = np.array([0, 1, 1], np.int8)
    crop = kit.construct(kit.nn.CropMirrorNormalize, **options)
    cropped = kit.host(kit.run(crop, resized, kit.input(mirror, device=kit.record_device)))
    for n, image in enumerate(resized.numpy()):
        kit.expect_values(
            cropped[n : n + 1], expected_crop.forward(image[None], mirror[n : n + 1], **options)
        )


@clause("then-crop-whole", "forward")
def then_crop_whole(kit: Kit) -> None:
    """Without a window, CropMirrorNormalize refuses images of several sizes with a RuntimeError."""
    with kit.raises(RuntimeError):
        kit.run(kit.construct(kit.nn.CropMirrorNormalize), ragged(kit, (4, 4), (4, 5), (4, 5)))


@clause("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """A batch of no records goes through the decoder, Resize and CropMirrorNormalize, giving empty
    results of the right shapes."""
    folder = part_files.write_parts(kit, part_files.numbered([0]))
    images = kit.nn.OFRecordImageDecoder("encoded", "RGB")(
        kit.construct(kit.nn.OFRecordReader, folder, 0)()
    )
    resized, scale, _ = kit.run(kit.make((5, 4)), images)
    equal((tuple(resized.shape), tuple(scale.shape)), ((0, 4, 5, 3), (0, 2)))
    for window, due in (({"crop_h": 2, "crop_w": 4}, (0, 3, 2, 4)), ({}, (0, 3, 0, 0))):
        equal(tuple(kit.run(kit.nn.CropMirrorNormalize(**window), images).shape), due)
