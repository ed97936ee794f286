"""Run drawn programs on a backend, against the reference. A failure is shrunk to a replay file."""

from __future__ import annotations

import argparse
import math
import secrets
from collections import Counter
from pathlib import Path

import hypothesis.configuration
from rich.console import Console

from conformance import corpus
from conformance.cli import CommandError, say
from conformance.cli.options import (
    chosen_backend,
    chosen_profiles,
    describe_backend,
    listed_failures,
)
from conformance.corpus import programs
from conformance.fuzz.search import Search
from conformance.fuzz.targets import Targets, target_of
from conformance.model.cells import BACKWARD
from conformance.runner import processes, replay_files
from conformance.runner.executor import Executor

# So that a finding's file stays well within what `replay` reads.
MOST_EARLIER = 30


def describe(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    describe_backend(parser)
    add("--minutes", metavar="N", type=float, default=1.0, help="how long to look (default: 1)")
    add("--seed", type=int, help="to draw the programs of an earlier search again")
    classes = list(programs.drawable())
    add("--only", metavar="CLASS", action="append", choices=classes, help=", ".join(classes))
    add("--profile", metavar="NAME", action="append", default=[], help="draw what it sweeps")
    add("--report-dir", metavar="DIR", type=Path, default=Path(), help="for the replay file")
    add("--case-timeout", metavar="SECONDS", type=float, default=60.0, help="for one program")


def _conclude(search: Search, executor: Executor) -> int:
    passed, with_gradients, left_out = Counter[str](), Counter[str](), [*search.targets.left_out()]
    for target, count in search.targets.passed.items():
        passed[target.class_name] += count
        with_gradients[target.class_name] += count * (target.direction == BACKWARD)
    for name, count in passed.items():
        more = f", {with_gradients[name]} with gradients" if with_gradients[name] else ""
        say(f"{count:>7} passed  {name}{more}")
    for line in left_out:
        say(f"    {line}")
    if search.finding is None:
        if not passed:
            raise CommandError("no program ran: the time was too short, or nothing is supported")
        limits = ", forward only" * (not with_gradients.total())
        limits += "; what is listed above as unsupported or known was not tested" * bool(left_out)
        say(f"no fault found in {passed.total()} programs{limits}")
        return 0

    program, message, earlier = search.finding
    say(f"\nthis program fails:\n{programs.outline(program)}\n\n{message}")
    if executor.run_after([], program).has_failed:
        return 1
    if executor.run_after(earlier, program).has_failed:
        culprits = executor.culprits(earlier, program)
        search.save(program, message, culprits[-MOST_EARLIER:])
        say(f"note: it passes alone, and fails after {len(culprits)} of the programs before it")
    else:
        say("note: it passes in a new process, so the fault depends on timing or on older calls")
    return 1


def _holds_finding(path: Path) -> bool:
    """A file without a message has the program that was running when a search was killed."""
    try:
        return path.exists() and bool(replay_files.read(path).message)
    except ValueError as error:
        raise CommandError(f"{error}; remove it first") from None


def main(options: argparse.Namespace) -> int:
    if not (0 < options.minutes < math.inf and 0 < options.case_timeout < 1e6):
        raise CommandError("--minutes and --case-timeout must be positive")
    cases = corpus.cases_in(chosen_profiles(options.profile or ["all"] * bool(options.only)))
    cases = [case for case in cases if case.class_name in (options.only or programs.drawable())]
    if not any(map(target_of, cases)):
        raise CommandError("--profile: no class of it can be drawn")
    choice = chosen_backend(options)
    seed = secrets.randbits(31) if options.seed is None else options.seed
    path = options.report_dir.resolve() / f"fuzz-{seed}.npz"
    if _holds_finding(path):
        raise CommandError(f"{path} holds an earlier finding; replay or remove it first")
    with (
        processes.scratch_folder() as scratch,
        Executor(choice, scratch, options.case_timeout) as executor,
        Console().status("starting") as status,
    ):
        hypothesis.configuration.set_hypothesis_home_dir(scratch)
        backend = executor.start()
        targets = Targets(cases, backend, listed_failures(options, backend))
        say(f"seed {seed}; each program is in {path} before it runs")
        search = Search(choice, executor, targets, path, 60 * options.minutes)
        try:
            search.run(seed, lambda: status.update(f"{targets.passed.total()} have passed"))
            status.stop()
            return _conclude(search, executor)
        finally:
            if _holds_finding(path):
                say(f"  replay:   {replay_files.command(path)}")
            else:
                path.unlink(missing_ok=True)
