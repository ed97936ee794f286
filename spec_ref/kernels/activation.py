"""Functions of each element on its own. ``x`` has any shape."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.operators import operator


@operator(sharding="elementwise")
def relu(x: np.ndarray) -> np.ndarray:
    """``y = max(x, 0)`` for `x` of any shape, 0-d too. NaN stays NaN."""
    return np.maximum(x, 0)


@relu.gradient()
def relu_backward(dy: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`dx` is `dy` where ``y > 0``, and 0 elsewhere. All three have one shape."""
    return np.where(y > 0, dy, 0)


@operator(sharding="elementwise")
def hardswish(x: np.ndarray) -> np.ndarray:
    """For `x` of any shape, `y` is 0 where ``x <= -3``, and else ``x * min(x + 3, 6) / 6``."""
    return np.where(x <= -3, 0, x * np.minimum(x + 3, 6) / 6)


@hardswish.gradient()
def hardswish_backward(dy: np.ndarray, x: np.ndarray) -> np.ndarray:
    """`dx` is 0 where ``x <= -3``, ``dy * (x / 3 + 0.5)`` where ``-3 < x < 3``, and else `dy`."""
    return np.where(x <= -3, 0, np.where(x < 3, dy * (x / 3 + 0.5), dy))
