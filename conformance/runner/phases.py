"""One command, two phases: behaviour first, then the ``perf`` tests alone in a fresh process.

That process sends its reports back, so the supervisor counts both phases as one run.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from conformance.runner.ledger import Ledger
from conformance.runner.preflight import child_environment
from conformance.runner.supervisor import case_of, crash_message
from conformance.runner.worker import case_log

HANDOVER = "ONEFLOW_CONFORMANCE_TIMING"
"""Set for the timing process: its scratch folder, and the pipe for its reports."""
TIMING_WORKER = "timing"


def _pending_file(scratch: Path) -> Path:
    return scratch / "timed-tests.json"


def _write_pending(scratch: Path, nodeids: list[str]) -> None:
    # Every worker writes the same list, so each replaces the file whole.
    draft = scratch / f"timed-tests.{os.getpid()}"
    draft.write_text(json.dumps(nodeids))
    draft.replace(_pending_file(scratch))


def _read_pending(scratch: Path) -> list[str]:
    path = _pending_file(scratch)
    return json.loads(path.read_text()) if path.exists() else []


class BehaviourPhase:
    """Sets aside the timed tests that the user's filters have left."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        yield
        _write_pending(self._scratch, [i.nodeid for i in items if i.get_closest_marker("perf")])
        items[:] = [item for item in items if not item.get_closest_marker("perf")]


class TimingPhase:
    """In the timing process: runs the tests set aside, and sends their reports."""

    def __init__(self, config: pytest.Config, scratch: Path, pipe: int) -> None:
        self._config, self._scratch = config, scratch
        os.set_inheritable(pipe, False)
        self._pipe = os.fdopen(pipe, "w", buffering=1)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        collected = {item.nodeid: item for item in items}
        yield
        items[:] = [collected[nodeid] for nodeid in _read_pending(self._scratch)]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        data = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        self._pipe.write(json.dumps(data) + "\n")


class TimingLauncher:
    """In the supervisor: starts the timing process, and again after each test that ends it."""

    def __init__(self, config: pytest.Config, scratch: Path, ledger: Ledger) -> None:
        self._config, self._scratch, self._ledger = config, scratch, ledger

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        pending = [
            nodeid
            for nodeid in _read_pending(self._scratch)
            if (case := case_of(nodeid)) is None or self._ledger.applies(case)
        ]
        session.testscollected += len(pending)
        while pending and not (session.shouldfail or session.shouldstop):
            _write_pending(self._scratch, pending)
            self._run_process(session, pending)
            if pending and not (session.shouldfail or session.shouldstop):
                self._report_crash(pending.pop(0))
        return result

    def _run_process(self, session: pytest.Session, pending: list[str]) -> None:
        invocation = self._config.invocation_params
        reading, writing = os.pipe()
        environment = child_environment() | {HANDOVER: json.dumps([str(self._scratch), writing])}
        # Left by a pytest run around this one, it would turn pytest-benchmark off.
        environment.pop("PYTEST_XDIST_WORKER", None)
        with case_log(self._scratch, TIMING_WORKER).open("a") as log:
            log.truncate(0)
            child = subprocess.Popen(
                [sys.executable, "-m", "pytest", *invocation.args],
                cwd=invocation.dir,
                env=environment,
                stdout=subprocess.DEVNULL,
                stderr=log,
                pass_fds=[writing],
            )
        os.close(writing)
        try:
            with os.fdopen(reading) as reports:
                for line in reports:
                    report = self._config.hook.pytest_report_from_serializable(
                        config=self._config, data=json.loads(line)
                    )
                    # JSON makes a list of a skip's place and reason, and pytest needs the tuple.
                    if isinstance(report.longrepr, list):
                        report.longrepr = tuple(report.longrepr)
                    self._relay(report)
                    if report.when == "teardown":
                        pending.remove(report.nodeid)
                        if session.shouldfail:
                            return
            child.wait()
        finally:
            child.kill()
            child.wait()

    def _relay(self, report: Any) -> None:
        hook, place = self._config.hook, {"nodeid": report.nodeid, "location": report.location}
        if report.when == "setup":
            hook.pytest_runtest_logstart(**place)
        hook.pytest_runtest_logreport(report=report)
        if report.when == "teardown":
            hook.pytest_runtest_logfinish(**place)

    def _report_crash(self, nodeid: str) -> None:
        path, _, name = nodeid.partition("::")
        message = crash_message(nodeid, case_log(self._scratch, TIMING_WORKER))
        place = (path, None, name)
        self._relay(pytest.TestReport(nodeid, place, {}, "failed", message, "call"))
        self._relay(pytest.TestReport(nodeid, place, {}, "passed", None, "teardown"))
