"""The copy floor: how long the device takes to move a workload's bytes and do nothing else."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from conformance.kit import Kit
from conformance.timing.contestant import clocked, let_threads_rest

CACHED_BYTES = 64 * 2**20
"""Below this, a workload may run from a cache, and so is rehearsed."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def copy_timer(kit: Kit, moved_bytes: int, on_host: bool) -> Iterator[Callable[[], float]]:
    """A function that times one copy, which reads half of the bytes and writes the other half."""

    def timed(copy: Callable[[], object]) -> float:
        let_threads_rest()
        if moved_bytes < CACHED_BYTES:
            clocked(copy, kit.synchronize)
        return clocked(copy, kit.synchronize)

    source = np.ones(max(moved_bytes // 8, 1), np.float32)
    if not on_host:
        tensors = kit.tensor(source), kit.tensor(source)
        yield lambda: timed(lambda: tensors[1].copy_(tensors[0]))
        return

    # The host's floor is the suite's own, so that a backend with a slow copy gains nothing by it.
    target, cores = source.copy(), usable_cores()
    first, *others = zip(np.array_split(target, cores), np.array_split(source, cores), strict=True)
    with ThreadPoolExecutor(cores) as pool:

        def in_parallel() -> None:
            started = [pool.submit(np.copyto, *piece) for piece in others]
            np.copyto(*first)
            for future in started:
                future.result()

        ways = (in_parallel, lambda: np.copyto(target, source))
        yield lambda: min(map(timed, ways))
