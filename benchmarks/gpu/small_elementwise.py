"""Launches each variant of the elementwise, ranking and indexing kernels on small tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.backend import ALL_FLOAT_DTYPES

# Enough for the tiles of a broadcast row, and for an index that fills a segment.
ROWS, COLUMNS = 304, 264


def _numbers(dtype: Any, *shape: int) -> flow.Tensor:
    return flow.tensor(np.random.default_rng(0).integers(1, 4, shape), device="cuda").to(dtype)


def _of_any_dtype(x: flow.Tensor) -> None:
    for other in (x, x[:1], x[:, :1], x[0, 0]):
        flow.where(x > other, x, x + other)
    for dim in (0, 1):
        x.amax(dim)
        x.cumsum(dim)
    x[:3].topk(40)
    index = _numbers(flow.int64, *x[:, :3].shape)
    flow.scatter_add(x[:, :3], 0, index, flow.gather(x[:, :3], 0, index))


def _of_floats(x: flow.Tensor) -> None:
    x.transpose(0, 1) * 2
    # The second starts off a pack, and ends within one.
    for values in (x[:32], x[0, 1:-2]):
        parameter = nn.Parameter(values)
        y = nn.Dropout()(nn.GELU()(parameter).sqrt())
        nn.MSELoss()(y, values).backward()
        flow.optim.SGD([parameter], momentum=0.9).step()
        flow.optim.Adam([parameter], amsgrad=True).step()
    table = nn.Parameter(x[:4, :32].clone())
    nn.functional.embedding(_numbers(flow.int64, 2 * ROWS), table).sum().backward()


def launch_all() -> None:
    for name in (*ALL_FLOAT_DTYPES, "int8"):
        x = _numbers(getattr(flow, name), ROWS, COLUMNS)
        _of_any_dtype(x)
        if x.is_floating_point():
            _of_floats(x)
