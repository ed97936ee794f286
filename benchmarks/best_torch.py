"""The quickest way that we know to do each workload in PyTorch, as a peer for timing alone."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import spec_ref

torch = importlib.import_module("torch")


def group_norm(num_features: int, affine: bool, track_running_stats: bool) -> Any:
    """With a group for each channel this is instance norm, and quicker than InstanceNorm2d."""
    return torch.nn.GroupNorm(num_features, num_features, affine=affine)


class NormByMeans:
    """On planes of a few values, these steps can be quicker than either of PyTorch's modules."""

    def __init__(self, num_features: int, affine: bool, track_running_stats: bool) -> None:
        self.weight, self.bias = torch.ones(num_features), torch.zeros(num_features)

    def __call__(self, x: Any) -> Any:
        planes = x.flatten(2)
        centred = planes - planes.mean(2, keepdim=True)
        variance = torch.linalg.vector_norm(centred, dim=2, keepdim=True) ** 2 / planes.shape[2]
        scale, shift = self.weight[:, None] * torch.rsqrt(variance + 1e-5), self.bias[:, None]
        if x.requires_grad:
            return torch.addcmul(shift, centred, scale).view_as(x)
        return centred.mul_(scale).add_(shift).view_as(x)


def crop(crop_h: int, crop_w: int, mean: list[float], std: list[float]) -> Any:
    centre, scale = torch.tensor(mean)[:, None, None], 1 / torch.tensor(std)[:, None, None]

    def image_by_image(images: Any, mirror: Any) -> Any:
        count, rows, columns, channels = images.shape
        top, left = (rows - crop_h) // 2, (columns - crop_w) // 2
        windows = images[:, top : top + crop_h, left : left + crop_w].permute(0, 3, 1, 2)
        output = torch.empty(count, channels, crop_h, crop_w)
        for target, window, flipped in zip(output, windows, mirror.tolist(), strict=True):
            target.copy_(window.contiguous().flip(2) if flipped else window)
            target.sub_(centre).mul_(scale)
        return output

    return image_by_image


def observer(quantization_scheme: str, momentum: float) -> Any:
    """aminmax is many times quicker than PyTorch's fused observer."""

    def observe(x: Any, step: Any) -> Any:
        low, high = torch.aminmax(x)
        scale = (high - low) / 255
        return scale.reshape(1), -torch.round(low / scale).reshape(1)

    return observe


def backend(norm: Callable[..., Any] = group_norm) -> spec_ref.Backend:
    plain = spec_ref.load_backend("torch")
    nn = SimpleNamespace(
        InstanceNorm1d=norm,
        InstanceNorm2d=norm,
        CropMirrorNormalize=crop,
        MovingAverageMinMaxObserver=observer,
        functional=plain.flow.nn.functional,
    )
    flow = SimpleNamespace(**vars(torch) | {"nn": nn})
    return replace(plain, flow=flow, unsupported={"OFRecord*": "PyTorch reads no records"})
