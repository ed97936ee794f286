"""Runs the cases that reach a mutant's line, in a process that may crash or hang."""

import gc
import heapq
import math
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from conformance import corpus
from conformance.timing.bandwidth import usable_cores
from tools.mutation import twin
from tools.mutation.mutants import Mutant
from tools.mutation.reach import Reach, limit_memory
from tools.running import failures

# A case hangs if it takes this much longer than it did without the mutant.
HANG_FACTOR, HANG_SECONDS = 5, 10
RECENT_KILLERS = 6


class Trials:
    """A mutant that has lived for `seconds` meets no more cases, and survives."""

    def __init__(self, reach: Reach, scratch: Path, seconds: float = math.inf) -> None:
        self._reach, self._scratch, self._seconds = reach, scratch, seconds
        self._cases = [corpus.all_cases()[case_id] for case_id in reach.ids]
        # When each case last killed a mutant. The forked processes share it.
        self._last_kill = multiprocessing.RawArray("d", len(self._cases))
        # Compiled here, the twin need not be compiled in every process.
        twin.backend({})
        gc.freeze()

    def survivors(self, mutants: Iterable[Mutant]) -> Iterator[Mutant]:
        waiting, running = list(mutants), {}
        while waiting or running:
            while waiting and len(running) < usable_cores():
                running[self._start(waiting[0])] = waiting[0]
                del waiting[0]
            process, status = os.wait()
            mutant = running.pop(process)
            if status == 0:
                yield mutant

    def _start(self, mutant: Mutant) -> int:
        """The id of a process that exits with 0 if the mutant survives."""
        indexes = self._in_order(self._reach.cases_for(mutant))
        if process := os.fork():
            return process
        status = 1
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            limit_memory()
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                status = int(self._is_killed(mutant, indexes, Path(folder)))
        finally:
            os._exit(status)

    def _is_killed(self, mutant: Mutant, indexes: list[int], folder: Path) -> bool:
        signal.alarm(HANG_SECONDS)
        backend = twin.backend({mutant.file: mutant.make()})
        deadline = time.monotonic() + self._seconds
        for index in indexes:
            signal.alarm(HANG_SECONDS + round(HANG_FACTOR * self._reach.seconds[index]))
            if any(failures(backend, [self._cases[index]], folder)):
                self._last_kill[index] = time.monotonic()
                return True
            if time.monotonic() > deadline:
                break
        return False

    def _in_order(self, indexes: list[int]) -> list[int]:
        """Neighbouring mutants often die of the same case."""
        killers = (index for index in indexes if self._last_kill[index])
        recent = heapq.nlargest(RECENT_KILLERS, killers, key=self._last_kill.__getitem__)
        return list(dict.fromkeys([*recent, *indexes]))
