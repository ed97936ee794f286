"""A residual classifier, fed from OFRecord files by the reader and the crop."""

from __future__ import annotations

import atexit
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import spec_ref as flow
from conformance.harness.part_files import entry, feature, framed
from conformance.networks import train

nn = flow.nn

CLASSES, BATCH, SIDE, CROP = 5, 4, 14, 12


class Block(flow.nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.norm2 = nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut: flow.nn.Module = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        y = self.norm2(self.conv2(self.relu(self.norm1(self.conv1(x)))))
        y += self.shortcut(x)
        return self.relu(y)


class Network(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1, bias=False),
            nn.BatchNorm2d(6),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, stride=2, padding=1),
        )
        self.blocks = nn.Sequential(Block(6, 6), Block(6, 12, stride=2))
        self.pool = nn.AdaptiveAvgPool2d((1, 1))
        self.head = nn.Linear(12, CLASSES)

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        return self.head(flow.flatten(self.pool(self.blocks(self.stem(x))), 1))


def write_records(folder: str) -> None:
    random = np.random.RandomState(2)
    with Path(folder, "part-0").open("wb") as file:
        for number in range(3 * BATCH):
            pixels = feature("int32", random.randint(256, size=SIDE * SIDE * 3).tolist())
            label = feature("int64", [number % CLASSES])
            file.write(framed(entry("pixels", pixels) + entry("label", label)))


def batches(device: str = "cpu") -> Iterator[tuple[flow.Tensor, flow.Tensor]]:
    pixels = nn.OFRecordRawDecoder("pixels", shape=(SIDE, SIDE, 3), dtype=flow.int32)
    labels = nn.OFRecordRawDecoder("label", shape=(), dtype=flow.int64)
    crop = nn.CropMirrorNormalize(
        color_space="RGB", crop_h=CROP, crop_w=CROP, mean=[124.0, 117.0, 104.0], std=[58.0] * 3
    )
    mirror = flow.tensor([0, 1] * (BATCH // 2), dtype=flow.int8, device=device)
    # A reader may read ahead for as long as the process lives.
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    write_records(folder)
    reader = nn.OFRecordReader(folder, batch_size=BATCH)
    while True:
        records = reader()
        images = pixels(records).to(flow.uint8).to(device)
        yield crop(images, mirror), labels(records).to(device)


def loss(y: flow.Tensor, labels: flow.Tensor) -> flow.Tensor:
    return nn.CrossEntropyLoss()(y, labels)


def optimizer(parameters: Iterable[flow.Tensor]) -> Any:
    return flow.optim.SGD(parameters, lr=0.05, momentum=0.9, weight_decay=1e-2)


def build() -> tuple[flow.nn.Module, flow.Tensor]:
    return Network(), next(batches())[0]


if __name__ == "__main__":
    train(globals())
