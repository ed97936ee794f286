"""Crop, mirror and normalise, eight pixels at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop, inverse_std
from spec_ref_numba import buffers, simd
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim, run
from spec_ref_numba.simd import LANES, backwards, load, moved, pointer, store

COLOURS = 3
PIXELS = np.arange(LANES * COLOURS).reshape(LANES, COLOURS)


def _loader(order: np.ndarray) -> Any:
    """Loads the bytes of eight colour pixels as three vectors, in this order."""
    first, second, third = map(simd.bytes_at, order.reshape(COLOURS, LANES).tolist())
    return part(lambda source, at: (first(source, at), second(source, at), third(source, at)))


_planar, _planar_flipped = _loader(PIXELS.T), _loader(PIXELS[::-1].T)
_packed, _packed_flipped = _loader(PIXELS), _loader(PIXELS[::-1])


@part
def _colour_row(y: Any, plane: int, source: Any, width: int, flipped: bool, constants: Any) -> None:
    """A `plane` of 0 puts the channels last."""
    m0, m1, m2 = load(constants, 0), load(constants, LANES), load(constants, 2 * LANES)
    s0, s1, s2 = load(constants, 3 * LANES), load(constants, 4 * LANES), load(constants, 5 * LANES)
    for start in range(0, width, LANES):
        at = min(start, width - LANES)
        origin = COLOURS * (width - LANES - at if flipped else at)
        if plane:
            a, b, c = _planar_flipped(source, origin) if flipped else _planar(source, origin)
        else:
            a, b, c = _packed_flipped(source, origin) if flipped else _packed(source, origin)
        place, apart = (at, plane) if plane else (COLOURS * at, LANES)
        store(y, place, (a - m0) * s0)
        store(y, place + apart, (b - m1) * s1)
        store(y, place + 2 * apart, (c - m2) * s2)


@part
def _gray_row(y: Any, source: Any, width: int, flipped: bool, constants: Any) -> None:
    mean, scale = load(constants, 0), load(constants, LANES)
    for start in range(0, width, LANES):
        at = min(start, width - LANES)
        pixels = backwards(load(source, width - LANES - at)) if flipped else load(source, at)
        store(y, at, (pixels - mean) * scale)


@part
def _short_row(
    y: Any, plane: int, source: Any, width: int, channels: int, flipped: bool, constants: Any
) -> None:
    for column in range(width):
        for c in range(channels):
            pixel = np.float32(source[(width - 1 - column if flipped else column) * channels + c])
            at, place = (c * LANES, c * plane + column) if plane else (c, column * channels + c)
            value = (pixel - constants[at]) * constants[channels * LANES + at]
            simd.store_first(y, place, simd.splat(value, value), 1)


@kernel
def _forward(
    work: Any,
    ys: Any,
    images: Any,
    mirror: Any,
    table: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    channels_last: bool,
) -> None:
    _, rows, columns, channels = images.shape
    plane, constants = 0 if channels_last else height * width, pointer(table)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            n, row = item // height, item % height
            flipped = len(mirror) > 0 and mirror[n] != 0
            source = moved(pointer(images), ((n * rows + top + row) * columns + left) * channels)
            y = moved(
                pointer(ys),
                n * channels * plane + row * width if plane else item * width * channels,
            )
            if width < LANES:
                _short_row(y, plane, source, width, channels, flipped, constants)
            elif channels == COLOURS:
                _colour_row(y, plane, source, width, flipped, constants)
            else:
                _gray_row(y, source, width, flipped, constants)
        begin, end = claim(work)


_NO_MIRROR = np.empty(0, np.int8)


def forward(images: np.ndarray, mirror: np.ndarray | None, crop: Crop) -> np.ndarray:
    y = buffers.empty(crop.output_shape(len(images)), crop.dtype)
    # The mean and the scale of each value in eight pixels, in the order of the output.
    pairs = np.array([crop.mean, inverse_std(crop)], np.float32)
    table = np.tile(pairs, LANES) if crop.channels_last else pairs.repeat(LANES, axis=1)
    operands = images, _NO_MIRROR if mirror is None else mirror, table
    window = crop.top, crop.left, crop.height, crop.width, crop.channels_last
    run(_forward, len(images) * crop.height, y.size + y.nbytes, (y,), operands + window)
    return y
