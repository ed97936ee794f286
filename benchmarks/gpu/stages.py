"""Runs commands against one clock, each with a log, and goes on whatever becomes of them."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from spec_ref.drafts import drafted

ROOT = Path(__file__).parents[2]
# After SIGTERM, for a stage to write what it has.
GRACE_SECONDS = 6
# The exit status of a stage that finds no GPU, after which no other is worth running.
NO_DEVICE = 4
# The stages that run the timed cases of the profile of their name.
TIMED = ("performance", "channels-last")
# The stages that race a group of `benchmarks.families`.
RACED = ("layers", "networks")


class Stage(NamedTuple):
    name: str
    command: list[str]
    seconds: float
    skipped: str = ""


class Result(NamedTuple):
    name: str
    outcome: str
    seconds: float
    last_line: str
    status: int | None = None
    ended: str = ""

    @property
    def has_failed(self) -> bool:
        return self.outcome not in ("passed", "skipped")


def saved_results(folder: Path, names: Iterable[str]) -> list[Result]:
    """The latest of each stage, from whichever run."""
    paths = {name: folder / f"{name}.json" for name in names}
    return [
        Result(**json.loads(path.read_bytes())) if path.exists() else Result(name, "not run", 0, "")
        for name, path in paths.items()
    ]


class Schedule:
    def __init__(self, folder: Path, seconds: float, patience: float = 1) -> None:
        """Every limit is multiplied by `patience`."""
        folder.mkdir(parents=True, exist_ok=True)
        self.results: list[Result] = []
        self._folder, self._patience = folder, patience
        self._end = time.monotonic() + seconds * patience
        self._running: list[subprocess.Popen[bytes]] = []

    def left(self) -> float:
        return (self._end - time.monotonic()) / self._patience

    def forget(self, name: str) -> None:
        """Remove what an earlier run of a stage left, so that it cannot pass for this one's."""
        for stale in (f"{name}.json", f"{name}/report.json", f"{name}/figures.md"):
            (self._folder / stale).unlink(missing_ok=True)

    def run(self, *stages: Stage) -> None:
        """Side by side."""
        with ThreadPoolExecutor(max(len(stages), 1)) as threads:
            try:
                for result in threads.map(self._run, stages):
                    self._keep(result._replace(ended=time.strftime("%Y-%m-%d %H:%M")))
                    print(f"{result.name}: {result.outcome} in {result.seconds:.0f} s", flush=True)
            except KeyboardInterrupt:
                for process in self._running:
                    _signal_all(process, signal.SIGTERM)
                raise

    def _keep(self, result: Result) -> None:
        self.results.append(result)
        with drafted(self._folder / f"{result.name}.json") as file:
            file.write(json.dumps(result._asdict()).encode())

    def _run(self, stage: Stage) -> Result:
        if stage.skipped:
            return Result(stage.name, "skipped", 0, stage.skipped)
        seconds = min(stage.seconds, self.left()) * self._patience - GRACE_SECONDS
        log, began = self._folder / f"{stage.name}.log", time.monotonic()
        paths = [str(ROOT), str(ROOT / "backends"), *filter(None, [os.getenv("PYTHONPATH")])]
        with log.open("w") as output:
            try:
                process = subprocess.Popen(
                    stage.command,
                    cwd=ROOT,
                    env=os.environ
                    | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"},
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return Result(stage.name, "failed", 0, str(error))
        self._running.append(process)
        try:
            outcome = "failed" if process.wait(max(seconds, 0)) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "out of time"
            _signal_all(process, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        _signal_all(process, signal.SIGKILL)
        process.wait()
        self._running.remove(process)
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return Result(stage.name, outcome, time.monotonic() - began, last_line, process.returncode)


def _signal_all(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
