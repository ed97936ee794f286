"""Crop, mirror and normalise, eight pixels at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop, inverse_std
from spec_ref_numba import buffers, simd, streaming
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import LANES, backwards, load, moved, pointer, write

COLOURS = 3
ROWS_AHEAD = 2
PIXELS = np.arange(LANES * COLOURS).reshape(LANES, COLOURS)


def _loader(order: np.ndarray) -> Any:
    """Loads one of three vectors, which hold the bytes of eight colour pixels in this order."""
    first, second, third = map(simd.bytes_at, order.reshape(COLOURS, LANES).tolist())
    return part(
        lambda source, k: (
            first(source, 0) if k == 0 else second(source, 0) if k == 1 else third(source, 0)
        )
    )


_planar, _planar_flipped = _loader(PIXELS.T), _loader(PIXELS[::-1].T)
_packed, _packed_flipped = _loader(PIXELS), _loader(PIXELS[::-1])


@part
def _channel_row(
    y: Any, source: Any, width: int, channel: int, flipped: bool, constants: Any, streams: bool
) -> None:
    """One channel at a time, since streamed stores are slow unless they fill lines in turn."""
    mean, scale = load(constants, channel * LANES), load(constants, (COLOURS + channel) * LANES)
    for start in range(0, width, LANES):
        at = min(start, width - LANES)
        if flipped:
            pixels = _planar_flipped(moved(source, COLOURS * (width - LANES - at)), channel)
        else:
            pixels = _planar(moved(source, COLOURS * at), channel)
        write(y, at, (pixels - mean) * scale, streams)


@part
def _pixel_row(
    y: Any, source: Any, width: int, flipped: bool, constants: Any, streams: bool
) -> None:
    for start in range(0, width, LANES):
        at = min(start, width - LANES)
        eight = moved(source, COLOURS * (width - LANES - at if flipped else at))
        for k in range(COLOURS):
            values = _packed_flipped(eight, k) if flipped else _packed(eight, k)
            mean, scale = load(constants, k * LANES), load(constants, (COLOURS + k) * LANES)
            write(y, COLOURS * at + k * LANES, (values - mean) * scale, streams)


@part
def _gray_row(
    y: Any, source: Any, width: int, flipped: bool, constants: Any, streams: bool
) -> None:
    mean, scale = load(constants, 0), load(constants, LANES)
    for start in range(0, width, LANES):
        at = min(start, width - LANES)
        pixels = backwards(load(source, width - LANES - at)) if flipped else load(source, at)
        write(y, at, (pixels - mean) * scale, streams)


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
    streams: bool,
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
            for at in range(0, width * channels, 64):
                simd.prefetch(source, at + ROWS_AHEAD * columns * channels)
            if width < LANES:
                _short_row(y, plane, source, width, channels, flipped, constants)
            elif channels == COLOURS and channels_last:
                _pixel_row(y, source, width, flipped, constants, streams)
            elif channels == COLOURS:
                _channel_row(y, source, width, 0, flipped, constants, streams)
                _channel_row(moved(y, plane), source, width, 1, flipped, constants, streams)
                _channel_row(moved(y, 2 * plane), source, width, 2, flipped, constants, streams)
            else:
                _gray_row(y, source, width, flipped, constants, streams)
        begin, end = claim(work)


_NO_MIRROR = np.empty(0, np.int8)


def forward(images: np.ndarray, mirror: np.ndarray | None, crop: Crop) -> np.ndarray:
    y = buffers.empty(crop.output_shape(len(images)), crop.dtype)
    # The mean and the scale of each value in eight pixels, in the order of the output.
    pairs = np.array([crop.mean, inverse_std(crop)], np.float32)
    table = np.tile(pairs, LANES) if crop.channels_last else pairs.repeat(LANES, axis=1)
    operands = images, _NO_MIRROR if mirror is None else mirror, table
    window = crop.top, crop.left, crop.height, crop.width, crop.channels_last
    rows, moved_bytes = len(images) * crop.height, y.size + y.nbytes
    streaming.run(_forward, rows, moved_bytes, (y,), (*operands, *window), y, crop.width)
    return y
