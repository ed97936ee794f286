"""The maximum and the average of each window of ``(N, C, *spatial)``, with 1 to 3 spatial axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.operators import operator

# Windows are gathered in blocks of at most so many times the size of the input or the output.
GATHERED_AT_ONCE = 4


class PoolWindow(NamedTuple):
    """The windows along one spatial axis. All the axes of a call are adaptive, or none is."""

    outputs: int
    """How many windows there are. It allows for ``ceil_mode``, so the last may reach past the
    padding."""
    adaptive: bool = True
    """Whether they share out the axis evenly. The fields below then mean nothing."""
    taps: int = 0
    """The kernel's size."""
    stride: int = 0
    """The inputs from one window to the next."""
    padding: int = 0
    """The places in front of the axis, and as many behind it. It is at most half of `taps`."""
    dilation: int = 1
    """The inputs from one tap to the next. It is 1 for an average."""

    def ends(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last input of each window, on an axis of this length."""
        j = np.arange(self.outputs)
        if self.adaptive:
            return j * length // self.outputs, ((j + 1) * length - 1) // self.outputs
        start, step = j * self.stride - self.padding, self.dilation
        first = np.maximum(start, start % step)
        last = np.minimum(start + step * (self.taps - 1), length - 1 - (length - 1 - start) % step)
        return first, last


def _output_shape(x: Any, windows: Sequence[PoolWindow]) -> tuple[int, ...]:
    return (*x.shape[:2], *(window.outputs for window in windows))


def window_places(lengths: Sequence[int], windows: Sequence[PoolWindow]) -> Iterator[np.ndarray]:
    """Each window's places in a flat plane, in order, as blocks of ``(windows, some taps)``.

    A window that is shorter than the longest repeats its last place along that axis.
    """
    ends = [window.ends(length) for window, length in zip(windows, lengths, strict=True)]
    taps = [(b - a).max() // w.dilation + 1 for (a, b), w in zip(ends, windows, strict=True)]
    count = math.prod(window.outputs for window in windows)
    block = GATHERED_AT_ONCE * max(math.prod(lengths) // count, 1)
    for start in range(0, math.prod(taps), block):
        some = np.unravel_index(np.arange(start, min(start + block, math.prod(taps))), taps)
        places: Any = np.zeros(1, np.int64)
        for (first, last), tap, window, length in zip(ends, some, windows, lengths, strict=True):
            along = np.minimum(first[:, None] + tap * window.dilation, last[:, None])
            places = places[..., None, :] * length + along
        yield places.reshape(count, -1)


def _no_maxima(x: Any, windows: Any) -> tuple[np.ndarray, np.ndarray]:
    shape = _output_shape(x, windows)
    return np.empty(shape, x.dtype), np.empty(shape, np.int64)


@operator(sharding="rows", outputs=("y", "indices"), empty=_no_maxima)
def max_pool(x: np.ndarray, windows: tuple[PoolWindow, ...]) -> tuple[np.ndarray, np.ndarray]:
    """From `x` of ``(N, C, *spatial)``, give each window's maximum `y`, and its int64 `indices`.

    Both are ``(N, C, *outputs)``, and `windows` has one entry for each of 1 to 3 spatial axes.
    On an axis of ``n`` inputs, fixed window ``j`` has those inputs
    ``j * stride + t * dilation - padding``, for ``t < taps``, that lie within the axis: at least
    one does, and the padding never wins. Adaptive window ``j`` has the inputs from
    ``floor(j * n / outputs)`` up to but not including ``ceil((j + 1) * n / outputs)``, with these
    worked out in integers.

    An index counts in row-major order within the plane ``x[n, c]``, without padding. Of equal
    maxima it is the first's, even if they are -inf. A NaN beats any number, and the last NaN wins.
    """
    planes = x.reshape(-1, math.prod(x.shape[2:]))
    y: Any = None
    indices: Any = None
    for places in window_places(x.shape[2:], windows):
        values = np.take(planes, places, axis=1)
        tap = values.argmax(axis=2)
        if (is_nan := np.isnan(values)).any():
            last_nan = places.shape[1] - 1 - is_nan[..., ::-1].argmax(axis=2)
            tap = np.where(is_nan.any(axis=2), last_nan, tap)
        found = places[np.arange(len(places)), tap]
        largest = np.take_along_axis(planes, found, axis=1)
        if y is None:
            y, indices = largest, found
        else:
            wins = (largest > y) | np.isnan(largest)
            y, indices = np.where(wins, largest, y), np.where(wins, found, indices)
    shape = _output_shape(x, windows)
    return y.reshape(shape), indices.reshape(shape)


@max_pool.gradient()
def max_pool_backward(
    dy: np.ndarray, x: np.ndarray, indices: np.ndarray, windows: tuple[PoolWindow, ...]
) -> np.ndarray:
    """From `dy` like `y`, give `dx` like `x`: the sum of the `dy` whose index names that input.

    So of equal maxima only the first has a gradient. The values of `x`, and the `windows`, are
    there for a library that asks for them.
    """
    plane = math.prod(x.shape[2:])
    starts = np.arange(0, x.size, plane)[:, None]
    dx = np.zeros(x.size, dy.dtype)
    np.add.at(dx, (starts + indices.reshape(len(starts), -1)).ravel(), dy.ravel())
    return dx.reshape(x.shape)


def _range_sums(values: np.ndarray, ranges: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Along each spatial axis, the sums from each start up to its stop. NumPy adds in pairs."""
    for starts, stops in reversed(ranges):
        # A stop may be the axis's length, which reduceat takes only if something lies there.
        lines = np.zeros((*values.shape[:-1], values.shape[-1] + 1), values.dtype)
        lines[..., :-1] = values
        sums = np.add.reduceat(lines, np.stack([starts, stops], 1).ravel(), axis=-1)[..., ::2]
        sums[..., starts == stops] = 0
        values = np.moveaxis(sums, -1, 2)
    return values


def _divisors(
    lengths: Sequence[int], windows: Sequence[PoolWindow], count_include_pad: bool, divisor: int
) -> np.ndarray:
    counts = []
    for length, window in zip(lengths, windows, strict=True):
        if count_include_pad:
            room = length + 2 * window.padding - np.arange(window.outputs) * window.stride
            counts.append(np.minimum(window.taps, room))
        else:
            first, last = window.ends(length)
            counts.append(last - first + 1)
    return np.asarray(divisor or functools.reduce(np.multiply.outer, counts))


def _no_averages(x: Any, windows: Any, *_: Any) -> np.ndarray:
    return np.empty(_output_shape(x, windows), x.dtype)


@operator(sharding="rows", empty=_no_averages)
def average_pool(
    x: np.ndarray, windows: tuple[PoolWindow, ...], count_include_pad: bool, divisor: int
) -> np.ndarray:
    """From `x` of ``(N, C, *spatial)``, give `y` of ``(N, C, *outputs)``: each window's average.

    The windows are those of `max_pool`, with a dilation of 1. The sum of a window's inputs is
    divided by `divisor`, unless that is 0. Then it is divided by the number of its inputs; or, with
    `count_include_pad`, by the number of its taps that lie within the axes and their padding. With
    adaptive windows, `count_include_pad` is false and `divisor` is 0.

    A window may be a whole plane of millions. Add in pairs or in blocks, and in at least float32.
    """
    ends = map(PoolWindow.ends, windows, x.shape[2:])
    sums = _range_sums(x, [(first, last + 1) for first, last in ends])
    return sums / _divisors(x.shape[2:], windows, count_include_pad, divisor).astype(x.dtype)


@average_pool.gradient()
def average_pool_backward(
    dy: np.ndarray,
    x_shape: tuple[int, ...],
    windows: tuple[PoolWindow, ...],
    count_include_pad: bool,
    divisor: int,
) -> np.ndarray:
    """From `dy` like `y`, give `dx` of `x_shape`.

    An input's `dx` is the sum, over the windows that have it, of `dy` over that window's divisor.
    It is 0 for an input that no window has.
    """
    shares = dy / _divisors(x_shape[2:], windows, count_include_pad, divisor).astype(dy.dtype)
    ranges = []
    for length, window in zip(x_shape[2:], windows, strict=True):
        (first, last), inputs = window.ends(length), np.arange(length)
        ranges.append((last.searchsorted(inputs), first.searchsorted(inputs, "right")))
    return _range_sums(shares, ranges)
