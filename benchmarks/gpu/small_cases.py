"""Launches each kernel variant of the operators on small tensors, for compute-sanitizer."""

from __future__ import annotations

import importlib
import sys
from itertools import product
from typing import Any

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref_cupy import tuning

# As the length of a row or a plane, these give each width of access.
REMAINDERS = (8, 4, 1)


def _noise(dtype: Any, *shape: int) -> flow.Tensor:
    return flow.tensor(np.random.default_rng(0).uniform(0, 255, shape), dtype, "cuda")


def _both_ways(module: nn.Module, dtype: Any, *shape: int) -> None:
    module.to(dtype).cuda()(_noise(dtype, *shape).requires_grad_()).sum().backward()


def _resample(dtype: Any, rest: int) -> None:
    for mode in ("nearest", "bilinear", "bicubic", "area"):
        # The two widths suit the same packs, and then do not.
        for source, target in ((16 + rest, 24 + rest), (16 + rest, 25), (17, 24 + rest)):
            _both_ways(nn.Upsample((37, target), mode=mode), dtype, 2, 3, 21, source)
        _both_ways(nn.Upsample((5, 8 + rest), mode=mode), dtype, 1, 2, 37, 24 + rest)
        _both_ways(nn.Upsample(scale_factor=2.0, mode=mode), dtype, 2, 3, 7, 16)
    _both_ways(nn.Upsample((3, 19, 8 + rest), mode="trilinear"), dtype, 1, 2, 2, 7, 5)
    _both_ways(nn.Upsample(scale_factor=2.0, mode="trilinear"), dtype, 1, 2, 3, 5, 8)
    _both_ways(nn.Upsample(1, mode="area"), dtype, 2, 3, 40, 41)


def launch_all() -> None:
    for dtype, rest in product((flow.float16, flow.float32, flow.float64), REMAINDERS):
        for length, training in product((40, 200, 1200, 16400), (True, False)):
            norm = nn.InstanceNorm1d(3, affine=True, track_running_stats=True).train(training)
            _both_ways(norm, dtype, 2, 3, length + rest - length % 8)
        _resample(dtype, rest)
        for (space, channels), layout in product((("RGB", 3), ("GRAY", 1)), ("NCHW", "NHWC")):
            crop = nn.CropMirrorNormalize(space, layout, 5, 8 + rest, output_dtype=dtype)
            crop(_noise(flow.uint8, 2, 5, 19, channels), flow.tensor([0, 1], flow.int8, "cuda"))
        x, step = _noise(dtype, 3, 9000 + rest), flow.tensor([0], device="cuda")
        nn.MovingAverageMinMaxObserver().to(dtype).cuda()(x, step)
        nn.FakeQuantization()(x, *nn.MinMaxObserver(per_layer_quantization=False)(x))


def main(name: str) -> int:
    backend = flow.load_backend(name)
    # The pool would hide an access just past a tensor.
    importlib.import_module("cupy").cuda.set_allocator(None)
    tuning.use(tuning.WHOLE_BANDS)
    launch_all()
    backend.synchronize()
    assert backend.kernel_launches is not None
    counts = backend.kernel_launches()
    idle = [variant for variant, launches in counts.items() if not launches]
    print(f"{len(counts) - len(idle)} of {len(counts)} kernel variants have run", *idle)
    return int(bool(idle))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
