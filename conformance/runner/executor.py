"""Runs cases and programs in another process, so that a crash is a failure like any other."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conformance import corpus
from conformance.corpus import programs
from conformance.harness.execution import run_kit
from conformance.harness.kit import Kit
from conformance.model.clause import Case
from conformance.model.outcome import NO_ROOM, Description, Outcome, Status
from conformance.numerics.checks import Difference, Mismatch, bounded
from conformance.runner import preflight, processes, rank
from conformance.runner.preflight import Choice
from conformance.runner.processes import STARTUP_TIMEOUTS, Child, Lost
from conformance.runner.replay_files import Task
from spec_ref import Backend, BackendUnavailable
from spec_ref.core import ranks

ELEMENTS_SHOWN, RUNS_SHOWN = 10, 8
TASKS_REMEMBERED = 500
NARROWING_SECONDS = 90


class Result(NamedTuple):
    task: Task
    outcome: Outcome
    details: Sequence[str] = ()
    """Where the wrong elements lie."""
    first_input: str = ""
    """Its digest."""
    ends_process: bool = False
    output: str = ""
    """What the backend printed."""

    @property
    def has_failed(self) -> bool:
        return self.outcome.status is Status.FAILED


def case_for(task: Task) -> Case:
    return corpus.cases_by_id()[task] if isinstance(task, str) else programs.case_for(task)


def digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def _runs(indices: np.ndarray) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    texts = [str(r[0]) if len(r) == 1 else f"{r[0]} to {r[-1]}" for r in runs[:RUNS_SHOWN]]
    return ", ".join(texts) + ", ..." * (len(runs) > RUNS_SHOWN)


def _difference_lines(difference: Difference) -> Iterator[str]:
    """Where the wrong elements lie often names the fault: a last column, a second tile."""
    got, expected, allowed, is_wrong = difference
    places = np.argwhere(is_wrong)
    yield f"\n{len(places)} of the {got.size} elements of shape {got.shape} are wrong"
    for axis, length in enumerate(got.shape):
        indices = np.unique(places[:, axis])
        yield f"  along axis {axis}: {'everywhere' if len(indices) == length else _runs(indices)}"
    yield f"\n  {'element':<24}{'got':>16}{'expected':>16}{'allowed':>11}"
    for place in map(tuple, places[:ELEMENTS_SHOWN].tolist()):
        figures = (float(array[place]) for array in (got, expected, allowed))
        yield "  {:<24}{:>16.8g}{:>16.8g}{:>11.2g}".format(str(place), *figures)


def execute(backend: Backend, task: Task, scratch: Path) -> Result:
    """In the process that holds the backend."""
    kit = Kit(backend, case_for(task), scratch)
    result = Result(task, rank.shared(run_kit(kit), None))
    if kit.inputs:
        result = result._replace(first_input=digest(kit.inputs[0]))
    if isinstance(kit.error, Mismatch) and kit.error.difference is not None:
        result = result._replace(details=list(_difference_lines(kit.error.difference)))
    if result.has_failed:
        try:
            preflight.check_copies(backend)
        except BackendUnavailable:
            result = result._replace(ends_process=True)
    return result


def _serve(pipe: Connection, choice: Choice, scratch: Path, seconds: float | None) -> None:
    backend = preflight.answer(pipe, choice, seconds and STARTUP_TIMEOUTS * seconds)
    with contextlib.suppress(EOFError):
        while backend is not None:
            task = pipe.recv()
            with processes.watchdog(seconds):
                result = execute(backend, task, scratch)
            pipe.send(result._replace(task=""))


class Executor:
    """Without `seconds` nothing is timed out, and the backend shares the terminal."""

    def __init__(self, choice: Choice, scratch: Path, seconds: float | None) -> None:
        self._choice, self._scratch, self._seconds = replace(choice, peer=None), scratch, seconds
        self._log = processes.log_of(scratch, "executor") if seconds else None
        self._child: Child | None = None
        self.history: deque[Task] = deque(maxlen=TASKS_REMEMBERED)
        """What the present process has run."""

    def start(self) -> Description:
        """A new process."""
        self.stop()
        self._child = Child(
            _serve,
            self._choice,
            self._scratch,
            self._seconds,
            scratch=self._scratch,
            log=self._log,
            is_rank=ranks.is_launched(),
        )
        seconds = self._seconds and STARTUP_TIMEOUTS * self._seconds
        return preflight.await_answer(self._child, self._choice, seconds)

    def run(self, task: Task) -> Result:
        if self._child is None:
            self.start()
        assert self._child is not None
        if self._log and self.history:
            self._log.write_bytes(b"")
        self.history.append(task)
        try:
            self._child.send(task)
            result = self._child.receive(self._seconds)._replace(task=task)
            result = result._replace(output=processes.read_log(self._log) if self._log else "")
        except Lost as lost:
            result = Result(task, Outcome(Status.FAILED, bounded(str(lost))), ends_process=True)
        if result.outcome.message.startswith(NO_ROOM):
            raise OSError(result.outcome.message)
        if result.ends_process:
            self.stop(at_once=True)
        return result

    def run_after(self, earlier: Sequence[Task], task: Task) -> Result:
        """In a new process. If an earlier task ends that, the result is that one's."""
        self.stop()
        for each in (*earlier, task):
            if (result := self.run(each)).ends_process:
                break
        return result

    def culprits(self, earlier: Sequence[Task], task: Task) -> Sequence[Task]:
        """As few of `earlier` as halving finds, after which `task` still fails."""
        end = time.monotonic() + NARROWING_SECONDS

        def is_enough(some: Sequence[Task]) -> bool:
            result = self.run_after(some, task)
            return result.has_failed and result.task is task

        while len(earlier) > 1 and time.monotonic() < end:
            half = len(earlier) // 2
            if not (fewer := next(filter(is_enough, (earlier[half:], earlier[:half])), None)):
                break
            earlier = fewer
        return earlier

    def stop(self, at_once: bool = False) -> None:
        child, self._child = self._child, None
        self.history.clear()
        if child is not None:
            child.stop(at_once)

    def __enter__(self) -> Executor:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stop(at_once=failure is not None)
