"""Each operator on float16 tensors of over 2^31 elements, with a check of the last sample."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import spec_ref as flow
from conformance.expected import crop_mirror_normalize, observer, quantization, resample
from conformance.expected.instance_norm import Normalization
from conformance.numerics.tolerances import Expected, compare
from spec_ref import nn

ELEMENTS = 2**31


def _ending_in(last: np.ndarray, samples: int) -> flow.Tensor:
    """Zeros but for the last sample, where an index that has wrapped round would not look."""
    tail = flow.tensor(last, device="cuda")
    whole = flow.zeros(samples, *last.shape[1:], dtype=tail.dtype, device="cuda")
    whole[-1:].copy_(tail)
    return whole


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(1, 2, shape).astype(np.float16)


def _both_ways(module: nn.Module, x: np.ndarray, dy: np.ndarray, elements: int) -> list[np.ndarray]:
    samples = elements // max(x.size, dy.size) + 2
    leaf = _ending_in(x, samples).requires_grad_()
    y = module(leaf)
    y.backward(_ending_in(dy, samples))
    assert leaf.grad is not None
    return [tensor.detach()[-1:].numpy() for tensor in (y, leaf.grad)]


def norm(elements: int, side: int) -> None:
    x = _noise(1, 1, side, side)
    dy, due = x[..., ::-1].copy(), Normalization(x)
    y, dx = _both_ways(nn.InstanceNorm2d(1), x, dy, elements)
    compare(y, due.y)
    compare(dx, due.gradients(dy)[0])


def resampling(elements: int, side: int, **options: Any) -> None:
    x = _noise(1, 1, side, side)
    axes = resample.axes_for(x.shape, **options)
    dy = _noise(1, 1, *(axis.target for axis in axes))
    y, dx = _both_ways(nn.Upsample(**options), x, dy, elements)
    compare(y, resample.forward(x, axes))
    compare(dx, resample.backward(dy, axes))


def crop(elements: int) -> None:
    image, options = np.random.default_rng(0).integers(0, 256, (1, 60, 70, 3), np.uint8), (48, 56)
    samples, flip = elements // (3 * math.prod(options)) + 2, np.ones(1, np.int8)
    module = nn.CropMirrorNormalize("RGB", "NCHW", *options, output_dtype=flow.float16)
    y = module(_ending_in(image, samples), _ending_in(flip, samples))
    due = crop_mirror_normalize.forward(
        image, flip, "float16", crop_h=options[0], crop_w=options[1]
    )
    compare(y[-1:].numpy(), due)


def slices(elements: int) -> None:
    row = _noise(1, 4096)
    x = _ending_in(row, elements // row.size + 2)
    scale, zero_point = nn.MinMaxObserver(per_layer_quantization=False)(x)
    own = [tensor[-1:].numpy() for tensor in (scale, zero_point)]
    compare(own[0], quantization.observed(row)[0])
    y = nn.FakeQuantization()(x, scale, zero_point)
    compare(y[-1:].numpy(), quantization.forward(row, own[0], own[1], restore=True))
    compare((x * 2)[-1:].numpy(), Expected(row * 2))


def moving_observer(elements: int) -> None:
    row = _noise(1, 4099)
    module = nn.MovingAverageMinMaxObserver().half().cuda()
    scale, _ = module(_ending_in(row, elements // row.size + 2), flow.tensor([0], device="cuda"))
    high = np.abs(row).max(axis=1)
    compare(scale.numpy(), observer.parameters(high, high, observer.observation_for())[0])


CASES: dict[str, Callable[[int], None]] = {
    "norm": partial(norm, side=128),
    "norm in chunks": partial(norm, side=136),
    "doubling": partial(resampling, side=64, scale_factor=2.0, mode="bilinear"),
    "nearest": partial(resampling, side=57, size=100, mode="nearest"),
    "bicubic": partial(resampling, side=100, size=57, mode="bicubic"),
    "area": partial(resampling, side=64, size=24, mode="area"),
    "pooling": partial(resampling, side=40, size=1, mode="area"),
    "crop": crop,
    "slices": slices,
    "moving observer": moving_observer,
}


def main(name: str) -> int:
    elements, failed = 2**12 if flow.load_backend(name).emulated else ELEMENTS, []
    for case, check in CASES.items():
        try:
            check(elements)
        except Exception:
            traceback.print_exc()
            failed.append(case)
    print(f"{len(CASES) - len(failed)} of {len(CASES)} pass beyond {elements} elements", *failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
