"""Resampling. A backend may hold positions in float32, so errors grow along an axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import Expected, storage, summation, unit
from spec_ref.kernels import resample as oracle
from spec_ref.kernels.resample import Axis
from spec_ref.kernels.rounding import ieee, wide

AXIS_MODES = {"bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
# For each interpolating mode: how far its weights reach, their steepest slope, and the roundings
# that it takes to evaluate one.
KERNELS = {"linear": (1, 1.0, 2), "cubic": (2, 1.5, 16)}
POSITION_ROUNDINGS = 4


def axes_for(
    shape: Sequence[int],
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> list[Axis]:
    sources, axes = shape[2:], []
    amounts = np.broadcast_to(scale_factor if size is None else size, len(sources)).tolist()
    for source, amount in zip(sources, amounts, strict=True):
        target = math.floor(source * amount) if size is None else amount
        scale = amount if size is None and not recompute_scale_factor else None
        axes.append(Axis(AXIS_MODES.get(mode, mode), source, target, scale, bool(align_corners)))
    return [axis._replace(scale=None) for axis in axes] if oracle.is_copy(axes) else axes


def forward(x: np.ndarray, axes: Sequence[Axis]) -> Expected:
    if axes[0].mode == "nearest":
        return Expected(oracle.forward(x, axes))
    return Expected(oracle.forward(wide(x), axes), _allowed(x, axes, transposed=False))


def backward(dy: np.ndarray, axes: Sequence[Axis]) -> Expected:
    return Expected(oracle.backward(wide(dy), axes), _allowed(dy, axes, transposed=True))


@ieee
def _allowed(values: np.ndarray, axes: Sequence[Axis], transposed: bool) -> np.ndarray:
    exact, loose = zip(
        *(_weight_sizes(axis, values.dtype, transposed) for axis in axes), strict=True
    )
    sizes = np.abs(wide(values))
    sizes[~np.isfinite(sizes)] = 0
    terms = oracle.apply_matrices(sizes, exact)
    taps = math.prod(int(np.diff(weights.indptr).max()) for weights in exact)
    rounding = summation(values.dtype, taps) * terms + storage(values.dtype, terms)
    return np.maximum(oracle.apply_matrices(sizes, loose) - terms, 0) + rounding


@lru_cache(256)
def _weight_sizes(axis: Axis, dtype: np.dtype, transposed: bool) -> tuple[Any, Any]:
    """Exactly, and at their largest. Building them takes longer than a small case's arithmetic."""
    exact = _sizes(oracle.matrix(axis))
    loose = exact + _weight_error(axis, dtype)
    return (exact.T.tocsr(), loose.T.tocsr()) if transposed else (exact, loose)


def _sizes(weights: sparse.csr_array) -> sparse.csr_array:
    # abs() would first add up the taps that share a column, whose errors do not cancel.
    return sparse.csr_array((np.abs(weights.data), weights.indices, weights.indptr), weights.shape)


def _weight_error(axis: Axis, dtype: np.dtype) -> sparse.csr_array:
    """How far each weight may be off, from rounding its position and evaluating its kernel."""
    shape = (axis.target, axis.source)
    if axis.mode not in KERNELS:
        return sparse.csr_array(shape)
    reach, slope, roundings = KERNELS[axis.mode]
    position = oracle.positions(axis)[:, None]
    shift = POSITION_ROUNDINGS * unit(dtype) * (np.abs(position) + 1)
    if np.all(position * 4 % 1 == 0) and axis.source < 2**20:
        # Quarters, as in doubling and halving, come out exactly.
        shift = np.zeros_like(shift)
    columns = np.floor(position) + np.arange(-reach, reach + 2)
    within = np.abs(position - columns) <= reach + shift
    errors = np.where(within, slope * shift + roundings * unit(dtype), 0)
    rows = np.broadcast_to(np.arange(axis.target)[:, None], columns.shape)
    places = rows.ravel(), np.clip(columns, 0, axis.source - 1).astype(np.int64).ravel()
    return sparse.csr_array((errors.ravel(), places), shape)


def resample_forward(x: Bounded, axes: Sequence[Axis]) -> Bounded:
    return Bounded.of(forward(x.nominal(), axes), x.dtype)


def resample_backward(dy: Bounded, axes: Sequence[Axis]) -> Bounded:
    return Bounded.of(backward(dy.nominal(), axes), dy.dtype)
