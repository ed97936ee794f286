"""OFRecordImageDecoder and OFRecordImageDecoderRandomCrop."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spec_ref.core.creation import buffer_of
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.tensor import Tensor
from spec_ref.kernels import image_decoding, random_crop
from spec_ref.limits import Limit
from spec_ref.nn import arguments, sources
from spec_ref.nn.module import Module
from spec_ref.nn.record_decoders import checked_batch
from spec_ref.nn.stateful import StatefulModule

NUM_ATTEMPTS = Limit("num_attempts", 10_000)


class OFRecordImageDecoder(Module):
    """Turns a feature that holds an encoded image into a tensor buffer of uint8 ``(H, W, C)``.

    It takes JPEG, PNG, BMP, GIF and WebP of any colour model, up to ``2**27`` pixels. Alpha is
    dropped, and EXIF orientation is ignored.

    Args:
        blob_name: the feature.
        color_space: ``"BGR"`` or ``"RGB"`` for three channels, ``"GRAY"`` for one.
    """

    def __init__(self, blob_name: str, color_space: str = "BGR") -> None:
        super().__init__()
        self.blob_name = blob_name
        self.color_space = color_space

    def forward(self, input: Tensor) -> Tensor:
        """Decode a reader's batch. A ValueError names the feature and record that do not fit."""
        return batchwise(self._decoded, checked_batch(input, self.blob_name))

    def _decoded(self, batch: Tensor) -> Tensor:
        return buffer_of(list(_images(batch, self.blob_name, self.color_space)), batch.device)


class OFRecordImageDecoderRandomCrop(StatefulModule):
    """Decodes as `OFRecordImageDecoder` does, and cuts a random window from each image.

    If no draw fits, the window is the largest of an allowed ratio and area. Its place is uniform.

    Args:
        blob_name: the feature.
        color_space: ``"BGR"``, ``"RGB"`` or ``"GRAY"``.
        num_attempts: how often to draw a window's size.
        random_seed: None takes fresh entropy.
        random_area: the window's share of the image is drawn uniformly between these two.
        random_aspect_ratio: its width over its height is drawn log-uniformly between these two.
    """

    _STATE = ("_random",)

    def __init__(
        self,
        blob_name: str,
        color_space: str = "BGR",
        num_attempts: int = 10,
        random_seed: int | None = None,
        random_area: Sequence[float] = [0.08, 1.0],
        random_aspect_ratio: Sequence[float] = [0.75, 1.333333],
    ) -> None:
        super().__init__()
        self.blob_name = blob_name
        self.color_space = color_space
        self.num_attempts = num_attempts
        self.random_area = arguments.unshared(random_area)
        self.random_aspect_ratio = arguments.unshared(random_aspect_ratio)
        self.seed, self.has_seed = sources.seed_attributes(random_seed)
        self._random: np.random.Generator | None = None

    def forward(self, input: Tensor) -> Tensor:
        """Decode a reader's batch. A ValueError names the feature and record that do not fit."""
        checked_batch(input, self.blob_name)
        limits = random_crop.Limits(
            _bounds("random_area", self.random_area),
            _bounds("random_aspect_ratio", self.random_aspect_ratio),
            arguments.integer("num_attempts", self.num_attempts, low=1),
        )
        NUM_ATTEMPTS.check(limits.attempts)

        def cropped(batch: Tensor) -> Tensor:
            images = _images(batch, self.blob_name, self.color_space)
            return buffer_of([random_crop.crop(i, limits, random) for i in images], batch.device)

        with self._lock:
            if self._random is None:
                seed = self.seed if self.has_seed else None
                self._random = sources.generator(seed, input._layout)
            random = self._random
            return batchwise(cropped, input)


def _bounds(name: str, pair: Any) -> tuple[float, float]:
    if not isinstance(pair, (list, tuple)) or len(pair) != 2:
        raise ValueError(f"{name} must be a list or tuple of two numbers, got {pair!r}")
    low, high = (arguments.real(name, bound) for bound in pair)
    if not 0 < low <= high < math.inf:
        raise ValueError(f"{name} must be a lower and an upper bound, above 0, got {pair}")
    return low, high


def _images(batch: Tensor, blob_name: str, color_space: str) -> Iterator[np.ndarray]:
    arguments.choice("color_space", color_space, image_decoding.CHANNELS)
    records = batch._values
    for place, encoded in enumerate(records.kernels.decode_bytes(records.array, blob_name)):
        try:
            yield image_decoding.decode(encoded.tobytes(), color_space)
        except ValueError as problem:
            raise records.host()[place].error(blob_name, str(problem)) from None
