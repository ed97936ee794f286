"""One command, two phases: behaviour first, then the ``perf`` tests alone in a fresh process.

That process sends its reports back, so the supervisor counts both phases as one run.
"""

from __future__ import annotations

import contextlib
import itertools
import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from conformance.report.ledger import Ledger
from conformance.runner.handover import Handover, run_pytest
from conformance.runner.processes import STARTUP_TIMEOUTS, Child, Lost, log_of
from conformance.runner.supervisor import blame, case_of
from conformance.runner.worker import TIMED_TIMEOUTS
from spec_ref.drafts import drafted

TIMING_WORKER = "timing"
PENDING_FILE = "timed-tests.json"


class BehaviourPhase:
    """Sets aside the timed tests that the user's filters have left."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        # pytest makes a skipped test of a kind that has no case in this run.
        items[:] = [item for item in items if not item.nodeid.endswith("[NOTSET]")]
        yield
        timed = [item.nodeid for item in items if item.get_closest_marker("perf")]
        items[:] = [item for item in items if not item.get_closest_marker("perf")]
        # Every worker writes the same list. Without room for it, the supervisor ends the run.
        with contextlib.suppress(OSError), drafted(self._scratch / PENDING_FILE) as file:
            file.write(json.dumps(timed).encode())


class TimingPhase:
    """In the timing process: runs the tests set aside, and sends their reports."""

    def __init__(self, config: pytest.Config, handover: Handover) -> None:
        self._config, self._handover = config, handover

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        collected = {item.nodeid: item for item in items}
        yield
        items[:] = [collected[nodeid] for nodeid in self._handover.timed]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._handover.pipe.send(data)


class TimingLauncher:
    """In the supervisor: starts the timing process, and again after each test that ends it."""

    def __init__(self, config: pytest.Config, handover: Handover, ledger: Ledger) -> None:
        self._config, self._handover, self._ledger = config, handover, ledger
        # The backend and the peer start, and then one case runs.
        self._seconds = (2 * STARTUP_TIMEOUTS + TIMED_TIMEOUTS) * config.option.case_timeout

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        path = self._handover.scratch / PENDING_FILE
        if not path.exists():
            raise pytest.UsageError(f"cannot write in {path.parent}; is its disk full?")
        pending = self._handover.timed = [
            nodeid
            for nodeid in json.loads(path.read_bytes())
            if (case := case_of(nodeid)) is None or self._ledger.applies(case)
        ]
        session.testscollected += len(pending)
        for number in itertools.count():
            if not pending or session.shouldfail or session.shouldstop:
                break
            process = f"{TIMING_WORKER} {number}"
            try:
                self._run_process(session, pending, process)
            except Lost as lost:
                if pending:
                    self._report_crash(pending.pop(0), lost, process)
        return result

    def _run_process(self, session: pytest.Session, pending: list[str], process: str) -> None:
        scratch, hook = self._handover.scratch, self._config.hook
        log = log_of(scratch, TIMING_WORKER)
        with Child(run_pytest, self._handover, scratch=scratch, log=log) as child:
            while isinstance(message := child.receive(self._seconds), dict):
                report = hook.pytest_report_from_serializable(config=self._config, data=message)
                self._relay(report, process)
                if report.when == "teardown":
                    pending.remove(report.nodeid)
                    if session.shouldfail:
                        child.stop(at_once=True)
                        return
        if pending:
            raise Lost(message, log)

    def _relay(self, report: Any, process: str) -> None:
        hook, place = self._config.hook, {"nodeid": report.nodeid, "location": report.location}
        report.process = process
        if report.when == "setup":
            hook.pytest_runtest_logstart(**place)
        hook.pytest_runtest_logreport(report=report)
        if report.when == "teardown":
            hook.pytest_runtest_logfinish(**place)

    def _report_crash(self, nodeid: str, lost: Lost, process: str) -> None:
        path, _, name = nodeid.partition("::")
        place = (path, None, name)
        report = pytest.TestReport(nodeid, place, {}, "failed", None, "call")
        blame(report, lost)
        self._relay(report, process)
        self._relay(pytest.TestReport(nodeid, place, {}, "passed", None, "teardown"), process)
