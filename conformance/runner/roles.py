"""Gives each process of a run its part: supervisor, worker, timing process or MPI rank."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from conformance import corpus
from conformance.corpus.requirements import requirements
from conformance.model.outcome import Description
from conformance.numerics.checks import printable
from conformance.report import writing
from conformance.report.document import read_baseline
from conformance.report.ledger import Ledger
from conformance.runner import handover, known_failures, phases, preflight, processes
from conformance.runner.preflight import Choice
from conformance.runner.rank import Rank
from conformance.runner.replay_files import Replay
from conformance.runner.replays import Replays
from conformance.runner.supervisor import Supervisor, case_of
from conformance.runner.worker import Worker
from conformance.timing.bandwidth import usable_cores
from conformance.timing.measurement import Measurement
from spec_ref import BackendUnavailable
from spec_ref.core import ranks

WORKER = pytest.StashKey[Worker]()
BASELINE = pytest.StashKey[dict[str, Measurement]]()
# Each worker holds a context on the device.
MOST_WORKERS = 4


def assume(config: pytest.Config) -> int | None:
    """The run's exit status, if another process has done all of it."""
    option, plugins = config.option, config.pluginmanager
    choice = Choice(
        option.backend or "reference", option.device, option.preload, option.peer, option.precision
    )
    _check_plugins(plugins)
    _check_options(option)
    if option.case:
        plugins.register(_ChosenCases(option.case))

    given = handover.received(config)
    if given and given.timed:
        # The supervisor decides when to stop, and writes the files that cover both phases.
        vars(option).update(numprocesses=0, dist="no", tx=[], maxfail=0, xmlpath=None)
        config.stash[BASELINE] = given.baseline
        plugins.register(phases.TimingPhase(config, given))
        _work(config, choice, given.scratch, phases.TIMING_WORKER)
    elif workerinput := getattr(config, "workerinput", None):
        scratch = Path(workerinput["conformance_scratch"])
        _check_behaviour(config, choice, scratch, workerinput["workerid"])
    else:
        return _lead(config, choice, given.scratch if given else None)
    return None


def _check_plugins(plugins: pytest.PytestPluginManager) -> None:
    # pytest's `required_plugins` misses `-p no:xdist`, as that package has a second entry point.
    if missing := [name for name in ("xdist", "benchmark") if not plugins.has_plugin(name)]:
        packages = " and ".join(f"pytest-{name}" for name in missing)
        raise pytest.UsageError(
            f"the suite needs {packages}, which pytest has not loaded. Install what is missing, "
            "and run without `-p no:NAME` and PYTEST_DISABLE_PLUGIN_AUTOLOAD. "
            "-n0 turns off the workers, and --benchmark-disable the timing."
        )


def _check_options(option: Any) -> None:
    if not 0 < option.case_timeout < 1e6:
        raise pytest.UsageError(f"--case-timeout must be a time in seconds: {option.case_timeout}")
    if not 0 <= option.min_bandwidth_share <= 1:
        raise pytest.UsageError(
            f"--min-bandwidth-share must be from 0 to 1, got {option.min_bandwidth_share}"
        )
    for id in set(option.case) - corpus.cases_by_id().keys() if option.case else ():
        raise pytest.UsageError(f"--case: no case has the id {id!r}; -k selects by part of one")
    for name, check in (("profile", corpus.chosen_profiles), ("require", requirements)):
        try:
            check(getattr(option, name))
        except ValueError as error:
            raise pytest.UsageError(printable(f"--{name}: {error}")) from None


def _lead(config: pytest.Config, choice: Choice, scratch: Path | None) -> int | None:
    """`scratch` is given if the process that the user started is watching this one."""
    lasting = ExitStack()
    config.add_cleanup(lasting.close)
    needs_watching = scratch is None and _needs_watching(config, choice)
    # A rank that unwound would wait for the others.
    if needs_watching or not ranks.is_launched():
        lasting.enter_context(processes.interruptible())
    try:
        scratch = scratch or lasting.enter_context(processes.scratch_folder())
        if needs_watching:
            return handover.watch_whole_run(config, scratch)
        if ranks.is_launched() and _world().size > 1:
            _join_ranks(config, choice, scratch)
        else:
            _supervise(config, choice, scratch)
            _check_behaviour(config, choice, scratch, "")
    except (BackendUnavailable, known_failures.KnownFailuresError, OSError) as error:
        raise pytest.UsageError(printable(str(error))) from None
    return None


def _is_reference(choice: Choice) -> bool:
    return (choice.name, choice.device, choice.preload) == ("reference", None, [])


def _must_stay(config: pytest.Config) -> bool:
    """Whether something in this very process is to see the backend's work."""
    option = vars(config.option)
    return bool(option.get("usepdb") or option.get("trace") or processes.is_debugged())


def _shares_terminal(config: pytest.Config) -> bool:
    return vars(config.option).get("capture") in ("no", "tee-sys")


