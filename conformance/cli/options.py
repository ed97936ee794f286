"""Options that several commands share."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from conformance import corpus
from conformance.cli import CommandError
from conformance.model.clause import Case
from conformance.model.outcome import Description, Status
from conformance.runner import known_failures, processes
from conformance.runner.executor import Executor
from conformance.runner.preflight import Choice

CASE_SECONDS = 60.0


def chosen_profiles(names: Sequence[str]) -> list[str]:
    try:
        return corpus.chosen_profiles(names)
    except ValueError as error:
        raise CommandError(f"--profile: {error}") from None


def describe_device(parser: argparse.ArgumentParser, purpose: str = "") -> None:
    """With a `purpose`, the backend is optional."""
    add = parser.add_argument
    add("--backend", metavar="NAME", required=not purpose, help=purpose or None)
    add("--device", help="instead of the backend's own")
    add("--preload", metavar="MODULE", action="append", default=[], help="import this first")
    if not purpose:
        spelling = "[OPERATOR:]NAME"
        add("--precision", metavar=spelling, action="append", default=[], help="as for run")


def describe_backend(parser: argparse.ArgumentParser, purpose: str = "") -> None:
    describe_device(parser, purpose)
    parser.add_argument(
        "--known-failures",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="as for run",
    )


def chosen_backend(options: argparse.Namespace) -> Choice:
    """From the options of `describe_backend`."""
    precisions = getattr(options, "precision", [])
    return Choice(options.backend, options.device, options.preload, precisions=precisions)


def listed_failures(options: argparse.Namespace, backend: Description | None) -> dict[str, str]:
    """The backend's own known failures, and those of the files."""
    found = dict(backend.known_failures) if backend else {}
    try:
        if backend:
            known_failures.check_declared(backend.name, found | backend.unsupported)
        for path in options.known_failures:
            found |= known_failures.read(path.expanduser())
    except known_failures.KnownFailuresError as error:
        raise CommandError(str(error)) from None
    return found


class Scope:
    """What the options say is not expected of a simulator."""

    def __init__(self, options: argparse.Namespace, executor: Executor | None) -> None:
        self._executor, self.backend = executor, executor.start() if executor else None
        self._known = listed_failures(options, self.backend)
        self._refused: dict[str, bool] = {}

    def is_known(self, case: Case) -> bool:
        return any(map(case.matches, self._known))

    def is_unsupported(self, case: Case) -> bool:
        """A kernel may refuse any call, so the case is tried unless its kernel is absent."""
        if self.backend is None or self._executor is None:
            return False
        if any(cell.kernel in self.backend.absent_kernels for cell in case.footprint.cells):
            return True
        if case.id not in self._refused:
            self._refused[case.id] = (
                self._executor.run(case.id).outcome.status is Status.UNSUPPORTED
            )
        return self._refused[case.id]


@contextmanager
def scope(options: argparse.Namespace) -> Iterator[Scope]:
    if options.backend is None:
        if options.device or options.preload:
            raise CommandError("--device and --preload need --backend")
        yield Scope(options, None)
        return
    choice = chosen_backend(options)
    with processes.scratch_folder() as scratch, Executor(choice, scratch, CASE_SECONDS) as executor:
        yield Scope(options, executor)
