"""The side of a run that gathers results. It never loads the backend, so it outlives a crash."""

from __future__ import annotations

import re
import shutil
import signal
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from conformance import corpus, replay_files
from conformance.corpus import Case
from conformance.report import writing
from conformance.runner import summary
from conformance.runner.ledger import Ledger
from conformance.runner.outcome import Outcome, Status, failure_message
from conformance.runner.preflight import log_tail
from conformance.runner.replays import Replays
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


def _restore(handler: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)


class Supervisor:
    def __init__(
        self, ledger: Ledger, scratch: Path, report_dir: Path | None, replays: Replays
    ) -> None:
        self._ledger, self._scratch, self._report_dir = ledger, scratch, report_dir
        self._replays = replays

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # If this process is killed, an earlier run's report must not pass for this one's.
        if ranks.world().rank == 0:
            self.write_report(complete=False)
        if ranks.world().size == 1 and threading.current_thread() is threading.main_thread():
            # As CI stops a job. It then ends as after Ctrl-C, with the results so far.
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            session.config.add_cleanup(lambda: _restore(before))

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
        outcome = self._with_replay(case, outcome)
        if outcome.status is Status.FAILED:
            report.longrepr = outcome.message
        if self._ledger.record(case, outcome).status is Status.KNOWN:
            report.outcome = "skipped"
            report.wasxfail = self._ledger.known_reason(case)

    def _with_replay(self, case: Case, outcome: Outcome) -> Outcome:
        is_unexpected = outcome.status is Status.FAILED and not self._ledger.known_reason(case)
        if is_unexpected and ranks.world().rank == 0:
            return self._replays.saved(case, outcome)
        return outcome

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.OK and self._ledger.stale_known_failures():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if ranks.world().rank == 0:
            stopped = session.shouldfail or session.shouldstop
            self.write_report(complete=exitstatus in FINISHED and not stopped)

    def write_report(self, complete: bool) -> None:
        if self._report_dir is not None:
            writing.write(self._ledger, self._report_dir, complete)

    def end_early(self, case: Case, outcome: Outcome) -> None:
        """For a process that must exit without pytest's own ending."""
        self._ledger.record(case, self._with_replay(case, outcome))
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
            if saved := [Path(o.replay) for o in self._ledger.outcomes.values() if o.replay]:
                smallest = min(saved, key=lambda path: path.stat().st_size if path.exists() else 0)
                command = replay_files.command(smallest, ranks.world().size)
                terminalreporter.write_line(f"start with the smallest failure: {command}")
            if self._report_dir is not None:
                terminalreporter.write_line(f"report: {self._report_dir / writing.PAGE}")

        vars(terminalreporter)["short_test_summary"] = list_failures_then_verdicts
