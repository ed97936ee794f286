"""Moves short planes between memory and scratch space in which each lane has a plane of its own.

Work on such planes is then plain vector work, however short or odd their rows are.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types

from spec_ref_numba import simd
from spec_ref_numba.compiling import part
from spec_ref_numba.simd import INT32, LANES, moved

SPARE = LANES * LANES
"""How many values the `spare` space of `to_lanes` and `from_lanes` has."""


def emit_transpose(builder: ir.IRBuilder, target: Any, down: Any, source: Any, pitch: Any) -> None:
    """Eight rows of eight, `pitch` apart in `source` and `down` apart in `target`."""

    def mixed(a: Any, b: Any, *lanes: int) -> Any:
        return builder.shuffle_vector(a, b, ir.VectorType(INT32, LANES)(list(lanes)))

    def four(row: int, column: int) -> Any:
        at = builder.add(builder.mul(pitch, pitch.type(row)), pitch.type(column))
        return builder.load(simd.address(builder, source, at, 4), align=1)

    # Halves are paired as they are loaded, so no shuffle has to cross the middle of a vector.
    for column in (0, 4):
        a, b, c, d = (
            simd.from_memory(
                builder, mixed(four(k, column), four(k + 4, column), *range(LANES)), source
            )
            for k in range(4)
        )
        for k, pairs in enumerate([(0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)]):
            upper, lower = mixed(a, b, *pairs), mixed(c, d, *pairs)
            for n, fours in enumerate([(0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)]):
                values = simd.for_memory(builder, mixed(upper, lower, *fours), target)
                at = builder.mul(down, down.type(column + 2 * k + n))
                builder.store(values, simd.address(builder, target, at), align=1)


_transpose = simd.instruction(lambda *given: types.void)(emit_transpose)


@part
def block_at(start: int, length: int) -> int:
    """The last block of eight overlaps the one before it, unless the plane is shorter than one."""
    return max(min(start, length - LANES), 0)


@part
def turn(target: Any, down: int, source: Any, pitch: int, rows: int, columns: int) -> None:
    """Transpose at least eight rows of at least eight. They are `pitch` apart in `source`."""
    for top in range(0, rows, LANES):
        row = block_at(top, rows)
        for left in range(0, columns, LANES):
            at = block_at(left, columns)
            _transpose(moved(target, at * down + row), down, moved(source, row * pitch + at), pitch)


@part
def _fits(length: int, room: int) -> bool:
    return (LANES - 1) * length + max(length, LANES) <= room


@part
def to_lanes(
    scratch: Any, pitch: int, planes: Any, length: int, at: int, room: int, spare: Any
) -> None:
    """Values `at` to ``at + 8`` of eight planes become the rows of `scratch` with those numbers.

    Only `room` values from `planes` on are read.
    """
    target, source = moved(scratch, at * pitch), moved(planes, at)
    if _fits(length, room):
        _transpose(target, pitch, source, length)
    else:
        for k in range(LANES):
            count = max(min(room - k * length - at, LANES), 0)
            simd.store(spare, k * LANES, simd.load_first(source, k * length, count))
        _transpose(target, pitch, spare, LANES)


@part
def from_lanes(planes: Any, length: int, scratch: Any, pitch: int, room: int, spare: Any) -> None:
    """The reverse of `to_lanes`, for whole planes. It may spoil later planes within `room`."""
    for start in range(0, length, LANES):
        at = block_at(start, length)
        if _fits(length, room):
            _transpose(moved(planes, at), length, moved(scratch, at * pitch), pitch)
        else:
            _transpose(spare, LANES, moved(scratch, at * pitch), pitch)
            for k in range(min(room // length, LANES)):
                simd.put(moved(planes, k * length), at, simd.load(spare, k * LANES), length, False)
