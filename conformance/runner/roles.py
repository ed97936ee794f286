"""Gives each process of a run its part: supervisor, behaviour worker or timing process."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pytest

from conformance.runner import known_failures, phases, preflight
from conformance.runner.ledger import Ledger
from conformance.runner.supervisor import Supervisor
from conformance.runner.worker import STARTUP_TIMEOUTS, Worker
from conformance.timing.bandwidth import usable_cores
from conformance.timing.measurement import Measurement, read_baseline
from spec_ref import BackendUnavailable

WORKER = pytest.StashKey[Worker]()
BASELINE = pytest.StashKey[dict[str, Measurement]]()
# Each worker holds a context on the device.
MOST_WORKERS = 4
MPI_VARIABLES = ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK")


def assume(config: pytest.Config) -> None:
    option, plugins = config.option, config.pluginmanager
    if not 0 < option.case_timeout < 1e6:
        raise pytest.UsageError(f"--case-timeout must be a time in seconds: {option.case_timeout}")
    choice = preflight.Choice(
        option.backend or "reference", option.device, option.preload, option.peer
    )
    if not 0 <= option.min_bandwidth_share <= 1:
        raise pytest.UsageError(
            f"--min-bandwidth-share must be from 0 to 1, got {option.min_bandwidth_share}"
        )
    try:
        saved = option.baseline and config.invocation_params.dir / option.baseline.expanduser()
        config.stash[BASELINE] = read_baseline(saved) if saved else {}
    except ValueError as error:
        raise pytest.UsageError(f"--baseline: {error}") from None
    if not plugins.has_plugin("benchmark"):
        plugins.register(_WithoutBenchmark())

    if handover := os.environ.pop(phases.HANDOVER, None):
        folder, pipe = json.loads(handover)
        scratch, name = Path(folder), phases.TIMING_WORKER
        # The supervisor decides when to stop, and writes the files that cover both phases.
        vars(option).update(numprocesses=0, dist="no", tx=[], maxfail=0, xmlpath=None)
        plugins.register(phases.TimingPhase(config, scratch, pipe))
    else:
        if workerinput := getattr(config, "workerinput", None):
            scratch, name = Path(workerinput["conformance_scratch"]), workerinput["workerid"]
        else:
            scratch, name = _supervise(config, choice), ""
        # Nothing is timed in this phase, and pytest-benchmark would warn of the workers.
        vars(option).update(benchmark_disable=True, benchmark_enable=False, benchmark_only=False)
        plugins.register(phases.BehaviourPhase(scratch))

    config.stash[WORKER] = Worker(choice, scratch, name, option.case_timeout)
    plugins.register(config.stash[WORKER])


def _supervise(config: pytest.Config, choice: preflight.Choice) -> Path:
    option, here = config.option, config.invocation_params.dir
    scratch = Path(tempfile.mkdtemp(prefix="oneflow-conformance-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    report_dir = option.report_dir and _writable_folder(here / option.report_dir.expanduser())
    try:
        listed = [known_failures.read(here / path.expanduser()) for path in option.known_failures]
        backend = preflight.run(choice, scratch, STARTUP_TIMEOUTS * option.case_timeout)
        known_failures.check_declared(backend.name, backend.known_failures | backend.unsupported)
    except (BackendUnavailable, known_failures.KnownFailuresError) as error:
        raise pytest.UsageError(str(error)) from None

    known = {p: why for reasons in (backend.known_failures, *listed) for p, why in reasons.items()}
    ledger = Ledger(backend, known)
    config.pluginmanager.register(Supervisor(ledger, scratch, report_dir))
    config.pluginmanager.register(phases.TimingLauncher(config, scratch, ledger))
    if config.pluginmanager.has_plugin("xdist"):
        _arrange_workers(option, backend.isolate)
        config.pluginmanager.register(_ScratchSender(scratch))
    return scratch


def _writable_folder(folder: Path) -> Path:
    """Found out now, and not after the run whose results would be lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise pytest.UsageError(
            f"--report-dir: cannot write in {folder}: {error.strerror}"
        ) from None
    return folder


def _arrange_workers(option: Any, isolate: bool) -> None:
    if any(name in os.environ for name in MPI_VARIABLES):
        option.numprocesses = 0
    elif isolate and option.numprocesses is None and not option.usepdb:
        option.numprocesses = min(usable_cores(), MOST_WORKERS)
    if option.maxworkerrestart is None:
        option.maxworkerrestart = "10000"


class _WithoutBenchmark:
    @pytest.fixture
    def benchmark(self) -> None:
        """So that without pytest-benchmark the timed cases are not measured, instead of errors."""


class _ScratchSender:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["conformance_scratch"] = str(self._scratch)
