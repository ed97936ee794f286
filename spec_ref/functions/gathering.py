"""What all indexing comes down to: three operations along the middle axis of local tensors.

Each index is ``(A or 1, M, B or 1)``, as the kernels take it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.functions.copies import cat
from spec_ref.functions.declaring import with_gradient
from spec_ref.kernels import indexing


def require_indices(name: str, index: Tensor) -> None:
    if require_tensor(index, name).dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(f"{name} must be int32 or int64, got {index.dtype}")


def around(shape: Sequence[int], start: int, stop: int) -> tuple[int, int, int]:
    """The three lengths of `shape`, with its axes from `start` up to `stop` as the middle one."""
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])


def indices_on_host(index: Tensor) -> np.ndarray:
    """For a mask, which sets the result's shape, and for indices that must be checked or merged."""
    return np.asarray(index)


def on_device_of(x: Tensor, host: np.ndarray) -> Tensor:
    """It takes `host` over."""
    return Tensor._of(Values.from_host(host, x._values.device))


def check_range(index: np.ndarray, least: int, length: int) -> None:
    if (strays := index[(index < least) | (index >= length)]).size:
        raise IndexError(f"index {strays[0]} is out of range for a length of {length}")


def gathered(x: Tensor, index: Tensor) -> Tensor:
    length = _checked_length(x, index, x.shape[1])
    y = apply(indexing.gather, x, index)
    return with_gradient(
        "gather", y, [x], lambda dy, at: [scattered(dy, at, length)], [index], allocates=True
    )


def scattered(x: Tensor, index: Tensor, length: int) -> Tensor:
    """Zeros, with `x` added at the indices."""
    y = apply(indexing.scatter_sum, x, index, _checked_length(x, index, length))
    return with_gradient("scatter", y, [x], lambda dy, at: [gathered(dy, at)], [index])


def _checked_length(x: Tensor, index: Tensor, length: int) -> int:
    x._values.require_numeric("index")
    if length == 0 and index.numel():  # No kernel runs then, to find this out.
        raise IndexError("any index is out of range for a length of 0")
    return length


def replaced(x: Tensor, index: np.ndarray, source: Tensor) -> Tensor:
    """`x`, with `source` put at the indices. Of several values for one place, the last stays."""
    (outer, count, inner), length = index.shape, x.shape[1]
    check_range(index, 0, length)
    # Each element is copied from `x` or from `source`, so NaN and infinities spread nowhere.
    origins = np.tile(np.arange(length)[:, None], (outer, 1, inner))
    places = np.arange(outer)[:, None, None], index, np.arange(inner)
    np.maximum.at(origins, places, length + np.arange(count)[:, None])
    return gathered(cat([x, source], 1), on_device_of(x, origins))
