"""Cutting arrays of any strides into tiles that threads can share.

A *layout* is a flat table. It starts with the number of axes and of arrays. Each axis then has its
length, that of a tile, the number of tiles, and each array's stride. A tile has some rows along
the last axis but one, and some elements along the last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spec_ref_numba.compiling import part

TILE_VALUES = 4096
MOST_ARRAYS = 16
HEADER, STRIDES = 2, 3


class Axis(NamedTuple):
    length: int
    strides: tuple[int, ...]
    """One for each array."""


def merged(axes: Sequence[Axis]) -> list[Axis]:
    """The fewest axes that visit the same elements in the same order. There may be none."""
    found: list[Axis] = []
    for length, strides in axes:
        if length == 1:
            continue
        if found and found[-1].strides == tuple(length * stride for stride in strides):
            length *= found.pop().length
        found.append(Axis(length, strides))
    return found


def layout_of(axes: Sequence[Axis], tile: tuple[int, int] | None = None) -> tuple[np.ndarray, int]:
    """The layout of one axis or more, and its number of tiles."""
    arrays, length = len(axes[0].strides), axes[-1].length
    axes = [Axis(1, (0,) * arrays)] * (len(axes) == 1) + list(axes)
    tile = tile or (max(TILE_VALUES // max(length, 1), 1), TILE_VALUES)
    sizes = [1] * (len(axes) - 2) + list(tile)
    counts = [-(-axis.length // size) for axis, size in zip(axes, sizes, strict=True)]
    table = [len(axes), arrays]
    for axis, size, count in zip(axes, sizes, counts, strict=True):
        table += axis.length, size, count, *axis.strides
    return np.array(table, np.int64), math.prod(counts)


@part
def locate(layout: Any, tile: int, offsets: Any) -> tuple[int, int]:
    """A tile's rows and their length. Its start in each array is left in `offsets`."""
    axes, arrays = layout[0], layout[1]
    rows = length = k = 0
    while k < arrays:
        offsets[k] = 0
        k += 1
    axis = axes - 1
    while axis >= 0:
        at = HEADER + axis * (STRIDES + arrays)
        size, count, start = layout[at + 1], layout[at + 2], 0
        if count > 1:
            tile, start = tile // count, tile % count * size
        left = layout[at] - start
        if axis == axes - 1:
            length = size if size < left else left
        elif axis == axes - 2:
            rows = size if size < left else left
        k = 0
        while k < arrays:
            offsets[k] += start * layout[at + STRIDES + k]
            k += 1
        axis -= 1
    return rows, length


@part
def strides_at(layout: Any) -> tuple[int, int]:
    """Where the strides between rows stand in the layout, and where those within a row do."""
    last = HEADER + (layout[0] - 1) * (STRIDES + layout[1])
    return last - layout[1], last + STRIDES
