"""The side of a run that gathers results. It never loads the backend, so it outlives a crash."""

from __future__ import annotations

import re
import shutil
import warnings
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from conformance import corpus
from conformance.harness.execution import failure_message
from conformance.model.clause import Case
from conformance.model.outcome import NO_ROOM, Outcome, Status
from conformance.numerics.checks import bounded, printable
from conformance.report import summary, support, triage, writing
from conformance.report.ledger import Ledger
from conformance.runner.crashes import Crashes
from conformance.runner.kept_workers import KeptWorkers
from conformance.runner.processes import Lost
from conformance.runner.replays import Replays
from spec_ref.core import ranks

SUCCESSES = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
FAILURES_SHOWN = 10


def case_of(nodeid: str) -> Case | None:
    """By the case's own id, since the rest of a node id depends on how pytest was started."""
    match = re.search(r"::test_\w+\[(.+)\]$", nodeid)
    return corpus.cases_by_id().get(match[1]) if match else None


def blame(report: Any, lost: Lost) -> None:
    """Make it the report of the test that ended its process."""
    report.fate, report.longrepr = lost.fate, str(lost)
    if case := case_of(report.nodeid):
        report.longrepr = failure_message(case, got=f"the process {lost.fate}", output=lost.words)


class Supervisor:
    def __init__(
        self, ledger: Ledger, scratch: Path, report_dir: Path | None, replays: Replays
    ) -> None:
        self._ledger, self._scratch, self._report_dir = ledger, scratch, report_dir
        self._replays, self._crashes = replays, Crashes(scratch)
        self.workers = KeptWorkers(scratch)
        self._reached: set[str] = set()
        self._histories: dict[str, list[str]] = defaultdict(list)
        """The ids of the cases that each process has run."""
        self._unwritten = ""

    def pytest_report_header(self) -> str:
        return summary.headline(self._ledger.backend)

    def pytest_handlecrashitem(self, crashitem: str, report: Any) -> None:
        report.when = "call"
        report.location = (*report.location[:2], crashitem.rpartition("::")[2])
        blame(report, self.workers.lost(report.node.gateway.id))

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        warning_message.message = bounded(str(warning_message.message))

    # A wrapper, so that pytest's own count of failures sees a known one as expected.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None]:
        report.sections = [(title, bounded(text)) for title, text in report.sections]
        self._reached.add(report.nodeid)
        try:
            self._record(report)
        except OSError as error:
            raise pytest.UsageError(printable(f"the run cannot go on: {error}")) from None
        yield

    def _record(self, report: pytest.TestReport) -> None:
        case, extras = case_of(report.nodeid), vars(report)
        if case is None:
            return
        if sent := extras.get("conformance"):
            outcome = Outcome(**{**sent, "status": Status(sent["status"])})
        elif report.failed:
            outcome = Outcome(Status.FAILED, bounded(report.longreprtext))
        else:
            return
        if outcome.message.startswith(NO_ROOM):
            raise OSError(outcome.message)

        process = extras["node"].gateway.id if "node" in extras else extras.get("process", "")
        outcome = self._with_replay(case, outcome, self._histories[process])
        if outcome.status is not Status.NOT_RUN:
            self._histories[process].append(case.id)
        if outcome.status is Status.FAILED:
            report.longrepr = outcome.message
        if self._ledger.record(case, outcome).status is Status.KNOWN:
            report.outcome = "skipped"
            report.wasxfail = bounded(self._ledger.known_reason(case))
        elif "fate" in extras:
            self._crashes.count(case, extras["fate"])

    def _with_replay(self, case: Case, outcome: Outcome, earlier: list[str]) -> Outcome:
        is_unexpected = outcome.status is Status.FAILED and not self._ledger.known_reason(case)
        if is_unexpected and ranks.world().rank == 0:
            return self._replays.saved(case, outcome, earlier)
        return outcome

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        is_complete = (
            exitstatus in (*SUCCESSES, pytest.ExitCode.TESTS_FAILED)
            and not (session.shouldfail or session.shouldstop)
            and len(self._reached) >= session.testscollected
        )
        has_stale_entries = exitstatus == pytest.ExitCode.OK and self._ledger.stale_known_failures()
        falls_short = not is_complete or any(support.shortfalls(self._ledger).values())
        if has_stale_entries or (exitstatus in SUCCESSES and falls_short):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if ranks.world().rank == 0:
            self._write_report(is_complete)
        if self._unwritten:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def _write_report(self, complete: bool) -> None:
        try:
            if self._report_dir is not None:
                writing.write(self._ledger, self._report_dir, complete)
        except OSError as error:
            self._unwritten = writing.why_unwritten(error)

    def end_early(self, case: Case, outcome: Outcome) -> None:
        """For a process that must exit without pytest's own ending."""
        self._ledger.record(case, self._with_replay(case, outcome, self._histories[""]))
        self._write_report(complete=False)
        shutil.rmtree(self._scratch, ignore_errors=True)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """Many failures give way to the smallest of each group, and the verdicts come last."""
        groups, stats = triage.groups(self._ledger), terminalreporter.stats
        failed = stats.get("failed", [])
        if len(failed) > FAILURES_SHOWN and terminalreporter.verbosity < 1:
            hidden = {id for group in groups for id in group.cases}
            hidden -= {group.cases[0] for group in groups[: summary.NAMES_SHOWN]}
            stats["failed"] = [
                r for r in failed if getattr(case_of(r.nodeid), "id", "") not in hidden
            ]
        unshown = len(failed) - len(stats.get("failed", []))
        try:
            yield
        finally:
            if unshown:
                stats["failed"] = failed

        writer = terminalreporter.config.get_terminal_writer()
        terminalreporter.write_sep("=", "conformance")
        terminalreporter.write(
            summary.render(self._ledger, groups, writer.fullwidth, writer.hasmarkup)
        )
        lines = [f"{unshown} more failures are in these groups; -v shows each"] * bool(unshown)
        if groups and (path := self._ledger.outcomes[groups[0].cases[0]].replay):
            lines.append(f"start with the smallest failure: {self._replays.command(Path(path))}")
        if self._unwritten:
            lines.append(f"ERROR: {self._unwritten}")
        elif self._report_dir is not None:
            lines.append(f"report: {self._report_dir / writing.PAGE}")
        for line in lines:
            terminalreporter.write_line(printable(line))
