"""Running one kernel on several threads.

Kernels are serial and release the GIL. Numba's own threading layers are not used: one kills a
forked child, and the other aborts when two Python threads call at once. Waking a thread can take as
long as a kernel, so a thread spins briefly, without the GIL, before it sleeps.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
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
# Enough to even out the threads, and few enough that each reads long runs of memory.
CHUNKS_PER_THREAD = 16
# Well under a millisecond.
SPINS = 1000
NAP_SECONDS = 1e-4

# The counters of a job's `work`: its items, the helpers that are done, and where the bell is.
NEXT, ITEMS, CHUNK, LEFT, BELL = range(5)
_ALONE = np.array((0, 0, 2**40, 0, 0), np.int64)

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
    begin = _fetch_and_add(work.ctypes.data, work[CHUNK])
    if begin == 0 and work[BELL]:
        # Rung from here, since the caller has now let go of the GIL that the helpers will need.
        _fetch_and_add(work[BELL], 1)
    return begin, min(begin + work[CHUNK], work[ITEMS])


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
def _spin_until(address: int, least: int, leaving: int) -> bool:
    """Whether a counter soon reaches `least`. First add 1 to the one at `leaving`, if not 0."""
    if leaving:
        _fetch_and_add(leaving, 1)
    for _ in range(SPINS):
        if _fetch_and_add(address, 0) >= least:
            return True
        _yield()
    return False


class _Job:
    def __init__(self, function: Kernel, work: np.ndarray, arguments: tuple[Any, ...]) -> None:
        self.work, self.left = work, work.ctypes.data + LEFT * work.itemsize
        self._call: tuple[Kernel, tuple[Any, ...]] | None = function, arguments
        self._joined, self._lock = 0, threading.Lock()

    def help(self) -> bool:
        """Whether this thread came in time to take part."""
        with self._lock:
            if (call := self._call) is None:
                return False
            self._joined += 1
        # A kernel can fail only before its first claim, and then the caller does it all.
        with contextlib.suppress(Exception):
            call[0](self.work, *call[1])
        return True

    def finish(self) -> None:
        with self._lock:
            self._call = None
        while self._joined and not _spin_until(self.left, self._joined, 0):
            time.sleep(NAP_SECONDS)


class _Helpers:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._bell = np.zeros(1, np.int64)
        self.bell_address = self._bell.ctypes.data
        self._threads: list[threading.Thread] = []

    def invite(self, job: _Job, count: int) -> None:
        # Python may be shutting down, or unable to start a thread.
        with contextlib.suppress(RuntimeError):
            while len(self._threads) < count:
                _spin_until(self.bell_address, 0, 0)  # Compiled here, where a failure is seen.
                thread = threading.Thread(target=self._serve, name="spec_ref_numba", daemon=True)
                thread.start()
                self._threads.append(thread)
        for _ in range(min(count, len(self._threads))):
            self._jobs.put(job)

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            leaving = job.left if job.help() else 0
            next_ring = int(self._bell[0]) + 1
            _spin_until(self.bell_address, next_ring if self._jobs.empty() else 0, leaving)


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
    Items are claimed in order, `chunk` at a time if that is given.
    `arrays` are of one dtype. Those of 16-bit floats go as their bits.
    """
    if arrays and arrays[0].itemsize == 2:
        bits = half.FORMATS[arrays[0].dtype].bits
        arrays = tuple(array.view(bits) for array in arrays)
    arguments = arrays + settings
    if moved_bytes < 2 * BYTES_PER_THREAD:
        work = _ALONE.copy()
        work[ITEMS] = items
        function(work, *arguments)
        return
    chunk = chunk or max(items // (THREADS * CHUNKS_PER_THREAD), 1)
    job = _Job(function, np.array((0, items, chunk, 0, _helpers.bell_address), np.int64), arguments)
    _helpers.invite(job, min(THREADS, items, moved_bytes // BYTES_PER_THREAD) - 1)
    try:
        function(job.work, *arguments)
    finally:
        job.finish()
