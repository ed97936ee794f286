"""Pooling and padding. Maxima and copies are exact, and the rest are sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.elementary import ROUNDINGS
from conformance.numerics.tolerances import storage, summation, unit
from spec_ref.kernels import padding, pooling
from spec_ref.kernels.pooling import PoolWindow

_maxima = pooling.max_pool.forward.formula


def _gathered(add: Callable[[np.ndarray], np.ndarray], dy: Bounded, most: int = 0) -> Bounded:
    """A gradient that `add` makes from `dy`. Kernels round it at the size of its terms.

    Args:
        most: the most terms that a sum has, if they are weighted. Otherwise one term is a copy.
    """
    sizes = np.abs(add(np.abs(dy.value)))
    counts = max(most, 2) if most else add(np.ones(dy.shape))
    rounding = summation(dy.dtype, np.max(counts)) * sizes + storage(dy.dtype, sizes)
    error = np.where((sizes != 0) & (counts > 1), rounding, 0)
    carried = np.abs(add(dy.error)) if dy.error.any() else 0
    return Bounded(add(dy.value), error + carried, dy.dtype).copy()


def _at(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    planes, places = (array.reshape(*array.shape[:2], -1) for array in (values, indices))
    return np.take_along_axis(planes, places, axis=2).reshape(indices.shape)


def max_pool(x: Bounded, windows: Sequence[PoolWindow]) -> tuple[Bounded, np.ndarray]:
    y, indices = _maxima(x.value, windows)
    if not x.error.any():
        return Bounded(y, 0.0, x.dtype), indices
    highest = _maxima(x.value + x.error, windows)[0]
    return Bounded(y, np.fmax(highest - y, _at(x.error, indices)), x.dtype), indices


def max_pool_backward(
    dy: Bounded, x: Bounded, indices: np.ndarray, windows: Sequence[PoolWindow]
) -> Bounded:
    dx = _gathered(lambda terms: pooling.max_pool_backward(terms, x.value, indices, windows), dy)
    if not x.error.any():
        return dx
    doubt = _contested(dy, x, indices, windows)
    sizes = np.abs(dx.value) + doubt
    rounding = summation(dy.dtype, dy.size) * sizes + storage(dy.dtype, sizes)
    error = dx.error + np.where(doubt > 0, doubt + rounding, 0)
    return Bounded(dx.value, error, dy.dtype, doubt > 0)


def _contested(
    dy: Bounded, x: Bounded, indices: np.ndarray, windows: Sequence[PoolWindow]
) -> np.ndarray:
    """How much of `dy` each input may gain or lose, where errors could change a window's winner."""
    highest, errors, winners, lowest, winner_errors, stakes = (
        array.reshape(math.prod(x.shape[:2]), -1)
        for array in (
            *(x.value + x.error, x.error, indices),
            *(_at(x.value - x.error, indices), _at(x.error, indices), np.abs(dy.value) + dy.error),
        )
    )
    claims = []
    for places in pooling.window_places(x.shape[2:], windows):
        is_near = np.take(highest, places, axis=1) >= lowest[..., None]
        plane, window, tap = np.nonzero(is_near & (places != winners[..., None]))
        rival = places[window, tap]
        # Between exact values the first of a tie wins, and there is no doubt.
        is_open = errors[plane, rival] + winner_errors[plane, window] > 0
        for place in (rival, winners[plane, window]):
            claim = (plane * winners.shape[1] + window) * highest.shape[1] + place
            claims.append(claim[is_open])
    output, place = np.divmod(np.unique(np.concatenate(claims)), highest.shape[1])
    inputs = output // winners.shape[1] * highest.shape[1] + place
    return np.bincount(inputs, stakes.ravel()[output], x.size).reshape(x.shape)


def average_pool(x: Bounded, windows: Sequence[PoolWindow], *divisors: Any) -> Bounded:
    def average(values: np.ndarray) -> Any:
        return pooling.average_pool.forward.formula(values, windows, *divisors)

    ends = map(PoolWindow.ends, windows, x.shape[2:])
    count = math.prod(int((last - first).max()) + 1 for first, last in ends)
    adding = summation(x.dtype, count) + ROUNDINGS * unit(x.dtype)
    error = np.abs(average(x.error + adding * np.abs(x.value)))
    return Bounded(average(x.value), error, x.dtype).stored()


def average_pool_backward(
    dy: Bounded, x_shape: tuple[int, ...], windows: Sequence[PoolWindow], *divisors: Any
) -> Bounded:
    def spread(terms: np.ndarray) -> np.ndarray:
        return pooling.average_pool_backward(terms, x_shape, windows, *divisors)

    overlaps = (
        window.outputs // length + 2 if window.adaptive else -(-window.taps // window.stride)
        for window, length in zip(windows, x_shape[2:], strict=True)
    )
    return _gathered(spread, dy, math.prod(overlaps))


def pad_backward(dy: Bounded, *arguments: Any) -> Bounded:
    return _gathered(lambda terms: padding.pad_backward(terms, *arguments), dy)
