"""Resampling in every mode, forward and backward: which kernel does a geometry, and its plan."""

from __future__ import annotations

import math

import numpy as np

from spec_ref.kernels.arrays import from_channels_last_order, to_channels_last_order
from spec_ref.kernels.resample import Axis
from spec_ref_numba import (
    buffers,
    resample_channels_last,
    resample_compensated,
    resample_line,
    resample_rows,
    resample_small,
    resample_sparse,
)
from spec_ref_numba.resample_taps import Plan, identity, product, taps_of
from spec_ref_numba.simd import LANES

CACHE_BYTES = 64 * 2**20
# Beyond this, the tables of a row with its channels woven in would outgrow the cache.
MOST_WOVEN_TAPS = 2**14


def _simplified(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """The same work on fewer axes. Other modes have taps of weight 0, which must stay."""
    if axes[0].mode == "area" and all(axis.target == 1 for axis in axes):
        return (Axis("area", math.prod(axis.source for axis in axes), 1),)
    if axes[0].mode in ("nearest", "area"):
        return tuple(axis for axis in axes if axis.source * axis.target > 1) or axes
    return axes


def _make(
    axes: tuple[Axis, ...], transposed: bool, is_double: bool, is_few: bool, channels: int
) -> Plan:
    """Each position has so many `channels` side by side: 1, unless the layout is channels-last."""
    if channels == 1 and (plan := resample_line.plan(axes, transposed, is_double, is_few)):
        return plan
    taps = [taps_of(axis, transposed) for axis in axes]
    # A sum starts from -0.0 only where it is a copy, so that an unused input's gradient is 0.0.
    start = -0.0 if axes[0].mode == "nearest" and not transposed else 0.0
    if channels > 1:
        if channels >= LANES or max(len(taps[-1].sources), taps[-1].count) > MOST_WOVEN_TAPS:
            plan = resample_channels_last.plan(taps, channels, start, is_double)
            return plan or resample_compensated.plan(taps)
        # So few would leave lanes idle. They are woven into the last axis, as of a single plane.
        taps[-1] = product(taps[-1], identity(channels))
    return (
        resample_small.plan(taps, start, is_double)
        or resample_sparse.plan(taps, start, is_double)
        or resample_rows.plan(taps, start, is_double)
        or resample_compensated.plan(taps)
    )


_plans: dict[object, tuple[tuple[int, ...], Plan]] = {}


def _remember(key: object, entry: tuple[tuple[int, ...], Plan]) -> None:
    """The newest two always stay, or a large plan and its gradient's would evict each other."""
    _plans[key], size = entry, 0
    for age, (old, (_, plan)) in enumerate(reversed(_plans.copy().items())):
        size += plan.size
        if age >= 2 and size > CACHE_BYTES:
            _plans.pop(old, None)


def resample(x: np.ndarray, axes: tuple[Axis, ...], transposed: bool) -> np.ndarray:
    shape = x.shape
    channels = 1 if x.flags.c_contiguous else shape[1]
    key = axes, transposed, x.itemsize == 8, shape[0] * shape[1] < resample_line.FEW_ROWS, channels
    entry = _plans.get(key)
    if entry is None:
        lengths = tuple(axis.source if transposed else axis.target for axis in axes)
        _remember(key, entry := (lengths, _make(_simplified(axes), *key[1:])))
    lengths, (launch, tables) = entry
    if channels == 1:
        y = buffers.empty(shape[:2] + lengths, x.dtype)
        launch(x, y, *tables)
        return y
    y = buffers.empty((shape[0], *lengths, channels), x.dtype)
    launch(to_channels_last_order(x)[:, None], y[:, None], *tables)
    return from_channels_last_order(y)
