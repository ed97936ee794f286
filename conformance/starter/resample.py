"""Resampling of ``(N, C, *spatial)``, one axis after another, in float32 or wider."""

from __future__ import annotations

import math

import numpy as np

from spec_ref.kernels.resample import Axis

# For each output of an axis, a row of input indices and a row of their weights. The index -1
# stands for no tap. It is not a tap of weight 0, through which NaN must spread.
Taps = tuple[np.ndarray, np.ndarray]

# Planes are taken a few at a time, so that what lies between two axes stays in the cache.
ELEMENTS_AT_ONCE = 2**17


def taps_of(axis: Axis) -> Taps:
    j = np.arange(axis.target)[:, None]
    if axis.mode == "nearest":
        by_factor = (j * axis.step).astype(np.float32).astype(int)
        index = j * axis.source // axis.target if axis.scale is None else by_factor
        return np.minimum(index, axis.source - 1), np.ones(j.shape)
    if axis.mode == "area":
        first, end = j * axis.source // axis.target, -(-(j + 1) * axis.source // axis.target)
        index = first + np.arange((end - first).max())
        return np.where(index < end, index, -1), np.broadcast_to(1 / (end - first), index.shape)

    if axis.align_corners:
        position = j * (axis.source - 1) / max(axis.target - 1, 1)
    else:
        position = (j + 0.5) * axis.step - 0.5
    if axis.mode == "linear":
        position = np.maximum(position, 0)
        index = np.floor(position) + np.arange(2)
        weight = 1 - np.abs(position - index)
    else:
        index = np.floor(position) + np.arange(-1, 3)
        d = np.abs(position - index)
        weight = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.clip(index, 0, axis.source - 1).astype(int), weight


def transposed(taps: Taps, inputs: int) -> Taps:
    """For each input, the outputs that it went into."""
    output, tap = np.nonzero(taps[0] >= 0)
    order = np.argsort(taps[0][output, tap], kind="stable")
    output, tap = output[order], tap[order]
    owner = taps[0][output, tap]
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    index, weight = np.full((inputs, place.max() + 1), -1), np.zeros((inputs, place.max() + 1))
    index[owner, place], weight[owner, place] = output, taps[1][output, tap]
    return index, weight


def blend(values: np.ndarray, dimension: int, taps: Taps, working: np.dtype) -> np.ndarray:
    index, weight = taps
    if index.shape[1] > 16:
        # One long running sum would drift, so the taps are added by halves.
        halves = zip(np.array_split(index, 2, 1), np.array_split(weight, 2, 1), strict=True)
        first, second = (blend(values, dimension, half, working) for half in halves)
        return first + second
    total = np.zeros((), working)
    for k in range(index.shape[1]):
        term = values.take(index[:, k], dimension).astype(working, copy=False)
        term *= weight[:, k].astype(working).reshape(-1, *[1] * (values.ndim - 1 - dimension))
        term.swapaxes(0, dimension)[index[:, k] < 0] = 0
        total = np.add(total, term, out=total) if k else term
    return total


def apply(x: np.ndarray, taps: list[Taps], selects: bool = False) -> np.ndarray:
    planes, lengths = x.reshape(-1, *x.shape[2:]), [len(index) for index, _ in taps]
    y = np.empty((len(planes), *lengths), x.dtype)
    count = math.ceil(ELEMENTS_AT_ONCE / max(planes[0].size, y[0].size))
    # The last axis is the slowest to gather along, so it is done while the planes are small.
    steps = list(enumerate(taps, start=1))[:: -1 if y.size > x.size else 1]
    working = np.promote_types(x.dtype, np.float32)
    for first in range(0, len(planes), count):
        values = planes[first : first + count]
        for dimension, own in steps:
            if selects:
                values = values.take(own[0][:, 0], dimension)
            else:
                values = blend(values, dimension, own, working)
        y[first : first + count] = values
    return y.reshape(*x.shape[:2], *lengths)


def resample_forward(x: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
    return apply(x, [taps_of(axis) for axis in axes], selects=axes[0].mode == "nearest")


def resample_backward(dy: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
    return apply(dy, [transposed(taps_of(axis), axis.source) for axis in axes])
