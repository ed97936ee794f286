"""Run drawn programs on a backend, against the reference. A failure is shrunk to a replay file."""

from __future__ import annotations

import argparse
import math
import secrets
import tempfile
from pathlib import Path

import hypothesis.configuration
from rich.console import Console

from conformance import replay_files
from conformance.cli import CommandError
from conformance.fuzz import programs, strategies
from conformance.fuzz.executor import Executor
from conformance.fuzz.search import Search
from conformance.runner import preflight
from conformance.runner.outcome import Status
from conformance.runner.worker import STARTUP_TIMEOUTS
from conformance.subjects import SUBJECTS


def describe(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", metavar="NAME", required=True)
    add("--device", help="instead of the backend's own")
    add("--preload", metavar="MODULE", action="append", default=[], help="import this first")
    add("--minutes", metavar="N", type=float, default=1.0, help="how long to look (default: 1)")
    add("--seed", type=int, help="to draw the programs of an earlier search again")
    classes = list(strategies.FAMILIES)
    add("--only", metavar="CLASS", action="append", choices=classes, help=", ".join(classes))
    add("--report-dir", metavar="DIR", type=Path, default=Path(), help="for the replay file")
    add("--case-timeout", metavar="SECONDS", type=float, default=60.0, help="for one program")


def _conclude(search: Search, executor: Executor, path: Path) -> int:
    for name, count in search.passed.items():
        print(f"{count:>7} passed  {name}")
    for name, reason in search.unsupported.items():
        print(f"    unsupported {name}: {reason}")
    if search.finding is None:
        path.unlink(missing_ok=True)
        if not search.passed:
            raise CommandError("no program ran: the time was too short, or nothing is supported")
        print(f"no fault found in {search.passed.total()} programs")
        return 0

    program, message = search.finding
    search.save(program, message)
    print(f"\nthis program fails:\n{programs.outline(program)}\n\n{message}")
    executor.stop()
    if executor.run(path).status is not Status.FAILED:
        print(
            "note: it passes in a new process, so the fault depends on earlier calls or on timing"
        )
    print(f"  replay:   {replay_files.command(path)}")
    return 1


def main(options: argparse.Namespace) -> int:
    if not (0 < options.minutes < math.inf and 0 < options.case_timeout < 1e6):
        raise CommandError("--minutes and --case-timeout must be positive")
    choice = preflight.Choice(options.backend, options.device, options.preload)
    seed = secrets.randbits(31) if options.seed is None else options.seed
    path = options.report_dir.resolve() / f"fuzz-{seed}.npz"
    if path.exists():
        raise CommandError(f"{path} holds an earlier finding; replay or remove it first")
    with tempfile.TemporaryDirectory() as folder, Console().status("starting") as status:
        hypothesis.configuration.set_hypothesis_home_dir(folder)
        backend = preflight.run(choice, Path(folder), STARTUP_TIMEOUTS * options.case_timeout)
        dtypes = {
            name: backend.dtypes.get(SUBJECTS[name].operator, ["float32"])
            for name in options.only or strategies.FAMILIES
        }
        print(f"seed {seed}; each program is in {path} before it runs", flush=True)
        executor = Executor(choice, Path(folder), options.case_timeout)
        search = Search(choice, executor, path, 60 * options.minutes)
        try:
            search.run(dtypes, seed, lambda: status.update(f"{search.passed.total()} have passed"))
            status.stop()
            return _conclude(search, executor, path)
        finally:
            executor.stop()
            if search.finding is not None:
                search.save(*search.finding)
