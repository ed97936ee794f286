"""The kernel ``reduce``: launches for cumsum.cu, and the rankings."""

from __future__ import annotations

import cupy
import numpy as np

from spec_ref_cupy import walks
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.elementwise import ranking
from spec_ref_cupy.launcher import WARP, Launch, ceil_div, declare, group_each
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.walks import Numbers

# With so many lines side by side, a thread for each reads whole sectors.
WIDE_ENOUGH = 8
FEWEST_STEPS = 64

kernel = declare("cumsum.cu", "running_sums", [(walks.WIDE_FLOAT,), (walks.WIDE_INTEGER,)])


@planner
def plan_cumsum(shape: Numbers, dtype: np.dtype) -> tuple[Launch, int]:
    """With the chunks of a line."""
    outer, length, inner = shape
    lanes = group_each(1, 1 if inner >= WIDE_ENOUGH else min(length, WARP)).lanes
    room = ceil_div(ranking.ENOUGH_THREADS, outer * inner * lanes)
    steps = ceil_div(length, lanes)
    chunk_length = min(steps, max(ceil_div(steps, room), FEWEST_STEPS)) * lanes
    chunks = ceil_div(length, chunk_length)
    launch = kernel[walks.widest(dtype),].on(
        group_each(outer * chunks * inner, lanes),
        chunks=(outer, length, chunk_length, inner, chunks, walks.number(dtype)),
    )
    return launch, chunks


def cumsum(x: Array) -> Array:
    (launch, chunks), carried = plan_cumsum(x.shape, x.dtype), None
    if chunks > 1:
        totals = cupy.ndarray((x.shape[0], chunks, x.shape[2]), walks.widest(x.dtype))
        launch(y=None, totals=totals, x=x, carried=None)
        carried = cumsum(totals)
    y = cupy.ndarray(x.shape, x.dtype)
    launch(y=y, totals=None, x=x, carried=carried)
    return y


def reduce(x: Array, function: str, count: int) -> Array:
    return cumsum(x) if function == "cumsum" else ranking.extremes(x, function, count)
