"""The graphs of the two observers. ONNX has no operator for either."""

from __future__ import annotations

import math

import numpy as np

from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref_onnxruntime.graph import Value, op, truncated


def extremes(x: Value, scheme: Scheme) -> tuple[Value, Value]:
    """The top and bottom of each row's range. Unless it is affine, both are the largest size."""
    x = x.widened()
    if scheme.rule == "affine":
        return op("ReduceMax", x, [1], keepdims=0), op("ReduceMin", x, [1], keepdims=0)
    largest = op("ReduceMax", op("Abs", x), [1], keepdims=0)
    return largest, largest


def next_state(
    x: Value, step: Value, high: Value, low: Value, observation: Observation
) -> tuple[Value, Value]:
    """The two buffers after a training step on the one row of `x`."""
    kept = float(np.float32(observation.momentum))

    def blended(old: Value, new: Value) -> Value:
        old = old.widened()
        return op("Where", op("Equal", old, 0), new, old * kept + new * (1 - kept)).cast(x.dtype)

    top, bottom = extremes(x, observation)
    new_high = blended(high, top)
    new_low = blended(low, bottom) if observation.rule == "affine" else new_high
    is_due = op("LessOrEqual", step, observation.last_step)
    return op("Where", is_due, new_high, high), op("Where", is_due, new_low, low)


def parameters(
    high: Value, low: Value, scheme: Scheme, dtype: np.dtype, ties_to_even: bool
) -> tuple[Value, Value]:
    """The scale and zero point."""
    high = high.widened()
    if scheme.rule != "affine":
        is_shift = scheme.rule == "cambricon"
        scale = _exponent(high) - (scheme.bits - 2) if is_shift else high / scheme.levels[1]
        # Zeros, even for NaN. Some providers cannot give a constant as an output.
        return scale.cast(dtype), op("Less", high, high).cast(dtype)

    low = low.widened()
    scale = ((high - low) / scheme.levels[1]).cast(dtype)
    rounded_scale = scale.widened()
    steps = low / rounded_scale
    whole = op("Round", steps) if ties_to_even else _round_half_away(steps)
    return scale, op("Where", op("Equal", rounded_scale, 0), 0, op("Sub", 0, whole)).cast(dtype)


def _exponent(x: Value) -> Value:
    """``floor(log2(x))``. The logarithm finds the nearest power, and a comparison the side."""
    nearest = op("Round", op("Log", x) / math.log(2))
    return nearest - op("Less", x, op("Pow", 2, nearest)).cast(x.dtype)


def _round_half_away(x: Value) -> Value:
    whole = truncated(x)
    return op(
        "Where", op("GreaterOrEqual", op("Abs", x - whole), 0.5), whole + op("Sign", x), whole
    )
