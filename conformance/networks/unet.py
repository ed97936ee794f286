"""A U-Net with two levels. One goes up by a transposed convolution, and one by interpolation."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import spec_ref as flow
from conformance.networks import train

nn = flow.nn


def stage(inputs: int, outputs: int) -> flow.nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(2, outputs), nn.SiLU()
    )


class Network(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([stage(1, 4), stage(4, 8)])
        self.pools = nn.ModuleList([nn.MaxPool2d(2), nn.AvgPool2d(2)])
        self.bottom = stage(8, 8)
        self.enlarge = nn.ModuleList(
            [
                nn.Upsample(scale_factor=2, mode="bilinear", align_corners=False),
                nn.ConvTranspose2d(8, 4, 2, stride=2),
            ]
        )
        self.up = nn.ModuleList([stage(16, 8), stage(8, 4)])
        self.head = nn.Conv2d(4, 1, 1)

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        skipped = []
        for down, pool in zip(self.down, self.pools, strict=True):
            skipped.append(down(x))
            x = pool(skipped[-1])
        x = self.bottom(x)
        for enlarge, up in zip(self.enlarge, self.up, strict=True):
            x = up(flow.cat([skipped.pop(), enlarge(x)], dim=1))
        return self.head(x)


def batches(device: str = "cpu") -> Iterator[tuple[flow.Tensor, flow.Tensor]]:
    """A noisy picture, and the mask that it shows."""
    random = np.random.RandomState(3)
    while True:
        mask = (random.uniform(size=(2, 1, 12, 16)) < 0.3).astype(np.float32)
        picture = (mask + random.normal(0, 0.5, mask.shape)).astype(np.float32)
        yield flow.tensor(picture, device=device), flow.tensor(mask, device=device)


def loss(y: flow.Tensor, mask: flow.Tensor) -> flow.Tensor:
    found = flow.sigmoid(y)
    overlap = 2 * (found * mask).sum() / (found.sum() + mask.sum())
    return nn.BCEWithLogitsLoss()(y, mask) + 1 - overlap


def optimizer(parameters: Iterable[flow.Tensor]) -> Any:
    return flow.optim.SGD(parameters, lr=0.05, momentum=0.9)


def build() -> tuple[flow.nn.Module, flow.Tensor]:
    return Network(), next(batches())[0]


if __name__ == "__main__":
    train(globals())
