"""CropMirrorNormalize."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.expected import crop_mirror_normalize as expected
from conformance.harness.kit import Kit, environment
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.numerics.checks import equal, same
from conformance.numerics.layouts import VIEWS
from conformance.numerics.tolerances import Expected
from conformance.operators.crop_mirror_normalize import IMAGENET

clause = Chapter("crop", ["CropMirrorNormalize"])

GRAY = {"color_space": "GRAY", "mean": [100.5], "std": [3.0]}
ROW = np.array([10, 20, 30, 40], np.uint8).reshape(1, 1, 4, 1)


def pixels(kit: Kit, shape: tuple[int, ...]) -> np.ndarray:
    return kit.random.randint(0, 256, shape, np.uint8)


def flips(kit: Kit, count: int) -> np.ndarray:
    """Both kinds in any batch of two, and no pattern in a large one."""
    return kit.random.permutation(np.arange(1, count + 1) % 2).astype(np.int8)


def crop(kit: Kit, **options: Any) -> Any:
    if kit.dtype != "float32":
        options["output_dtype"] = getattr(kit.flow, kit.dtype)
    return kit.make(**options)


def check_values(
    kit: Kit,
    shape: Any = None,
    images: Any = ROW,
    mirror: Any = True,
    literal: Any = None,
    **options: Any,
) -> None:
    """`mirror` is its values, True for random ones, or None."""
    images = pixels(kit, shape) if shape else images
    mirror = flips(kit, len(images)) if mirror is True else mirror and np.array(mirror, np.int8)
    inputs = [kit.input(array) for array in (images, mirror) if array is not None]
    y = kit.run(crop(kit, **options), *inputs)
    kit.expect(y, expected.forward(images, mirror, kit.dtype, **options).worked(literal))
    same(y.requires_grad, False)


WINDOWS = {
    "odd": params(shape=(3, 11, 13, 3), crop_h=5, crop_w=7, **IMAGENET),
    "aligned": params(shape=(2, 19, 23, 3), crop_h=8, crop_w=16, **IMAGENET),
    "by-fours": params(shape=(2, 7, 17, 3), crop_h=5, crop_w=12, **IMAGENET),
    "gray-odd": params(shape=(3, 11, 13, 1), crop_h=5, crop_w=7, **GRAY),
    "gray-aligned": params(shape=(2, 9, 21, 1), crop_h=4, crop_w=16, **GRAY),
    "long-rows": params(shape=(2, 3, 4133, 3), crop_h=2, crop_w=4099, **IMAGENET),
}


@clause(
    "values",
    "forward",
    cases={
        "worked": params(
            color_space="GRAY", mean=[20.0], std=[2.0], mirror=None, literal=[-5, 0, 5, 10]
        ),
        "worked-channels": params(
            images=np.arange(6, dtype=np.uint8).reshape(1, 1, 2, 3),
            mean=[1.0, 2.0, 3.0],
            std=[1.0, 2.0, -4.0],
            mirror=None,
            literal=[-1, 2, -0.5, 1, 0.25, -0.5],
        ),
        "defaults": params(shape=(2, 5, 7, 3), mirror=None),
        "rgb": params(shape=(2, 5, 7, 3), color_space="RGB", **IMAGENET),
        "one-mean": params(shape=(2, 5, 7, 3), mean=[127.5], std=IMAGENET["std"]),
        "one-std": params(shape=(2, 5, 7, 3), mean=(1.0, -2.0, 300.0), std=(0.03,)),
        "every-level": params(images=np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1), **GRAY),
        "one-pixel": params(shape=(2, 1, 1, 3), **IMAGENET),
        "one-value": params(shape=(1, 1, 1, 1), **GRAY),
        "three-by-three": params(shape=(3, 3, 3, 3), **IMAGENET),
        **WINDOWS,
        "past-4096": params(shape=(2, 71, 73, 3), crop_h=67, crop_w=63, **IMAGENET),
        "past-65535-images": params(shape=(65539, 2, 3, 3), crop_h=1, crop_w=2, **IMAGENET),
        "past-65535-rows": params(shape=(1, 65539, 2, 1), **GRAY),
        "imagenet": params(shape=(8, 256, 256, 3), crop_h=224, crop_w=224, **IMAGENET),
    },
)
def values(kit: Kit, **case: Any) -> None:
    """uint8 images (N, H, W, C) give float32 (N, C, h, w), each pixel of the window becoming
    (pixel - mean[c]) * (1 / std[c]). One mean or std serves all channels. The channels keep
    their order, whatever the colour space, and there is no gradient."""
    check_values(kit, **case)


@clause("zero-std", "forward", vectors=False)
def zero_std(kit: Kit) -> None:
    """A std of 0 gives no finite value. The reference gives an infinity, or NaN where the pixel
    equals the mean; a fused multiply-add may give NaN throughout."""
    y = kit.run(kit.make("GRAY", mean=[20.0], std=[0.0]), kit.input(ROW))
    kit.expect(y, Expected([[[[-np.inf, np.nan, np.inf, np.inf]]]]).or_non_finite(kit.host(y)))


@clause(
    "window",
    "forward",
    cases={
        "worked": params(color_space="GRAY", crop_h=1, crop_w=2, mirror=None, literal=[20, 30]),
        "worked-shrunk": params(
            color_space="GRAY", crop_h=5, crop_w=9, mirror=None, literal=[10, 20, 30, 40]
        ),
        "only-height": params(shape=(2, 5, 7, 3), crop_h=2),
        "only-width": params(shape=(2, 5, 7, 3), crop_w=2),
        "too-tall": params(shape=(2, 5, 7, 3), crop_h=6, crop_w=3),
        "too-wide": params(shape=(2, 5, 7, 3), crop_h=2, crop_w=8),
        "single-pixel": params(shape=(2, 5, 7, 3), crop_h=1, crop_w=1),
    },
)
def window(kit: Kit, **case: Any) -> None:
    """The window is crop_h by crop_w, shrunk to the image where it is larger. If either is 0, it
    is the whole image."""
    check_values(kit, **case)


@clause(
    "position",
    "forward",
    cases={
        "worked": params(
            color_space="GRAY", crop_h=1, crop_w=2, crop_pos_x=1.0, mirror=None, literal=[30, 40]
        ),
        **{
            f"y{y}-x{x}": params(
                shape=(2, 13, 22, 3), crop_h=4, crop_w=8, crop_pos_y=y, crop_pos_x=x
            )
            for y, x in [
                (0.0, 0.0),
                (1.0, 1.0),
                (0.0, 1.0),
                (0.25, 0.75),
                (0.875, 0.5),
                (0.5, 0.125),
            ]
        },
    },
)
def position(kit: Kit, **case: Any) -> None:
    """crop_pos_y and crop_pos_x place the window, from 0 at the top and left to 1 at the bottom and
    right."""
    check_values(kit, **case)


@clause("offset-truncates", "forward", cases={"rows": params(axis=1), "columns": params(axis=2)})
def offset_truncates(kit: Kit, axis: int) -> None:
    """The window's offset is the margin times the position, formed in float32 and truncated: 90
    at 0.7 gives 63, 50 at 0.58 gives 29, and 100 at 0.53 gives 52."""
    for margin, place, due in [
        (90, 0.7, 63),
        (50, 0.58, 29),
        (100, 0.53, 52),
        (3, 0.5, 1),
        (1, 0.99, 0),
    ]:
        line = np.arange(margin + 1, dtype=np.uint8).reshape(1, *[(-1, 1), (1, -1)][axis - 1], 1)
        module = kit.make("GRAY", crop_h=1, crop_w=1, crop_pos_y=place, crop_pos_x=place)
        kit.expect(kit.run(module, kit.input(line)), [[[[due]]]])


@clause("window-is-contiguous", "forward")
def window_is_contiguous(kit: Kit) -> None:
    """One offset serves a whole axis, so a window never skips a column."""
    line = np.arange(120, dtype=np.uint8).reshape(1, 1, 120, 1)
    y = kit.run(kit.make("GRAY", crop_h=1, crop_w=20, crop_pos_x=0.59), kit.input(line))
    kit.expect(y, [[[range(58, 78)]]])


@clause(
    "mirror",
    "forward",
    cases={
        "worked": params(
            color_space="GRAY", crop_h=1, crop_w=3, crop_pos_x=0.0, mirror=[1], literal=[30, 20, 10]
        ),
        "any-non-zero": params(shape=(6, 3, 9, 3), mirror=[0, 1, -1, 2, -128, 0]),
        "off-centre": params(shape=(4, 5, 21, 3), crop_h=3, crop_w=8, crop_pos_x=0.25, **IMAGENET),
        "none-flipped": params(shape=(2, 3, 9, 3), mirror=[0, 0]),
    },
)
def mirroring(kit: Kit, **case: Any) -> None:
    """Where mirror[n] is not 0, image n's window is chosen first and then flipped left to right.
    The channels of a pixel keep their order."""
    check_values(kit, **case)


@clause(
    "output-dtype",
    "forward",
    dtypes=("float16", "float64", "bfloat16"),
    cases={
        "worked": params(color_space="GRAY", std=[4.0], mirror=None, literal=[2.5, 5, 7.5, 10]),
        **WINDOWS,
    },
)
def output_dtype(kit: Kit, **case: Any) -> None:
    """With an output_dtype other than float32, the float32 result is cast to it."""
    check_values(kit, **case)


LAST = {
    "worked": params(
        FLOAT32,
        images=np.arange(6, dtype=np.uint8).reshape(1, 1, 2, 3),
        mirror=[1],
        literal=[3, 4, 5, 0, 1, 2],
    ),
    **WINDOWS,
}


@clause("layout-argument", "forward", cases=LAST, dtypes=FLOATS)
def layout_argument(kit: Kit, **case: Any) -> None:
    """With output_layout="NHWC" the output is (N, h, w, C)."""
    check_values(kit, output_layout="NHWC", **case)


@clause("layout-variable", "__init__")
def layout_variable(kit: Kit) -> None:
    """The output is NHWC if the environment variable ONEFLOW_ENABLE_NHWC is 1 at construction, and
    the attribute output_layout holds the outcome."""
    images = pixels(kit, (2, 4, 5, 3))
    with environment("ONEFLOW_ENABLE_NHWC", "0"):
        first = kit.make()
    with environment("ONEFLOW_ENABLE_NHWC", "1"):
        last = kit.make()
        kit.expect(kit.run(first, kit.input(images)), images.transpose(0, 3, 1, 2))
    kit.expect(kit.run(last, kit.input(images)), images)
    equal((first.output_layout, last.output_layout), ("NCHW", "NHWC"))


@clause("views", "forward", cases={layout: params(layout=layout) for layout in VIEWS})
def views(kit: Kit, layout: str) -> None:
    """Images or mirror flags in a view of any strides, offset and alignment give what dense
    copies of them do."""
    module = kit.make(crop_h=4, crop_w=8, **IMAGENET)
    images, mirror = pixels(kit, (3, 7, 12, 3)), np.array([0, 1, 0], np.int8)
    dense = kit.host(kit.run(module, kit.input(images), kit.input(mirror)))
    due = expected.forward(images, mirror, crop_h=4, crop_w=8, **IMAGENET).worked(dense)
    kit.expect(kit.run(module, kit.input(images, layout), kit.input(mirror)), due)
    kit.expect(kit.run(module, kit.input(images), mirror=kit.input(mirror, layout)), due)


@clause(
    "empty",
    "forward",
    cases={"images": params(shape=(0, 4, 5, 3)), "rows": params(shape=(2, 0, 5, 3))},
)
def empty(kit: Kit, shape: Any) -> None:
    """A batch without images or rows gives an empty output of the right shape."""
    y = kit.run(kit.make(), kit.input(pixels(kit, shape)))
    kit.expect(y, np.zeros((shape[0], 3, shape[1], 5)))


@clause("changing-sizes", "forward")
def changing_sizes(kit: Kit) -> None:
    """One module takes batches of different sizes in turn, with or without mirror flags, in
    training and eval mode alike."""
    module = kit.make("GRAY", crop_h=1, crop_w=2)
    kit.expect(kit.run(module, kit.input(ROW), kit.input(np.ones(1, np.int8))), [[[[30, 20]]]])
    longer = np.arange(16, dtype=np.uint8).reshape(2, 1, 8, 1)
    kit.expect(kit.run(module, kit.input(longer)), [[[[3, 4]]], [[[11, 12]]]])
    kit.expect(
        kit.run(module.eval(), kit.input(ROW), kit.input(np.ones(1, np.int8))), [[[[30, 20]]]]
    )


def as_buffer(kit: Kit, images: np.ndarray) -> Any:
    buffer = kit.flow.tensor_to_tensor_buffer(kit.input(images, device="cpu"), instance_dims=3)
    return kit.named(buffer, f"<buffer of {len(images)} {images.dtype}{list(images.shape[1:])}>")


@clause("buffer", "forward")
def buffer(kit: Kit) -> None:
    """A tensor buffer of uint8 images (H, W, C), on the CPU, gives what a batch of them would."""
    y = kit.run(kit.make("GRAY", crop_h=1, crop_w=2), as_buffer(kit, ROW))
    kit.expect(y, [[[[20, 30]]]], device="cpu")
    images, mirror = pixels(kit, (3, 9, 12, 3)), np.array([0, 1, 0], np.int8)
    options: dict[str, Any] = {
        "crop_h": 4,
        "crop_w": 5,
        "crop_pos_y": 0.25,
        "crop_pos_x": 1.0,
        **IMAGENET,
    }
    y = kit.run(kit.make(**options), as_buffer(kit, images), kit.input(mirror, device="cpu"))
    kit.expect(y, expected.forward(images, mirror, **options), device="cpu")


@clause("buffer-uncropped", "forward")
def buffer_uncropped(kit: Kit) -> None:
    """Without a window, a buffer's images are processed whole if they all have one shape."""
    images = pixels(kit, (2, 4, 5, 3))
    kit.expect(
        kit.run(kit.make(), as_buffer(kit, images)), images.transpose(0, 3, 1, 2), device="cpu"
    )


