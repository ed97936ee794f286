"""Convolution of ``(N, C, *spatial)`` with a weight ``(O, C / groups, *kernel)``.

It is a matrix product for each tap of the kernel, so no array is much larger than the operands.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum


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


def _padded(x: np.ndarray, windows: Sequence[Window]) -> np.ndarray:
    return np.pad(x, [(0, 0), (0, 0), *((w.before, w.after) for w in windows)])


def _taps(
    kernel: Sequence[int], lengths: Sequence[int], windows: Sequence[Window]
) -> Iterator[tuple[Any, Any]]:
    """Each tap's index in the weight, and the index of the padded inputs that it meets."""
    for tap in np.ndindex(*kernel):
        starts = (t * window.dilation for t, window in zip(tap, windows, strict=True))
        met = (
            slice(start, start + (length - 1) * window.stride + 1, window.stride)
            for start, length, window in zip(starts, lengths, windows, strict=True)
        )
        yield (..., *tap), (..., *met)


def _by_group(values: np.ndarray, groups: int) -> np.ndarray:
    """As ``(N, groups, channels of a group, positions)``."""
    return values.reshape((len(values), groups, values.shape[1] // groups, -1))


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
    shape, padded = output_shape(x.shape, weight.shape, windows), _padded(x, windows)
    y: Any = 0 if bias is None else bias.reshape((groups, -1, 1))
    for tap, met in _taps(weight.shape[2:], shape[2:], windows):
        matrices = weight[tap].copy().reshape((groups, -1, weight.shape[1]))
        y = y + matrices @ _by_group(padded[met], groups)
    return y.reshape(shape)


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
    padded, grouped = _padded(x, windows), _by_group(dy, groups)
    dx, dweight = np.zeros_like(padded), np.zeros_like(weight)
    # The samples side by side, so that one product adds over them too.
    all_dy = grouped.transpose((1, 2, 0, 3)).reshape((*grouped.shape[1:3], -1))
    for tap, met in _taps(weight.shape[2:], dy.shape[2:], windows):
        matrices = weight[tap].copy().reshape((groups, -1, weight.shape[1]))
        spread = matrices.transpose((0, 2, 1)) @ grouped
        dx[met] = dx[met] + spread.reshape(padded[met].shape)
        if parameter_gradients:
            all_x = _by_group(padded[met], groups).transpose((1, 0, 3, 2))
            products = all_dy @ all_x.reshape((groups, -1, weight.shape[1]))
            dweight[tap] = products.reshape(weight.shape[:2])
    inner = (slice(w.before, w.before + n) for w, n in zip(windows, x.shape[2:], strict=True))
    return (
        dx[(slice(None), slice(None), *inner)],
        dweight,
        pairwise_sum(dy, (0, *range(2, dy.ndim))),
    )
