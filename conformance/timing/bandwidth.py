"""The copy floor: how long the device takes to move a workload's bytes and do nothing else."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from conformance.kit import Kit
from conformance.timing.contestant import clocked, let_threads_rest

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
def copy_timer(kit: Kit, moved_bytes: int, on_host: bool) -> Iterator[Callable[[], float]]:
    """A function that times one copy, which reads half of the bytes and writes the other half."""

    def quickest(copy: Callable[[], object]) -> float:
        let_threads_rest()
        return min(clocked(copy, kit.synchronize) for _ in range(2))

    source = np.ones(max(moved_bytes // 8, 1), np.float32)
    if not on_host:
        tensors = kit.tensor(source), kit.tensor(source)
        yield lambda: quickest(lambda: tensors[1].copy_(tensors[0]))
        return

    # The host's floor is the suite's own, so that a backend with a slow copy gains nothing by it.
    target, count = source.copy(), min(usable_cores(), MOST_THREADS)
    first, *others = zip(np.array_split(target, count), np.array_split(source, count), strict=True)
    with ThreadPoolExecutor(count) as pool:

        def in_parallel() -> None:
            started = [pool.submit(np.copyto, *piece) for piece in others]
            np.copyto(*first)
            for future in started:
                future.result()

        yield lambda: quickest(in_parallel)
