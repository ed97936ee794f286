"""Compiling kernels, and running one on several threads.

Kernels are serial and release the GIL. Numba's own threading layers are not used: one kills a
forked child, and the other aborts when two Python threads call at once.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

THREADS: int = numba.config.NUMBA_NUM_THREADS
# Waking a thread takes about as long as moving this many bytes.
BYTES_PER_THREAD = 768 * 2**10
CHUNK_BYTES = 256 * 2**10

Kernel = Callable[..., Any]


def kernel(function: Kernel) -> Kernel:
    """Its cache is renewed when its own file changes, and not when one that it imports does."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no folder to write the cache in.
        return numba.njit(**options)(function)


def part(function: Kernel) -> Kernel:
    """A part of a kernel, which is inlined into it."""
    return numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(function)


def description() -> str:
    return f"Numba {numba.__version__}, {THREADS} threads of {llvmlite.binding.get_host_cpu_name()}"


@intrinsic
def _fetch_and_add(typing: Any, counters: Any, amount: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        first = context.make_array(counters)(context, builder, args[0]).data
        return builder.atomic_rmw("add", first, args[1], "monotonic")

    return types.int64(counters, types.int64), build


@part
def claim(work: np.ndarray) -> tuple[int, int]:
    """The next range of items for this thread. It is empty once all are taken."""
    begin = _fetch_and_add(work, work[2])
    return begin, min(begin + work[2], work[1])


def _new_helpers() -> None:
    global _helpers
    _helpers = ThreadPoolExecutor(max(THREADS - 1, 1), "spec_ref_numba")


_helpers: ThreadPoolExecutor
_new_helpers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_helpers)


def run(
    function: Kernel,
    items: int,
    moved_bytes: int,
    arrays: tuple[np.ndarray, ...],
    settings: tuple[Any, ...] = (),
) -> None:
    """Call ``function(work, *arrays, *settings)`` on each thread; it takes its items with `claim`.

    A helper that wakes late takes fewer items, and one that has not woken is not waited for.
    `arrays` are of one dtype. Numba has none of float16, so those go as their bits.
    """
    if arrays[0].dtype.char == "e":
        arrays = tuple(array.view(np.uint16) for array in arrays)
    arguments = arrays + settings
    if moved_bytes < 2 * BYTES_PER_THREAD:
        function(np.array((0, items, items), np.int64), *arguments)
        return
    work = np.array((0, items, max(items * CHUNK_BYTES // moved_bytes, 1)), np.int64)
    started = []
    try:
        for _ in range(min(THREADS, items, moved_bytes // BYTES_PER_THREAD) - 1):
            started.append(_helpers.submit(function, work, *arguments))
    except RuntimeError:
        pass  # Python is shutting down, or can start no thread, so this one does it all.
    function(work, *arguments)
    for helper in started:
        if not helper.cancel():
            helper.result()
