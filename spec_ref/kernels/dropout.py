"""Dropout."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.operators import operator


def _nothing_dropped(x: np.ndarray, *_: object) -> tuple[np.ndarray, np.ndarray]:
    return np.empty(x.shape, x.dtype), np.empty(x.shape, np.bool_)


@operator(outputs=("y", "mask"), is_random=True, empty=_nothing_dropped)
def dropout(x: np.ndarray, p: float, seed: int, offset: int) -> tuple[np.ndarray, np.ndarray]:
    """Keeps each element of `x`, of any shape, with probability ``1 - p``, where ``0 < p <= 1``.

    `mask` is bool, of that shape, and true where an element is kept. There `y` is ``x / (1 - p)``.
    Elsewhere `y` is 0, though a NaN or an infinity that is dropped may give NaN instead.

    A device may draw `mask` in any way that depends only on the shape, `p`, `seed` and `offset`,
    as long as its elements are independent. `seed` and `offset` are from 0 to ``2**63 - 1``. A
    call owns the offsets from `offset` to ``offset + x.size - 1``, so a counter-based generator
    can take `seed` as its key, and ``offset + i`` as the counter of element ``i``.
    """
    draws = np.random.Generator(np.random.Philox(key=seed, counter=offset)).random(x.shape)
    mask = np.greater_equal(draws, p)
    return x * mask * (1 / (1 - p) if p < 1 else 0), mask
