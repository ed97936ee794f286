"""Launches each variant of the window kernels on small tensors."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.backend import ALL_FLOAT_DTYPES


def _train(
    module: nn.Module, dtype: Any, *shape: int, layout: Any = flow.contiguous_format
) -> None:
    values = np.random.default_rng(0).normal(size=shape)
    x = flow.tensor(values, dtype, "cuda").contiguous(layout).requires_grad_()
    y = module.to(dtype).cuda()(x)
    y.backward(y.detach())


def launch_all() -> None:
    for dtype in (getattr(flow, name) for name in ALL_FLOAT_DTYPES):
        tiled = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), nn.MaxPool2d(3, 1, 1)
        for pool in (*tiled, nn.MaxPool2d(3, 1, dilation=2)):
            _train(pool, dtype, 2, 3, 11, 13)
            _train(pool, dtype, 1, 8, 5, 6, layout=flow.channels_last)
        for whole in (nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)):
            _train(whole, dtype, 1, 3, 19, 21)
        for pad in (nn.ReflectionPad2d(2), nn.ReplicationPad2d((3, -1, 0, 2))):
            _train(pad, dtype, 2, 3, 5, 9)
        _train(nn.Unfold(3), dtype, 2, 3, 5, 7)
        for taps, stride in product((3, 5, 7), (1, 2)):
            _train(nn.Conv2d(3, 3, taps, stride, 1, groups=3), dtype, 2, 3, 11, 13)
        _train(nn.Conv2d(4, 6, 3, 2, 1, groups=2), dtype, 2, 4, 7, 9)
        _train(nn.Linear(5, 3), dtype, 2, 5)
    nn.ZeroPad2d(1)(flow.ones(2, 3, 5, 19, dtype=flow.uint8, device="cuda"))
    square = flow.ones(3, 3, dtype=flow.int32, device="cuda")
    flow.matmul(square, square)
