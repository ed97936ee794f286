"""One kernel for any formula of each element, on arrays of any strides that broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spec_ref_numba import buffers, copying, tiling
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import INT64, Formula
from spec_ref_numba.simd import moved
from spec_ref_numba.templates import (
    Doubles,
    First,
    Fourth,
    Integers,
    Second,
    Third,
    Variant,
    Work,
    evaluate,
    stack_space,
    template,
)
from spec_ref_numba.tiling import MOST_ARRAYS, Axis, locate, strides_at

Arrays = tuple[np.ndarray, ...]
View = tuple[tuple[int, ...], tuple[int, ...], np.dtype]
"""An array's shape, strides and dtype."""


def _row_of(typing: Any, arrays: Any, numbers: Any, place: Any, streams: Any) -> Any:
    """The outputs and the inputs of the loop on a row. A counter counts the first array's places.

    `arrays` are the outputs and the inputs. `place` is the tile's offsets, the row's number, and
    the strides between rows and within one.
    """
    flagged = [[types.Tuple([kind, types.boolean]) for kind in group] for group in arrays]
    returned = types.Tuple([types.Tuple(flagged[0]), types.Tuple([*flagged[1], *numbers])])

    def build(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        def unpacked(value: Any) -> list[Any]:
            return cgutils.unpack_tuple(builder, value)

        def item(table: Any, k: int) -> Any:
            return builder.load(builder.gep(table, [INT64(k)]))

        offsets, row, pitches, steps = unpacked(values[2])
        (outputs, inputs), pairs, starts = map(unpacked, unpacked(values[0])), [], []
        for k, pointer in enumerate(outputs + inputs):
            starts.append(builder.add(item(offsets, k), builder.mul(row, item(pitches, k))))
            flag = values[3] if k < len(outputs) else cgutils.is_null(builder, item(steps, k))
            pair = builder.gep(pointer, [starts[k]]), flag
            pairs.append(context.make_tuple(builder, (flagged[0] + flagged[1])[k], pair))
        given = [builder.add(n, starts[0]) if n.type == INT64 else n for n in unpacked(values[1])]
        groups = zip(returned, (pairs[: len(outputs)], pairs[len(outputs) :] + given), strict=True)
        return context.make_tuple(
            builder, returned, [context.make_tuple(builder, *g) for g in groups]
        )

    return returned(arrays, numbers, place, streams), build


def _add_totals(typing: Any, sums: Any, at: Any, totals: Any) -> Any:
    """Add a loop's total, if it has one, to ``sums[at]``."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        for total in cgutils.unpack_tuple(builder, values[2]):
            place = builder.gep(values[0], [values[1]])
            builder.store(builder.fadd(builder.load(place), total), place)
        return context.get_dummy_value()

    return types.void(sums, at, totals), build


row_of: Any = intrinsic(_row_of)
add_totals: Any = intrinsic(_add_totals)


@template
def _map(
    work: Work,
    formula: First,
    outputs: Second,
    inputs: Third,
    numbers: Fourth,
    layout: Integers,
    sums: Doubles,
    streams: bool,
) -> None:
    offsets = stack_space(layout, MOST_ARRAYS)
    pitches, steps = strides_at(layout)
    tile, end = claim(work)
    while tile < end:
        row, (rows, length) = 0, locate(layout, tile, offsets)
        while row < rows:
            place = offsets, row, moved(layout, pitches), moved(layout, steps)
            targets, sources = row_of((outputs, inputs), numbers, place, streams)
            add_totals(sums, tile, evaluate(formula, length, targets, sources))
            row += 1
        tile += 1
        if tile == end:
            tile, end = claim(work)


class _Plan(NamedTuple):
    kernel: Variant
    stored_shape: tuple[int, ...]
    """Of the outputs, in the order of memory."""
    axes: tuple[int, ...] | None
    """What turns that into their shape, if they are channels-last."""
    copied: tuple[int, ...]
    """The inputs whose rows have gaps, which must be made dense first."""
    layout: np.ndarray
    tiles: int
    row: int
    moved_bytes: int


def _axes(shape: tuple[int, ...], views: Sequence[View], order: Sequence[int], outputs: int) -> Any:
    """In this order, in which the outputs are dense. Strides are in elements."""
    found, step = [], 1
    for axis in reversed(order):
        back = axis - len(shape)
        strides = [
            own[back] // dtype.itemsize if -back <= len(lengths) and lengths[back] > 1 else 0
            for lengths, own, dtype in views
        ]
        found.append(Axis(shape[axis], (*[step] * outputs, *strides)))
        step *= shape[axis]
    return tiling.merged(found[::-1]) or [Axis(1, (1,) * (outputs + len(views)))]


def _with_gaps(axes: Sequence[Axis], views: Sequence[View]) -> tuple[int, ...]:
    return tuple(k for k, step in enumerate(axes[-1].strides[-len(views) :]) if step not in (0, 1))


@lru_cache(4096)
def _plan(
    formula: Formula,
    results: tuple[np.dtype, ...],
    kinds: tuple[type, ...],
    keeps_layout: int,
    *views: View,
) -> _Plan:
    shape = np.broadcast_shapes(*(view[0] for view in views))
    order: tuple[int, ...] = tuple(range(len(shape)))
    axes, turn = _axes(shape, views, order, len(results)), None
    if len(shape) >= keeps_layout and _with_gaps(axes, views):
        other = (0, *order[2:], 1)
        if not _with_gaps(turned := _axes(shape, views, other, len(results)), views):
            axes, order, turn = turned, other, (0, len(shape) - 1, *order[1:-1])
    dtypes = tuple(view[2] for view in views)
    moved_bytes = math.prod(shape) * sum(dtype.itemsize for dtype in results)
    moved_bytes += sum(math.prod(lengths) * dtype.itemsize for lengths, _, dtype in views)
    return _Plan(
        _map[formula, results, dtypes, kinds],
        tuple(shape[axis] for axis in order),
        turn,
        _with_gaps(axes, views),
        *tiling.layout_of(axes),
        axes[-1].length,
        moved_bytes * formula.cost,
    )


CONTIGUOUS = 100
"""A `keeps_layout` that no array reaches."""


def _planned(
    formula: Formula,
    inputs: Arrays,
    numbers: tuple[Any, ...],
    results: tuple[np.dtype, ...],
    keeps_layout: int,
) -> tuple[_Plan, Arrays]:
    views = [(array.shape, array.strides, array.dtype) for array in inputs]
    plan = _plan(formula, results, numbers and tuple(map(type, numbers)), keeps_layout, *views)
    if not plan.copied:
        return plan, inputs
    dense = tuple(copying.dense(a) if k in plan.copied else a for k, a in enumerate(inputs))
    return _planned(formula, dense, numbers, results, CONTIGUOUS)


def _written(plan: _Plan, outputs: Arrays, inputs: Arrays, numbers: tuple[Any, ...]) -> Arrays:
    kernel, _, axes, _, layout, tiles, row, moved_bytes = plan
    if moved_bytes:
        kernel.stream(
            tiles, moved_bytes, outputs[0], row, None, outputs, inputs, numbers, layout, None
        )
    return tuple([output.transpose(axes) for output in outputs]) if axes else outputs


def mapped_to(
    results: tuple[np.dtype, ...],
    formula: Formula,
    inputs: Arrays,
    numbers: tuple[Any, ...] = (),
    keeps_layout: int = 3,
) -> Arrays:
    """New arrays of the dtypes `results`. `numbers` are Python's own floats and integers.

    With at least `keeps_layout` axes, they are channels-last if that saves copying an input.
    """
    plan, inputs = _planned(formula, inputs, numbers, results, keeps_layout)
    outputs = tuple([buffers.empty(plan.stored_shape, dtype) for dtype in results])
    return _written(plan, outputs, inputs, numbers)


def mapped(
    formula: Formula, inputs: Arrays, numbers: tuple[Any, ...] = (), keeps_layout: int = 3
) -> np.ndarray:
    """As `mapped_to`, for one array of the first input's dtype."""
    dtype = inputs[0].dtype
    plan, inputs = _planned(formula, inputs, numbers, (dtype,), keeps_layout)
    return _written(plan, (buffers.empty(plan.stored_shape, dtype),), inputs, numbers)[0]


def update(formula: Formula, outputs: Arrays, inputs: Arrays, numbers: tuple[Any, ...]) -> None:
    """Into contiguous `outputs` of the inputs' shape, which may be among them."""
    results = tuple([output.dtype for output in outputs])
    plan, inputs = _planned(formula, inputs, numbers, results, CONTIGUOUS)
    arguments = None, outputs, inputs, numbers, plan.layout, None, False
    plan.kernel.run(plan.tiles, plan.moved_bytes, *arguments)


def summed(formula: Formula, inputs: Arrays, numbers: tuple[Any, ...]) -> np.ndarray:
    """Partial sums in float64, of a formula that has one total and no outputs."""
    plan, inputs = _planned(formula, inputs, numbers, (), CONTIGUOUS)
    sums = np.zeros(plan.tiles)
    arguments = None, (), inputs, numbers, plan.layout, sums, False
    plan.kernel.run(plan.tiles, plan.moved_bytes, *arguments)
    return sums
