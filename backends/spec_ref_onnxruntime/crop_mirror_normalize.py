"""The graph that crops, mirrors and normalises ``(N, H, W, C)``. ONNX has no operator for it."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref_onnxruntime.graph import Value, op


def normalized_crop(images: Value, mirror: np.ndarray | None, crop: Crop) -> Value:
    graph, ends = images.graph, [crop.top + crop.height, crop.left + crop.width]
    window = op("Slice", images, [crop.top, crop.left], ends, [1, 2])
    if mirror is not None:
        flipped = op("Slice", window, [-1], [-crop.width - 1], [2], [-1])
        window = op("Where", graph.input(mirror.reshape(-1, 1, 1, 1)).cast(bool), flipped, window)
    shape = (-1,) if crop.channels_last else (-1, 1, 1)
    if not crop.channels_last:
        window = op("Transpose", window, perm=(0, 3, 1, 2))
    mean, std = (graph.constant(np.reshape(v, shape), np.float32) for v in (crop.mean, crop.std))
    return ((window.cast(np.float32) - mean) * op("Reciprocal", std)).cast(crop.dtype)
