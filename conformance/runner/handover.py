"""Runs this run's own pytest command again, in a process that is watched."""

from __future__ import annotations

import contextlib
import os
import sys
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from conformance.runner.processes import EXIT_SECONDS, Child, Lost
from conformance.timing.measurement import Measurement
from spec_ref.core import ranks


@dataclass(eq=False)
class Handover:
    """What that process is told. It is given to pytest as a plugin."""

    scratch: Path
    argv: list[str]
    folder: Path
    arguments: list[str]
    timed: list[str] = field(default_factory=list)
    """The node ids that it is to run, if it is the timing process."""
    baseline: dict[str, Measurement] = field(default_factory=dict)
    pipe: Connection = field(init=False, repr=False)

    @classmethod
    def of(cls, config: pytest.Config, scratch: Path) -> Handover:
        invocation = config.invocation_params
        return cls(scratch, sys.argv, invocation.dir, list(map(str, invocation.args)))


def received(config: pytest.Config) -> Handover | None:
    plugins = config.invocation_params.plugins or ()
    return next((plugin for plugin in plugins if isinstance(plugin, Handover)), None)


def run_pytest(pipe: Connection, handover: Handover) -> None:
    """Its last message is the exit status."""
    sys.argv[:], handover.pipe = handover.argv, pipe
    os.chdir(handover.folder)
    if handover.timed:  # The supervisor shows the results.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    status = pytest.main(handover.arguments, plugins=[handover])
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    pipe.send(int(status))


def watch_whole_run(config: pytest.Config, scratch: Path) -> int:
    """For a run without workers, whose backend could end it with any exit status."""
    if capture := config.pluginmanager.get_plugin("capturemanager"):
        capture.suspend_global_capture(in_=True)
    with Child(
        run_pytest,
        Handover.of(config, scratch),
        scratch=scratch,
        log=None,
        is_rank=True,
        # MPI makes a rank that has finished wait for the others.
        exit_seconds=max(EXIT_SECONDS, config.option.case_timeout * ranks.is_launched()),
    ) as child:
        try:
            return child.receive(None)
        except Lost as lost:
            print(f"\nERROR: the run is incomplete, since {lost}", file=sys.stderr)
            return pytest.ExitCode.TESTS_FAILED
        except KeyboardInterrupt:
            child.interrupt()
            with contextlib.suppress(Lost):
                child.receive(0)
            return pytest.ExitCode.INTERRUPTED
