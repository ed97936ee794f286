"""Functions that copy elements to new places."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from conformance.model.spaces import Point
from conformance.operators.structural import MATRIX, as_method, declare, example, refusal
from spec_ref.backend import ALL_FLOAT_DTYPES

Shape = tuple[int, ...]
PAIR = ("x", "other")


def _size(step: Any, name: str = "x") -> int:
    return int(np.size(step.get(name, ())))


def _joined_size(options: Any, step: Any) -> int:
    return len(options.get("order", "xo")) * max(_size(step), _size(step, "other"))


def _expanded_size(options: Any, step: Any) -> int:
    own = dict(enumerate(reversed(np.shape(step.get("x")))))
    return math.prod(max(n, own.get(axis, 1)) for axis, n in enumerate(reversed(options["size"])))


def _repeated_size(options: Any, step: Any) -> int:
    return _size(step) * math.prod(map(abs, options.get("counts") or options.get("dims", ())))


declare(
    "Tensor.clone",
    "The result is a copy, through which the gradient passes.",
    {},
    lambda point, shape: ({}, [shape]),
    {"matrix": example(MATRIX, MATRIX)},
    call=lambda flow, x: x.clone(),
    forms={"clone": None},
)


def _joining(point: Point, shape: Shape) -> Any:
    other = list(shape)
    other[point["dim"]] = point["length"]
    return {"dim": point["dim"], "order": point["order"]}, [shape, tuple(other)]


def _in_order(order: str, x: Any, other: Any) -> list[Any]:
    return [{"x": x, "o": other}[letter] for letter in order]


declare(
    "cat",
    "The tensors are laid end to end along dim. Their other lengths must agree.",
    {"dim": [1, 0, -1], "length": [2, 1, 8], "order": ["xo", "oxo"]},
    _joining,
    {
        "columns": example(
            [[1, 2, 3, 7], [4, 5, 6, 8]],
            [[1, 2, 3], [5, 6, 7]],
            more={"other": [[7], [8]], "dother": [[4], [8]]},
            dim=1,
        )
    },
    inputs=PAIR,
    dtypes=ALL_FLOAT_DTYPES,
    elements_made=_joined_size,
    call=lambda flow, x, other, dim, order="xo": flow.cat(_in_order(order, x, other), dim=dim),
    errors={
        "other-lengths": refusal((2, 3), (2, 2), dim=0),
        "other-rank": refusal((2, 3), (3,), dim=0),
        "no-such-axis": refusal((2, 3), (2, 3), dim=2),
    },
    forms={
        "concat": lambda flow, x, other, dim, order: flow.concat(_in_order(order, x, other), dim)
    },
)

declare(
    "stack",
    "Tensors of one shape are laid side by side along a new axis, which is axis dim of the result.",
    {"dim": [0, 2, -1, -4], "order": ["xo", "oxo"]},
    lambda point, shape: ({"dim": point["dim"], "order": point["order"]}, [shape, shape]),
    {
        "last": example(
            [[1, 3], [2, 4]], [1, 3], x=[1, 2], more={"other": [3, 4], "dother": [2, 4]}, dim=-1
        )
    },
    inputs=PAIR,
    call=lambda flow, x, other, dim, order="xo": flow.stack(_in_order(order, x, other), dim=dim),
    elements_made=_joined_size,
    errors={"other-shape": refusal((2, 3), (2, 2), dim=0)},
)


def _expanding(point: Point, shape: Shape) -> Any:
    own = tuple(1 if axis in point["grown"] else n for axis, n in enumerate(shape))
    size = [
        -1 if point["marks_kept"] and a not in point["grown"] else n for a, n in enumerate(shape)
    ]
    return {"size": (*point["leading"], *size)}, [own]


declare(
    "Tensor.expand",
    "Axes of length 1, and new leading axes, grow by repetition. A length of -1 keeps an axis. "
    "Whether the result shares the input's memory is left open.",
    {"grown": [(0,), (1,), (0, 2), ()], "leading": [(), (3,), (1,)], "marks_kept": [True, False]},
    _expanding,
    {"column": example([[1, 1, 1], [0, 0, 0]], [[6], [15]], x=[[1], [0]], size=(-1, 3))},
    elements_made=_expanded_size,
    call=lambda flow, x, size: x.expand(*size),
    errors={
        "longer-axis": refusal(size=(4, 3)),
        "too-few-axes": refusal(size=(3,)),
        "inferred-new-axis": refusal(size=(-1, 2, 3)),
    },
    forms={
        "Tensor.expand_as": lambda flow, x, size: x.expand_as(x.detach().expand(size)),
        "broadcast_to": lambda flow, x, size: flow.broadcast_to(x, x.expand(size).shape),
    },
)

declare(
    "Tensor.repeat",
    "The whole tensor is repeated so many times along each axis. Further counts add leading axes.",
    {"counts": [(2, 1, 1), (1, 3, 2), (2, 1, 1, 5), (1, 1, 1)]},
    lambda point, shape: ({"counts": point["counts"]}, [shape]),
    {"new-axis": example([[1, 0, 1, 0], [1, 0, 1, 0]], [16, 20], x=[1, 0], counts=(2, 2))},
    elements_made=_repeated_size,
    call=lambda flow, x, counts: x.repeat(*counts),
    errors={"too-few-counts": refusal(counts=(2,)), "negative-count": refusal(counts=(1, -1))},
)

declare(
    "tile",
    "As repeat, but leading axes that have no count stay as they are.",
    {"dims": [(2,), (3, 1), (2, 1, 1, 2)]},
    lambda point, shape: ({"dims": point["dims"]}, [shape]),
    {"last-axis": example([[1, 1], [0, 0]], [[3], [7]], x=[[1], [0]], dims=(2,))},
    elements_made=_repeated_size,
    forms={"Tensor.tile": lambda flow, x, dims: x.tile(*dims)},
)

declare(
    "meshgrid",
    'Vector i runs along axis i of result i, and is repeated along the others. With "xy" the '
    "first two axes change places.",
    {"indexing": ["ij", "xy"]},
    lambda point, shape: ({"indexing": point["indexing"]}, [shape[1:2], shape[2:]]),
    {
        "xy": example(
            [[1, 0]] * 3,
            [9, 12],
            x=[1, 0],
            more={"other": [0, 4, 5], "y1": [[0, 0], [4, 4], [5, 5]]},
            indexing="xy",
        )
    },
    inputs=PAIR,
    gradients=("x",),
    elements_made=lambda options, step: 2 * _size(step) * _size(step, "other"),
    errors={"matrix": refusal((2, 3), (2,), indexing="ij")},
)

declare(
    "flip",
    "The order is reversed along each of dims.",
    {"dims": [(2,), (1,), (0, -1), (2, 0, 1)]},
    lambda point, shape: ({"dims": point["dims"]}, [shape]),
    {"columns": example([[3, 2, 1], [6, 5, 4]], [[3, 2, 1], [6, 5, 4]], dims=(1,))},
    errors={"axis-twice": refusal(dims=(0, 0)), "no-such-axis": refusal(dims=(2,))},
    forms=as_method("flip"),
)

declare(
    "roll",
    "Entry i along an axis moves to (i + shift) mod length. Without dims, the elements move so in "
    "row-major order.",
    {
        "options": [
            {"shifts": (-1, 2), "dims": (1, 2)},
            {"shifts": 11, "dims": 2},
            {"shifts": 0, "dims": 0},
            {"shifts": -7},
        ]
    },
    lambda point, shape: (point["options"], [shape]),
    {
        "columns": example([[3, 1, 2], [6, 4, 5]], [[2, 3, 1], [5, 6, 4]], shifts=1, dims=1),
        "negative-dim": example([[2, 3, 1], [5, 6, 4]], [[3, 1, 2], [6, 4, 5]], shifts=2, dims=-1),
        "flat": example([[2, 3, 4], [5, 6, 1]], [[6, 1, 2], [3, 4, 5]], shifts=-1),
    },
    errors={"too-few-shifts": refusal(shifts=(1,), dims=(0, 1))},
    forms=as_method("roll"),
)

for _name, _sign, _diagonal, _kept in (
    ("tril", ">", 0, [[1, 0, 0], [4, 5, 0]]),
    ("triu", "<", 1, [[0, 2, 3], [0, 0, 6]]),
):
    declare(
        _name,
        f"In the last two axes, an element becomes 0 where column - row {_sign} diagonal.",
        {"diagonal": [0, 1, -1, 9, -9]},
        lambda point, shape: ({"diagonal": point["diagonal"]}, [shape]),
        {"oblong": example(_kept, _kept, diagonal=_diagonal)},
        errors={"vector": refusal((3,))},
        forms=as_method(_name),
    )
