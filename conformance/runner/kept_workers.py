"""pytest-xdist starts its workers itself. This plugin puts them under keepers too."""

from __future__ import annotations

import contextlib
import shlex
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any

import psutil
import pytest

from conformance.runner.processes import EXIT_SECONDS, Lost, keeper_command, log_of


class KeptWorkers:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._keepers: dict[str, psutil.Process] = {}

    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        for spec in filter(_is_local, specs):
            python = spec.python or shlex.quote(sys.executable)
            spec.python = f"{shlex.join(keeper_command(self._scratch))} {python}"

    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        if _is_local(gateway.spec):
            channel = gateway.remote_exec("import os; channel.send(os.getppid())")
            self._keepers[gateway.id] = psutil.Process(channel.receive())
            channel.waitclose()

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["conformance_scratch"] = str(self._scratch)

    def lost(self, worker: str) -> Lost:
        """What became of a worker that has gone."""
        status: int | None = 1
        if process := self._keepers.pop(worker, None):
            if psutil.wait_procs([process], EXIT_SECONDS)[1]:
                process.terminate()
            status = process.wait()
        return Lost(status, log_of(self._scratch, worker))

    @pytest.hookimpl(wrapper=True)
    def pytest_sessionfinish(self, exitstatus: int) -> Generator[None]:
        """pytest-xdist waits here for its workers, and would then kill only their keepers."""
        has_ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        timer = threading.Timer(EXIT_SECONDS if has_ended else 0, self._end_all)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def pytest_unconfigure(self) -> None:
        self._end_all()

    def _end_all(self) -> None:
        for process in self._keepers.values():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()


def _is_local(spec: Any) -> bool:
    return bool(spec.popen and not spec.via)
