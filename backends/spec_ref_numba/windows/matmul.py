"""The matrix product, in blocks that threads share."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from spec_ref_numba import buffers, copying
from spec_ref_numba.compiling import kernel
from spec_ref_numba.elementwise.arithmetic import add
from spec_ref_numba.launch import THREADS, claim
from spec_ref_numba.simd import moved, pointer
from spec_ref_numba.windows import blas
from spec_ref_numba.windows.staging import copy_rows
from spec_ref_numba.windows.tiles import even_share

# OpenBLAS packs its operands in the time that it takes for about so many more rows and columns.
PACKED_ROWS, PACKED_COLUMNS = 32, 12
# Threads that write parts of one row disturb each other, for the time of so many products.
SHARED_ROW = 11_000
# More blocks than threads even them out, and are worth this much more packing.
SPARE_PACKING = 0.04
SHORTEST_SIDE = 16
# With no more terms than this, the time goes on the result, of which a block should stay cached.
FEW_TERMS, CACHED_VALUES = 64, 2**16


@kernel
def _multiply(work: Any, y: Any, x: Any, other: Any, bias: Any, form: Any, routines: Any) -> None:
    (_, rows, columns), (x_turned, other_turned, tall, wide) = y.shape, form
    x_pitch, other_pitch = x.shape[2], other.shape[2]
    terms = x.shape[1] if x_turned else x_pitch
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            rest, left = divmod(item, -(-columns // wide))
            matrix, top = divmod(rest, -(-rows // tall))
            top, left = top * tall, left * wide
            height, width = min(tall, rows - top), min(wide, columns - left)
            a = moved(pointer(x), matrix * rows * terms + top * (1 if x_turned else terms))
            b = moved(pointer(other), matrix * terms * columns)
            b = moved(b, left * (terms if other_turned else 1))
            c = moved(pointer(y), (matrix * rows + top) * columns + left)
            if len(bias):
                copy_rows(c, columns, moved(pointer(bias), left), 0, height, width)
            blas.multiply(
                routines,
                (height, terms, width),
                (a, x_pitch, x_turned != 0),
                (b, other_pitch, other_turned != 0),
                (c, columns, len(bias) > 0),
            )
        begin, end = claim(work)


def _packing(rows: float, columns: float) -> float:
    return PACKED_ROWS / rows + PACKED_COLUMNS / columns


@lru_cache(maxsize=512)
def _blocks(matrices: int, rows: int, terms: int, columns: int) -> tuple[int, int, int]:
    """How many there are, and their sides."""
    down = across = 1
    while max(rows // down, columns // across) >= 2 * SHORTEST_SIDE:
        count, tall, wide = matrices * down * across, rows / down, columns / across
        by_rows, by_columns = _packing(tall / 2, wide), _packing(tall, wide / 2)
        by_columns += SHARED_ROW / (terms * wide / 2)
        is_uneven = count < 4 * THREADS and (
            count % THREADS or min(by_rows, by_columns) < SPARE_PACKING
        )
        if not (is_uneven or (terms <= FEW_TERMS and tall * wide > CACHED_VALUES)):
            break
        down, across = (2 * down, across) if by_rows < by_columns else (down, 2 * across)
    tall, wide = even_share(rows, down, 4), even_share(columns, across, 8)
    return matrices * -(-rows // tall) * -(-columns // wide), tall, wide


def matmul(
    x: np.ndarray,
    other: np.ndarray,
    bias: np.ndarray | None,
    transpose_x: bool,
    transpose_other: bool,
) -> np.ndarray:
    if x.dtype.kind in "iu":
        left, right = x.swapaxes(1, 1 + transpose_x), other.swapaxes(1, 1 + transpose_other)
        return left @ right if bias is None else left @ right + bias
    rows, columns = x.shape[2 if transpose_x else 1], other.shape[1 if transpose_other else 2]
    if transpose_other and 1 < rows <= PACKED_ROWS < columns // 4:
        # Few rows meet a large weight, which is packed sooner as the left operand.
        turned = matmul(other, x, None, False, not transpose_x).swapaxes(1, 2)
        return copying.dense(turned) if bias is None else add(copying.dense(turned), bias)
    y = buffers.empty((len(x), rows, columns), x.dtype)
    items, tall, wide = _blocks(len(x), rows, x[0].size // rows, columns)
    arrays = y, x, other, np.empty(0, x.dtype) if bias is None else bias
    form = int(transpose_x), int(transpose_other), tall, wide
    blas.run(_multiply, items, x.size * columns, arrays, (form,))
    return y
