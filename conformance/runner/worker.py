"""The side of a run that loads the backend and executes cases."""

from __future__ import annotations

import faulthandler
import gc
import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TextIO

import pytest

from conformance.harness.execution import run_case
from conformance.model.clause import Case
from conformance.model.outcome import Outcome, Status
from conformance.numerics.checks import bounded
from conformance.runner import crashes, preflight
from conformance.runner.processes import STARTUP_TIMEOUTS, STDERR, log_of, read_log, watchdog
from conformance.timing.bench import Bench
from spec_ref import Backend, BackendUnavailable

# A timed case has many rounds, each with the reference in it.
TIMED_TIMEOUTS = 3


class Worker:
    """`name` is empty when nobody supervises this process, and it must not be ended."""

    def __init__(self, choice: preflight.Choice, scratch: Path, name: str, seconds: float) -> None:
        self._choice, self._scratch, self._name, self._seconds = choice, scratch, name, seconds
        self._latest: Outcome | None = None

    @cached_property
    def backend(self) -> Backend:
        with self._supervised(STARTUP_TIMEOUTS * self._seconds):
            return self._choice.load()

    @cached_property
    def peer(self) -> Backend | None:
        with self._supervised(STARTUP_TIMEOUTS * self._seconds):
            return self._choice.load_peer()

    def execute(self, case: Case, make_bench: Callable[[], Bench | None] = lambda: None) -> None:
        if reason := crashes.reason_to_skip(self._scratch, case):
            outcome = self._latest = Outcome(Status.NOT_RUN, reason)
        else:
            outcome = self._latest = self._run(case, make_bench())
        if outcome.status is Status.FAILED:
            pytest.fail(outcome.message, pytrace=False)
        if outcome.status is Status.UNSUPPORTED:
            pytest.skip(f"unsupported: {outcome.message}")
        if outcome.status is Status.NOT_RUN:
            pytest.skip(outcome.message)

    def _run(self, case: Case, bench: Bench | None) -> Outcome:
        backend = self.backend
        with self._supervised(self._seconds * (1 if bench is None else TIMED_TIMEOUTS)):
            outcome = run_case(backend, case, self._scratch, bench)
            if outcome.status is Status.FAILED and self._name:
                self._exit_if_ruined(outcome)
        return outcome

    def _exit_if_ruined(self, outcome: Outcome) -> None:
        """Some errors, such as a bad address on a GPU, fail all later work in the process."""
        try:
            preflight.check_copies(self.backend)
        except BackendUnavailable:
            os.write(
                STDERR, f"the device stopped working after this:\n{outcome.message}\n".encode()
            )
            os._exit(1)

    @cached_property
    def _log(self) -> TextIO:
        return log_of(self._scratch, self._name).open("a")

    @contextmanager
    def _supervised(self, seconds: float) -> Iterator[None]:
        """End the process if it hangs, and keep its last words where the supervisor finds them."""
        if not self._name:
            yield
            return
        log, captured = self._log, os.dup(STDERR)
        os.dup2(log.fileno(), STDERR)
        faulthandler.enable(log)
        try:
            with watchdog(seconds, log.fileno()):
                yield
        finally:
            os.dup2(captured, STDERR)
            os.close(captured)
            with suppress(OSError):  # pytest keeps this in a file, and the disk may be full.
                sys.stderr.write(bounded(read_log(Path(log.name))))
            log.truncate(0)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """The tests last as long as the process, so searching them for garbage only costs time."""
        gc.disable()
        try:
            return (yield)
        finally:
            gc.freeze()
            gc.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and self._latest is not None:
            # Plain data, since it may cross to another process.
            status = self._latest.status.value
            vars(report)["conformance"] = {**asdict(self._latest), "status": status}
            self._latest = None
        return report
