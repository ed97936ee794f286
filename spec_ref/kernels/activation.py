"""Functions of each element on its own. ``x`` has any shape."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.operators import operator


@operator(sharding="elementwise")
def relu(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0)


@relu.gradient()
def relu_backward(dy: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.where(y > 0, dy, 0)
