"""The kernel `matmul`: cuBLAS for floats, and integer_matmul.cu for the rest."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref_cupy import strided
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import Launch, declare, thread_each
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows import blas

(integer_products,) = declare(
    "integer_matmul.cu", "integer_matmul", [(np.dtype(np.uint64),)]
).values()


@planner
def _plan_integers(
    count: int, lengths: tuple[int, int, int], transposed: tuple[bool, bool], size: int
) -> Launch:
    rows, terms, columns = lengths
    return integer_products.on(
        thread_each(count * rows * columns),
        count=count * rows * columns,
        rows=rows,
        columns=columns,
        depth=terms,
        left=(rows * terms, *((1, rows) if transposed[0] else (terms, 1))),
        right=(terms * columns, *((terms, 1) if transposed[1] else (1, columns))),
        size=size,
    )


def _stack(array: Array, is_transposed: bool = False) -> blas.Matrices:
    _, rows, columns = array.shape
    return blas.Matrices(array, columns, (rows * columns, 0), 0, is_transposed)


def matmul(
    x: Array, other: Array, bias: Array | None, transpose_x: bool, transpose_other: bool
) -> Array:
    count, rows, terms = x.shape
    if transpose_x:
        rows, terms = terms, rows
    columns = other.shape[1 if transpose_other else 2]
    y, lengths = cupy.ndarray((count, rows, columns), x.dtype), (rows, terms, columns)
    if x.dtype not in blas.DATA_TYPES:
        launch = _plan_integers(count, lengths, (transpose_x, transpose_other), x.itemsize)
        launch(x=x, other=other, bias=bias, y=y)
        return y
    if bias is not None:
        strided.copy_into(y, bias)
    operands = _stack(x, transpose_x), _stack(other, transpose_other)
    blas.multiply(*operands, _stack(y), (count, 1), lengths, adds=bias is not None)
    return y
