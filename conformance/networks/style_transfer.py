"""Style transfer: strided convolutions, residual blocks and upsampling, all with instance norm."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import spec_ref as flow
from conformance.networks import train

nn = flow.nn


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> flow.nn.Module:
    return nn.Sequential(nn.ReflectionPad2d(size // 2), nn.Conv2d(inputs, outputs, size, stride))


def stage(inputs: int, outputs: int, size: int, stride: int = 1) -> flow.nn.Module:
    norm = nn.InstanceNorm2d(outputs, affine=True)
    return nn.Sequential(convolution(inputs, outputs, size, stride), norm, nn.ReLU())


class Residual(flow.nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = stage(channels, channels, 3)
        self.second = convolution(channels, channels, 3)
        self.norm = nn.InstanceNorm2d(channels, affine=True)

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        return x + self.norm(self.second(self.first(x)))


class Network(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(stage(3, 4, 5), stage(4, 8, 3, stride=2))
        self.blocks = nn.Sequential(Residual(8), Residual(8))
        self.decoder = nn.Sequential(
            nn.Upsample(scale_factor=2, mode="nearest"), stage(8, 4, 3), convolution(4, 3, 5)
        )

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        return flow.clamp(self.decoder(self.blocks(self.encoder(x))), -2, 2)


def batches(device: str = "cpu") -> Iterator[tuple[flow.Tensor, flow.Tensor]]:
    """A picture, and the one whose style it is to take."""
    random = np.random.RandomState(1)
    while True:
        content, style = random.uniform(-1, 1, (2, 2, 3, 12, 10)).astype(np.float32)
        yield flow.tensor(content, device=device), flow.tensor(style, device=device)


def gram(picture: flow.Tensor) -> flow.Tensor:
    rows = picture.view(picture.size(0), picture.size(1), -1)
    return flow.bmm(rows, rows.transpose(1, 2)) / rows.size(2)


def loss(y: flow.Tensor, style: flow.Tensor) -> flow.Tensor:
    roughness = ((y[:, :, 1:] - y[:, :, :-1]) ** 2).mean()
    return nn.MSELoss()(gram(y), gram(style)) + 0.1 * roughness


def optimizer(parameters: Iterable[flow.Tensor]) -> Any:
    return flow.optim.Adam(parameters, lr=1e-3)


def build() -> tuple[flow.nn.Module, flow.Tensor]:
    return Network(), next(batches())[0]


if __name__ == "__main__":
    train(globals())
