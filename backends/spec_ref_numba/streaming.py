"""Whether a kernel writes a large output past the cache, which is measured once on each machine.

Streaming stores save reading each line first, yet on some CPUs they halve the speed of some
kernels. The first large call of each kind is therefore repeated both ways, and the quicker way is
kept in a file beside Numba's compiled code. The values written are the same either way.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding
import numpy as np

from spec_ref_numba import launch
from spec_ref_numba.compiling import Kernel

# A smaller output is better left in the cache.
STREAMED_BYTES = 16 * 2**20
# Only this much of an output is written again for a measurement.
TRIAL_BYTES = 64 * 2**20
MOST_TRIALS = 4
# Two times this close show that nothing else disturbed them.
AGREEMENT = 1.1
WORDS = {True: b"streamed\n", False: b"plain\n"}


class Kind(NamedTuple):
    """Calls that share a choice."""

    kernel: str
    dtype: str
    fills_lines: bool
    """Each row is whole lines of the cache."""
    is_huge: bool
    """The output is at least `TRIAL_BYTES`, so little of it could stay in a cache."""


_choices: dict[Kind, bool] = {}
_measuring = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_measuring=threading.Lock()))


def _file_for(function: Kernel, kind: Kind) -> Path | None:
    """Machines may share a folder, so the name depends on the CPU and the threads."""
    folder = function.stats.cache_path  # type: ignore[attr-defined]
    machine = launch.description(), llvmlite.binding.get_host_cpu_features().flatten()
    digest = hashlib.sha256(repr((machine, os.cpu_count(), kind)).encode()).hexdigest()
    return Path(folder, f"{kind.kernel}-{digest[:16]}.stores") if folder else None


def _read(file: Path | None) -> bool | None:
    with contextlib.suppress(OSError):
        word = file and file.read_bytes()
        if word in WORDS.values():
            return word == WORDS[True]
    return None


def _save(file: Path, streams: bool) -> None:
    """Nothing is locked: a reader that finds a part of a word measures for itself."""
    with contextlib.suppress(OSError):
        file.write_bytes(WORDS[streams])


def _best_time(trial: Callable[[bool], None], streams: bool) -> tuple[float, bool]:
    """The least time, and whether another agreed with it."""
    seconds: list[float] = []
    while len(seconds) < MOST_TRIALS:
        began = time.perf_counter()
        trial(streams)
        seconds = sorted([*seconds, time.perf_counter() - began])
        if len(seconds) > 1 and seconds[1] <= seconds[0] * AGREEMENT:
            return seconds[0], True
    return seconds[0], False


def _measure(trial: Callable[[bool], None]) -> tuple[bool, bool]:
    """Whether streaming is quicker, and whether the times were steady. It follows a plain call.

    Plain stores go first. After streamed ones they would find a clean cache, and seem too quick.
    """
    plain, plain_is_steady = _best_time(trial, False)
    streamed, streamed_is_steady = _best_time(trial, True)
    return streamed < plain, plain_is_steady and streamed_is_steady


def _run_large(
    function: Kernel, call: Callable[[int, bool], None], items: int, kind: Kind, trial_items: int
) -> None:
    if kind not in _choices and (saved := _read(_file_for(function, kind))) is not None:
        _choices[kind] = saved
    call(items, _choices.get(kind, False))

    # Two measurements at once would disturb each other, so the second is left to a later call.
    lock = _measuring
    if kind not in _choices and lock.acquire(blocking=False):
        try:
            _choices[kind], is_steady = _measure(partial(call, trial_items))
            if is_steady and (file := _file_for(function, kind)):
                _save(file, _choices[kind])
        finally:
            lock.release()


def run(
    function: Kernel,
    items: int,
    moved_bytes: int,
    arrays: tuple[np.ndarray, ...],
    settings: tuple[Any, ...],
    output: np.ndarray,
    row: int,
    in_turn: int = 0,
    counters: np.ndarray | None = None,
) -> None:
    """`launch.run` for a kernel whose last argument is `streams`, and which may be run again.

    `output` starts on a line of the cache if it is large, and is written in runs of `row` values.
    With `in_turn`, items are claimed singly, and each so many of them make a part of the output.
    `counters` are those on which its threads wait for each other. Each run starts them at 0.
    """
    chunk = 1 if in_turn else 0
    if output.nbytes < STREAMED_BYTES or row * output.itemsize % 16:
        launch.run(function, items, moved_bytes, arrays, (*settings, False), chunk)
        return

    def call(count: int, streams: bool) -> None:
        if counters is not None:
            counters[:] = 0
        launch.run(function, count, moved_bytes, arrays, (*settings, streams), chunk)

    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    fills_lines = row * output.itemsize % 64 == 0
    kind = Kind(name, output.dtype.name, fills_lines, output.nbytes >= TRIAL_BYTES)
    part = max(in_turn, 1)
    trial_items = min(-(-items * TRIAL_BYTES // (output.nbytes * part)) * part, items)
    _run_large(function, call, items, kind, trial_items)
