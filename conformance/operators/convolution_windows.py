"""The sliding windows that the spaces of convolutions, Unfold and Fold have in common."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.model.spaces import Extent, Point

REFUSAL = (AssertionError, RuntimeError, TypeError, ValueError)
AXES = ("depth", "height", "width")
# As far as real layers go.
FAR = {"kernel_size": 32, "stride": 32, "padding": 64, "dilation": 64}
_LENGTHS = {"depth": Extent(2, 2, 4096), "height": Extent(3, 2, 4096), "width": Extent(5, 4, 4096)}


def per_axis(value: Any, rank: int) -> list[int]:
    return np.broadcast_to(value, rank).tolist()


def choices(rank: int, strides: tuple[int, int] = (1, 2)) -> dict[str, Any]:
    """The first stride is the usual one."""
    axes = AXES[-rank:]
    return {
        "kernel_size": [3, 1, (1, 5, 2)[-rank:]],
        "stride": [*strides, (2, 1, 3)[-rank:]],
        "padding": [1, 0, (0, 1, 2)[-rank:]],
        "dilation": [1, 2, (3, 1, 2)[-rank:]][: 2 + (rank > 1)],
        "batch": Extent(2, 1, 4096),
        "channels": Extent(3, 2, 4096),
        **{axis: _LENGTHS[axis] for axis in axes},
        # Each is 0, and so leaves the option alone, unless it is the extent that is being swept.
        **{f"{axis}_{name}": Extent(0, 0, most) for name, most in FAR.items() for axis in axes},
    }


def options_at(point: Point, rank: int) -> dict[str, Any]:
    """The kernel's size, stride, padding and dilation, each as a list."""
    return {
        name: [
            point.get(f"{axis}_{name}") or value
            for axis, value in zip(AXES[-rank:], per_axis(point[name], rank), strict=True)
        ]
        for name in FAR
    }


def lengths_at(point: Point, rank: int, is_transposed: bool = False) -> list[int]:
    """Of the input. They grow where there would be no room for two windows."""
    found = []
    for axis, taps, stride, padding, dilation in zip(
        AXES[-rank:], *options_at(point, rank).values(), strict=True
    ):
        unpadded = dilation * (taps - 1) + 1 - 2 * padding
        least = 2 - unpadded // stride if is_transposed else unpadded + stride
        found.append(max(point[axis], least))
    return found


def sizes_in(options: Mapping[str, Any], rank: int) -> list[tuple[int, ...]]:
    """For each axis the taps, stride, padding and dilation, or more, of arguments from a file."""
    given = {"stride": 1, "padding": 0, "dilation": 1, **options}
    is_named = isinstance(given["padding"], str)
    taps, strides, zeros, gaps = (
        [abs(n) for n in per_axis(0 if is_named and name == "padding" else given[name], rank)]
        for name in FAR
    )
    return [
        (k, s, k * d if is_named else p, d)
        for k, s, p, d in zip(taps, strides, zeros, gaps, strict=True)
    ]
