"""Resizing one ``(H, W, C)`` image as OpenCV does: one sparse matrix for each axis."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from spec_ref.kernels import resample
from spec_ref.kernels.resample import Axis
from spec_ref.kernels.rounding import ieee, wide

INTERPOLATIONS = ("auto", "bilinear", "bicubic", "nearest_neighbor", "nn", "area")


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
    return stored(unrounded(image, height, width, interpolation), image.dtype)


@ieee
def stored(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rounded = np.clip(np.rint(pixels), 0, 255) if dtype == np.uint8 else pixels
    return rounded.astype(dtype, order="C")


@ieee
def unrounded(image: np.ndarray, height: int, width: int, interpolation: str) -> np.ndarray:
    rows, columns = image.shape[:2]
    if interpolation == "auto":
        interpolation = "area" if height * width < rows * columns else "bilinear"
    if interpolation == "area":
        weights = _overlaps if height <= rows and width <= columns else _enlarging_area
    else:
        weights = {"bilinear": _linear, "bicubic": _cubic}.get(interpolation, _nearest)
    planes = wide(image).transpose(2, 0, 1)[None]
    matrices = [weights(rows, height), weights(columns, width)]
    return resample.apply_matrices(planes, matrices)[0].transpose(1, 2, 0)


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
