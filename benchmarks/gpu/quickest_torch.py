"""PyTorch as a peer on a GPU: for each workload the quickest of its forms, eager or compiled."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import spec_ref

torch = importlib.import_module("torch")
functional = torch.nn.functional

TRIAL_CALLS = 5


class Quickest(torch.nn.Module):  # type: ignore[name-defined,misc]
    """It tries each form at its first call, with the backward pass if the input needs one."""

    def __init__(self, *forms: Callable[..., Any], **state: Any) -> None:
        super().__init__()
        self._forms, self._state = forms, list(state)
        self._chosen: Any = None
        for name, tensor in state.items():
            is_trained = isinstance(tensor, torch.nn.Parameter)
            (self.register_parameter if is_trained else self.register_buffer)(name, tensor)

    def forward(self, *inputs: Any) -> Any:
        operands = (*inputs, *[getattr(self, name) for name in self._state])
        if self._chosen is None:
            self._chosen = self._choose(operands)
        return self._chosen(*operands)

    def _choose(self, operands: tuple[Any, ...]) -> Any:
        # Workloads share their code, and only a few shapes of one function are ever compiled.
        torch.compiler.reset()
        # The backend shares the device, and cannot take memory from PyTorch's cache.
        torch.cuda.empty_cache()
        # A rehearsal on the CPU is about tracing, and need not wait for a C++ compiler.
        compiler = "inductor" if operands[0].is_cuda else "aot_eager"
        times = {form: _seconds(form, operands) for form in self._forms}
        compiled = torch.compile(self._forms[0], backend=compiler, dynamic=False)
        try:
            times[compiled] = _seconds(compiled, operands)
        except Exception as error:
            print(f"torch.compile failed, so only eager forms are timed: {error}")
        return min(times, key=times.__getitem__)


def _seconds(form: Callable[..., Any], operands: tuple[Any, ...]) -> float:
    trained = [tensor for tensor in operands if tensor.requires_grad]
    first, synchronize = form(*operands), torch.get_device_module(operands[0].device).synchronize
    seed = torch.ones_like(first) if trained else None
    for calls in (1, TRIAL_CALLS):
        synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            output = form(*operands)
            if trained:
                torch.autograd.grad(output, trained, seed)
        synchronize()
    return time.perf_counter() - began


def norm(num_features: int, affine: bool, track_running_stats: bool) -> Quickest:
    return Quickest(
        lambda x, weight, bias: functional.group_norm(x, num_features, weight, bias),
        lambda x, weight, bias: functional.instance_norm(x, weight=weight, bias=bias),
        weight=torch.nn.Parameter(torch.ones(num_features)),
        bias=torch.nn.Parameter(torch.zeros(num_features)),
    )


def upsample(**options: Any) -> Quickest:
    return Quickest(lambda x: functional.interpolate(x, **options))


def crop(
    crop_h: int, crop_w: int, mean: list[float], std: list[float], output_dtype: Any = torch.float32
) -> Quickest:
    def cropped(images: Any, mirror: Any, bits: Any) -> Any:
        top, left = (images.shape[1] - crop_h) // 2, (images.shape[2] - crop_w) // 2
        windows = images[:, top : top + crop_h, left : left + crop_w].permute(0, 3, 1, 2)
        flipped = torch.where(mirror[:, None, None, None] != 0, windows.flip(3), windows)
        centre, scale = bits.view(torch.float32)
        return ((flipped.contiguous() - centre) * scale).to(output_dtype)

    # Held as integers, so that half() leaves them in float32.
    constants = torch.stack([torch.tensor(mean), 1 / torch.tensor(std)])[..., None, None]
    return Quickest(cropped, bits=constants.view(torch.int32))


def observer(quantization_scheme: str, momentum: float) -> Quickest:
    def observe(x: Any, step: Any) -> Any:
        low, high = (extreme.float().reshape(1) for extreme in torch.aminmax(x))
        scale = (high - low) / 255
        return scale.to(x.dtype), -torch.round(low / scale).to(x.dtype)

    return Quickest(observe)


def backend(device: str = "cuda") -> spec_ref.Backend:
    nn = SimpleNamespace(
        InstanceNorm2d=norm,
        CropMirrorNormalize=crop,
        MovingAverageMinMaxObserver=observer,
        functional=SimpleNamespace(upsample=upsample),
    )
    return replace(
        spec_ref.load_backend("torch", device),
        flow=SimpleNamespace(**vars(torch) | {"nn": nn}),
        dtypes=spec_ref.load_backend("reference").dtypes,
        unsupported={"OFRecord*": "PyTorch reads no records"},
    )
