"""The graph of the two quantisers, on ``(slices, length)``."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.quantization import Scheme
from spec_ref_onnxruntime.graph import Value, op, truncated


def quantize(
    x: Value, scale: np.ndarray, zero_point: np.ndarray | None, scheme: Scheme, restore: bool
) -> Value:
    wide, step = x.widened(), x.graph.constant(scale).widened()
    if scheme.rule == "cambricon":
        step = op("Pow", 2, truncated(step))
    column = op("Unsqueeze", step, [1])
    is_void = op("And", op("Equal", wide, 0), op("Equal", column, 0))
    quotient = op("Where", is_void, 0, wide / column)

    # QuantizeLinear has no float64, and adds its zero point after rounding, not before.
    if zero_point is not None or wide.dtype == np.float64:
        offset = 0 if zero_point is None else x.graph.constant(zero_point[:, None]).widened()
        level = op("Clip", op("Round", quotient + offset), *scheme.levels)
        return ((level - offset) * column if restore else level).cast(x.dtype)

    zeros = np.zeros(len(scale), np.int8)
    level = op("QuantizeLinear", wide, step, zeros, axis=0, dtype=np.int8)
    if scheme.bits < 8:
        level = op("Clip", level, *scheme.levels)
    if restore:
        y = op("DequantizeLinear", level, step, zeros, axis=0, dtype=wide.dtype)
    else:
        y = level.cast(wide.dtype)
    # An int8 level cannot hold NaN, and ONNX does not say what it is for 0 / 0.
    return op("Where", op("Or", is_void, op("IsNaN", quotient)), quotient, y).cast(x.dtype)
