"""One rank of a run under ``mpiexec``. All run the same cases, and agree on each result."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import pytest

from conformance.harness.execution import failure_message
from conformance.model.clause import Case
from conformance.model.outcome import Outcome, Status
from conformance.runner import preflight
from conformance.runner.processes import STDERR, watchdog
from conformance.runner.supervisor import Supervisor
from conformance.runner.worker import Worker
from conformance.timing.bench import Bench
from spec_ref.core import ranks

# Of --case-timeout: how long a failed rank waits for the others, who may be waiting for it.
PATIENCE_AFTER_FAILURE = 0.25
WORST_FIRST = (Status.FAILED, Status.UNSUPPORTED, Status.NOT_RUN, Status.PASSED, Status.INHERITED)


def shared(outcome: Outcome, seconds: float | None) -> Outcome:
    """The worst of the ranks' outcomes."""
    while True:
        try:
            return _worst(ranks.world().gather("the end of a case", outcome, seconds))
        except ranks.OutOfStep as error:
            # Any rank that was waiting inside the reference has had this error too, and will come.
            if not error.steps or ranks.EXITED in error.steps:
                raise


def _worst(outcomes: Sequence[Outcome]) -> Outcome:
    def gravity(rank: int) -> tuple[int, bool]:
        # A rank that was merely left waiting is not the cause.
        outcome = outcomes[rank]
        return WORST_FIRST.index(outcome.status), ranks.OutOfStep.__name__ in outcome.message

    rank = min(range(len(outcomes)), key=gravity)
    worst = outcomes[rank]
    is_told = worst.status is Status.FAILED and len(outcomes) > 1
    place = f"\n  rank:     {rank} of {len(outcomes)}" if is_told else ""
    allowance_used = max(outcome.allowance_used for outcome in outcomes)
    return replace(worst, message=worst.message + place, allowance_used=allowance_used)


class Rank(Worker):
    """It is not started again. If it exits, ``mpiexec`` ends the other ranks."""

    def __init__(
        self, choice: preflight.Choice, scratch: Path, seconds: float, supervisor: Supervisor
    ) -> None:
        super().__init__(choice, scratch, "", seconds)
        self._supervisor = supervisor
        self._terminal = os.dup(STDERR)  # pytest is about to capture it.

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None]:
        """The other cases are about a process alone: a reader, for one, would divide its parts."""
        yield
        config.hook.pytest_deselected(items=[i for i in items if not _is_distributed(i)])
        items[:] = filter(_is_distributed, items)

    @contextmanager
    def _supervised(self, seconds: float) -> Iterator[None]:
        with watchdog(seconds, self._terminal):
            yield

    def _run(self, case: Case, bench: Bench | None) -> Outcome:
        own = super()._run(case, bench)
        has_failed = own.status is Status.FAILED
        try:
            return shared(own, self._seconds * (PATIENCE_AFTER_FAILURE if has_failed else 1))
        except ranks.OutOfStep as error:
            message = own.message if has_failed else failure_message(case, got=str(error))
            self._end_all(case, f"{message}\n  rank:     {ranks.world().rank}; {error}")

    def _end_all(self, case: Case, message: str) -> NoReturn:
        os.write(self._terminal, f"\n{message}\nThe run ends here, on every rank.\n".encode())
        self._supervisor.end_early(case, Outcome(Status.FAILED, message))
        os._exit(pytest.ExitCode.TESTS_FAILED)


def _is_distributed(item: pytest.Item) -> bool:
    return item.get_closest_marker("distributed") is not None
