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


class _Norm:
    def __init__(self, num_features: int, affine: bool, track_running_stats: bool) -> None:
        self.weight, self.bias = torch.ones(num_features), torch.zeros(num_features)


class NormByMeans(_Norm):
    """On planes of a few values, these steps can be quicker than either of PyTorch's modules."""

    def __call__(self, x: Any) -> Any:
        planes = x.flatten(2)
        centred = planes - planes.mean(2, keepdim=True)
        if x.is_contiguous():
            variance = torch.linalg.vector_norm(centred, dim=2, keepdim=True) ** 2 / planes.shape[2]
        else:
            variance = (centred * centred).mean(2, keepdim=True)
        scale, shift = self.weight[:, None] * torch.rsqrt(variance + 1e-5), self.bias[:, None]
        if x.requires_grad:
            return torch.addcmul(shift, centred, scale).view_as(x)
        return centred.mul_(scale).add_(shift).view_as(x)


class NormBySamples(_Norm):
    """Batch norm has the best kernels for channels-last, and on one sample it is instance norm."""

    def __call__(self, x: Any) -> Any:
        norm = torch.nn.functional.batch_norm
        return torch.cat(
            [norm(one, None, None, self.weight, self.bias, True) for one in x.split(1)]
        )


class NormByColumns(_Norm):
    """One call of batch norm, on a copy that has a column for each plane."""

    def __call__(self, x: Any) -> Any:
        columns = x.flatten(2).permute(2, 0, 1)
        weight, bias = self.weight.repeat(len(x)), self.bias.repeat(len(x))
        y = torch.nn.functional.batch_norm(columns.flatten(1), None, None, weight, bias, True)
        return y.view_as(columns).permute(1, 2, 0).view_as(x)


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


def norm_forms(channels_last: bool = False) -> list[spec_ref.Backend]:
    """Which of them is quickest depends on the shape."""
    forms = [group_norm, NormByMeans, *([NormBySamples, NormByColumns] if channels_last else [])]
    return [spec_ref.load_backend("torch"), *map(backend, forms)]
