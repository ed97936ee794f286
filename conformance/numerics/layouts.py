"""Ways for a tensor's values to lie in memory. Each view is made by the backend's own namespace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from spec_ref.kernels.floats import is_floating

VIEWS = ("strided", "offset", "misaligned", "permuted", "window")


def embedded(values: np.ndarray, layout: str) -> tuple[np.ndarray, Callable[[Any], Any]]:
    """A dense array that holds `values`, and how to view them in it or in a tensor like it."""
    shape, rank = values.shape, values.ndim
    if layout == "dense":
        return values, lambda base: base
    rotated = (0, rank - 1, *range(1, rank - 1)) if rank > 2 else tuple(reversed(range(rank)))
    recipes: dict[str, tuple[tuple[int, ...], Callable[[Any], Any]]] = {
        "strided": ((*shape[:-1], 2 * shape[-1]), lambda base: base[..., ::2]),
        "offset": ((shape[0] + 1, *shape[1:]), lambda base: base[1:]),
        "misaligned": ((values.size + 1,), lambda base: base[1:].reshape(*shape)),
        "permuted": (
            tuple(shape[axis] for axis in np.argsort(rotated)),
            lambda base: (base.transpose if isinstance(base, np.ndarray) else base.permute)(
                *rotated
            ),
        ),
        "window": (tuple(n + 2 for n in shape), lambda base: base[(slice(1, -1),) * rank]),
    }
    base_shape, view = recipes[layout]
    # Large, so that it shows wherever it is read; finite, since some kernels pass over NaN.
    base = np.full(base_shape, 3e4 if is_floating(values.dtype) else 113, values.dtype)
    view(base)[...] = values
    return base, view
