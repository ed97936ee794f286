"""Run one saved failure again, in this process, and show the difference."""

from __future__ import annotations

import argparse
import faulthandler
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from conformance import corpus, replay_files
from conformance.checks import Difference, Mismatch
from conformance.cli import CommandError, run
from conformance.corpus import Case
from conformance.fuzz import programs
from conformance.kit import Kit
from conformance.replay_files import Replay
from conformance.runner import preflight, rank
from conformance.runner.outcome import Status, run_kit
from conformance.runner.preflight import Choice
from spec_ref import BackendUnavailable
from spec_ref.core import ranks

ELEMENTS_SHOWN, RUNS_SHOWN = 10, 8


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


def _runs(indices: np.ndarray) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    texts = [str(r[0]) if len(r) == 1 else f"{r[0]} to {r[-1]}" for r in runs[:RUNS_SHOWN]]
    return ", ".join(texts) + ", ..." * (len(runs) > RUNS_SHOWN)


def _difference_lines(difference: Difference) -> Iterator[str]:
    """Where the wrong elements lie often names the fault: a last column, a second tile."""
    got, expected, allowed, is_wrong = difference
    places = np.argwhere(is_wrong)
    yield f"\n{len(places)} of the {got.size} elements of shape {got.shape} are wrong"
    for axis, length in enumerate(got.shape):
        indices = np.unique(places[:, axis])
        yield f"  along axis {axis}: {'everywhere' if len(indices) == length else _runs(indices)}"
    yield f"\n  {'element':<24}{'got':>16}{'expected':>16}{'allowed':>11}"
    for place in map(tuple, places[:ELEMENTS_SHOWN].tolist()):
        figures = (float(array[place]) for array in (got, expected, allowed))
        yield "  {:<24}{:>16.8g}{:>16.8g}{:>11.2g}".format(str(place), *figures)


def _case_of(replay: Replay) -> Case:
    if replay.program is not None:
        return programs.case_for(replay.program)
    if replay.case not in corpus.all_cases():
        raise CommandError(f"this suite has no case {replay.case}. It failed so:\n{replay.message}")
    return corpus.all_cases()[replay.case]


def _run(case: Case, choice: Choice, saved: dict[str, np.ndarray]) -> Status:
    try:
        backend = choice.load()
    except BackendUnavailable:
        raise
    except Exception as error:
        raise CommandError(f"backend {choice.name!r} failed to start: {error!r}") from error
    preflight.check_copies(backend)
    with tempfile.TemporaryDirectory() as scratch:
        kit = Kit(backend, case, Path(scratch))
        outcome = rank.shared(run_kit(kit), None)
        lines = [outcome.message] if outcome.message else []
        if isinstance(kit.error, Mismatch) and kit.error.difference is not None:
            lines += _difference_lines(kit.error.difference)
        first, made = saved.get("input_0"), kit.inputs[:1]
        if first is not None and made and first.tobytes() != made[0].tobytes():
            lines.append("note: this release of the suite gives the case other inputs")
        if ranks.world().rank == 0:
            print(*lines, f"{outcome.status.value}: {case.id}", sep="\n", flush=True)
    return outcome.status


def main(options: argparse.Namespace) -> int:
    try:
        replay = replay_files.read(options.file)
        case = _case_of(replay)
    except ValueError as error:
        raise CommandError(str(error)) from None
    choice = Choice(options.backend, None, []) if options.backend else replay.backend
    choice = replace(choice, device=options.device or choice.device)
    if case.profile == "performance":
        selection = [f"--preload={module}" for module in choice.preload]
        selection += [f"--device={choice.device}"] if choice.device else []
        selection += [f"--min-bandwidth-share={replay.least_share}"]
        selection += [f"--baseline={replay.baseline}"] if replay.baseline else []
        return run.suite(f"--backend={choice.name}", f"--case={case.id}", "-q", *selection)
    if case.profile == "distributed" and ranks.world().size == 1:
        raise CommandError(f"it needs ranks: {replay_files.command(options.file, replay.ranks)}")

    if ranks.world().rank == 0:
        print(f"replaying {case.id} on {choice.name}", flush=True)
    # A crash or a hang ends this process, with the place where it happened.
    faulthandler.enable(sys.__stderr__ or 2)
    if options.case_timeout > 0:
        faulthandler.dump_traceback_later(options.case_timeout, exit=True, file=sys.__stderr__ or 2)
    try:
        return int(_run(case, choice, replay.inputs) not in (Status.PASSED, Status.INHERITED))
    finally:
        faulthandler.cancel_dump_traceback_later()