@clause(
    "buffer-bad-images",
    "forward",
    cases={
        "too-small": params(shape=(2, 3, 5, 3)),
        "wrong-channels": params(shape=(2, 5, 5, 1)),
        "not-uint8": params(shape=(2, 5, 5, 3), dtype="float32"),
    },
)
def buffer_bad_images(kit: Kit, shape: Any, dtype: str = "uint8") -> None:
    """A buffer's image that is smaller than the window, has the wrong channels or is not uint8 is
    a RuntimeError."""
    images = as_buffer(kit, pixels(kit, shape).astype(dtype))
    with kit.raises(RuntimeError):
        kit.run(kit.make(crop_h=4, crop_w=4), images)


@clause("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """The arguments are color_space="BGR", output_layout="NCHW", crop_h=0, crop_w=0,
    crop_pos_y=0.5, crop_pos_x=0.5, mean=[0.0], std=[1.0] and output_dtype=flow.float. Each is
    kept as an attribute of its name, and none shows in repr."""
    names = (
        "color_space",
        "output_layout",
        "crop_h",
        "crop_w",
        "crop_pos_y",
        "crop_pos_x",
        "mean",
        "std",
        "output_dtype",
    )
    defaults = ["BGR", "NCHW", 0, 0, 0.5, 0.5, [0.0], [1.0], kit.flow.float32]
    others = ["GRAY", "NCHW", 2, 3, 0.25, 0.75, [4.0], [5.0], kit.flow.float16]
    for module, due in [(kit.make(), defaults), (kit.make(*others), others)]:
        equal([getattr(module, name) for name in names], due)
        equal(repr(module), "CropMirrorNormalize()")


@clause("number-as-mean", "forward")
def number_as_mean(kit: Kit) -> None:
    """A plain number serves as mean or std."""
    kit.expect(kit.run(kit.make("GRAY", mean=20.0, std=2.0), kit.input(ROW)), [[[[-5, 0, 5, 10]]]])


@clause("present-settings", "forward")
def present_settings(kit: Kit) -> None:
    """Each call follows the module's present attributes."""
    module = kit.make("GRAY")
    kit.run(module, kit.input(ROW))
    module.mean, module.std = [20.0], [2.0]
    kit.expect(kit.run(module, kit.input(ROW)), [[[[-5, 0, 5, 10]]]])


@clause(
    "bad-settings",
    "forward",
    cases={
        "position-above-1": params(crop_h=2, crop_w=2, crop_pos_x=2.0),
        "negative-position": params(crop_h=2, crop_w=2, crop_pos_y=-0.25),
        "negative-window": params(crop_h=-1, crop_w=2),
        "negative-width": params(crop_h=2, crop_w=-1),
        "two-means": params(mean=[1.0, 2.0]),
        "two-stds": params(std=[1.0, 2.0]),
        "unknown-color-space": params(color_space="HSV"),
    },
)
def bad_settings(kit: Kit, **options: Any) -> None:
    """These are ValueErrors: a position outside 0 to 1, a negative window, a mean or std whose
    length is neither 1 nor C, and an unknown colour space."""
    images = kit.input(pixels(kit, (2, 4, 5, 3)))
    with kit.raises(ValueError):
        kit.run(kit.make(**options), images)


@clause("bad-layout", "forward")
def bad_layout(kit: Kit) -> None:
    """An output_layout other than NCHW and NHWC is a ValueError."""
    with kit.raises(ValueError):
        kit.run(kit.make("GRAY", "CHWN"), kit.input(ROW))


@clause("bad-types", "forward")
def bad_types(kit: Kit) -> None:
    """An array as mean is a TypeError, and an output_dtype that is not floating a RuntimeError."""
    with kit.raises(TypeError):
        kit.run(kit.make("GRAY", mean=np.array([1.0])), kit.input(ROW))
    with kit.raises(RuntimeError):
        kit.run(kit.make("GRAY", output_dtype=kit.flow.int32), kit.input(ROW))


@clause(
    "bad-input",
    "forward",
    cases={
        "float": params(error=NotImplementedError, dtype="float32"),
        "3d": params(shape=(4, 5, 3)),
        "5d": params(shape=(1, 2, 4, 5, 3)),
        "one-channel": params(shape=(2, 4, 5, 1)),
        "four-channels": params(shape=(2, 4, 5, 4)),
        "int64-mirror": params(mirror=np.zeros(2, np.int64)),
        "short-mirror": params(mirror=np.zeros(1, np.int8)),
        "2d-mirror": params(mirror=np.zeros((2, 1), np.int8)),
    },
)
def bad_input(
    kit: Kit,
    error: type[Exception] = RuntimeError,
    shape: Any = (2, 4, 5, 3),
    dtype: str = "uint8",
    mirror: Any = None,
) -> None:
    """Images that are not uint8 are a NotImplementedError. The wrong rank or channels, and mirror
    flags that are not int8 of shape (N,), are RuntimeErrors."""
    inputs = [kit.input(a) for a in (pixels(kit, shape).astype(dtype), mirror) if a is not None]
    with kit.raises(error):
        kit.run(kit.make(), *inputs)
