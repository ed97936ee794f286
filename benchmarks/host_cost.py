"""What a warm call of the CuPy backend costs the host: ``python -m benchmarks.host_cost``.

It runs real CuPy, with its memory pool, over the emulator with launches turned off. So it includes
all that CuPy does, and nothing of the driver or a GPU.
"""

from __future__ import annotations

import importlib
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from unittest import mock

import spec_ref as flow
from spec_ref_cupy_emulated.interception import install

CALLS, ROUNDS = 500, 60


@contextmanager
def without_a_device() -> Iterator[None]:
    """Kernels are not run, and memory comes from a pool, as it does on a GPU."""
    stand_in, cupy = install(), importlib.import_module("cupy")
    with (
        cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc),
        mock.patch.object(stand_in, "launchKernel", lambda *arguments: None),
    ):
        yield


def _bare_launch() -> Callable[[], object]:
    cupy = importlib.import_module("cupy")
    kernel = cupy.RawKernel('extern "C" __global__ void bare(float* y) {}', "bare")
    return lambda: kernel((1,), (1,), (cupy.ndarray(8, "float32"),))


def main() -> None:
    nn = flow.nn
    x, one = flow.ones(1, 3, 8, 8, device="cuda"), flow.ones(1, device="cuda")
    images, step = flow.ones(1, 8, 8, 3, dtype=flow.uint8).cuda(), flow.tensor([0]).cuda()
    norm = nn.InstanceNorm2d(3, affine=True).cuda().requires_grad_(False)
    calls: dict[str, Callable[[], object]] = {
        "CuPy alone: one allocation and one launch": _bare_launch(),
        "Upsample": partial(nn.Upsample(scale_factor=2.0, mode="bilinear"), x),
        "InstanceNorm2d": partial(norm, x),
        "FakeQuantization": partial(nn.FakeQuantization(), x, one, one),
        "CropMirrorNormalize": partial(nn.CropMirrorNormalize(crop_h=4, crop_w=4), images),
        "MovingAverageMinMaxObserver": partial(nn.MovingAverageMinMaxObserver().cuda(), x, step),
    }
    for call in calls.values():
        call()
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls.values()] for _ in range(ROUNDS)]
    for name, seconds in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {min(seconds) / CALLS * 1e6:.0f} |")


if __name__ == "__main__":
    with without_a_device():
        main()
