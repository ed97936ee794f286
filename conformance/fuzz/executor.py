"""Runs programs in another process, so that a crash or a hang is a failure like any other."""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import os
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from conformance import replay_files
from conformance.fuzz import programs
from conformance.runner import preflight
from conformance.runner.outcome import Outcome, Status, run_case
from conformance.runner.preflight import Choice
from conformance.runner.worker import STARTUP_TIMEOUTS
from spec_ref import BackendUnavailable


def _serve(pipe: Connection, choice: Choice, scratch: Path, log: Path, seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    faulthandler.enable(output)
    faulthandler.dump_traceback_later(STARTUP_TIMEOUTS * seconds, exit=True, file=output)
    backend = choice.load()
    with contextlib.suppress(EOFError):
        while True:
            faulthandler.cancel_dump_traceback_later()
            program = replay_files.read(pipe.recv()).program or {}
            os.ftruncate(output, 0)
            faulthandler.dump_traceback_later(seconds, exit=True, file=output)
            outcome, is_ruined = run_case(backend, programs.case_for(program), scratch), False
            if outcome.status is Status.FAILED:
                try:
                    preflight.check_copies(backend)
                except BackendUnavailable:
                    is_ruined = True
            pipe.send((outcome, is_ruined))


class Executor:
    def __init__(self, choice: Choice, scratch: Path, seconds: float) -> None:
        self._log = scratch / "executor.log"
        self._arguments = choice, scratch, self._log, seconds
        self._process: Any = None

    def run(self, path: Path) -> Outcome:
        """Of the program in a replay file."""
        if self._process is None:
            self._pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("spawn")
            self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(path)
            outcome, is_ruined = self._pipe.recv()
        except (EOFError, ConnectionError):
            self.stop()
            words = preflight.log_tail(self._log)
            fate = "hung" if "Timeout (" in words else "crashed"
            return Outcome(Status.FAILED, f"the process {fate}:\n{words}")
        if is_ruined:
            self.stop()
        return outcome

    def stop(self) -> None:
        """The next program gets a new process."""
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()
            self._process = None
