"""What a device's array must offer."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np


class Flags(Protocol):
    @property
    def c_contiguous(self) -> bool: ...


class Array(Protocol):
    """A device's array. It describes itself and makes views as NumPy's does, and no more."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""

    @property
    def flags(self) -> Flags: ...

    def __getitem__(self, index: Any, /) -> Any:
        """A view, by ints, slices with positive steps, ``None`` and ``...``."""

    def transpose(self, axes: tuple[int, ...], /) -> Any:
        """A view with the axes in this order."""

    def reshape(self, shape: tuple[int, ...], /) -> Any:
        """A view of a contiguous array. One length may be -1."""
