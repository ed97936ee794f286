"""Resizing one ``(H, W, C)`` image as OpenCV does: one sparse matrix for each axis."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from spec_ref.kernels import resample
from spec_ref.kernels.resample import Axis
from spec_ref.kernels.rounding import ieee
from spec_ref.kernels.summation import LONGEST_RUN, product

INTERPOLATIONS = ("auto", "bilinear", "bicubic", "nearest_neighbor", "nn", "area")
# Each pass over an image takes about this many steps, unless they would have fewer values.
STEPS, SMALLEST_STEP = 32, 2**12


def kept_aspect(rows: int, columns: int, target: int, longer: bool, limit: int) -> tuple[int, int]:
    """The new height and width. `limit`, unless 0, bounds the side that `target` does not set."""
    aspect = min(rows, columns) / max(rows, columns)
    if longer:
        short, long = round(target * aspect), target
        if short < limit:
            short, long = limit, round(limit / aspect)
    else:
        short, long = target, round(target / aspect)
        if 0 < limit < long:
            short, long = round(limit * aspect), limit
    short = max(short, 1)
    return (long, short) if columns < rows else (short, long)


def resize(image: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    resized = np.empty((height, width, image.shape[2]), image.dtype)
    resize_into(resized, image, interpolation)
    return resized


@ieee
def resize_into(resized: np.ndarray, image: np.ndarray, interpolation: str) -> None:
    """Pixels are rounded to the image's dtype, and then to that of `resized`."""
    height, width = resized.shape[:2]
    for rows, pixels in _strips(image, height, width, interpolation):
        resized[rows] = stored(stored(pixels, image.dtype), resized.dtype)


@ieee
def stored(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    is_rounded = dtype == np.uint8 and pixels.dtype != np.uint8
    return (np.clip(np.rint(pixels), 0, 255) if is_rounded else pixels).astype(dtype, copy=False)


@ieee
def unrounded(image: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    return np.concatenate([pixels for _, pixels in _strips(image, height, width, interpolation)])


def _strips(
    image: np.ndarray, height: int, width: int, interpolation: str
) -> Iterator[tuple[slice, np.ndarray]]:
    """The output in float64, a few rows at a time: all of it would be 8 times a photo's bytes."""
    rows, columns, channels = image.shape
    down, across = _matrices(rows, columns, height, width, interpolation)
    step = max(max(image.size, height * width * channels) // STEPS, SMALLEST_STEP)
    # Cutting the matrix would regroup its long sums, and so flip ties. Sums are long only where
    # the rows shrink over 7 times, and then one band is small enough.
    is_one_band = np.diff(down.indptr).max() > LONGEST_RUN
    for band in [slice(0, height)] if is_one_band else _slices(height, columns * channels, step):
        weights = down[band]
        used = slice(weights.indices.min(), weights.indices.max() + 1)
        weights, source = weights[:, used], image[used]
        mixed = np.empty((weights.shape[0], columns, channels))
        for part in _slices(columns, max(weights.shape) * channels, step):
            mixed[:, part] = _mixed(weights, source[:, part])
        for part in _slices(len(mixed), max(columns, width) * channels, step):
            pixels = _mixed(across, mixed[part].swapaxes(0, 1)).swapaxes(0, 1)
            yield slice(band.start + part.start, band.start + part.stop), pixels


def _slices(count: int, cost: int, budget: int) -> Iterator[slice]:
    """Cut `count` items, each of this cost, into runs that stay within the budget if they can."""
    run = max(budget // cost, 1)
    return (slice(start, min(start + run, count)) for start in range(0, count, run))


def _mixed(weights: sparse.csr_array, pixels: np.ndarray) -> np.ndarray:
    """Resample the first axis."""
    lines = pixels.astype(np.float64, order="C").reshape(len(pixels), -1)
    return product(weights, lines).reshape(-1, *pixels.shape[1:])


def _matrices(
    rows: int, columns: int, height: int, width: int, interpolation: str
) -> tuple[sparse.csr_array, sparse.csr_array]:
    if interpolation == "auto":
        interpolation = "area" if height * width < rows * columns else "bilinear"
    if interpolation == "area":
        weights = _overlaps if height <= rows and width <= columns else _enlarging_area
    else:
        weights = {"bilinear": _linear, "bicubic": _cubic}.get(interpolation, _nearest)
    return weights(rows, height), weights(columns, width)


def _linear(source: int, target: int) -> sparse.csr_array:
    return resample.matrix(Axis("linear", source, target))


def _cubic(source: int, target: int) -> sparse.csr_array:
    return resample.matrix(Axis("cubic", source, target))


def _first_inputs(source: int, target: int) -> np.ndarray:
    # OpenCV inverts the factor in float64, so from 6 to 34 output 17 takes input 2, not 3.
    return np.floor(np.arange(target) * (1 / (target / source))).astype(np.int64)


def _from_taps(columns: np.ndarray, weights: np.ndarray, source: int) -> sparse.csr_array:
    """Each row of the two arrays has the taps of one output."""
    outputs, taps = np.nonzero(weights)
    places = outputs, np.minimum(columns[outputs, taps], source - 1)
    return sparse.csr_array((weights[outputs, taps], places), (len(columns), source))


def _nearest(source: int, target: int) -> sparse.csr_array:
    return _from_taps(_first_inputs(source, target)[:, None], np.ones((target, 1)), source)


def _overlaps(source: int, target: int) -> sparse.csr_array:
    """In units of ``1 / target`` of an input, every edge is an integer."""
    start = np.arange(target)[:, None] * source
    columns = start // target + np.arange(source // target + 2)
    covered = np.minimum(start + source, (columns + 1) * target) - np.maximum(
        start, columns * target
    )
    return _from_taps(columns, np.maximum(covered, 0) / source, source)


def _enlarging_area(source: int, target: int) -> sparse.csr_array:
    first = _first_inputs(source, target)[:, None]
    beyond = np.arange(1, target + 1)[:, None] - (first + 1) * (target / source)
    share = np.maximum(beyond.astype(np.float32), 0) % 1
    return _from_taps(first + np.array([0, 1]), np.hstack([1 - share, share]), source)
