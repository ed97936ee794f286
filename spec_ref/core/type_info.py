"""The limits of a dtype, with which a model builds a mask or guards a division."""

from __future__ import annotations

import numpy as np

from spec_ref.core import dtypes
from spec_ref.kernels import floats


class finfo:
    """Of a floating dtype. `tiny` is its least normal number, and `eps` the gap above 1."""

    def __init__(self, type: dtypes.DType = dtypes.float32) -> None:
        if not dtypes.checked(type).is_floating_point:
            raise TypeError(f"finfo needs a floating dtype, got {type}; integers have iinfo")
        limits = floats.finfo(type.numpy)
        self.dtype, self.bits, self.resolution = type, limits.bits, 10.0**-limits.precision
        self.min, self.max = float(limits.min), float(limits.max)
        self.eps, self.tiny = float(limits.eps), float(limits.tiny)


class iinfo:
    """Of an integer dtype."""

    def __init__(self, type: dtypes.DType) -> None:
        if dtypes.checked(type).numpy.kind not in "iu":
            raise TypeError(f"iinfo needs an integer dtype, got {type}; floats have finfo")
        limits = np.iinfo(type.numpy)
        self.dtype, self.bits, self.min, self.max = type, limits.bits, limits.min, limits.max
