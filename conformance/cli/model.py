"""Check your own network on a backend: list the kernels it needs, and judge and time each call.

FUNCTION takes no arguments, and returns a module and its inputs: a tensor, or a tuple or a dict of
them. The file may say `import oneflow as flow`. Each call is judged on the inputs that the backend
itself has made, so the first one that fails is at fault.
"""

from __future__ import annotations

import argparse
import re
import tempfile
import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.status import Status as Spinner

from conformance.audit import replaying
from conformance.audit.calls import Call
from conformance.audit.instances import BadModel, flattened
from conformance.cli import CommandError
from conformance.cli.options import describe_device
from conformance.files.array_files import EXPANDED_BYTES
from conformance.model.outcome import Outcome, Status
from conformance.numerics.checks import printable
from conformance.report import model_summary, summary, writing
from conformance.report.model_results import ModelResults
from conformance.runner import processes, replay_files
from conformance.runner.model_run import ModelRun, Request, Stage
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay

MOST_FILES, LONGEST_NAME = 10, 150
PROGRESS_SECONDS = 10


def describe(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="FILE:FUNCTION", help="such as resnet.py:build")
    describe_device(parser)
    add("--backward", action="store_true", help="judge and time the backward pass too")
    add("--peer", metavar="NAME[@DEVICE]", help="another backend to time beside it")
    add("--no-timing", action="store_true", help="only list and judge the calls")
    add("--report-dir", metavar="DIR", type=Path, help="for the report and the replay files")
    add(
        "--case-timeout",
        metavar="SECONDS",
        type=float,
        default=300.0,
        help="end a call that hangs after this long; 0 for never (default: 300)",
    )


def _request(options: argparse.Namespace) -> Request:
    file, _, function = options.model.rpartition(":")
    if not (file and function.isidentifier()):
        raise CommandError(f"name a file and a function, as in net.py:build; got {options.model!r}")
    if not (path := Path(file).expanduser()).is_file():
        raise CommandError(f"there is no file {file}")
    if not 0 <= options.case_timeout < 1e6:
        raise CommandError(f"--case-timeout must be a time in seconds: {options.case_timeout}")
    if options.peer and options.no_timing:
        raise CommandError("--peer is only timed, so it cannot go with --no-timing")
    choice = Choice(
        options.backend, options.device, options.preload, options.peer, options.precision
    )
    is_timed, seconds = not options.no_timing, options.case_timeout or None
    return Request(choice, path.resolve(), function, options.backward, is_timed, seconds)


class _Replays:
    def __init__(self, choice: Choice, report_dir: Path | None) -> None:
        self._choice, self._report_dir, self._count = replace(choice, peer=None), report_dir, 0

    @cached_property
    def _folder(self) -> Path:
        if self._report_dir is None:
            return Path(tempfile.mkdtemp(prefix="oneflow-replays-"))
        return self._report_dir.resolve() / "replays"

    def saved(self, id: str, call: Call, outcome: Outcome) -> Outcome:
        if call.program is None or self._count == MOST_FILES:
            return outcome
        program, path = dict(call.program), ""
        try:
            arrays = (item for item in flattened(program) if isinstance(item, np.ndarray))
            # Each array has a header, and the file a description.
            EXPANDED_BYTES.check(2**20 + sum(array.nbytes for array in arrays))
            name = re.sub(r"[^\w.+-]", "_", id)[-LONGEST_NAME:].lstrip(".")
            file, case = self._folder / f"{name}.npz", replaying.case_for(program).id
            replay_files.write(file, Replay(case, self._choice, outcome.message, program=program))
            path, note = str(file), replay_files.command(file)
            self._count += 1
        except (OSError, ValueError) as error:
            note = f"not saved: {error}"
        message = f"{outcome.message}\n  replay:   {printable(note)}"
        return replace(outcome, message=message, replay=path)


class _Progress:
    """On a terminal one line changes. In a log there is a line every few seconds."""

    def __init__(self, spinner: Spinner) -> None:
        self._spinner, self._shown = spinner, time.monotonic()
        self.stage, self._done = Stage("", 0), 0

    def show(self, event: Stage | Call) -> None:
        if isinstance(event, Stage):
            self.stage, self._done, text = event, 0, event.name
        else:
            self._done += 1
            # The total is the reference's, which leaves out the device's own plumbing.
            about = f" of about {self.stage.total}" * (self._done <= self.stage.total)
            text = printable(f"{self.stage.name}: {self._done}{about}, at {event.place}")
        console = self._spinner.console
        self._spinner.update(console.render_str(text, markup=False))
        if not console.is_terminal and time.monotonic() - self._shown > PROGRESS_SECONDS:
            self._shown = time.monotonic()
            console.print(text, soft_wrap=True)


def _write(results: ModelResults, folder: Path | None) -> None:
    if folder is not None:
        try:
            writing.write_report(results.report(), folder)
        except OSError as error:
            raise CommandError(writing.why_unwritten(error)) from None


def main(options: argparse.Namespace) -> int:
    request, folder = _request(options), options.report_dir and options.report_dir.expanduser()
    replays = _Replays(request.choice, folder)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
    with (
        processes.scratch_folder() as scratch,
        ModelRun(request, scratch) as run,
        Console(stderr=True, markup=False, highlight=False).status("starting") as spinner,
    ):
        results = ModelResults(printable(options.model), run.start(), options.backward)
        _write(results, folder)
        progress = _Progress(spinner)
        try:
            for event in run.events(results):
                progress.show(event if isinstance(event, Stage) else event[0])
                if not isinstance(event, Stage):
                    call, outcome = event
                    id = results.id_for(call, progress.stage.is_timed)
                    if outcome.status is Status.FAILED:
                        outcome = replays.saved(id, call, outcome)
                    results.add(id, call, outcome, progress.stage.is_timed)
        except BadModel as error:
            results.problem = str(error)
            raise CommandError(results.problem) from None
        finally:
            _write(results, folder)
    console = summary.plain_console(Console().width, Console().is_terminal)
    for part in model_summary.parts(results):
        console.print(part, soft_wrap=isinstance(part, str) or None)
    if folder is not None:
        console.print(printable(f"report: {folder / writing.PAGE}"), soft_wrap=True)
    return int(bool(results.faults) or not results.is_complete)
