"""Gives each process of a run its part: supervisor, worker, timing process or MPI rank."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import pytest

from conformance import corpus
from conformance.replay_files import Replay
from conformance.runner import known_failures, phases, preflight
from conformance.runner.ledger import Ledger
from conformance.runner.rank import Rank
from conformance.runner.replays import Replays
from conformance.runner.supervisor import Supervisor, case_of
from conformance.runner.worker import STARTUP_TIMEOUTS, Worker
from conformance.timing.bandwidth import usable_cores
from conformance.timing.measurement import Measurement, read_baseline
from spec_ref import BackendUnavailable
from spec_ref.core import ranks

WORKER = pytest.StashKey[Worker]()
BASELINE = pytest.StashKey[dict[str, Measurement]]()
# Each worker holds a context on the device.
MOST_WORKERS = 4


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
    for id in set(option.case) - corpus.all_cases().keys() if option.case else ():
        raise pytest.UsageError(f"--case: no case has the id {id!r}; -k selects by part of one")
    if option.case:
        plugins.register(_ChosenCases(option.case))
    if not plugins.has_plugin("benchmark"):
        plugins.register(_WithoutBenchmark())

    if ranks.is_launched() and _world().size > 1:
        _join_ranks(config, choice)
        return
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
            scratch, name = _scratch(config), ""
            _supervise(config, choice, scratch)
        # Nothing is timed in this phase, and pytest-benchmark would warn of the workers.
        vars(option).update(benchmark_disable=True, benchmark_enable=False, benchmark_only=False)
        plugins.register(phases.BehaviourPhase(scratch))

    if not any(vars(option).get(f"benchmark_{use}") for use in ("save", "autosave", "compare")):
        # Otherwise pytest-benchmark leaves an empty folder where the user ran the command.
        option.benchmark_storage = str(scratch / "benchmarks")
    config.stash[WORKER] = Worker(choice, scratch, name, option.case_timeout)
    plugins.register(config.stash[WORKER])


def _world() -> ranks.World:
    try:
        return ranks.world()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from None


def _join_ranks(config: pytest.Config, choice: preflight.Choice) -> None:
    scratch = _scratch(config)
    supervisor = _world().together("starting", lambda: _supervise(config, choice, scratch))
    if _world().rank > 0:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 - pytest's terminal writes to it
        config.option.xmlpath = None
    worker = config.stash[WORKER] = Rank(choice, scratch, config.option.case_timeout, supervisor)
    try:
        _world().together("loading the backend", lambda: worker.backend)
    except BackendUnavailable as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(worker)


def _scratch(config: pytest.Config) -> Path:
    scratch = Path(tempfile.mkdtemp(prefix="oneflow-conformance-"))
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    return scratch


def _supervise(config: pytest.Config, choice: preflight.Choice, scratch: Path) -> Supervisor:
    option, here = config.option, config.invocation_params.dir
    report_dir = option.report_dir and _writable_folder(here / option.report_dir.expanduser())
    try:
        listed = [known_failures.read(here / path.expanduser()) for path in option.known_failures]
        backend = preflight.run(choice, scratch, STARTUP_TIMEOUTS * option.case_timeout)
        known_failures.check_declared(backend.name, backend.known_failures | backend.unsupported)
    except (BackendUnavailable, known_failures.KnownFailuresError) as error:
        raise pytest.UsageError(str(error)) from None

    known = {p: why for reasons in (backend.known_failures, *listed) for p, why in reasons.items()}
    ledger = Ledger(backend, known)
    run = Replay(
        "",
        choice,
        ranks=ranks.world().size,
        least_share=option.min_bandwidth_share,
        baseline=option.baseline and str(here / option.baseline.expanduser()),
    )
    supervisor = Supervisor(ledger, scratch, report_dir, Replays(run, scratch, report_dir))
    config.pluginmanager.register(supervisor)
    config.pluginmanager.register(phases.TimingLauncher(config, scratch, ledger))
    if config.pluginmanager.has_plugin("xdist"):
        _arrange_workers(option, backend.isolate)
        config.pluginmanager.register(_ScratchSender(scratch))
    return supervisor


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
    if ranks.is_launched():
        option.numprocesses = 0
    elif isolate and option.numprocesses is None and not option.usepdb:
        option.numprocesses = min(usable_cores(), MOST_WORKERS)
    if option.maxworkerrestart is None:
        option.maxworkerrestart = "10000"


class _ChosenCases:
    def __init__(self, ids: list[str]) -> None:
        self._ids = set(ids)

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        chosen = {item for item in items if (c := case_of(item.nodeid)) and c.id in self._ids}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


class _WithoutBenchmark:
    @pytest.fixture
    def benchmark(self) -> None:
        """So that without pytest-benchmark the timed cases are not measured, instead of errors."""


class _ScratchSender:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["conformance_scratch"] = str(self._scratch)
