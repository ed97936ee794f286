"""How far a network's training steps raise the resident memory of a new process. Linux only."""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import spec_ref_numba
from benchmarks.families.racing import Runner, own_side, torch_side
from benchmarks.families.tasks import TASKS

STEPS = 3


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 2**10


def _rise(title: str, is_own: bool) -> int:
    side, task = own_side("numba") if is_own else torch_side("cpu"), TASKS[title]
    # Code is loaded by a first step, and is not counted. The weights and the optimiser's state are.
    Runner(side, task)()
    gc.collect()
    spec_ref_numba.release_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again.
    before, runner = _resident("VmRSS"), Runner(side, task)
    for _ in range(STEPS):
        runner()
    return _resident("VmHWM") - before


def peaks(title: str) -> tuple[int, int]:
    """In bytes: ours, and PyTorch's."""

    def measured(is_own: bool) -> int:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_rise, title, is_own).result()

    return measured(True), measured(False)
