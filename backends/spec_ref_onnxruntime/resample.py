"""The graphs that resample ``(N, C, *spatial)``."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spec_ref.kernels.resample import CUBIC_SHARPNESS, Axis
from spec_ref_onnxruntime.graph import Value, op


def resize(x: Value, leading: tuple[int, ...], axes: Sequence[Axis]) -> Value:
    """`leading` is ``(N, C)``."""
    mode = axes[0].mode
    if mode == "nearest":
        how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    else:
        corners = "align_corners" if axes[0].align_corners else "half_pixel"
        how = {"coordinate_transformation_mode": corners}
    attributes = {"mode": mode, "cubic_coeff_a": CUBIC_SHARPNESS, **how}

    factors = [_factor(axis) for axis in axes]
    if any(factors):
        scales = np.array([1, 1, *(factor or 1 for factor in factors)], np.float32)
        x = op("Resize", x, None, scales, **attributes)
    for dimension, (axis, factor) in enumerate(zip(axes, factors, strict=True), start=2):
        # Rounded up to float32, a factor may give one output too many.
        if factor and math.floor(np.float32(axis.source * factor)) > axis.target:
            x = op("Slice", x, [0], [axis.target], [dimension])
    if not all(factors):
        x = op("Resize", x, None, None, [*leading, *(axis.target for axis in axes)], **attributes)
    return x


def _factor(axis: Axis) -> float | None:
    """The factor in float32, as Resize takes it, or None if the two lengths are to set the step."""
    if axis.scale is None or axis.align_corners:
        return None
    factor = float(np.float32(axis.scale))
    # If rounding it down loses an output, it was the ratio of the lengths, to within that rounding.
    return factor if axis.source * factor >= axis.target else None


def area(x: Value, axes: Sequence[Axis]) -> Value:
    if x.dtype.kind == "f" and all(axis.target == 1 for axis in axes):
        return op("GlobalAveragePool", x)
    if x.dtype.kind == "f" and all(axis.source % axis.target == 0 for axis in axes):
        window = tuple(axis.source // axis.target for axis in axes)
        return op("AveragePool", x, kernel_shape=window, strides=window)
    return _adaptive_area(x, axes)


def _adaptive_area(x: Value, axes: Sequence[Axis]) -> Value:
    """ONNX has no pooling with windows of several lengths, so they are gathered and added."""
    sums = x.widened() if x.dtype.kind == "f" else x.cast(np.int64)
    divisor = x.graph.constant(1, sums.dtype)
    # Axes that grow come last, so that no step is much larger than both the input and the output.
    for place, axis in sorted(enumerate(axes), key=lambda step: step[1].target > step[1].source):
        j, later = np.arange(axis.target)[:, None], (1,) * (len(axes) - 1 - place)
        first, end = j * axis.source // axis.target, -(-(j + 1) * axis.source // axis.target)
        taps = first + np.arange((end - first).max())
        windows = op("Gather", sums, np.minimum(taps, axis.source - 1), axis=place + 2)
        windows = op("Where", (taps < end).reshape(*taps.shape, *later), windows, 0)
        sums = op("ReduceSum", windows, [place + 3], keepdims=0)
        divisor = divisor * x.graph.constant((end - first).reshape(-1, *later), sums.dtype)
    return (sums / divisor).cast(x.dtype)
