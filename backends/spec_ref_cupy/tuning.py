"""The launch parameters that only a GPU can settle. The defaults follow from counts, not times."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar, cast

Planner = TypeVar("Planner", bound=Callable[..., Any])


@dataclass(frozen=True)
class Tuning:
    band_rows: int = 16
    """The output rows that a resampling thread walks down. More of them share their inputs."""
    fewest_band_rows: int = 1
    """Bands shrink to this while there are too few to fill the device."""
    tile_rows: int = 128
    """The most that a block of the resampling gradient makes."""
    tile_bytes: int = 48 * 1024
    """The shared memory that such a block may take for them."""
    chunk_threads: int = 128
    """Of a block on part of a 16-bit channels-last plane. Wider dtypes take more, up to 256."""
    crop_threads: int = 256
    observer_blocks: int = 4
    """For each multiprocessor."""


WHOLE_BANDS = Tuning(fewest_band_rows=Tuning.band_rows)
"""For checks: small tensors then take the paths that large ones do, on a GPU of any size."""

current = Tuning()
_planners: list[Any] = []


def planner(function: Planner) -> Planner:
    """Keeps a function's plans until the tuning changes."""
    _planners.append(lru_cache(maxsize=512)(function))
    return cast(Planner, _planners[-1])


def use(tuning: Tuning) -> None:
    global current
    current = tuning
    for cached in _planners:
        cached.cache_clear()
