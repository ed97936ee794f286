"""Convolution as matrix products with unfolded columns, a piece at a time.

A piece is some whole samples, or else a part of one. Its columns are ``(C * taps, samples,
pitch)``, so the weight's gradient is one product over them all. A 1x1 kernel's columns are `x`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.convolution import transposed_shape
from spec_ref_cupy import memory, strided, sums
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import Launch, ceil_div
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows import blas, depthwise, unfolding, whole_planes
from spec_ref_cupy.windows.blas import Matrices
from spec_ref_cupy.windows.unfolding import POINT, Columns, Geometry, Windows
from spec_ref_cupy.windows.volumes import Shape

# The columns of a piece. The device must take longer over them than the host takes to launch them.
SCRATCH_BYTES = 2**27


class Piece(NamedTuple):
    samples: slice
    columns: Columns
    launch: Launch
    """It unfolds `x`, or folds the columns."""


def _columns(samples: int, windows: range, dtype: np.dtype) -> Columns:
    """Rows are whole packs, as tensor cores want them."""
    width = memory.full_pack(dtype)
    pitch = max(ceil_div(len(windows), width), 1) * width
    return Columns(samples, windows.start, len(windows), pitch, pitch, samples * pitch)


def _evenly(count: int, most: int) -> Iterator[range]:
    size = ceil_div(count, ceil_div(count, max(most, 1)))
    return (range(start, min(start + size, count)) for start in range(0, count, size))


def _room(rows: int, dtype: np.dtype) -> int:
    """The windows whose columns fit the scratch, in whole packs."""
    return max(SCRATCH_BYTES // (rows * memory.PACK_BYTES), 1) * memory.full_pack(dtype)


def _batches(geometry: Geometry, room: int, dtype: np.dtype) -> Iterator[range]:
    pitch = _columns(1, range(math.prod(geometry.outputs)), dtype).pitch
    return _evenly(geometry.x_shape[0], room // pitch)


@planner
def _plan_unfolding(geometry: Geometry, dtype: np.dtype, more_rows: int = 0) -> list[Piece]:
    room = _room(geometry.x_shape[1] * math.prod(geometry.taps) + more_rows, dtype)
    launches: dict[Columns, Launch] = {}
    pieces = []
    for batch in _batches(geometry, room, dtype):
        for start in range(0, count := math.prod(geometry.outputs), room):
            columns = _columns(len(batch), range(start, min(start + room, count)), dtype)
            if columns not in launches:
                launches[columns] = unfolding.plan_unfold(geometry, columns, dtype.itemsize)
            pieces.append(Piece(slice(batch.start, batch.stop), columns, launches[columns]))
    return pieces


def _slabs(geometry: Geometry, room: int) -> Iterator[tuple[range, range]]:
    """Places of a plane of `x`, cut along its first long axis, and the windows that meet them."""
    inputs, outputs = math.prod(geometry.x_shape[2:]), math.prod(geometry.outputs)
    long_axes = [axis for axis in geometry.axes() if axis[:2] != (1, 1)]
    if outputs <= room or not long_axes:
        yield range(inputs), range(outputs)
        return
    n, m, taps, (stride, gap, before, _) = long_axes[0]
    reach, places, windows = gap * (taps - 1), inputs // n, outputs // m
    # Neighbouring slabs make some columns twice, so none is thinner than a window.
    for rows in _evenly(n, max(room // windows * stride - reach, reach)):
        first = min(max(ceil_div(rows.start + before - reach, stride), 0), m)
        stop = min((rows.stop - 1 + before) // stride + 1, m)
        yield range(rows.start * places, rows.stop * places), range(first * windows, stop * windows)


@planner
def _plan_folding(geometry: Geometry, dtype: np.dtype) -> list[Piece]:
    """The columns are not rounded to 16 bits, since they are still to be added up."""
    wide = memory.accumulator(dtype)
    room = _room(geometry.x_shape[1] * math.prod(geometry.taps), wide)
    launches: dict[tuple[int, range], tuple[Columns, Launch]] = {}
    pieces = []
    for batch in _batches(geometry, room, wide):
        for places, windows in _slabs(geometry, room):
            if (key := (len(batch), places)) not in launches:
                columns = _columns(len(batch), windows, wide)
                launches[key] = columns, unfolding.plan_fold(geometry, columns, places, dtype, wide)
            pieces.append(Piece(slice(batch.start, batch.stop), *launches[key]))
    return pieces


@planner
def _plan_rows(y_shape: Shape, columns: Columns, size: int) -> Launch:
    """It lays `dy` out as the columns are."""
    geometry = Geometry.of((*y_shape[:2], math.prod(y_shape[2:])), (1,), (POINT,))
    return unfolding.plan_unfold(geometry, columns, size)


def _filters(weight: Array, groups: int) -> Matrices:
    """Each stack has the samples along its first axis, and the groups along its second."""
    return Matrices(weight, weight.size // len(weight), (0, weight.size // groups))


def _planes(array: Array, groups: int, piece: Piece | None = None) -> Matrices:
    sample = array.size // len(array)
    start = piece.samples.start * sample + piece.columns.first if piece else 0
    return Matrices(array, sample // array.shape[1], (sample, sample // groups), start)


def _scratch(rows: int, columns: Columns, groups: int, dtype: np.dtype) -> Matrices:
    array = cupy.ndarray(rows * columns.row_step, dtype)
    return Matrices(array, columns.row_step, (columns.sample_step, array.size // groups))


def _unfolded(x: Array, taps: Shape, groups: int, piece: Piece) -> Matrices:
    found = _scratch(x.shape[1] * math.prod(taps), piece.columns, groups, x.dtype)
    word = memory.WORDS[x.itemsize]
    piece.launch(x=x[piece.samples].view(word), y=found.array.view(word))
    return found


def _result(shape: Shape, dtype: np.dtype, bias: Array | None) -> Array:
    """A product is added to the bias before it is rounded."""
    return cupy.ndarray(shape, dtype) if bias is None else whole_planes.filled(shape, bias)


def _is_depthwise(weight: Array, groups: int) -> bool:
    return weight.shape[:2] == (groups, 1)


def forward(x: Array, weight: Array, bias: Array | None, windows: Windows, groups: int) -> Array:
    geometry = Geometry.of(x.shape, weight.shape[2:], windows)
    if _is_depthwise(weight, groups):
        return depthwise.forward(x, weight, bias, geometry)
    y = _result((len(x), len(weight), *geometry.outputs), x.dtype, bias)
    filters, adds = _filters(weight, groups), bias is not None
    sizes = len(weight) // groups, filters.pitch
    if geometry.is_pointwise:
        operands = filters, _planes(x, groups), _planes(y, groups)
        blas.multiply(*operands, (len(x), groups), (*sizes, math.prod(geometry.outputs)), adds)
        return y
    for piece in _plan_unfolding(geometry, x.dtype):
        blas.multiply(
            filters,
            _unfolded(x, geometry.taps, groups, piece),
            _planes(y, groups, piece),
            (piece.columns.samples, groups),
            (*sizes, piece.columns.windows),
            adds,
        )
    return y


def _spread(
    values: Array, weight: Array, bias: Array | None, geometry: Geometry, groups: int
) -> Array:
    if _is_depthwise(weight, groups):
        return depthwise.spread(values, weight, bias, geometry)
    filters, dtype = _filters(weight, groups).transposed, values.dtype
    sizes = filters.pitch, len(weight) // groups
    if geometry.is_pointwise:
        y = _result(geometry.x_shape, dtype, bias)
        operands, count = (_planes(values, groups), _planes(y, groups)), math.prod(geometry.outputs)
        blas.multiply(filters, *operands, (len(y), groups), (*sizes, count), bias is not None)
        return y
    y = cupy.ndarray(geometry.x_shape, dtype)
    for piece in _plan_folding(geometry, dtype):
        samples, columns, fold = piece
        terms = _scratch(groups * filters.pitch, columns, groups, memory.accumulator(dtype))
        if columns.windows:
            stack, lengths = (columns.samples, groups), (*sizes, columns.windows)
            blas.multiply(filters, _planes(values, groups, piece), terms, stack, lengths)
        fold(x=terms.array, weight=None, bias=bias, y=y[samples])
        del terms  # The next piece takes its memory.
    return y


def _sum_of_parts(parts: Array, dtype: np.dtype) -> Array:
    if len(parts) == 1:
        return parts[0] if parts.dtype == dtype else strided.dense_copy(parts[0], dtype)
    total = cupy.ndarray(parts.shape[1:], dtype)
    sums.sum_into(total, parts, (0,))
    return total


def _weight_gradient(dy: Array, x: Array, weight: Array, geometry: Geometry, groups: int) -> Array:
    if _is_depthwise(weight, groups):
        return _sum_of_parts(depthwise.weight_gradient_parts(dy, x, geometry), x.dtype)
    wide, filters = memory.accumulator(x.dtype), _filters(weight, groups)
    rows, all_parts = len(weight) // groups, len(x) * weight.size * wide.itemsize
    # On small planes a gradient for each sample would be larger than the operands are.
    if geometry.is_pointwise and (
        len(x) == 1 or all_parts <= min(x.nbytes + dy.nbytes, SCRATCH_BYTES)
    ):
        parts = cupy.ndarray((len(x), *weight.shape), wide)
        blas.multiply(
            _planes(dy, groups),
            _planes(x, groups).transposed,
            Matrices(parts, filters.pitch, (weight.size, weight.size // groups)),
            (len(x), groups),
            (rows, math.prod(geometry.outputs), filters.pitch),
        )
        return _sum_of_parts(parts, x.dtype)

    pieces = _plan_unfolding(geometry, x.dtype, len(weight))
    total = cupy.ndarray((1, *weight.shape), wide if len(pieces) > 1 else x.dtype)
    for piece in pieces:
        copy = piece._replace(launch=_plan_rows(dy.shape, piece.columns, dy.itemsize))
        blas.multiply(
            _unfolded(dy, (1,), groups, copy),
            _unfolded(x, geometry.taps, groups, piece).transposed,
            filters._replace(array=total),
            (1, groups),
            (rows, piece.columns.row_step, filters.pitch),
            adds=piece is not pieces[0],
        )
    return _sum_of_parts(total, x.dtype)


def backward(
    dy: Array,
    x: Array,
    weight: Array,
    windows: Windows,
    groups: int,
    parameter_gradients: bool,
    input_gradient: bool,
) -> tuple[Array | None, Array | None, Array | None]:
    geometry = Geometry(x.shape, dy.shape[2:], weight.shape[2:], windows)
    if _is_depthwise(weight, groups) and (
        found := depthwise.fused_backward(dy, x, weight, geometry, parameter_gradients)
    ):
        return found
    dx = _spread(dy, weight, None, geometry, groups) if input_gradient else None
    if not parameter_gradients:
        return dx, None, None
    dbias = sums.total(dy, (0, *range(2, dy.ndim))).reshape(-1)
    return dx, _weight_gradient(dy, x, weight, geometry, groups), dbias


def transposed(
    x: Array,
    weight: Array,
    bias: Array | None,
    windows: Windows,
    groups: int,
    output_padding: Shape,
) -> Array:
    shape = transposed_shape(x.shape, weight.shape, windows, groups, output_padding)
    return _spread(x, weight, bias, Geometry(shape, x.shape[2:], weight.shape[2:], windows), groups)
