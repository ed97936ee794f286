"""What a result of dropout must be like, whichever way its mask was drawn."""

from __future__ import annotations

import numpy as np

from conformance.numerics.checks import Mismatch
from conformance.numerics.draws import require_share
from conformance.numerics.tolerances import Expected, compare, storage, unit
from spec_ref.kernels.rounding import ieee, wide


@ieee
def scaled(x: np.ndarray, p: float, kept: np.ndarray | bool = True) -> Expected:
    """``x / (1 - p)`` where it is kept, and exactly 0 elsewhere."""
    values = np.where(kept, wide(x) / (1 - p), 0) if p < 1 else np.zeros(x.shape)
    # OneFlow holds p and the scale in float32 for every dtype, and 1 - p magnifies p's rounding.
    of_scale = (2 + p / (1 - p)) * unit(np.float32) if p < 1 else 0
    allowed = storage(x.dtype, np.abs(values)) + of_scale * np.abs(values)
    return Expected(values, np.where(kept, allowed, 0))


@ieee
def check_dropout(
    x: np.ndarray, p: float, y: np.ndarray, mask: np.ndarray | None = None, spatial_axes: int = 0
) -> np.ndarray:
    """Raise Mismatch unless each of `y` is 0 or ``x / (1 - p)``, and about a share `p` is 0.

    Args:
        mask: where the backend says that it kept an element.
        spatial_axes: along so many last axes, all elements must share one fate.

    Returns:
        Where elements were kept. Without `mask`, that says nothing where `x` is 0 or NaN.
    """
    for name, array, dtype in (("y", y, x.dtype), ("mask", mask, np.dtype(np.bool_))):
        if array is not None and (array.shape, array.dtype) != (x.shape, dtype):
            raise Mismatch(
                got=f"{name} of {array.dtype}{list(array.shape)}",
                expected=f"{dtype}{list(x.shape)}",
            )
    given, found, axes = wide(x), wide(y), tuple(range(x.ndim - spatial_axes, x.ndim))
    is_zeroed = (found == 0) | (np.isnan(found) & ~np.isfinite(given))
    if mask is None:
        # A subnormal may have been flushed.
        is_telling = (np.abs(given) > storage(x.dtype, 0)).any(axes, keepdims=True)
        kept = (~is_zeroed).any(axes, keepdims=True)
    else:
        is_telling, kept = np.ones(x.shape, np.bool_), mask
    due = scaled(x, p, kept)
    # A NaN or an infinity that is dropped gives 0 if it is selected away, and NaN if multiplied.
    compare(y, due._replace(values=np.where(is_zeroed & ~kept, found, due.values)))
    what = "channels" if spatial_axes else "elements"
    require_share(f"{what} dropped", (is_telling & ~kept).sum(), int(is_telling.sum()), p)
    return np.broadcast_to(kept, x.shape)
