"""Padding and cropping the last axes of an array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum


class Margin(NamedTuple):
    """What one axis gains. A negative amount crops."""

    before: int
    """The places in front of the axis."""
    after: int
    """The places behind it."""

    def sources(self, length: int, mode: str) -> np.ndarray:
        """The input that each output copies, in a mode other than "constant"."""
        places, last = np.arange(-self.before, length + self.after), length - 1
        if mode == "replicate":
            return np.clip(places, 0, last)
        reflected: np.ndarray = last - np.abs(last - np.abs(places))
        return reflected


def padded_shape(shape: Sequence[int], margins: Sequence[Margin]) -> tuple[int, ...]:
    kept = len(shape) - len(margins)
    return (*shape[:kept], *(n + sum(m) for n, m in zip(shape[kept:], margins, strict=True)))


def _overlap(shape: Sequence[int], margins: Sequence[Margin]) -> tuple[Any, Any]:
    """The index of the inputs that are not cropped, and the index of their place in the output."""
    inputs, outputs = [], []
    for length, (before, after) in zip(shape[-len(margins) :], margins, strict=True):
        start, stop = max(-before, 0), length + min(after, 0)
        inputs.append(slice(start, stop))
        outputs.append(slice(start + before, stop + before))
    return (..., *inputs), (..., *outputs)


def _only_padding(x: Any, margins: Any, mode: str, value: float) -> np.ndarray:
    shape = padded_shape(x.shape, margins)
    return np.full(shape, value, x.dtype) if 0 in x.shape else np.empty(shape, x.dtype)


@operator(sharding="rows", empty=_only_padding)
def pad(x: np.ndarray, margins: tuple[Margin, ...], mode: str, value: float) -> np.ndarray:
    """Give `y`, which is `x` with ``before + n + after`` places on each of its last axes.

    `margins` has an entry for each of those axes, in the order of the axes, and `x` has at least
    one more in front. `y` is never empty. On an axis of ``n`` inputs, output ``j`` copies input
    ``i = j - before``. Where that lies outside the axis, `mode` decides:

    - ``"constant"`` gives `value`, which the dtype holds exactly. `x` may have any number of axes.
    - ``"reflect"`` copies input ``-i`` or ``2 * (n - 1) - i``. Each margin is less than ``n``.
    - ``"replicate"`` copies input 0 or ``n - 1``.

    In the last two, `x` is ``(N, C, *spatial)`` with 1 to 3 spatial axes, and a margin may copy
    inputs that the other end crops. `x` may have any dtype, integers and bool included.
    """
    if mode == "constant":
        inputs, outputs = _overlap(x.shape, margins)
        y = np.full_like(x, value, shape=padded_shape(x.shape, margins))
        y[outputs] = x[inputs]
        return y
    for axis, margin in enumerate(margins, x.ndim - len(margins)):
        x = np.take(x, margin.sources(x.shape[axis], mode), axis=axis)
    return x


@pad.gradient()
def pad_backward(
    dy: np.ndarray, x_shape: tuple[int, ...], margins: tuple[Margin, ...], mode: str
) -> np.ndarray:
    """From `dy` like `y`, give `dx` of `x_shape`: the sum of the `dy` of an input's copies.

    It is 0 for an input that has none.
    """
    if mode == "constant":
        inputs, outputs = _overlap(x_shape, margins)
        dx = np.zeros(x_shape, dy.dtype)
        dx[inputs] = dy[outputs]
        return dx
    for axis, margin in enumerate(margins, dy.ndim - len(margins)):
        lines, length = np.moveaxis(dy, axis, 0), x_shape[axis]
        dx, sources = np.zeros((length, *lines.shape[1:]), dy.dtype), margin.sources(length, mode)
        front, back = max(margin.before, 0), max(margin.before + length, 0)
        dx[sources[front:back]] = lines[front:back]
        for side in (slice(front), slice(back, None)):
            if mode == "reflect":
                dx[sources[side]] += lines[side]
            else:
                dx[sources[side][:1]] += pairwise_sum(lines[side], [0])
        dy = np.moveaxis(dx, 0, axis)
    return dy
