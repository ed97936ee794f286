"""Launches for unfolding.cu that move windows to columns and back."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.convolution import Window
from spec_ref_cupy import memory, sources
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    FLOATS,
    GATHERING,
    Launch,
    ceil_div,
    declare,
    thread_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows.volumes import AXES, MAX_PLACES, Shape, in_3d, volume

FILE = "unfolding.cu"
BUNDLE = sources.constant(FILE, "BUNDLE")
POINT = Window(stride=1, dilation=1, before=0, after=0)

Windows = tuple[Window, ...]

_WORDS = [memory.WORDS[size] for size in (2, 4, 8)]
unfolds = declare(
    FILE, "unfold", [(w, width) for w in _WORDS for width in (memory.full_pack(w), 1)], GATHERING
)
gathers = declare(
    FILE,
    "gather_taps",
    [(t, source) for t in FLOATS for source in dict.fromkeys((t, memory.accumulator(t)))],
    GATHERING,
)


class Geometry(NamedTuple):
    """Of a convolution from `x_shape`. Its transpose has that shape as its result's."""

    x_shape: Shape
    outputs: Shape
    taps: Shape
    windows: Windows

    @classmethod
    def of(cls, x_shape: Shape, taps: Shape, windows: Windows) -> Geometry:
        return cls(x_shape, tuple(map(Window.outputs, windows, x_shape[2:], taps)), taps, windows)

    @property
    def is_pointwise(self) -> bool:
        """Whether `x` is its own columns."""
        return self.outputs == self.x_shape[2:] and all(
            taps == 1 and (w.stride, w.before) == (1, 0)
            for taps, w in zip(self.taps, self.windows, strict=True)
        )

    def axes(self) -> Iterator[tuple[int, int, int, Window]]:
        """The inputs, outputs, taps and window along each of three axes."""
        lengths = map(volume, (self.x_shape[2:], self.outputs, self.taps))
        return zip(*lengths, in_3d(self.windows, POINT), strict=True)

    def sliding(self, from_inputs: bool = False) -> dict[str, Shape]:
        """``Sliding`` for each axis."""
        found: dict[str, tuple[int, ...]] = {}
        for name, (n, m, taps, (stride, gap, before, after)) in zip(AXES, self.axes(), strict=True):
            if (padded := before + n + after) > MAX_PLACES:
                raise RuntimeError(
                    f"on CUDA an axis with its padding is at most {MAX_PLACES} long, got {padded}"
                )
            # One that is never taken may be too large for an int.
            stride, gap = stride if m > 1 else min(stride, padded), gap if taps > 1 else 1
            if from_inputs:
                found[name] = n, stride, m, taps, 1, -gap, -before, stride if gap == 1 else 1
            else:
                found[name] = m, 1, n, taps, stride, gap, before, 1
        return found


class Columns(NamedTuple):
    """Some windows of some samples, with a row for each channel and tap. Numbers count elements."""

    samples: int
    first: int
    windows: int
    pitch: int
    """The length of a sample's row, which zeros fill up."""
    sample_step: int
    row_step: int


def _as_unfolded(geometry: Geometry) -> Columns:
    (samples, channels), count = geometry.x_shape[:2], math.prod(geometry.outputs)
    return Columns(samples, 0, count, count, channels * math.prod(geometry.taps) * count, count)


def plan_unfold(geometry: Geometry, columns: Columns, size: int) -> Launch:
    """Its pointers are to words of this size, and `x` starts at the first sample of the columns."""
    word, channels, plane = memory.WORDS[size], geometry.x_shape[1], geometry.x_shape[2:]
    width = 1 if columns.pitch % memory.full_pack(word) else memory.full_pack(word)
    packs, inputs = columns.pitch // width, math.prod(plane)
    count = channels * columns.samples * packs
    targets = columns.sample_step, math.prod(geometry.taps) * columns.row_step, columns.row_step
    return unfolds[word, width].on(
        thread_each(count),
        piece=(count, packs, columns.samples, columns.first, channels * inputs, inputs, *targets),
        end=columns.first + columns.windows,
        **geometry.sliding(),
    )


def plan_fold(
    geometry: Geometry, columns: Columns, places: range, dtype: np.dtype, source: np.dtype
) -> Launch:
    """It makes these places of each plane, and the columns have all the windows that meet them."""
    channels, inputs = geometry.x_shape[1], math.prod(geometry.x_shape[2:])
    count = ceil_div(channels, BUNDLE) * columns.samples * len(places)
    sources = columns.sample_step, math.prod(geometry.taps) * columns.row_step
    steps = *sources, channels * inputs, inputs, columns.row_step
    return gathers[dtype, source].on(
        thread_each(count),
        piece=(count, len(places), columns.samples, places.start, *steps),
        outers=channels,
        skipped=columns.first,
        pads=False,
        **geometry.sliding(from_inputs=True),
    )


@planner
def _plan_whole(
    x_shape: Shape, taps: Shape, windows: Windows, dtype: np.dtype, folds: bool
) -> Launch:
    geometry = Geometry.of(x_shape, taps, windows)
    if folds:
        places = range(math.prod(x_shape[2:]))
        return plan_fold(geometry, _as_unfolded(geometry), places, dtype, dtype)
    return plan_unfold(geometry, _as_unfolded(geometry), dtype.itemsize)


def unfold(x: Array, taps: Shape, windows: Windows) -> Array:
    launch, word = _plan_whole(x.shape, taps, windows, x.dtype, False), memory.WORDS[x.itemsize]
    y = cupy.ndarray((len(x), x.shape[1] * math.prod(taps), launch.values["end"]), x.dtype)
    launch(x=x.view(word), y=y.view(word))
    return y


def fold(x: Array, lengths: Shape, taps: Shape, windows: Windows) -> Array:
    y = cupy.ndarray((len(x), x.shape[1] // math.prod(taps), *lengths), x.dtype)
    _plan_whole(y.shape, taps, windows, x.dtype, True)(x=x, weight=None, bias=None, y=y)
    return y
