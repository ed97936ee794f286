"""The further error of a convolution that is computed by Winograd's method, tile by tile.

The method mixes all the inputs of a tile and all the taps of a filter, and then cancels what does
not belong. So an output's error follows the largest input nearby, wherever the tiles begin.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.precisions import TF32, allows
from conformance.numerics.tolerances import unit
from spec_ref.kernels.convolution import Window

# A tile has up to six outputs along an axis.
REACH = 5
# By how much the transforms along one axis magnify a rounding.
GAIN = 4
# Before that gain, for each product.
ROUNDINGS, TF32_CUTS = 24, 3


def applies(operator: str, weight: Bounded, windows: Sequence[Window]) -> bool:
    is_dense = all(w.stride == 1 and w.dilation == 1 for w in windows)
    return allows(operator, "winograd", weight.dtype) and is_dense and max(weight.shape[2:]) == 3


def peaks(
    values: Bounded, taps: Sequence[int], before: Sequence[int], outputs: Sequence[int]
) -> np.ndarray:
    """For each output, the largest size among the inputs that may share its tile."""
    found = np.abs(values.value)
    for axis, (count, zeros, length) in enumerate(zip(taps, before, outputs, strict=True), 2):
        reach, firsts = REACH * (count > 1), np.arange(length) - zeros
        near = (found.take(firsts + i, axis, mode="clip") for i in range(-reach, count + reach))
        found = reduce(np.maximum, near)
    return found


def filter_sizes(weight: Bounded) -> np.ndarray:
    """As a weight of one tap."""
    return np.abs(weight.value).sum(tuple(range(2, weight.ndim)), keepdims=True)


def widened(
    result: Bounded,
    operator: str,
    taps: Sequence[int],
    product: Callable[[np.ndarray, np.ndarray], np.ndarray],
    sizes: tuple[np.ndarray, np.ndarray],
    count: int,
) -> Bounded:
    """For each element, `product` adds `count` products of the two operands' `sizes`."""
    size = product(*sizes)
    rounding = (ROUNDINGS + math.sqrt(count)) * unit(result.dtype) * size
    if allows(operator, "tf32", result.dtype):
        # Each product's cut is its own. The sum of their sizes would leave nothing to check.
        rounding += TF32_CUTS * TF32 * np.sqrt(product(*map(np.square, sizes)))
    error = result.error + GAIN ** sum(n > 1 for n in taps) * rounding
    # An input that is not finite spoils its whole tile, so any value will do there.
    is_spoilt = np.broadcast_to(~np.isfinite(size), result.shape)
    error = np.where(is_spoilt, np.where(np.isfinite(result.value), np.nan, np.inf), error)
    return Bounded(result.value, error, result.dtype, is_spoilt)
