"""How the lines of (outer, length, inner) are shared out, for the kernels that use lines.cuh."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spec_ref_cupy import memory, sources
from spec_ref_cupy.instance_norm import Shape
from spec_ref_cupy.launcher import (
    BLOCK,
    FLOATS,
    FULL_PACKS,
    WARP,
    Grid,
    TemplateArguments,
    ceil_div,
    group_each,
    power_of_two,
)

LINE_BLOCK = sources.constant("lines.cuh", "LINE_BLOCK")
# By the size of an element: the packs that a thread holds of a long row, of all tensors together.
# More 16-bit ones would be slow to compile, and a block already holds 65,536 elements.
WIDE_SLOTS = {2: 16, 4: 20}
# So many lanes read 128 bytes at a time.
COALESCING_LANES = 8

# Single elements of float64 keep the memory busy too, so it has no variants for packs.
PACKED = [(dtype, width) for dtype, width in FULL_PACKS if dtype.itemsize < 8]
PACKED_OR_SINGLY = [*PACKED, *((dtype, 1) for dtype in FLOATS)]


def _usual_slots(dtype: np.dtype, width: int) -> int:
    """A single element also needs an address of its own, so a thread holds fewer of those."""
    return (96 if width == 1 else 128) // memory.accumulator(dtype).itemsize // width


def variants(tensors: int = 0) -> list[TemplateArguments]:
    """(T, V, SLOTS): the usual ones, and the wide ones that hold so many `tensors`, if any."""
    usual = [(*variant, _usual_slots(*variant)) for variant in PACKED_OR_SINGLY]
    return usual + [(d, width, WIDE_SLOTS[d.itemsize] // tensors) for d, width in PACKED if tensors]


class Lines(NamedTuple):
    """The C++ struct of this name."""

    total: int
    length: int
    inner: int
    lanes: int
    chunks: int


class Division(NamedTuple):
    variant: TemplateArguments
    lines: Lines
    grid: Grid


def _by_columns(shape: Shape, dtype: np.dtype) -> Division:
    (outer, length, inner), held = shape, _usual_slots(dtype, 1)
    total, lanes = outer * inner, power_of_two(ceil_div(length, held))
    if lanes == 1:
        columns = min(BLOCK, max(WARP, power_of_two(total)))
    else:
        # A narrower block holds longer lines, but should not read less than a sector.
        fewest = memory.SECTOR_BYTES // dtype.itemsize
        columns = min(power_of_two(inner), WARP, max(BLOCK // lanes, fewest))
        lanes = min(max(lanes, WARP // columns), BLOCK // columns)
    lines = Lines(total, length, inner, lanes, ceil_div(length, lanes * held))
    return Division((dtype, 1, held), lines, Grid(ceil_div(total, columns), columns, lanes))


def division(
    shape: Shape, dtype: np.dtype, may_pack: bool, tensors: int = 0, most_lanes: int = LINE_BLOCK
) -> Division:
    """A row that no usual block holds gets a wide variant, if the kernel has any for `tensors`."""
    (outer, length, inner), width = shape, memory.full_pack(dtype)
    if not (may_pack and inner == 1 and length >= width and (dtype, width) in PACKED):
        return _by_columns(shape, dtype)
    packs, slots = length // width, _usual_slots(dtype, width)
    if tensors and packs > most_lanes * slots:
        slots = WIDE_SLOTS[dtype.itemsize] // tensors
    lanes = max(width, min(COALESCING_LANES, packs), ceil_div(packs, slots))
    grid = group_each(outer, min(lanes, most_lanes))
    lines = Lines(outer, length, 1, grid.lanes, ceil_div(packs, grid.lanes * slots))
    return Division((dtype, width, slots), lines, grid)
