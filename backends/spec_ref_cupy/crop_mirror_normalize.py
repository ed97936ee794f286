"""Launches for crop_mirror_normalize.cu."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop, inverse_std
from spec_ref.kernels.protocol import Array
from spec_ref_cupy import memory
from spec_ref_cupy.launcher import BLOCK, EACH_FLOAT_AND_WIDTH, Grid, ceil_div, declare

WORD_BYTES = 4

kernel = declare(
    "crop_mirror_normalize.cu",
    "crop_mirror_normalize",
    [(*variant, channels) for variant in EACH_FLOAT_AND_WIDTH for channels in (1, 3)],
)


def forward(images: Array, mirror: Array | None, crop: Crop) -> Array:
    count, image_height, image_width, channels = images.shape
    output = cupy.empty(crop.output_shape(count), crop.dtype)
    width = memory.pack_width(crop.dtype, (crop.width,), output)
    rows, packs = count * crop.height, crop.width // width
    tiles = ceil_div(packs, BLOCK)
    lanes = ceil_div(packs, tiles)
    groups = min(BLOCK // lanes, rows)
    # One word more than the pixels need, since they may start anywhere in a word.
    pitch = (ceil_div(lanes * width * channels, WORD_BYTES) + 1) * WORD_BYTES
    kernel[crop.dtype, width, channels](
        Grid(ceil_div(rows, groups) * tiles, lanes, groups, groups * pitch),
        images=images,
        mirror=mirror,
        output=output,
        window=(image_height, image_width, crop.top, crop.left, crop.height, crop.width),
        scaling=(np.resize(crop.mean, 3), np.resize(inverse_std(crop), 3)),
        channels_last=crop.channels_last,
        tiles=tiles,
        pitch=pitch,
        rows=rows,
    )
    return output
