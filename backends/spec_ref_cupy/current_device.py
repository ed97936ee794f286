"""Making an array's device the current one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import cupy

from spec_ref.core import ranks
from spec_ref_cupy.arrays import Array

T = TypeVar("T")

# Waiting on any other device would create a context there.
devices_in_use: set[int] = set()
_current_device = cupy.cuda.runtime.getDevice
_has_other_ranks = ranks.is_launched() or ranks.local_rank() > 0


def use(index: int) -> cupy.cuda.Device:
    """For a ``with`` block. Leaving one sets the earlier device again, and makes a context there.

    A thread that has no context is on device 0 only by default, and that may be another rank's.
    So such a thread stays on the first device that it uses.
    """
    devices_in_use.add(index)
    device = cupy.cuda.Device(index)
    if _has_other_ranks and not cupy.cuda.driver.ctxGetCurrent():
        device.use()
    return device


def run(function: Callable[..., T], array: Array, *rest: Any) -> T:
    """On the device of `array`. Switching costs a microsecond, even to the current one."""
    if array.data.device_id == _current_device():
        return function(array, *rest)
    with use(array.data.device_id):
        return function(array, *rest)


def as_kernel(function: Callable[..., Any]) -> Any:
    """The method that runs `function` on the device of its first array."""
    return lambda _, array, *rest: run(function, array, *rest)
