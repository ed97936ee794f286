"""Launches each variant of the row kernels on small tensors, for compute-sanitizer."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.backend import ALL_FLOAT_DTYPES

# Rows with edges, rows for the wide variants, and lines that lie side by side.
LINES = ((5, 37), (2, 16_401), (2, 40, 9))
# Packs, single elements, and several chunks.
ROWS = ((19, 96), (19, 33), (2, 8200))
# Each width of access, and pools that no block holds.
PLANES = ((3, 4, 40), (3, 4, 44), (3, 4, 41), (2, 2, 16_400))


def _both_ways(
    dtype: Any,
    shape: tuple[int, ...],
    function: Callable[[flow.Tensor], flow.Tensor],
    layout: Any = flow.contiguous_format,
) -> None:
    values = np.random.default_rng(0).standard_normal(shape)
    y = function(flow.tensor(values, dtype, "cuda").contiguous(layout).requires_grad_())
    y.backward(y.detach())


def launch_all() -> None:
    for dtype in (getattr(flow, name) for name in ALL_FLOAT_DTYPES):
        for shape in LINES:
            classes = flow.ones((shape[0], *shape[2:]), dtype=flow.int64, device="cuda")
            loss = partial(nn.functional.cross_entropy, target=classes, label_smoothing=0.1)
            _both_ways(dtype, shape, nn.Softmax(1))
            _both_ways(dtype, shape, loss)
        for shape in ROWS:
            _both_ways(dtype, shape, nn.LayerNorm(shape[1]).to(dtype).cuda())
        for shape in PLANES:
            for norm in (nn.BatchNorm1d(shape[1]), nn.GroupNorm(1, shape[1])):
                _both_ways(dtype, shape, norm.to(dtype).cuda())
        for norm in (nn.BatchNorm1d(8), nn.GroupNorm(2, 8)):
            _both_ways(dtype, (2, 8, 41), norm.to(dtype).cuda(), flow.channels_last)