def _needs_watching(config: pytest.Config, choice: Choice) -> bool:
    """Whether the backend might be loaded in this process, though another would do as well."""
    lacks_workers = config.option.numprocesses == 0 or ranks.is_launched()
    # Neither a caller's plugin objects nor a running MPI can move to another process.
    is_embedded = config.invocation_params.plugins or "mpi4py.MPI" in sys.modules
    return (lacks_workers or _shares_terminal(config)) and not (
        _is_reference(choice) or is_embedded or _must_stay(config)
    )


def _world() -> ranks.World:
    try:
        return ranks.world()
    except RuntimeError as error:
        raise pytest.UsageError(str(error)) from None


def _join_ranks(config: pytest.Config, choice: Choice, scratch: Path) -> None:
    supervisor = _world().together("starting", lambda: _supervise(config, choice, scratch))
    if _world().rank > 0:
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115 - pytest's terminal writes to it
        config.option.xmlpath = None
    worker = config.stash[WORKER] = Rank(choice, scratch, config.option.case_timeout, supervisor)
    _world().together("loading the backend", lambda: worker.backend)
    config.pluginmanager.register(worker)


def _check_behaviour(config: pytest.Config, choice: Choice, scratch: Path, name: str) -> None:
    # Nothing is timed in this phase, and pytest-benchmark would warn of the workers.
    vars(config.option).update(benchmark_disable=True, benchmark_enable=False, benchmark_only=False)
    config.pluginmanager.register(phases.BehaviourPhase(scratch))
    _work(config, choice, scratch, name)


def _work(config: pytest.Config, choice: Choice, scratch: Path, name: str) -> None:
    option = config.option
    if not (option.benchmark_save or option.benchmark_autosave or option.benchmark_compare):
        # Otherwise pytest-benchmark leaves an empty folder where the user ran the command.
        option.benchmark_storage = str(scratch / "benchmarks")
    config.stash[WORKER] = Worker(choice, scratch, name, option.case_timeout)
    config.pluginmanager.register(config.stash[WORKER])


def _supervise(config: pytest.Config, choice: Choice, scratch: Path) -> Supervisor:
    option, here = config.option, config.invocation_params.dir
    baseline = option.baseline and here / option.baseline.expanduser()
    timing = handover.Handover.of(config, scratch)
    try:
        timing.baseline = read_baseline(baseline) if baseline else {}
    except ValueError as error:
        raise pytest.UsageError(printable(f"--baseline: {error}")) from None
    listed = [known_failures.read(here / path.expanduser()) for path in option.known_failures]
    report_dir = option.report_dir and _writable_folder(here / option.report_dir.expanduser())
    profiles = corpus.profiles_of_run(option)
    backend = _start(choice, profiles, scratch, option.case_timeout, report_dir)

    known = {p: why for reasons in (backend.known_failures, *listed) for p, why in reasons.items()}
    ledger = Ledger(backend, known, profiles, requirements(option.require))
    run = Replay(
        "",
        choice,
        ranks=ranks.world().size,
        least_share=option.min_bandwidth_share,
        baseline=baseline and str(baseline),
    )
    supervisor = Supervisor(ledger, scratch, report_dir, Replays(run, scratch, report_dir))
    for plugin in (supervisor, supervisor.workers):
        config.pluginmanager.register(plugin)
    if ranks.world().size == 1:
        config.pluginmanager.register(phases.TimingLauncher(config, timing, ledger))
    _arrange_workers(config, choice, backend.isolate)
    # Otherwise pytest-xdist leaves a folder behind for each worker.
    option.basetemp = option.basetemp or scratch / "pytest"
    return supervisor


def _start(
    choice: Choice, profiles: list[str], scratch: Path, seconds: float, report_dir: Path | None
) -> Description:
    """From here on, however the run ends, an earlier report cannot pass for its own."""

    def write_empty_report(problem: str) -> None:
        if report_dir is not None and ranks.world().rank == 0:
            try:
                writing.start(
                    Ledger(Description.before_start(choice.name, choice.device), {}, profiles),
                    report_dir,
                    problem,
                )
            except OSError as error:
                raise pytest.UsageError(writing.why_unwritten(error)) from None

    write_empty_report("")
    try:
        backend = preflight.run(choice, scratch, processes.STARTUP_TIMEOUTS * seconds)
        known_failures.check_declared(backend.name, backend.known_failures | backend.unsupported)
    except (BackendUnavailable, known_failures.KnownFailuresError) as error:
        write_empty_report(str(error))
        raise
    return backend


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


def _arrange_workers(config: pytest.Config, choice: Choice, isolate: bool) -> None:
    option = config.option
    if ranks.is_launched():
        option.numprocesses = 0
    elif option.numprocesses is None and not option.usepdb:
        # Workers take a second to start, which only a whole run of the reference repays.
        is_whole = not (
            option.keyword or option.case or _shares_terminal(config) or _must_stay(config)
        )
        if isolate or (_is_reference(choice) and is_whole):
            option.numprocesses = min(usable_cores(), MOST_WORKERS)
        elif not (_is_reference(choice) or _shares_terminal(config) or _must_stay(config)):
            # It has not said that it can share its device among processes.
            option.numprocesses = None if option.tx else 1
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
