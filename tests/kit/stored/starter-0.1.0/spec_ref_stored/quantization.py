"""The companions Quantization and FakeQuantization, on ``(slices, length)``."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.quantization import Scheme


def quantize(
    x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray | None, scheme: Scheme, restore: bool
) -> np.ndarray:
    step = scale[:, None].astype(np.promote_types(x.dtype, np.float32))
    if scheme.rule == "cambricon":
        step = np.exp2(np.trunc(step))
    offset = 0 if zero_point is None else zero_point[:, None]
    quotient = np.where((x == 0) & (step == 0), 0, x / step)
    level = np.clip(np.rint(quotient + offset), *scheme.levels)
    return ((level - offset) * step if restore else level).astype(x.dtype)
