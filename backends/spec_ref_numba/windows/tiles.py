"""Cutting the windows of a plane into tiles, and laying out the inputs of one.

A tile is a run of neighbouring outputs. Its inputs are *staged*: copied, with their padding, so
that along each axis tap ``t`` of output ``j`` lies at ``offset[t] + j``, whatever the stride. Each
tap of eight outputs is then one vector, with no edge to check.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spec_ref_numba.simd import LANES

# Bounds both the staged inputs of a tile and its unfolded ones, for one channel.
MOST_VALUES = 2**19
# The staged inputs of a kernel that works plane by plane, which then stay in the cache.
PLANEWISE_VALUES = 2**14
# The columns of `Tiling.axes`.
INPUTS, OUTPUTS, STRIDE, LENGTH, STAGED, FIRST_SEGMENT, END_SEGMENT = range(7)


class Span(NamedTuple):
    """The windows along one axis. Tap ``t`` of output ``j`` meets ``j * stride + t * dilation -
    before``."""

    inputs: int = 1
    outputs: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def mirrored(self) -> Span:
        """With a stride of 1, the windows of the outputs that meet each input."""
        before = self.dilation * (self.taps - 1) - self.before
        return Span(self.outputs, self.inputs, self.taps, 1, self.dilation, before)


Geometry = tuple[Span, ...]


def geometry_of(spans: Sequence[Span]) -> Geometry:
    """Three axes, with the longest rows that these allow."""
    kept: list[Span] = []
    for span in spans:
        # A stride or a dilation that is never taken may be too large for a kernel.
        stride, dilation = span.stride * (span.outputs > 1), span.dilation * (span.taps > 1)
        span = span._replace(stride=stride or 1, dilation=dilation or 1)
        if kept and is_pointwise((kept[-1], span)):
            kept[-1] = Span(*[kept[-1].inputs * span.inputs] * 2)
        elif span != Span():
            kept.append(span)
    return (*[Span()] * (3 - len(kept)), *kept)


def is_pointwise(geometry: Geometry) -> bool:
    return all(span == Span(span.inputs, span.inputs) for span in geometry)


def even_share(count: int, parts: int, unit: int = 1) -> int:
    """The size of each but the last, as a multiple of `unit` unless it is all."""
    return min(-(-count // (parts * unit)) * unit, count)


def block_size(count: int, most: int, unit: int = 1) -> int:
    """Of the fewest equal blocks that have at most about `most`."""
    return even_share(count, -(-count // max(most, 1)), unit)


class Tiling(NamedTuple):
    tiles: int
    length: int
    """The most outputs that a tile has."""
    tables: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
    """For kernels, which `staging.tile_at` reads:

    - a row for each axis;
    - the segments of the axes. Each has inputs a stride apart, and is the first's place from the
      tile's own, its staged place, and how many more it has than the tile has outputs;
    - the staged offset of each tap;
    - the vectors of a whole tile: their staged offsets, places in the tile, lanes in use, and the
      places of their first windows among the inputs.
    """


def _segments(span: Span, length: int) -> tuple[list[list[int]], list[int], int]:
    """With the taps' offsets, and the staged length. Taps whose inputs overlap share a segment."""
    segments: list[list[int]] = []
    offsets, end = [0] * span.taps, 0
    for tap in sorted(range(span.taps), key=lambda tap: tap * span.dilation % span.stride):
        first = tap * span.dilation - span.before
        shift, rest = divmod(first - segments[-1][0], span.stride) if segments else (0, 1)
        if rest or shift > segments[-1][2] + length:
            segments.append([first, end, shift := 0])
        segments[-1][2] = shift
        offsets[tap] = segments[-1][1] + shift
        end = offsets[tap] + length
    return segments, offsets, end


def _grid(steps: Sequence[Sequence[int] | np.ndarray], pitches: Sequence[int]) -> np.ndarray:
    down, across, along = np.ix_(*(np.asarray(each, np.int64) for each in steps))
    return ((down * pitches[1] + across) * pitches[2] + along).ravel()


@lru_cache(maxsize=256)
def tiling(geometry: Geometry, most_outputs: int) -> Tiling:
    room = max(min(most_outputs, MOST_VALUES // math.prod(span.taps for span in geometry)), 1)
    lengths: list[int] = []
    for span in reversed(geometry):
        unit = LANES if room >= LANES and not lengths else 1
        lengths.insert(0, block_size(span.outputs, room, unit))
        room //= span.outputs
    axes, segments, offsets = list[tuple[int, ...]](), list[list[int]](), []
    for span, length in zip(geometry, lengths, strict=True):
        own, along, staged = _segments(span, length)
        # Then no vector of a row overlaps the next row's, which would stall a sum in place.
        staged += -staged % LANES if len(axes) == 2 else 0
        places = len(segments), len(segments) + len(own)
        axes.append((span.inputs, span.outputs, span.stride, length, staged, *places))
        segments += own
        offsets.append(along)
    pitches = [axis[STAGED] for axis in axes]
    starts = [np.arange(0, n, step) for n, step in zip(lengths, (1, 1, LANES), strict=True)]
    lanes = np.tile(np.minimum(lengths[2] - starts[2], LANES), lengths[0] * lengths[1])
    inputs = [each * span.stride for each, span in zip(starts, geometry, strict=True)]
    windows = _grid(inputs, [span.inputs for span in geometry])
    vectors = np.stack([_grid(starts, pitches), _grid(starts, lengths), lanes, windows], 1)
    tiles = math.prod(-(-span.outputs // n) for span, n in zip(geometry, lengths, strict=True))
    tables = (
        np.array(axes, np.int64),
        np.array(segments, np.int64),
        _grid(offsets, pitches),
        vectors,
    )
    return Tiling(tiles, math.prod(lengths), tables)


@lru_cache(maxsize=256)
def planewise(geometry: Geometry, channels: int = 1) -> Tiling:
    staged_each = channels * math.prod(min(span.stride, span.taps) for span in geometry)
    return tiling(geometry, PLANEWISE_VALUES // staged_each)


def tap_places(geometry: Geometry) -> np.ndarray:
    """Of each tap among a plane's inputs, from its window's own place."""
    steps = [np.arange(span.taps) * span.dilation - span.before for span in geometry]
    return _grid(steps, [span.inputs for span in geometry])
