"""The text of a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.floats import BFLOAT16

PREFIX = "tensor("
LINE_WIDTH = 80


def tensor_text(values: np.ndarray, notes: list[str]) -> str:
    if values.size == 0:
        size = [] if values.ndim == 1 else [f"size={values.shape}"]
        return PREFIX + ", ".join(["[]", *size, *notes]) + ")"
    return PREFIX + ", ".join([_elements(values), *notes]) + ")"


def _elements(values: np.ndarray) -> str:
    layout: dict[str, Any] = {"separator": ", ", "prefix": PREFIX, "max_line_width": LINE_WIDTH + 1}
    if values.dtype == BFLOAT16:
        values = values.astype(np.float32)
    if values.dtype.kind != "f":
        return np.array2string(values, **layout)

    finite = values[np.isfinite(values)].astype(np.float64)
    sizes = np.abs(finite[finite != 0])
    if sizes.size and (sizes.max() > min(1e8, 1e3 * sizes.min()) or sizes.min() < 1e-4):
        style = ".4e"
    else:
        style = "#.0f" if np.all(finite == np.trunc(finite)) else ".4f"
    extremes = (finite.min(), finite.max()) if finite.size else (0.0,)
    width = max(len(format(value, style)) for value in extremes)
    formatter: Any = {"float_kind": lambda value: format(float(value), style).rjust(width)}
    return np.array2string(values, formatter=formatter, **layout)
