"""ResNet-50's two input pipelines. With only its import changed, this file runs on OneFlow."""

from pathlib import Path

import numpy as np

import spec_ref as flow

SIDE, SHORTER_SIDE = 224, 256
MEAN, STD = [123.68, 116.779, 103.939], [58.393, 57.12, 57.375]


def reader(folder: Path, batch_size: int, shuffled: bool) -> flow.nn.OFRecordReader:
    parts = len(list(folder.glob("part-?????")))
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
