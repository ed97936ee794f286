"""ResNet-50's two input pipelines, with OneFlow's layers and settings. It draws one batch.

With ``import oneflow as flow`` it runs on OneFlow.
"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import spec_ref as flow

SIDE, SHORTER_SIDE = 224, 256
MEAN, STD = [123.68, 116.779, 103.939], [58.393, 57.12, 57.375]


def reader(folder: Path, batch_size: int, shuffled: bool) -> flow.nn.OFRecordReader:
    parts = len(list(folder.glob("part-?????")))
    if parts == 0:
        raise FileNotFoundError(f"{folder} has no part-00000; make it with pack_images.py")
    return flow.nn.OfrecordReader(
        str(folder),
        batch_size=batch_size,
        data_part_num=parts,
        part_name_suffix_length=5,
        random_shuffle=shuffled,
        shuffle_after_epoch=shuffled,
    )


class Training(flow.nn.Module):
    """A random window of each image, stretched to a square, and mirrored half of the time."""

    def __init__(self, folder: Path, batch_size: int) -> None:
        super().__init__()
        self.records = reader(folder, batch_size, shuffled=True)
        self.labels = flow.nn.OfrecordRawDecoder("class/label", shape=(), dtype=flow.int32)
        self.windows = flow.nn.OFRecordImageDecoderRandomCrop("encoded", color_space="RGB")
        self.resize = flow.nn.image.Resize(target_size=[SIDE, SIDE])
        self.coins = flow.nn.CoinFlip(batch_size=batch_size)
        self.normalize = flow.nn.CropMirrorNormalize(color_space="RGB", mean=MEAN, std=STD)

    def forward(self) -> tuple[flow.Tensor, flow.Tensor]:
        batch = self.records()
        squares = self.resize(self.windows(batch))[0]
        return self.normalize(squares, self.coins()), self.labels(batch)


class Validation(flow.nn.Module):
    """The middle of each image, once its shorter side is 256."""

    def __init__(self, folder: Path, batch_size: int) -> None:
        super().__init__()
        self.records = reader(folder, batch_size, shuffled=False)
        self.labels = flow.nn.OfrecordRawDecoder("class/label", shape=(), dtype=flow.int32)
        self.images = flow.nn.OFRecordImageDecoder("encoded", color_space="RGB")
        self.resize = flow.nn.image.Resize(
            target_size=SHORTER_SIDE, keep_aspect_ratio=True, resize_side="shorter"
        )
        self.normalize = flow.nn.CropMirrorNormalize(
            color_space="RGB", crop_h=SIDE, crop_w=SIDE, mean=MEAN, std=STD
        )

    def forward(self) -> tuple[flow.Tensor, flow.Tensor]:
        batch = self.records()
        return self.normalize(self.resize(self.images(batch))[0]), self.labels(batch)


def as_pixels(images: flow.Tensor) -> np.ndarray:
    """uint8 ``(N, H, W, 3)``, as before the normalisation."""
    return np.rint(images.numpy().transpose(0, 2, 3, 1) * STD + MEAN).astype(np.uint8)


def contact_sheet(pixels: np.ndarray, labels: list[int]) -> Image.Image:
    columns = math.ceil(math.sqrt(len(pixels)))
    sheet = Image.new("RGB", (columns * SIDE, math.ceil(len(pixels) / columns) * SIDE), "white")
    for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        top, left = (place * SIDE for place in divmod(number, columns))
        sheet.paste(Image.fromarray(image), (left, top))
        ImageDraw.Draw(sheet).text(
            (left + 4, top + 2), str(label), "white", stroke_width=2, stroke_fill="black"
        )
    return sheet


def main() -> None:
    pipelines = {"training": Training, "validation": Validation}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipeline", choices=pipelines)
    parser.add_argument("parts", type=Path, help="the folder that pack_images.py wrote")
    parser.add_argument("sheet", type=Path, help="the picture to write, such as batch.png")
    parser.add_argument("--batch-size", type=int, default=16)
    arguments = parser.parse_args()
    if arguments.batch_size < 1:
        parser.error("--batch-size must be at least 1")
    try:
        images, labels = pipelines[arguments.pipeline](arguments.parts, arguments.batch_size)()
        contact_sheet(as_pixels(images), labels.tolist()).save(arguments.sheet)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"a batch of shape {tuple(images.shape)} is drawn in {arguments.sheet}")


if __name__ == "__main__":
    main()
