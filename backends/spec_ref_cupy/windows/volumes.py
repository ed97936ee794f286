"""The kernels take three spatial axes. Fewer get leading axes of length 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from spec_ref_cupy.launcher import ceil_div

T = TypeVar("T")
Shape = tuple[int, ...]

AXES = ("depth", "height", "width")
MAX_PLACES = 2**31 - 1
# A thread that makes a pack in each of so many slabs does its index arithmetic once for them all.
MOST_SLABS = 4


def in_3d(values: Sequence[T], leading: T) -> tuple[T, ...]:
    return (*[leading] * (len(AXES) - len(values)), *values)


def volume(lengths: Sequence[int]) -> Shape:
    """Of a plane, within which the kernels count by ``int``."""
    if math.prod(lengths) > MAX_PLACES:
        raise RuntimeError(
            f"on CUDA a plane of windows has at most {MAX_PLACES} places, got {tuple(lengths)}"
        )
    return in_3d(lengths, 1)


def slab_planes(planes: int, length: int, width: int) -> int:
    """The planes of a slab. The next then starts on a pack, so a thread meets the same places."""
    period = width // math.gcd(length, width)
    return min(ceil_div(planes, MOST_SLABS * period) * period, planes)
