"""Group norm on channels-last arrays: sums for each plane, then for each group, then the output."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.rounding import ieee
from spec_ref_numba import loops
from spec_ref_numba.elementwise.mapping import mapped
from spec_ref_numba.elementwise.reductions import BLOCK_ROWS, PIECE_ROWS, total
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import column_sums
from spec_ref_numba.rows import norm_parts as parts
from spec_ref_numba.simd import moved
from spec_ref_numba.templates import FLOAT64, Doubles, First, Work, template, working

_add_deviations = column_sums(parts.deviations)
_add_terms = column_sums(lambda dy, x, mean: (dy * (x - mean), dy))


@template
def _sum_pieces(
    work: Work,
    dy: First,
    x: First,
    centres: Doubles,
    sums: Doubles,
    length: int,
    channels: int,
    is_gradient: bool,
) -> None:
    pieces = (length + PIECE_ROWS - 1) // PIECE_ROWS
    item, end = claim(work)
    while item < end:
        sample, first = item // pieces, item % pieces * PIECE_ROWS
        centre, rows = moved(centres, sample * channels), min(PIECE_ROWS, length - first)
        pair = moved(sums, 2 * item * channels), moved(sums, (2 * item + 1) * channels)
        loops.fill(2 * channels, (pair[0],), (sums, 0.0))
        for row in range(0, rows, BLOCK_ROWS):
            at = (sample * length + first + row) * channels
            extent, values = (min(BLOCK_ROWS, rows - row), channels), (moved(x, at), channels)
            if is_gradient:
                _add_terms(extent, pair, ((moved(dy, at), channels), values, centre))
            else:
                _add_deviations(extent, pair, (values, centre))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


def _plane_sums(dy: np.ndarray | None, x: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """``(2, N, C)``: of ``x - centre`` and its square, or of that times `dy` and `dy` itself."""
    samples, channels, length = x.shape
    sums = np.empty((samples, -(-length // PIECE_ROWS), 2, channels))
    arguments = dy, x, _by_channel(centres, x, FLOAT64), sums, length, channels, dy is not None
    _sum_pieces[x.dtype].run(samples * sums.shape[1], 2 * x.nbytes, *arguments)
    return total(sums, (1,))[:, 0].transpose(1, 0, 2)


def _by_channel(by_group: np.ndarray, x: np.ndarray, dtype: Any = None) -> np.ndarray:
    """``(N, C, 1)``, by default in the working dtype."""
    members = x.shape[1] // by_group.shape[1]
    return by_group.astype(dtype or working(x.dtype)).repeat(members, 1)[..., None]


def _group_means(sums: np.ndarray, groups: int, length: int) -> np.ndarray:
    grouped = np.ascontiguousarray(sums).reshape(*sums.shape[:2], groups, -1)
    return grouped.sum(-1) / (grouped.shape[-1] * length)


@ieee
def moments(x: np.ndarray, groups: int, centred: bool) -> tuple[np.ndarray, np.ndarray]:
    """The sums are in float64, about a row's first value, and for float64 again about its mean."""
    samples, channels, length = x.shape
    mean = (
        x[:, :: channels // groups, 0].astype(FLOAT64) if centred else np.zeros((samples, groups))
    )
    for _ in range(2 if centred and x.dtype == FLOAT64 else 1):
        centre = np.where(np.isfinite(mean), mean, 0)
        offset, variance = _group_means(_plane_sums(None, x, centre), groups, length)
        if centred:
            mean, variance = centre + offset, np.maximum(variance - offset * offset, 0)
    return mean, variance


@ieee
def statistics(mean: np.ndarray, variance: np.ndarray, eps: float) -> np.ndarray:
    """Each row's mean and inverse deviation, ``(N, groups, 2)``."""
    saved = np.empty((*mean.shape, 2))
    saved[..., 0], saved[..., 1] = mean, 1 / np.sqrt(variance + eps)
    return saved


@ieee
def normalized(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray, saved: np.ndarray
) -> np.ndarray:
    scale = _by_channel(saved[..., 1], x) * weight.astype(working(x.dtype))[:, None]
    return mapped(parts.AFFINE, (x, _by_channel(saved[..., 0], x), scale, bias[:, None]))


@ieee
def backward(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray, saved: np.ndarray, centred: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`dx`, and each plane's terms of the parameters' gradients."""
    mean, inverse = saved[..., 0], saved[..., 1]
    terms = _plane_sums(dy, x, mean)
    terms[0] *= _by_channel(inverse, x, FLOAT64)[..., 0]
    along, plain = _group_means(terms * weight.astype(FLOAT64), saved.shape[1], x.shape[2])
    factors = mean, inverse, along, plain if centred else np.zeros_like(plain)
    mean, inverse, along, plain = (_by_channel(factor, x) for factor in factors)
    return mapped(
        parts.INPUT_GRADIENT, (dy, x, mean, inverse, weight[:, None], along, plain)
    ), terms
