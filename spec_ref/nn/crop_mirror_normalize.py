"""CropMirrorNormalize."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.apply import apply
from spec_ref.core.creation import zeros
from spec_ref.core.dtypes import DType
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.core.values import Values
from spec_ref.kernels.crop_mirror_normalize import Crop, crop_mirror_normalize, window_offset
from spec_ref.kernels.image_decoding import CHANNELS
from spec_ref.limits import Limit
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

LAYOUTS = ("NCHW", "NHWC")
# On a dense batch the window shrinks to the images, so it needs no limit.
WINDOW_SIDE = Limit("a side of the window on a tensor buffer", 2**20, "pixels")


class CropMirrorNormalize(Module):
    """Cuts a window from each uint8 image, flips some left to right, and normalises them.

    Each pixel becomes ``(pixel - mean[c]) * (1 / std[c])``, in float32. There is no gradient.

    Args:
        color_space: ``"BGR"`` or ``"RGB"`` for three channels, ``"GRAY"`` for one. Channels keep
            their order.
        output_layout: ``"NCHW"`` or ``"NHWC"``. It is also NHWC if the environment variable
            ``ONEFLOW_ENABLE_NHWC`` is ``1`` at construction.
        crop_h, crop_w: the window's size. If either is 0, the window is the whole image.
        crop_pos_y, crop_pos_x: where the window lies, from 0 (top, left) to 1 (bottom, right).
        mean, std: a number, or one for each channel.
        output_dtype: the floating dtype to which the float32 result is cast.

    >>> import spec_ref as flow
    >>> row = flow.tensor([[[[10], [20], [30], [40]]]], dtype=flow.uint8)
    >>> crop = flow.nn.CropMirrorNormalize("GRAY", crop_h=1, crop_w=2, mean=20, std=2)
    >>> crop(row, flow.tensor([1], dtype=flow.int8))
    tensor([[[[5., 0.]]]], dtype=oneflow.float32)
    """

    def __init__(
        self,
        color_space: str = "BGR",
        output_layout: str = "NCHW",
        crop_h: int = 0,
        crop_w: int = 0,
        crop_pos_y: float = 0.5,
        crop_pos_x: float = 0.5,
        mean: float | Sequence[float] = [0.0],
        std: float | Sequence[float] = [1.0],
        output_dtype: DType = dtypes.float32,
    ) -> None:
        super().__init__()
        arguments.choice("output_layout", output_layout, LAYOUTS)
        self.color_space = color_space
        self.output_layout = "NHWC" if os.getenv("ONEFLOW_ENABLE_NHWC") == "1" else output_layout
        self.crop_h = crop_h
        self.crop_w = crop_w
        self.crop_pos_y = crop_pos_y
        self.crop_pos_x = crop_pos_x
        self.mean = arguments.unshared(mean)
        self.std = arguments.unshared(std)
        self.output_dtype = output_dtype

    def forward(self, input: Tensor, mirror: Tensor | None = None) -> Tensor:
        """Process a batch.

        Args:
            input: uint8 ``(N, H, W, C)``, where a window larger than the image shrinks to it; or a
                tensor buffer of N images ``(H, W, C)``, each at least as large as the window.
            mirror: int8 ``(N,)``; a window is flipped where this is not 0.
        """
        if require_tensor(input, "input").dtype not in (dtypes.uint8, dtypes.tensor_buffer):
            raise NotImplementedError(f"input must be uint8 or a tensor buffer, got {input.dtype}")
        is_buffer = input.dtype is dtypes.tensor_buffer
        if input.ndim != (1 if is_buffer else 4):
            due = "(N,)" if is_buffer else "(N, H, W, C)"
            raise RuntimeError(f"input of {input.dtype} must be {due}, got {tuple(input.shape)}")
        if mirror is not None:
            if (
                require_tensor(mirror, "mirror").dtype is not dtypes.int8
                or mirror.shape != input.shape[:1]
            ):
                raise RuntimeError(
                    f"mirror must be int8 of shape ({len(input)},), "
                    f"got {mirror.dtype} of shape {tuple(mirror.shape)}"
                )
            require_together(input=input, mirror=mirror)
        return (
            batchwise(self._on_buffer, input, mirror)
            if is_buffer
            else self._on_batch(input, mirror)
        )

    def _on_batch(self, images: Tensor, mirror: Tensor | None) -> Tensor:
        crop = self._crop(images.shape[1:], "each image")
        return apply(crop_mirror_normalize, images, mirror, crop)

    def _on_buffer(self, buffer: Tensor, mirror: Tensor | None) -> Tensor:
        images, window = buffer._values.host(), self._window()
        for name, side in zip(("crop_h", "crop_w"), window or (), strict=False):
            WINDOW_SIDE.check(side, name)
        if len(images) == 0:
            shape = (0, *(window or (0, 0)), self._channels())
            return self._on_batch(zeros(shape, dtype=dtypes.uint8, device=buffer.device), None)
        results = []
        for n, image in enumerate(images):
            if image.dtype != np.uint8 or image.ndim != 3:
                raise RuntimeError(
                    f"image {n} must be uint8 (H, W, C): {image.dtype} {image.shape}"
                )
            crop = self._crop(image.shape, f"image {n}")
            if window is None and image.shape != images[0].shape:
                raise RuntimeError(
                    f"image {n} is {image.shape} but image 0 is {images[0].shape}; "
                    "give crop_h and crop_w to bring them to one size"
                )
            if window is not None and (crop.height, crop.width) != window:
                raise RuntimeError(f"image {n} is {image.shape}, smaller than the window {window}")
            flip = None if mirror is None else mirror[n : n + 1]
            batch = Tensor._of(Values.from_host(image[None], buffer.device))
            results.append(apply(crop_mirror_normalize, batch, flip, crop).numpy())
        return Tensor._of(Values.from_host(np.concatenate(results), buffer.device))

    def _channels(self) -> int:
        return CHANNELS[arguments.choice("color_space", self.color_space, CHANNELS)]

    def _window(self) -> tuple[int, int] | None:
        height = arguments.integer("crop_h", arguments.unwrapped(self.crop_h), low=0)
        width = arguments.integer("crop_w", arguments.unwrapped(self.crop_w), low=0)
        return (height, width) if height and width else None

    def _crop(self, image_shape: tuple[int, ...], which: str) -> Crop:
        rows, columns, found_channels = image_shape
        channels = self._channels()
        mean, std = (
            _per_channel("mean", self.mean, channels),
            _per_channel("std", self.std, channels),
        )
        height, width = map(min, self._window() or (rows, columns), (rows, columns))
        top = window_offset(rows - height, _position("crop_pos_y", self.crop_pos_y))
        left = window_offset(columns - width, _position("crop_pos_x", self.crop_pos_x))
        layout = arguments.choice("output_layout", self.output_layout, LAYOUTS)
        if not dtypes.checked(self.output_dtype).is_floating_point:
            raise RuntimeError(f"output_dtype must be floating, got {self.output_dtype}")
        if found_channels != channels:
            raise RuntimeError(
                f"{which} has {found_channels} channels, but {self.color_space} needs {channels}"
            )
        return Crop(top, left, height, width, mean, std, layout == "NHWC", self.output_dtype.numpy)


def _position(name: str, value: float) -> float:
    if not 0 <= (position := arguments.real(name, value)) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {value}")
    return position


def _per_channel(name: str, value: object, channels: int) -> tuple[float, ...]:
    if isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a number, list or tuple; convert the array with .tolist()")
    values = value if isinstance(value, (list, tuple)) else [value]
    if len(values) not in (1, channels):
        raise ValueError(
            f"{name} needs 1 value or one for each of {channels} channels, got {value}"
        )
    return tuple([arguments.real(name, item) for item in values]) * (channels // len(values))
