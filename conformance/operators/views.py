"""Functions whose results share their input's memory, and Identity, Flatten and PixelShuffle."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Raises
from conformance.model.spaces import Point, Sample
from conformance.operators.structural import MATRIX, REFUSALS, as_method, declare, example, refusal
from spec_ref.backend import ALL_FLOAT_DTYPES

Shape = tuple[int, ...]
TRANSPOSED, TRANSPOSED_BACK = [[1, 4], [2, 5], [3, 6]], [[1, 3, 5], [2, 4, 6]]


def _empty(shape: Shape, due: Shape, /, **options: Any) -> Example:
    return Example(Sample(options, {"x": np.zeros(shape, np.float32)}), y=np.zeros(due, np.float32))


def _reshaping(point: Point, shape: Shape) -> Any:
    batch, rows, columns = shape
    new = {"flat": (-1,), "merged": (batch * rows, columns), "mixed": (columns, -1, 1, batch)}
    return {"shape": new[point["into"]]}, [shape]


declare(
    "reshape",
    "The elements keep their row-major order in a new shape, of which one length may be -1.",
    {"into": ["flat", "merged", "mixed"]},
    _reshaping,
    {
        "inferred": example([[1, 2], [3, 4], [5, 6]], MATRIX, shape=(-1, 2)),
        "to-0-d": example(7, [[1]], x=[[7]], shape=()),
        "empty": _empty((0, 6), (2, 0, 3), shape=(2, 0, 3)),
    },
    errors={"other-size": refusal(shape=(4, 2)), "two-inferred": refusal(shape=(-1, -1))},
    forms={
        "Tensor.reshape": lambda flow, x, shape: x.reshape(*shape),
        "Tensor.reshape_as": lambda flow, x, shape: x.reshape_as(x.detach().reshape(shape)),
    },
)


def _splitting(point: Point, shape: Shape) -> Any:
    """Any strides allow an axis to be split."""
    axis, factor = point["axis"], point["factor"]
    before, after = shape[:axis], shape[axis + 1 :]
    return {"size": (*before, -1, factor, *after)}, [(*before, shape[axis] * factor, *after)]


declare(
    "Tensor.view",
    "As reshape, where the input's strides allow a view. They always allow an axis to be split.",
    {"axis": [2, 1, 0], "factor": [2, 1, 3]},
    _splitting,
    {"merged": example([1, 2, 3, 4, 5, 6], MATRIX, size=(-1,))},
    call=lambda flow, x, size: x.view(*size),
    errors={"other-size": refusal(size=(5,))},
    forms={
        "Tensor.view": lambda flow, x, size: x.view(size),
        "Tensor.view_as": lambda flow, x, size: x.view_as(x.detach().reshape(size)),
    },
)

declare(
    "squeeze",
    "Axes of length 1 are dropped: all of them, or the one that dim names if it has that length.",
    {"options": [{}, {"dim": 1}, {"dim": -1}, {"dim": 2}]},
    lambda point, shape: (point["options"], [(shape[0], 1, *shape[1:], 1)]),
    {
        "all": example([1, 2], [[[1], [2]]], x=[[[1], [2]]]),
        "longer-axis": example([[1, 2]], [[1, 2]], x=[[1, 2]], dim=1),
    },
    errors={"no-such-axis": refusal(dim=2)},
    forms=as_method("squeeze"),
)

declare(
    "unsqueeze",
    "An axis of length 1 is inserted, so that it is axis dim of the result.",
    {"dim": [0, 1, 3, -1, -4]},
    lambda point, shape: ({"dim": point["dim"]}, [shape]),
    {"middle": example([[[1, 2, 3]], [[4, 5, 6]]], MATRIX, dim=-2)},
    errors={"no-such-axis": refusal(dim=3)},
    forms=as_method("unsqueeze"),
)

declare(
    "permute",
    "Axis i of the result is axis dims[i] of the input.",
    {"dims": [(0, 2, 3, 1), (0, 3, 1, 2), (2, 0, -1, 1), (0, 1, 2, 3)]},
    lambda point, shape: ({"dims": point["dims"]}, [(shape[0], 2, *shape[1:])]),
    {
        "rotated": example(
            [[[1, 4]], [[2, 5]], [[3, 6]]], [TRANSPOSED_BACK], x=[MATRIX], dims=(2, 0, 1)
        )
    },
    errors={"axis-twice": refusal(dims=(0, 0)), "too-few-axes": refusal(dims=(0,))},
    forms={"Tensor.permute": lambda flow, x, dims: x.permute(*dims)},
)

declare(
    "transpose",
    "The axes dim0 and dim1 change places.",
    {"dim0": [1, 0, -1], "dim1": [2, -2, 0]},
    lambda point, shape: ({"dim0": point["dim0"], "dim1": point["dim1"]}, [shape]),
    {"matrix": example(TRANSPOSED, TRANSPOSED_BACK, dim0=0, dim1=-1)},
    errors={"no-such-axis": refusal(dim0=0, dim1=2)},
    forms={
        **as_method("transpose"),
        "swapaxes": lambda flow, x, dim0, dim1: flow.swapaxes(x, dim0, dim1),
        "swapdims": None,
    },
)

declare(
    "t",
    "A matrix is transposed, and a vector stays as it is.",
    {},
    lambda point, shape: ({}, [shape[1:]]),
    {"matrix": example(TRANSPOSED, TRANSPOSED_BACK), "vector": example([3, 4], [1, 2], x=[3, 4])},
    errors={"three-axes": refusal((1, 2, 3))},
    forms={**as_method("t"), "Tensor.T": lambda flow, x: x.T},
)

declare(
    "movedim",
    "The axes source move to the places destination, and the others keep their order.",
    {"move": [(1, -1), (2, 0), ((0, 1), (2, 0))]},
    lambda point, shape: (
        dict(zip(("source", "destination"), point["move"], strict=True)),
        [shape],
    ),
    {"matrix": example(TRANSPOSED, TRANSPOSED_BACK, source=1, destination=0)},
    errors={"axis-twice": refusal(source=(0, 1), destination=(0, 0))},
)


def _narrowing(point: Point, shape: Shape) -> Any:
    total = shape[point["dim"]]
    parts = {"middle": (total // 3, (total + 1) // 2), "last": (total - 1, 1), "all": (0, total)}
    start, length = parts[point["part"]]
    return {"dim": point["dim"], "start": start, "length": length}, [shape]


declare(
    "narrow",
    "The result is length entries along dim, from start, which may count from the end.",
    {"dim": [1, 0, -1], "part": ["middle", "last", "all"]},
    _narrowing,
    {
        "columns": example([[2, 3], [5, 6]], [[0, 1, 2], [0, 3, 4]], dim=1, start=1, length=2),
        "from-the-end": example([[3], [6]], [[0, 0, 1], [0, 0, 2]], dim=1, start=-1, length=1),
    },
    errors={"past-the-end": refusal(dim=1, start=2, length=2)},
    forms=as_method("narrow"),
)

declare(
    "select",
    "The result is one entry along dim, without that axis.",
    {"dim": [1, 0, -1], "index": [0, -1]},
    lambda point, shape: ({"dim": point["dim"], "index": point["index"]}, [shape]),
    {"column": example([2, 5], [[0, 1, 0], [0, 2, 0]], dim=1, index=-2)},
    errors={"past-the-end": refusal(dim=0, index=2)},
)


def _sections(point: Point, shape: Shape) -> Any:
    total = shape[point["dim"]]
    sections = {
        "thirds": total // 3 + 1,
        "listed": (total - total // 4, total // 4),
        "one": total + 1,
    }
    return {"sections": sections[point["into"]], "dim": point["dim"]}, [shape]


declare(
    "split",
    "An axis is cut into parts of the listed lengths, or of one length and then what is left.",
    {"dim": [1, 0, -1], "into": ["thirds", "listed", "one"]},
    _sections,
    {
        "remainder": example(
            [[1, 2], [4, 5]], [[1, 2, 0], [3, 4, 0]], more={"y1": [[3], [6]]}, sections=2, dim=1
        )
    },
    call=lambda flow, x, sections, dim: flow.split(x, sections, dim=dim),
    errors={"other-total": refusal(sections=(1, 1), dim=1)},
    forms={"Tensor.split": lambda flow, x, sections, dim: x.split(sections, dim=dim)},
)

declare(
    "chunk",
    "An axis is split into parts of ceil(length / chunks), so there may be fewer than chunks.",
    {"dim": [-1, 1, 0], "chunks": [2, 3, 1, 7]},
    lambda point, shape: ({"chunks": point["chunks"], "dim": point["dim"]}, [shape]),
    {"fewer": example([1, 2], [1, 2, 0, 0], x=[1, 2, 3, 4], more={"y1": [3, 4]}, chunks=3)},
    errors={"no-chunks": refusal(chunks=0)},
    forms=as_method("chunk"),
    elements_made=lambda options, step: max(options["chunks"], 0),  # Parts may be empty.
)


def _unbinding(point: Point, shape: Shape) -> Any:
    lengths = list(shape)
    lengths.insert(point["dim"] % 4, point["count"])
    return {"dim": point["dim"]}, [tuple(lengths)]


declare(
    "unbind",
    "The results are the entries along dim, each without that axis.",
    {"dim": [0, 2, -1], "count": [3, 1]},
    _unbinding,
    {"columns": example([1, 4], [[1, 0, 0], [2, 0, 0]], more={"y1": [2, 5], "y2": [3, 6]}, dim=1)},
    errors={"no-such-axis": refusal(dim=2)},
    forms=as_method("unbind"),
)

LAYER: dict[str, Any] = {"profile": "linear", "is_module": True}

declare(
    "nn.Identity",
    "The output is the input.",
    {},
    lambda point, shape: ({}, [shape]),
    {"matrix": example(MATRIX, MATRIX)},
    signatures={"__init__": "*args, **kwargs", "forward": "input"},
    **LAYER,
)

declare(
    "nn.Flatten",
    "The axes from start_dim to end_dim become one, in row-major order.",
    {"start_dim": [1, 0, -2], "end_dim": [-1, 2]},
    lambda point, shape: (
        {"start_dim": point["start_dim"], "end_dim": point["end_dim"]},
        [(shape[0], 2, *shape[1:])],
    ),
    {
        "batch-stays": example([[1, 2, 3, 4, 5, 6]], [MATRIX], x=[MATRIX]),
        "empty": _empty((0, 2, 3), (0, 6)),
        "0-d": Example(Sample({"start_dim": 0}, {"x": np.array(7, np.float32)}), y=7),
    },
    signatures={"__init__": "start_dim=1, end_dim=-1", "forward": "input"},
    settings={"start_dim": 2, "end_dim": 3},
    extra_repr="start_dim=1, end_dim=-1",
    errors={"start-after-end": refusal(start_dim=1, end_dim=0), "no-such-axis": refusal((3,))},
    # Their default start_dim is 0, and the class's is 1.
    forms={
        "flatten": lambda flow, x, start_dim, **end: flow.flatten(x, start_dim, **end),
        "Tensor.flatten": lambda flow, x, start_dim, **end: x.flatten(start_dim, **end),
    },
    **LAYER,
)


def _shuffling(point: Point, shape: Shape) -> Any:
    factor = point["factor"]
    return {"upscale_factor": factor}, [(shape[0], point["planes"] * factor**2, *shape[1:])]


CHANNELS = [[[1, 2]], [[3, 4]], [[5, 6]], [[7, 8]]]
SHUFFLED, SHUFFLED_BACK = [[[1, 3, 2, 4], [5, 7, 6, 8]]], [[[1, 3]], [[2, 4]], [[5, 7]], [[6, 8]]]

declare(
    "nn.PixelShuffle",
    "With the factors h and w, the output at (c, y * h + i, x * w + j) is the input at "
    "((c * h + i) * w + j, y, x). Any number of batch axes may come first.",
    {"factor": [2, 3, 1], "planes": [2, 1]},
    _shuffling,
    {
        "square": example([SHUFFLED], [SHUFFLED_BACK], x=[CHANNELS], upscale_factor=2),
        "oblong": example(
            [[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]],
            [CHANNELS],
            x=[CHANNELS],
            h_upscale_factor=2,
            w_upscale_factor=1,
        ),
        "unbatched": example(SHUFFLED, SHUFFLED_BACK, x=CHANNELS, upscale_factor=2),
        "two-batch-axes": example([[SHUFFLED]], [[SHUFFLED_BACK]], [[CHANNELS]], upscale_factor=2),
    },
    dtypes=ALL_FLOAT_DTYPES,
    signatures={
        "__init__": "upscale_factor=None, h_upscale_factor=None, w_upscale_factor=None",
        "forward": "input",
    },
    arguments={"upscale_factor": 2},
    settings={"h_upscale_factor": 2, "w_upscale_factor": 3},
    shown_as="PixelShufflev2",
    extra_repr="w_upscale_factor=2, h_upscale_factor=2",
    errors={
        name: Raises((*REFUSALS, AssertionError), refusal((1, 6, 2, 2), **options).call)
        for name, options in {
            "indivisible-channels": {"upscale_factor": 2},
            "zero-factor": {"upscale_factor": 0},
        }.items()
    },
    **LAYER,
)
