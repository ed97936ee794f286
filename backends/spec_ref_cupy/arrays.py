"""The type of this device's arrays."""

from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A ``cupy.ndarray``, for which CuPy has no annotations."""
