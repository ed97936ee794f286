"""Launches for crop_mirror_normalize.cu."""

from __future__ import annotations

import math

import cupy
import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop, inverse_std
from spec_ref_cupy import memory, tuning
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import BLOCK, EACH_FLOAT_AND_WIDTH, Grid, Launch, ceil_div, declare
from spec_ref_cupy.memory import PACK_BYTES

kernel = declare(
    "crop_mirror_normalize.cu",
    "crop_mirror_normalize",
    # With one channel the two layouts are the same.
    [
        (*variant, *layout)
        for variant in EACH_FLOAT_AND_WIDTH
        for layout in ((1, 0), (3, 0), (3, 1))
    ],
)


@tuning.planner
def plan(shape: tuple[int, int, int, int], crop: Crop, signs: str = "") -> Launch:
    """`signs` only keeps the plans for a std of 0.0 and of -0.0 apart."""
    count, image_height, image_width, channels = shape
    width = memory.pack_width(crop.dtype, 0, crop.width)
    rows, packs = count * crop.height, crop.width // width
    tiles = ceil_div(packs, BLOCK)
    lanes = ceil_div(packs, tiles)
    groups = min(max(tuning.current.crop_threads // lanes, 1), rows)
    # One pack more than the pixels need, since they may start anywhere in a pack.
    pitch = (ceil_div(lanes * width * channels, PACK_BYTES) + 1) * PACK_BYTES
    return kernel[crop.dtype, width, channels, int(crop.channels_last and channels > 1)].on(
        Grid(ceil_div(rows, groups) * tiles, lanes, groups, groups * pitch),
        window=(image_height, image_width, crop.top, crop.left, crop.height, crop.width),
        scaling=(np.resize(crop.mean, 3), np.resize(inverse_std(crop), 3)),
        tiles=tiles,
        pitch=pitch,
        rows=rows,
        image_bytes=math.prod(shape),
    )


def forward(images: Array, mirror: Array | None, crop: Crop) -> Array:
    launch = plan(images.shape, crop, repr(crop.std) if 0 in crop.std else "")
    output = cupy.ndarray(crop.output_shape(len(images)), crop.dtype)
    launch(images=images, mirror=mirror, output=output)
    return output
