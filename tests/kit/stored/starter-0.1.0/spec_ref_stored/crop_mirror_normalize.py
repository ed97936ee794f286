"""Crop, mirror and normalise uint8 ``(N, H, W, C)``. The arithmetic is float32 for every dtype."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop


def crop_mirror_normalize(images: np.ndarray, mirror: np.ndarray | None, crop: Crop) -> np.ndarray:
    mean, std = (np.array(values, np.float32)[:, None, None] for values in (crop.mean, crop.std))
    output = np.empty(crop.output_shape(len(images)), crop.dtype)
    planes = output.transpose(0, 3, 1, 2) if crop.channels_last else output
    for n, image in enumerate(images):
        window = image[crop.top : crop.top + crop.height, crop.left : crop.left + crop.width]
        if mirror is not None and mirror[n] != 0:
            window = window[:, ::-1]
        pixels = window.transpose(2, 0, 1).astype(np.float32, order="C")
        planes[n] = (pixels - mean) * (1 / std)
    return output
