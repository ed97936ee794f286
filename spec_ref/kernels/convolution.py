"""Convolution, its transpose, and the unfolding of windows into columns that both rest on.

The windows of a padded input are a view of it, with a row for each channel and tap and a column for
each sample and output. A convolution is a matrix product with that view, a block of columns at a
time, so no array is much larger than the operands.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum

# The most elements of the view that are copied at once.
BLOCK = 2**19


class Window(NamedTuple):
    """How the kernel moves along one spatial axis."""

    stride: int
    """The inputs from one output to the next."""
    dilation: int
    """The inputs from one tap to the next."""
    before: int
    """The zeros in front of the axis."""
    after: int
    """The zeros behind it."""

    def outputs(self, length: int, taps: int) -> int:
        reach = self.dilation * (taps - 1) + 1
        return (self.before + length + self.after - reach) // self.stride + 1


def output_shape(
    x: Sequence[int], weight: Sequence[int], windows: Sequence[Window]
) -> tuple[int, ...]:
    """From the operands' shapes."""
    return (x[0], weight[0], *map(Window.outputs, windows, x[2:], weight[2:]))


def transposed_shape(
    x: Sequence[int],
    weight: Sequence[int],
    windows: Sequence[Window],
    groups: int,
    output_padding: Sequence[int],
) -> tuple[int, ...]:
    """From the operands' shapes."""
    lengths = (
        (n - 1) * w.stride + w.dilation * (taps - 1) + 1 - w.before - w.after + extra
        for n, taps, w, extra in zip(x[2:], weight[2:], windows, output_padding, strict=True)
    )
    return (x[0], weight[1] * groups, *lengths)


