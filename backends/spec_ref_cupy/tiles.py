"""How the threads of an elementwise kernel share its arrays: elementwise.cuh and broadcast.cuh."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from spec_ref_cupy import memory, sources
from spec_ref_cupy.launcher import BLOCK, WARP, Grid, ceil_div
from spec_ref_cupy.walks import Numbers, TooManyAxes, View, in_packs, merged

PACKS = sources.constant("elementwise.cuh", "PACKS")
OPERAND_AXES = sources.constant("broadcast.cuh", "OPERAND_AXES")
TRANSPOSING_LANES = sources.constant("broadcast.cuh", "TRANSPOSING_LANES")
# With fewer, most of a tile's threads would have nothing to do.
FEWEST_TILE_ROWS, FEWEST_TILE_PACKS = 48, 4
# The kernels hold in an int the span of a tile, and the rows and offsets of a strided operand.
LONGEST_TILED_ROW, INT_END = 2**23, 2**31

Moves = sources.enum("elementwise.cuh", "Moves")


def dense_moves(skew: int) -> int:
    return Moves.SINGLY if skew else Moves.WHOLE_PACKS


def dense_grid(count: int, width: int) -> Grid:
    """For ``Share(count)``, with packs of `width`."""
    packs = ceil_div(count, width)
    lanes = min(BLOCK, ceil_div(packs, PACKS * WARP) * WARP)
    return Grid(ceil_div(packs, PACKS * lanes), lanes)


class Operand(NamedTuple):
    """The C++ struct of this name."""

    length: Numbers
    stride: Numbers
    moves: int


class Tiles(NamedTuple):
    grid: Grid
    tiling: Any
    operands: list[Operand]


def _moves(axes: list[Numbers], width: int, skew: int, turned_length: int | None) -> int:
    """`turned_length` is that of the rows of any other operand that is transposed."""
    if not any(stride for _, stride in axes):
        return Moves.ONE_ELEMENT
    (length, stride), *outer = axes
    if stride == 1 and not outer:
        return dense_moves(skew)
    rows = math.prod(length for length, _ in outer)
    if max(rows, sum(length * abs(stride) for length, stride in axes)) >= INT_END:
        raise TooManyAxes
    if length >= width and stride == 0:
        return Moves.ELEMENT_OF_ROWS
    if not skew and in_packs(axes, width):
        return Moves.PACKS_OF_ROWS
    is_large = FEWEST_TILE_PACKS * width <= length <= LONGEST_TILED_ROW and rows >= FEWEST_TILE_ROWS
    suits_tiles = is_large and not skew and length % width == 0 and turned_length in (None, length)
    if suits_tiles and in_packs([*outer, axes[0]], width):
        return Moves.TRANSPOSED
    if rows * length >= INT_END:
        raise TooManyAxes
    return Moves.SCATTERED


def plan(shape: Numbers, width: int, *views: View) -> Tiles:
    """For a dense result of this shape. Raises TooManyAxes if an operand must be copied first."""
    count, operands = math.prod(shape), []
    turned_length = shared_length = None
    for view in views:
        axes = merged(list(zip(shape, view.strides_in(shape), strict=True))[::-1])
        if len(axes) > OPERAND_AXES:
            raise TooManyAxes
        moves = _moves(axes, width, view.skew % (width * view.dtype.itemsize), turned_length)
        lengths, strides = zip(*axes, *[(1, 0)] * (OPERAND_AXES - len(axes)), strict=True)
        operands.append(Operand(lengths[:-1], strides, moves))
        if moves == Moves.TRANSPOSED:
            turned_length = lengths[0]
        elif moves == Moves.PACKS_OF_ROWS and strides[1] == 0 and lengths[1] >= FEWEST_TILE_ROWS:
            shared_length = lengths[0] if WARP * width < lengths[0] <= LONGEST_TILED_ROW else None

    length = turned_length or shared_length
    if length is None:
        grid = dense_grid(count, width)
        return Tiles(grid, (count, grid.lanes, 1), operands)
    pitch = length // width
    lanes = TRANSPOSING_LANES if turned_length or pitch % WARP else WARP
    across, groups = ceil_div(pitch, lanes), BLOCK // lanes
    shared_bytes = PACKS * BLOCK * memory.PACK_BYTES if turned_length else 0
    grid = Grid(across * ceil_div(count // length, PACKS * groups), lanes, groups, shared_bytes)
    return Tiles(grid, (count, pitch, across), operands)
