"""Allowed errors of convolutions: each result is a sum of products, added in any order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.expected import winograd
from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import summation, unit
from spec_ref.kernels import convolution as formulas
from spec_ref.kernels.convolution import Window
from spec_ref.kernels.floats import finfo
from spec_ref.kernels.summation import pairwise_sum

Windows = Sequence[Window]

FORWARD, TRANSPOSED = formulas.convolution.name, formulas.transposed_convolution.name


def _adding(dtype: Any, count: int) -> float:
    """Over the sum of the terms' sizes. A running sum's roundings add up as a random walk."""
    return summation(dtype, count) + 2 * math.sqrt(count) * unit(dtype)


def _drift(value: np.ndarray, dtype: Any, count: int) -> np.ndarray:
    """Terms that are alike round alike, so in a running sum of them the errors pile up."""
    return count / 2 * unit(dtype) * np.abs(value)


def _result(value: np.ndarray, error: np.ndarray, dtype: Any, count: int) -> Bounded:
    error = error + _drift(value, dtype, count)
    return Bounded(value, np.where(np.isinf(value), np.inf, error), dtype)


def _sum_of_products(
    product: Callable[[np.ndarray, np.ndarray], np.ndarray], a: Bounded, b: Bounded, count: int
) -> Bounded:
    """`product` is linear in each operand, and gives sums of at most `count` terms."""
    left, right = np.abs(a.value), np.abs(b.value)
    error = product(a.error + _adding(a.dtype, count) * left, right)
    if b.error.any():
        error += product(left + a.error, b.error)
    return _result(product(a.value, b.value), error, a.dtype, count)


def _with_bias(y: Bounded, bias: Bounded | None, count: int) -> Bounded:
    """A running sum may start from the bias, and then rounds it with each term. Or the bias may be
    added to a sum that has been stored."""
    if bias is None:
        return y
    bias = bias.reshape((-1, *[1] * (y.ndim - 2)))
    share = _adding(y.dtype, count) + count * unit(y.dtype) + float(finfo(y.dtype).eps) / 2
    error = y.error + bias.error + share * np.abs(bias.value)
    return Bounded(y.value + bias.value, error, y.dtype, y.near_tie)


def _pointwise(windows: Windows) -> Windows:
    return [Window(1, 1, 0, 0)] * len(windows)


def convolution(
    x: Bounded, weight: Bounded, bias: Bounded | None, windows: Windows, groups: int
) -> Bounded:
    def product(x: np.ndarray, weight: np.ndarray, windows: Windows = windows) -> np.ndarray:
        return formulas.convolution.forward.formula(x, weight, None, windows, groups)

    taps, count = weight.shape[2:], weight.size // len(weight)
    y = _sum_of_products(product, x, weight, count)
    if winograd.applies(FORWARD, weight, windows):
        peaks = winograd.peaks(x, taps, [w.before for w in windows], y.shape[2:])
        pointwise = partial(product, windows=_pointwise(windows))
        sizes = peaks, winograd.filter_sizes(weight)
        y = winograd.widened(y, FORWARD, taps, pointwise, sizes, weight.shape[1])
    return _with_bias(y, bias, count).stored()


def _spread(
    operator: str,
    values: Bounded,
    weight: Bounded,
    bias: Bounded | None,
    shape: Sequence[int],
    windows: Windows,
    groups: int,
) -> Bounded:
    def product(values: np.ndarray, weight: np.ndarray, windows: Windows = windows) -> np.ndarray:
        return formulas.spread(values, weight, shape, windows, groups)

    taps, channels = weight.shape[2:], len(weight) // groups
    result = _sum_of_products(product, values, weight, channels * math.prod(taps))
    if winograd.applies(operator, weight, windows):
        before = [count - 1 - w.before for count, w in zip(taps, windows, strict=True)]
        peaks = winograd.peaks(values, taps, before, shape[2:])
        pointwise = partial(product, windows=_pointwise(windows))
        sizes = peaks, winograd.filter_sizes(weight)
        result = winograd.widened(result, operator, taps, pointwise, sizes, channels)
    return _with_bias(result, bias, channels * math.prod(taps)).stored()


def convolution_backward(
    dy: Bounded,
    x: Bounded,
    weight: Bounded,
    windows: Windows,
    groups: int,
    parameter_gradients: bool,
) -> tuple[Bounded, Bounded | None, Bounded | None]:
    def product(dy: np.ndarray, x: np.ndarray) -> np.ndarray:
        return formulas.weight_gradient(dy, x, weight.shape, windows, groups)

    dx = _spread(FORWARD, dy, weight, None, x.shape, windows, groups)
    if not parameter_gradients:
        return dx, None, None
    taps, count, sizes = weight.shape[2:], dy.size // len(weight), np.abs(dy.value)
    dweight = _sum_of_products(product, dy, x, count)
    if winograd.applies(FORWARD, weight, windows):
        peaks = winograd.peaks(x, taps, [w.before for w in windows], dy.shape[2:])
        one_tap = (*weight.shape[:2], *[1] * len(taps))
        pointwise = partial(
            formulas.weight_gradient, shape=one_tap, windows=_pointwise(windows), groups=groups
        )
        dweight = winograd.widened(dweight, FORWARD, taps, pointwise, (sizes, peaks), count)
    return dx, dweight.stored(), bias_gradient(dy)


def bias_gradient(dy: Bounded) -> Bounded:
    axes, count = (0, *range(2, dy.ndim)), dy.size // dy.shape[1]
    error = pairwise_sum(dy.error + _adding(dy.dtype, count) * np.abs(dy.value), axes)
    return _result(pairwise_sum(dy.value, axes), error, dy.dtype, count).stored()


def transposed_convolution(
    x: Bounded,
    weight: Bounded,
    bias: Bounded | None,
    windows: Windows,
    groups: int,
    output_padding: Sequence[int],
) -> Bounded:
    shape = formulas.transposed_shape(x.shape, weight.shape, windows, groups, output_padding)
    return _spread(TRANSPOSED, x, weight, bias, shape, windows, groups)


def unfold(x: Bounded, taps: Sequence[int], windows: Windows) -> Bounded:
    return x.rearranged(lambda part: formulas.unfold.forward.formula(part, taps, windows))


def fold(x: Bounded, lengths: Sequence[int], taps: Sequence[int], windows: Windows) -> Bounded:
    """Where no two windows meet, it is a copy."""

    def added(terms: np.ndarray) -> np.ndarray:
        return formulas.fold.forward.formula(terms, lengths, taps, windows)

    count = math.prod(taps)
    value, is_sum = added(x.value), added(np.ones((1, count, x.shape[2]))) > 1
    total = _result(value, _adding(x.dtype, count) * added(np.abs(x.value)), x.dtype, count)
    carried = added(x.error) if x.error.any() else 0
    return Bounded(value, np.where(is_sum, total.error, 0) + carried, x.dtype).stored()
