"""The copy floor: how long the device takes to move a workload's bytes and do nothing else."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice

import numpy as np

from conformance.harness.kit import Kit
from conformance.timing.contestant import clocked, let_threads_rest
from conformance.timing.workload import PAST_CACHE_BYTES

# Starting more from Python would take longer than the copy.
MOST_THREADS = 8
# Reading alone, or writing past the cache, can beat a copy by about half of this.
UNREACHABLE_SHARE = 4.0


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def unreachable_share(on_host: bool) -> float:
    """A share of the copy's bandwidth that no kernel can have."""
    return UNREACHABLE_SHARE * (max(usable_cores() / MOST_THREADS, 1) if on_host else 1)


@contextmanager
def copy_timer(kit: Kit, moved_bytes: int, on_host: bool) -> Iterator[Callable[[int], float]]:
    """A function that gives the time of one among so many copies in a row.

    Each reads half of the bytes and writes the other half.
    """
    source = np.ones(max(moved_bytes // 8, 1), np.float32)
    with _copies_on_host(source) if on_host else _copies_on_device(kit, source) as copies:
        turns = cycle(copies)

        def in_a_row(count: int) -> None:
            for copy in islice(turns, count):
                copy()

        def seconds_each(count: int) -> float:
            let_threads_rest()
            in_a_row(1)
            kit.synchronize()
            return clocked(lambda: in_a_row(count), kit.synchronize) / count

        yield seconds_each


@contextmanager
def _copies_on_device(kit: Kit, values: np.ndarray) -> Iterator[list[Callable[[], object]]]:
    """Between enough tensors that the cache has lost each before its next turn."""
    source, pairs = kit.tensor(values), math.ceil(PAST_CACHE_BYTES / (2 * values.nbytes))
    sources = [source, *(source.clone() for _ in range(pairs - 1))]
    yield [partial(tensor.clone().copy_, tensor) for tensor in sources]


@contextmanager
def _copies_on_host(source: np.ndarray) -> Iterator[list[Callable[[], object]]]:
    """The suite's own, so that a backend with a slow copy gains nothing by it."""
    target, count = source.copy(), min(usable_cores(), MOST_THREADS)
    first, *others = zip(np.array_split(target, count), np.array_split(source, count), strict=True)
    with ThreadPoolExecutor(count) as pool:

        def in_parallel() -> None:
            started = [pool.submit(np.copyto, *piece) for piece in others]
            np.copyto(*first)
            for future in started:
                future.result()

        yield [in_parallel]
