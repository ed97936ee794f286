"""Run one saved failure again, and show the difference.

If it passes alone, it is run once more after the cases that came before it in its process.
"""

from __future__ import annotations

import argparse
import faulthandler
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest

import spec_ref
from conformance import corpus
from conformance.cli import CommandError, run, say
from conformance.corpus import programs
from conformance.harness.execution import run_case
from conformance.model.clause import Case
from conformance.model.outcome import Status
from conformance.numerics.checks import bounded
from conformance.report.verdicts import PASSES
from conformance.runner import executor, preflight, processes, replay_files
from conformance.runner.executor import Executor, Result
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay, Task
from conformance.runner.supervisor import case_of
from spec_ref.core import ranks

CULPRITS_SHOWN, OUTPUT_SHOWN = 10, 50_000
PASSES_ALONE = "note: the case passes alone"
DEPENDS = f"{PASSES_ALONE}, so the fault lies in state that an earlier case left"


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="as a failure's message names it")
    parser.add_argument("--backend", metavar="NAME", help="instead of the one that failed")
    parser.add_argument("--device", help="instead of the one that it failed on")
    parser.add_argument(
        "--case-timeout",
        metavar="SECONDS",
        type=float,
        default=60.0,
        help="end a hang after this long; 0 for never, as under a debugger (default: 60)",
    )
    history = parser.add_mutually_exclusive_group()
    history.add_argument("--alone", action="store_true", help="never run the earlier cases")
    history.add_argument(
        "--with-earlier", action="store_true", help="run the earlier cases first, straight away"
    )


def _tell(*lines: str) -> None:
    # Asking for the rank itself would start MPI, which is for the backend's process to do.
    if not ranks.is_launched() or ranks.local_rank() == 0:
        say(*lines)


def _show(result: Result, replay: Replay) -> int:
    if result.output:
        say(bounded(result.output.rstrip("\n"), OUTPUT_SHOWN))
    lines = [*filter(None, [result.outcome.message]), *result.details]
    first = replay.inputs.get("input_0")
    if result.task is not replay.task:
        lines.append("note: this earlier case ended the process, so the saved one did not run")
    elif first is not None and result.first_input not in ("", executor.digest(first)):
        lines.append("note: this release of the suite gives the case other inputs")
    _tell(*lines, f"{result.outcome.status.value}: {executor.case_for(result.task).id}")
    return int(result.outcome.status not in PASSES)


def _name(task: Task) -> str:
    return task if isinstance(task, str) else programs.outline(task)


def _in_stages(runner: Executor, replay: Replay) -> int:
    result = runner.run(replay.task)
    if result.outcome.status not in PASSES or not replay.earlier:
        return _show(result, replay)
    _tell(f"{PASSES_ALONE}; now it runs after the {len(replay.earlier)} that came before it")
    result = runner.run_after(replay.earlier, replay.task)
    status = _show(result, replay)
    if result.has_failed and result.task is replay.task:
        _tell(f"{DEPENDS}. Looking for which:")
        culprits = runner.culprits(replay.earlier, replay.task)
        _tell(*(f"  it fails after {_name(task)}" for task in culprits[:CULPRITS_SHOWN]))
        if len(culprits) > CULPRITS_SHOWN:
            _tell(f"  and {len(culprits) - CULPRITS_SHOWN} more")
    return status


def _in_this_process(
    choice: Choice, tasks: Sequence[Task], scratch: Path, seconds: float | None
) -> Result:
    backend, _ = preflight.started(replace(choice, peer=None))
    faulthandler.enable(processes.STDERR)
    for task in tasks:
        with processes.watchdog(seconds):
            result = executor.execute(backend, task, scratch)
    return result


def _replay(replay: Replay, choice: Choice, options: argparse.Namespace, scratch: Path) -> int:
    seconds = options.case_timeout or None
    # MPI starts only once in a job, so ranks have one try.
    earlier = replay.earlier if options.with_earlier or ranks.is_launched() else []
    if processes.is_debugged():
        status = _show(_in_this_process(choice, [*earlier, replay.task], scratch, seconds), replay)
        if status == 0 and replay.earlier and not earlier:
            _tell(f"{PASSES_ALONE}; --with-earlier runs those that came before it")
        return status
    with Executor(choice, scratch, seconds) as runner:
        if earlier:
            return _show(runner.run_after(earlier, replay.task), replay)
        return _in_stages(runner, replay)


class _Timed:
    """A pytest plugin that notes one case's result. A skip, too, leaves pytest's status 0."""

    def __init__(self, case: Case) -> None:
        self._case, self.has_passed = case, False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and case_of(report.nodeid) is self._case:
            self.has_passed = report.passed


def _replay_timed(replay: Replay, choice: Choice, options: argparse.Namespace) -> int:
    settings = [f"--backend={choice.name}", "-q", f"--min-bandwidth-share={replay.least_share}"]
    settings += [f"--preload={module}" for module in choice.preload]
    settings += [f"--precision={text}" for text in choice.precisions]
    settings += [f"--device={choice.device}"] if choice.device else []
    settings += [f"--baseline={replay.baseline}"] if replay.baseline else []
    settings += [f"--case-timeout={options.case_timeout or 999_999}"]

    def status_after(earlier: Sequence[Task]) -> int:
        timed, ids = _Timed(executor.case_for(replay.task)), (*earlier, replay.task)
        status = run.suite(*settings, *(f"--case={id}" for id in ids), plugins=[timed])
        return status if status > pytest.ExitCode.TESTS_FAILED else int(not timed.has_passed)

    status = status_after(replay.earlier if options.with_earlier else [])
    if status == 0 and replay.earlier and not options.with_earlier:
        say(f"{PASSES_ALONE}; now it runs after the {len(replay.earlier)} that came before it")
        if (status := status_after(replay.earlier)) == 1:
            say(DEPENDS)
    return status


def _read(path: Path, scratch: Path) -> tuple[Replay, Case]:
    replay, cases = replay_files.read(path), corpus.cases_by_id()
    if replay.program is None and replay.case not in cases:
        raise ValueError(f"this suite has no case {replay.case}. It failed so:\n{replay.message}")
    for task in (*replay.earlier, replay.task):
        # Otherwise the backend would be blamed for it.
        if not isinstance(task, str):
            outcome = run_case(spec_ref.load_backend("reference"), programs.checked(task), scratch)
            if outcome.status is Status.FAILED:
                raise ValueError(f"{path} is damaged; the reference fails it:\n{outcome.message}")
    earlier = [task for task in replay.earlier if not isinstance(task, str) or task in cases]
    return replace(replay, earlier=earlier), executor.case_for(replay.task)


def main(options: argparse.Namespace) -> int:
    if not 0 <= options.case_timeout < 1e6:
        raise CommandError(f"--case-timeout must be a time in seconds: {options.case_timeout}")
    with processes.scratch_folder() as scratch:
        try:
            replay, case = _read(options.file, scratch)
        except ValueError as error:
            raise CommandError(str(error)) from None
        replay = replace(replay, earlier=[]) if options.alone else replay
        choice = Choice(options.backend, None, []) if options.backend else replay.backend
        choice = replace(choice, device=options.device or choice.device)
        if case.is_timed:
            return _replay_timed(replay, choice, options)
        if case.clause.kind == "distributed" and not ranks.is_launched():
            command = replay_files.command(options.file, replay.ranks)
            raise CommandError(f"it needs ranks: {command}")
        _tell(f"replaying {case.id} on {choice.name}")
        return _replay(replay, choice, options, scratch)
