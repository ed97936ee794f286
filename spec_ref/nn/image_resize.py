"""ImageResize, which is public as ``image.Resize``."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.creation import buffer_of, tensor
from spec_ref.core.dtypes import DType
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.kernels import image_resize
from spec_ref.kernels.image_decoding import CHANNELS
from spec_ref.kernels.resample import require_memory
from spec_ref.limits import Limit
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

OLD_INTERPOLATIONS = {"Linear": "bilinear", "NN": "nearest_neighbor", "Cubic": "bicubic"}
PIXELS = (dtypes.uint8, dtypes.float32)
RESIZED_SIDE = Limit("a side of a resized image", 2**20, "pixels")
RESIZED_PIXELS = Limit("the size of a resized image", 2**28, "pixels")

Resized = tuple[Tensor, Tensor, Tensor | None]


class ImageResize(Module):
    """Resizes each image of a tensor buffer, with OpenCV's rules and no antialiasing.

    Args:
        target_size: ``(width, height)``; or with `keep_aspect_ratio`, the length of one side.
        min_size: the least that the shorter side may be, if the longer one is set.
        max_size: the most that the longer side may be, if the shorter one is set.
        keep_aspect_ratio: the other side follows, rounded half to even.
        resize_side: ``"shorter"`` or ``"longer"``: the side that `target_size` sets.
        channels: how many each image has, for a fixed size.
        dtype: uint8 (the default) or float32, for a fixed size. Pixels are rounded before the cast.
        interpolation_type: ``"bilinear"``, ``"bicubic"``, ``"nearest_neighbor"`` or ``"nn"``,
            ``"area"``, or ``"auto"``, which is area if the pixels get fewer and else bilinear.
        name: deprecated, and without effect.
        color_space, interp_type, resize_shorter, resize_x, resize_y: deprecated spellings of
            `channels`, `interpolation_type` and `target_size`.

    >>> import spec_ref as flow
    >>> rows = flow.tensor([[[[0], [10], [20], [50]]]], dtype=flow.uint8)
    >>> resize = flow.nn.image.Resize((2, 1), channels=1)
    >>> resize(flow.tensor_to_tensor_buffer(rows, instance_dims=3))[0].reshape(2)
    tensor([ 5, 35], dtype=oneflow.uint8)
    """

    def __init__(
        self,
        target_size: int | Sequence[int] | None = None,
        min_size: int | None = None,
        max_size: int | None = None,
        keep_aspect_ratio: bool = False,
        resize_side: str = "shorter",
        channels: int = 3,
        dtype: DType | None = None,
        interpolation_type: str = "auto",
        name: str | None = None,
        color_space: str | None = None,
        interp_type: str | None = None,
        resize_shorter: int = 0,
        resize_x: int = 0,
        resize_y: int = 0,
    ) -> None:
        super().__init__()
        arguments.warn_if_named(name)
        if color_space is not None:
            _warn("color_space", "channels")
            channels = CHANNELS[arguments.choice("color_space", str(color_space).upper(), CHANNELS)]
        if interp_type is not None:
            _warn("interp_type", "interpolation_type")
            old_name = arguments.choice("interp_type", interp_type, OLD_INTERPOLATIONS)
            interpolation_type = OLD_INTERPOLATIONS[old_name]
        if resize_x > 0 and resize_y > 0:
            _warn("resize_x with resize_y", "target_size")
            target_size, keep_aspect_ratio = (resize_x, resize_y), False
        if resize_shorter > 0:
            _warn("resize_shorter", "target_size")
            target_size, keep_aspect_ratio, resize_side = resize_shorter, True, "shorter"

        self.channels = channels
        self.interpolation_type = interpolation_type
        self.keep_aspect_ratio = keep_aspect_ratio
        if keep_aspect_ratio:
            if not _is_length(target_size):
                raise ValueError(
                    f"with keep_aspect_ratio, target_size is a positive int, got {target_size!r}"
                )
            side = arguments.choice("resize_side", resize_side, ("shorter", "longer"))
            self.target_size: Any = target_size
            self.min_size, self.max_size = min_size or 0, max_size or 0
            self.resize_longer = side == "longer"
        else:
            lengths = target_size if isinstance(target_size, (list, tuple)) else ()
            if len(lengths) != 2 or not all(map(_is_length, lengths)):
                raise ValueError(
                    "without keep_aspect_ratio, target_size is (width, height) in positive ints, "
                    f"got {target_size!r}"
                )
            self.target_w, self.target_h = lengths
            self.dtype = dtypes.uint8 if dtype is None else dtype

    def forward(self, input: Tensor) -> Resized:
        """Return ``(images, scale, new_size)``.

        `scale` is float32 ``(N, 2)``: new over old, width first. For a fixed size `images` is
        ``(N, height, width, channels)`` and `new_size` is None. Otherwise `images` is a buffer, and
        `new_size` is int32 ``(N, 2)``, width first.

        Args:
            input: a tensor buffer of N images ``(H, W, C)``, of uint8 or float32.
        """
        if require_tensor(input, "input").dtype is not dtypes.tensor_buffer or input.ndim != 1:
            raise RuntimeError(
                f"input must be a tensor buffer of shape (N,), got {input.dtype} of shape "
                f"{tuple(input.shape)}; see flow.tensor_to_tensor_buffer"
            )
        return batchwise(self._resized, input)

    def _resized(self, buffer: Tensor) -> Resized:
        how = arguments.choice(
            "interpolation_type", self.interpolation_type, image_resize.INTERPOLATIONS
        )
        images, device = buffer._values.host(), buffer.device
        sizes = [self._new_size(image, f"image {n}") for n, image in enumerate(images)]
        if self.keep_aspect_ratio:
            jobs = list(zip(images, sizes, strict=True))
            require_memory(sum(h * w * image[0, 0].nbytes for image, (h, w) in jobs))
            resized = [image_resize.resize(image, *size, how) for image, size in jobs]
        else:
            batch = self._empty_batch(len(images))
            for output, image in zip(batch, images, strict=True):
                image_resize.resize_into(output, image, how)
        old, new = (
            np.array(pairs, np.float32).reshape(len(images), 2)[:, ::-1]
            for pairs in ([image.shape[:2] for image in images], sizes)
        )
        scale = tensor(new / old, device=device)
        if self.keep_aspect_ratio:
            return buffer_of(resized, device), scale, tensor(new, dtypes.int32, device)
        return Tensor._of(Values.from_host(batch, device)), scale, None

    def _empty_batch(self, count: int) -> np.ndarray:
        if self.dtype not in PIXELS:
            raise RuntimeError(f"dtype must be one of {PIXELS}, got {self.dtype!r}")
        size = _limited((self.target_h, self.target_w), "target_size")
        return np.empty((count, *size, self.channels), self.dtype.numpy)

    def _new_size(self, image: np.ndarray, which: str) -> tuple[int, int]:
        if image.ndim != 3 or image.size == 0 or dtypes.from_numpy(image.dtype) not in PIXELS:
            raise RuntimeError(
                f"{which} must be uint8 or float32 (H, W, C), and not empty: "
                f"{image.dtype} {image.shape}"
            )
        rows, columns, channels = image.shape
        if not self.keep_aspect_ratio:
            if channels != self.channels:
                raise ValueError(
                    f"{which} has {channels} channels, but channels is {self.channels}"
                )
            return self.target_h, self.target_w
        least = arguments.integer("min_size", self.min_size, low=0)
        most = arguments.integer("max_size", self.max_size, low=0)
        target = arguments.integer("target_size", self.target_size, low=least, high=most or None)
        limit = least if self.resize_longer else most
        RESIZED_SIDE.check(target, "target_size")
        size = image_resize.kept_aspect(rows, columns, target, self.resize_longer, limit)
        cause = "target_size or min_size" if self.resize_longer and least else "target_size"
        return _limited(size, f"{cause}, for {which} of {rows} x {columns}")


def _limited(size: tuple[int, int], cause: str) -> tuple[int, int]:
    RESIZED_SIDE.check(max(size), cause)
    RESIZED_PIXELS.check(size[0] * size[1], cause)
    return size


def _is_length(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _warn(old: str, new: str) -> None:
    warnings.warn(f"{old} is deprecated; use {new}", stacklevel=3)