def _padded_zeros(
    shape: Sequence[int], windows: Sequence[Window], dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Zeros of this shape with the padding round them, and the view of them without it."""
    axes = list(zip(windows, shape[2:], strict=True))
    padded = np.zeros((*shape[:2], *(w.before + n + w.after for w, n in axes)), dtype)
    inner: Any = (..., *(slice(w.before, w.before + n) for w, n in axes))
    return padded, padded[inner]


def _padded(x: np.ndarray, windows: Sequence[Window]) -> np.ndarray:
    if not any(window.before or window.after for window in windows):
        return x
    padded, inner = _padded_zeros(x.shape, windows, x.dtype)
    inner[...] = x
    return padded


def _patches(
    padded: np.ndarray, taps: Sequence[int], outputs: Sequence[int], windows: Sequence[Window]
) -> np.ndarray:
    """The input that each tap of each output meets, as a view ``(C, *taps, N, *outputs)``."""
    sample, channel, *steps = padded.strides
    # A stride or a dilation that is never taken may be too large for NumPy.
    axes = list(zip(steps, windows, taps, outputs, strict=True))
    by_tap = (step * w.dilation * (count > 1) for step, w, count, _ in axes)
    by_output = (step * w.stride * (count > 1) for step, w, _, count in axes)
    shape = (padded.shape[1], *taps, len(padded), *outputs)
    return np.lib.stride_tricks.as_strided(padded, shape, (channel, *by_tap, sample, *by_output))


def _blocks(patches: np.ndarray) -> Iterator[Any]:
    """Indices that cut ``(..., N, *outputs)`` into blocks of columns."""
    lengths, room, cuts = patches.shape[patches.ndim // 2 :], patches.size, []
    for length in lengths:
        room //= length
        step = max(BLOCK // room, 1)
        cuts.append([slice(start, start + step) for start in range(0, length, step)])
    return ((..., *block) for block in product(*cuts))


def _by_group(values: np.ndarray, groups: int, rows: int) -> np.ndarray:
    return values.reshape((groups, rows, -1))


def _add_to_patches(patches: np.ndarray, terms: np.ndarray) -> None:
    """Windows overlap, but the inputs that one tap meets do not."""
    terms = terms.reshape(patches.shape)
    for tap in product(*map(range, patches.shape[1 : patches.ndim // 2])):
        rows: Any = (slice(None), *tap)
        patches[rows] += terms[rows]


def spread(
    values: np.ndarray,
    weight: np.ndarray,
    shape: Sequence[int],
    windows: Sequence[Window],
    groups: int,
) -> np.ndarray:
    """Each value times its filter, added to its window in an array of this shape."""
    padded, inner = _padded_zeros(shape, windows, values.dtype)
    patches, rows = _patches(padded, weight.shape[2:], values.shape[2:], windows), len(weight)
    filters = _by_group(weight, groups, rows // groups).swapaxes(1, 2)
    for block in _blocks(patches):
        columns = _by_group(values.swapaxes(0, 1)[block], groups, rows // groups)
        # BLAS is slow on a sum of one term, as in a depthwise layer.
        _add_to_patches(patches[block], filters * columns if rows == groups else filters @ columns)
    return inner


def weight_gradient(
    dy: np.ndarray, x: np.ndarray, shape: Sequence[int], windows: Sequence[Window], groups: int
) -> np.ndarray:
    """For a weight of this shape."""
    patches = _patches(_padded(x, windows), shape[2:], dy.shape[2:], windows)
    dweight = np.zeros(shape, dy.dtype)
    for block in _blocks(patches):
        slopes = _by_group(dy.swapaxes(0, 1)[block], groups, shape[0] // groups)
        inputs = _by_group(patches[block], groups, math.prod(shape[1:]))
        dweight += (slopes @ inputs.swapaxes(1, 2)).reshape(shape)
    return dweight


def _with_bias(y: np.ndarray, bias: np.ndarray | None) -> np.ndarray:
    if bias is not None:
        y += bias.reshape((-1, *[1] * (y.ndim - 2)))
    return y


def _no_output(x: Any, weight: Any, bias: Any, windows: Any, groups: int) -> np.ndarray:
    return np.empty(output_shape(x.shape, weight.shape, windows), x.dtype)


@operator(sharding="rows", empty=_no_output)
def convolution(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    windows: tuple[Window, ...],
    groups: int,
) -> np.ndarray:
    """Convolve `x`, which is ``(N, C, *spatial)``, to `y`, which is ``(N, O, *outputs)``.

    `weight` is ``(O, C / groups, *taps)``, and `bias` is ``(O,)`` or None. `windows` has one entry
    for each spatial axis. Output channel ``o`` is in group ``o // (O / groups)``, and adds its bias
    to the sum, over that group's input channels and all taps, of input times weight.

    The kernel is not flipped: tap ``t`` of output ``j`` meets input
    ``j * stride + t * dilation - before``, which is 0 outside the axis. An axis of ``n`` inputs has
    ``(before + n + after - dilation * (taps - 1) - 1) // stride + 1`` outputs.
    """
    y = np.empty(output_shape(x.shape, weight.shape, windows), x.dtype)
    patches = _patches(_padded(x, windows), weight.shape[2:], y.shape[2:], windows)
    filters = _by_group(weight, groups, len(weight) // groups)
    for block in _blocks(patches):
        part = y.swapaxes(0, 1)[block]
        part[...] = (filters @ _by_group(patches[block], groups, weight[0].size)).reshape(
            part.shape
        )
    return _with_bias(y, bias)


@convolution.gradient(of=("x", "weight", "bias"))
def convolution_backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    windows: tuple[Window, ...],
    groups: int,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From `dy` like `y`, give `dx` like `x`, `dweight` like `weight`, and `dbias` of ``(O,)``.

    Each product of an input and a weight in an output adds that output's `dy` times the weight to
    the input's `dx`, and times the input to the weight's `dweight`. `dbias` is the sum of a
    channel's `dy`.
    """
    dweight = np.zeros(weight.shape, weight.dtype)
    if parameter_gradients:
        dweight = weight_gradient(dy, x, weight.shape, windows, groups)
    dx = spread(dy, weight, x.shape, windows, groups)
    return dx, dweight, pairwise_sum(dy, (0, *range(2, dy.ndim)))


def _no_transposed_output(x: Any, weight: Any, bias: Any, *geometry: Any) -> np.ndarray:
    return np.empty(transposed_shape(x.shape, weight.shape, *geometry), x.dtype)


@operator(sharding="rows", empty=_no_transposed_output)
def transposed_convolution(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    windows: tuple[Window, ...],
    groups: int,
    output_padding: tuple[int, ...],
) -> np.ndarray:
    """Spread `x`, which is ``(N, C, *spatial)``, over `y`, which is ``(N, O, *outputs)``.

    `weight` is ``(C, O / groups, *taps)``, and `bias` is ``(O,)`` or None. `windows` and
    `output_padding` have one entry for each spatial axis. Input channel ``c`` is in group
    ``c // (C / groups)``, and reaches only that group's output channels.

    `y` starts as the bias. Input ``j`` times tap ``t`` is added to output
    ``j * stride + t * dilation - before``, unless that is outside the axis. An axis of ``n`` inputs
    has ``(n - 1) * stride + dilation * (taps - 1) + 1 - before - after + output_padding`` outputs.

    Its gradients come from `convolution` and `convolution_backward`.
    """
    shape = transposed_shape(x.shape, weight.shape, windows, groups, output_padding)
    return _with_bias(spread(x, weight, shape, windows, groups), bias)


def _no_columns(x: Any, taps: Any, windows: Any) -> np.ndarray:
    count = math.prod(map(Window.outputs, windows, x.shape[2:], taps))
    return np.empty((x.shape[0], x.shape[1] * math.prod(taps), count), x.dtype)


@operator(sharding="rows", empty=_no_columns)
def unfold(x: np.ndarray, taps: tuple[int, ...], windows: tuple[Window, ...]) -> np.ndarray:
    """Copy each window of `x`, which is ``(N, C, H, W)``, to a column of `y`.

    `taps` and `windows` have two entries, and place the windows as for `convolution`. `y` is
    ``(N, C, *taps, *outputs)`` in C order, with the shape ``(N, C * prod(taps), prod(outputs))``.
    A tap that meets the padding gives 0. It is also the gradient of `fold`.
    """
    outputs = list(map(Window.outputs, windows, x.shape[2:], taps))
    patches = _patches(_padded(x, windows), taps, outputs, windows)
    return np.moveaxis(patches, len(taps) + 1, 0).copy().reshape((len(x), -1, math.prod(outputs)))


def _no_planes(x: Any, lengths: Any, taps: Any, windows: Any) -> np.ndarray:
    return np.empty((x.shape[0], x.shape[1] // math.prod(taps), *lengths), x.dtype)


@operator(sharding="rows", empty=_no_planes)
def fold(
    x: np.ndarray, lengths: tuple[int, ...], taps: tuple[int, ...], windows: tuple[Window, ...]
) -> np.ndarray:
    """Add each column of `x` to its window of `y`, which is ``(N, C, *lengths)``.

    `x` is laid out as the result of `unfold` on `y`, with the same `taps` and `windows`. `y` starts
    as zeros, and each element of `x` is added where `unfold` would have read it, unless that is in
    the padding. It is also the gradient of `unfold`.
    """
    shape = (len(x), x.shape[1] // math.prod(taps), *lengths)
    padded, y = _padded_zeros(shape, windows, x.dtype)
    patches = _patches(padded, taps, list(map(Window.outputs, windows, lengths, taps)), windows)
    _add_to_patches(patches, x.swapaxes(0, 1))
    return y
