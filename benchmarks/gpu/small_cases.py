"""Launches each kernel variant of the operators on small tensors, for compute-sanitizer."""

from __future__ import annotations

import importlib
import sys
from itertools import product
from typing import Any

import numpy as np

import spec_ref as flow
from benchmarks.gpu import small_elementwise, small_rows, small_windows
from conformance.expected import resample
from conformance.numerics.tolerances import compare
from spec_ref import nn
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref_cupy import tuning

# As the length of a row or a plane, these give each width of access.
REMAINDERS = (8, 4, 1)
# These give whole packs, packs that span pixels, and single elements.
CHANNELS = (8, 3, 9)


def _noise(dtype: Any, *shape: int, layout: Any = flow.contiguous_format) -> flow.Tensor:
    values = np.random.default_rng(0).uniform(0, 255, shape)
    return flow.tensor(values, dtype, "cuda").contiguous(layout)


def _norm(dtype: Any, *shape: int, layout: Any = flow.contiguous_format) -> None:
    x = _noise(dtype, *shape, layout=layout)
    for training in (True, False):
        norm = nn.InstanceNorm1d(shape[1], affine=True, track_running_stats=True).train(training)
        norm.to(dtype).cuda()(x.detach().requires_grad_()).backward(x)


def _upsample(
    dtype: Any, shape: tuple[int, ...], layout: Any = flow.contiguous_format, **options: Any
) -> None:
    """With a check of the values, since the suite's small cases walk no rows on a large GPU."""
    x = _noise(dtype, *shape, layout=layout).requires_grad_()
    axes = resample.axes_for(shape, **options)
    y = nn.Upsample(**options)(x)
    dy = _noise(dtype, *y.shape, layout=layout)
    y.backward(dy)
    assert x.grad is not None
    compare(y.detach().numpy(), resample.forward(x.detach().numpy(), axes))
    compare(x.grad.numpy(), resample.backward(dy.numpy(), axes))


def _resample(dtype: Any, rest: int) -> None:
    for mode in ("nearest", "bilinear", "bicubic", "area"):
        # The two widths suit the same packs, and then do not.
        for source, target in ((16 + rest, 24 + rest), (16 + rest, 25), (17, 24 + rest)):
            _upsample(dtype, (2, 3, 21, source), size=(37, target), mode=mode)
        _upsample(dtype, (1, 2, 37, 24 + rest), size=(5, 8 + rest), mode=mode)
        _upsample(dtype, (2, 3, 7, 16), scale_factor=2.0, mode=mode)
    _upsample(dtype, (1, 2, 2, 7, 5), size=(3, 19, 8 + rest), mode="trilinear")
    _upsample(dtype, (1, 2, 3, 5, 8), scale_factor=2.0, mode="trilinear")
    _upsample(dtype, (2, 3, 40, 41), size=1, mode="area")


def _channels_last(dtype: Any, channels: int) -> None:
    layout = flow.channels_last
    for length in (41, 3000):
        _norm(dtype, 1, channels, length, layout=layout)
    for mode in ("nearest", "bilinear", "bicubic", "area"):
        _upsample(dtype, (2, channels, 11, 5), layout, size=(19, 8), mode=mode)
    _upsample(dtype, (1, channels, 2, 3, 5), layout, size=(3, 19, 4), mode="trilinear")
    _upsample(dtype, (1, channels, 3, 41), layout, size=(2, 1), mode="area")


def launch_all() -> None:
    dtypes = [getattr(flow, name) for name in ALL_FLOAT_DTYPES]
    for dtype, channels in product(dtypes, CHANNELS):
        _channels_last(dtype, channels)
    for dtype, rest in product(dtypes, REMAINDERS):
        if rest == 4 and dtype.numpy.itemsize > 2:  # Only 16-bit rows have half packs.
            continue
        for length in (40, 200, 1200, 16400):
            _norm(dtype, 2, 3, length + rest - length % 8)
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
    for family in (small_elementwise, small_rows, small_windows):
        family.launch_all()
    backend.synchronize()
    assert backend.kernel_launches is not None
    counts = backend.kernel_launches()
    idle = [variant for variant, launches in counts.items() if not launches]
    print(f"{len(counts) - len(idle)} of {len(counts)} kernel variants have run", *idle)
    return int(bool(idle))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
