"""The side of a run that gathers results. It never loads the backend, so it outlives a crash."""

from __future__ import annotations

import re
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from conformance import corpus
from conformance.corpus import Case
from conformance.runner import report as json_report
from conformance.runner import summary
from conformance.runner.ledger import Ledger
from conformance.runner.outcome import Outcome, Status, failure_message
from conformance.runner.preflight import log_tail
from conformance.runner.worker import case_log
from spec_ref.core import ranks

FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)


def case_of(nodeid: str) -> Case | None:
    """By the case's own id, since the rest of a node id depends on how pytest was started."""
    match = re.search(r"::test_\w+\[(.+)\]$", nodeid)
    return corpus.all_cases().get(match[1]) if match else None


def crash_message(nodeid: str, log: Path) -> str:
    words = log_tail(log)
    timeout = re.search(r"^Timeout \(([\d:.]+)\)!", words, re.MULTILINE)
    fate = f"hung, and was ended after {timeout[1]} (--case-timeout)" if timeout else "crashed"
    case = case_of(nodeid)
    if case is None:
        return f"the process {fate}\n{words}"
    return failure_message(case, got=f"the process {fate}", output=words)


class Supervisor:
    def __init__(self, ledger: Ledger, scratch: Path, report_dir: Path | None) -> None:
        self._ledger, self._scratch, self._report_dir = ledger, scratch, report_dir

    def pytest_report_header(self) -> str:
        return summary.headline(self._ledger.backend)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        report.when = "call"
        report.location = (*report.location[:2], crashitem.rpartition("::")[2])
        report.longrepr = crash_message(crashitem, case_log(self._scratch, report.node.gateway.id))

    # A wrapper, so that pytest's own count of failures sees a known one as expected.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        self._record(report)
        yield

    def _record(self, report: pytest.TestReport) -> None:
        case = case_of(report.nodeid)
        if case is None:
            return
        if sent := vars(report).get("conformance"):
            outcome = Outcome(**{**sent, "status": Status(sent["status"])})
        elif report.failed:
            outcome = Outcome(Status.FAILED, report.longreprtext)
        else:
            return
        if self._ledger.record(case, outcome).status is Status.KNOWN:
            report.outcome = "skipped"
            report.wasxfail = self._ledger.known_reason(case)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.OK and self._ledger.stale_known_failures():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if ranks.world().rank == 0:
            stopped = session.shouldfail or session.shouldstop
            self.write_report(complete=exitstatus in FINISHED and not stopped)

    def write_report(self, complete: bool) -> None:
        if self._report_dir is not None:
            json_report.write(self._ledger, self._report_dir, complete)

    def end_early(self, case: Case, outcome: Outcome) -> None:
        """For a process that must exit without pytest's own ending."""
        self._ledger.record(case, outcome)
        self.write_report(complete=False)
        shutil.rmtree(self._scratch, ignore_errors=True)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        # pytest lists each failure once more after this hook. The verdicts belong below that.
        list_failures = terminalreporter.short_test_summary

        def list_failures_then_verdicts() -> None:
            list_failures()
            writer = terminalreporter.config.get_terminal_writer()
            terminalreporter.write_sep("=", "conformance")
            terminalreporter.write(summary.render(self._ledger, writer.fullwidth, writer.hasmarkup))

        vars(terminalreporter)["short_test_summary"] = list_failures_then_verdicts
