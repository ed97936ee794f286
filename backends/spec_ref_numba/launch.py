"""Running one kernel on several threads.

Kernels are serial and release the GIL. Numba's own threading layers are not used: one kills a
forked child, and the other aborts when two Python threads call at once. Waking a thread can take as
long as a kernel, so a thread spins briefly, without the GIL, before it sleeps.

Each thread starts on its own share of the items, and then helps with the others'. From one kernel
to the next it thus meets the same part of a tensor, which is still in its own cache.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from functools import lru_cache
from queue import SimpleQueue
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from spec_ref_numba import half
from spec_ref_numba.compiling import Kernel, kernel, part

THREADS: int = numba.config.NUMBA_NUM_THREADS
BYTES_PER_THREAD = 512 * 2**10
# In a share. Enough to even out the threads, and few enough that each reads long runs of memory.
FEWEST_CHUNKS, MOST_CHUNKS = 2, 16
# Well under a millisecond.
SPINS = 1000
NAP_SECONDS = 1e-4

# A job has a row of counters for each thread, its `work`, on lines of the cache of their own. They
# are: its share of the items; its number; how many shares there are, and how many it has seen
# emptied; and in the first row, the helpers that are done and where the bell is.
NEXT, END, CHUNK, THREAD, SHARES, EMPTIED, LEFT, BELL = range(8)
ROW = 16
_ALONE = np.array((0, 0, 2**40, 0, 1, 0, 0, 0), np.int64)

_yield = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.intc()
)


def description() -> str:
    return f"Numba {numba.__version__}, {THREADS} threads of {llvmlite.binding.get_host_cpu_name()}"


@intrinsic
def _fetch_and_add(typing: Any, address: Any, amount: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        counter = builder.inttoptr(args[0], ir.IntType(64).as_pointer())
        return builder.atomic_rmw("add", counter, args[1], "acq_rel")

    return types.int64(types.int64, types.int64), build


@part
def claim(work: np.ndarray) -> tuple[int, int]:
    """The next range of items for this thread. It is empty once all are taken."""
    if work[BELL]:
        # Rung from here, since the caller has now let go of the GIL that the helpers will need.
        _fetch_and_add(work[BELL], 1)
        work[BELL] = 0
    while work[EMPTIED] < work[SHARES]:
        owner = (work[THREAD] + work[EMPTIED]) % work[SHARES]
        share = np.int64(work.ctypes.data) + 8 * ROW * (owner - work[THREAD])
        begin, end = _fetch_and_add(share, work[CHUNK]), _fetch_and_add(share + 8 * END, 0)
        if begin < end:
            return begin, end if end < begin + work[CHUNK] else begin + work[CHUNK]
        work[EMPTIED] += 1
    return 0, 0


@part
def count_up(counters: np.ndarray, at: int) -> None:
    """What this thread has written is then visible to one that waits for the count."""
    _fetch_and_add(counters.ctypes.data + at * counters.itemsize, 1)


@part
def wait_for(counters: np.ndarray, at: int, least: int) -> None:
    """Only for the work of earlier items, which a running thread has therefore claimed."""
    while _fetch_and_add(counters.ctypes.data + at * counters.itemsize, 0) < least:
        _yield()


@kernel
def _spin_until(counters: np.ndarray, at: int, least: int, leaving: np.ndarray) -> bool:
    """Whether a counter soon reaches `least`. First count a helper as done in `leaving`, if any."""
    if len(leaving):
        count_up(leaving, LEFT)
    for _ in range(SPINS):
        if _fetch_and_add(counters.ctypes.data + 8 * at, 0) >= least:
            return True
        _yield()
    return False


_NO_WORK = np.empty(0, np.int64)


@lru_cache(1024)
def _counters(items: int, threads: int, chunk: int, portions: int, bell: int) -> np.ndarray:
    """With a `chunk` there is one share, so that the items are claimed in order."""
    shares, rows = 1 if chunk else threads, np.zeros((threads, ROW), np.int64)
    bounds = np.arange(shares + 1) * items // shares
    rows[:shares, NEXT], rows[:shares, END] = bounds[:-1], bounds[1:]
    chunks = min(max(portions // threads, FEWEST_CHUNKS), MOST_CHUNKS)
    rows[:, CHUNK] = chunk or max(-(-items // (threads * chunks)), 1)
    rows[:, THREAD], rows[:, SHARES], rows[0, BELL] = range(threads), shares, bell
    return rows


class _Job:
    def __init__(self, function: Kernel, counters: np.ndarray, arguments: tuple[Any, ...]) -> None:
        self._counters, self.work = counters, counters[0]
        self._call: tuple[Kernel, tuple[Any, ...]] | None = function, arguments
        self._joined, self._lock = 0, threading.Lock()

    def help(self) -> bool:
        """Whether this thread came in time to take part."""
        with self._lock:
            if (call := self._call) is None:
                return False
            self._joined += 1
            work = self._counters[self._joined]
        # A kernel can fail only before its first claim, and then the caller does it all.
        with contextlib.suppress(Exception):
            call[0](work, *call[1])
        return True

    def finish(self) -> None:
        with self._lock:
            self._call = None
        while self._joined and not _spin_until(self.work, LEFT, self._joined, _NO_WORK):
            time.sleep(NAP_SECONDS)


class _Helpers:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._bell = np.zeros(1, np.int64)
        self.bell_address = self._bell.ctypes.data
        self._threads: list[threading.Thread] = []

    def _start(self, count: int) -> None:
        # Python may be shutting down, or unable to start a thread.
        with contextlib.suppress(RuntimeError):
            while len(self._threads) < count:
                _spin_until(self._bell, 0, 0, _NO_WORK)  # Compiled here, where a failure is seen.
                thread = threading.Thread(target=self._serve, name="spec_ref_numba", daemon=True)
                thread.start()
                self._threads.append(thread)

    def invite(self, job: _Job, count: int) -> None:
        if len(self._threads) < count:
            self._start(count)
        for _ in self._threads[:count]:
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            leaving = job.work if job.help() else _NO_WORK
            next_ring = self._bell.item() + 1
            _spin_until(self._bell, 0, next_ring if self._jobs.empty() else 0, leaving)


_helpers = _Helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_helpers=_Helpers()))


def run(
    function: Kernel,
    items: int,
    moved_bytes: int,
    arrays: tuple[np.ndarray, ...],
    settings: tuple[Any, ...] = (),
    chunk: int = 0,
) -> None:
    """Call ``function(work, *arrays, *settings)`` on each thread; it takes its items with `claim`.

    A helper that wakes late takes fewer items, and one that has not woken is not waited for.
    If `chunk` is given, the items are claimed in order, so many at a time.
    `arrays` are of one dtype. Those of 16-bit floats go as their bits.
    """
    if arrays and arrays[0].itemsize == 2:
        bits = half.FORMATS[arrays[0].dtype].bits
        arrays = tuple(array.view(bits) for array in arrays)
    arguments = arrays + settings
    if moved_bytes < 2 * BYTES_PER_THREAD:
        work = _ALONE.copy()
        work[END] = items
        function(work, *arguments)
        return
    portions = moved_bytes // BYTES_PER_THREAD
    threads = max(min(THREADS, items, portions), 1)
    counters = _counters(items, threads, chunk, portions, _helpers.bell_address)
    job = _Job(function, counters.copy(), arguments)
    _helpers.invite(job, threads - 1)
    try:
        function(job.work, *arguments)
    finally:
        job.finish()
