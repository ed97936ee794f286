import compileall

import pytest

from conformance import corpus
from tools.running import ROOT

# These wait out hangs, restart workers or time whole workloads, for minutes. They run only when
# they are named.
collect_ignore = ["runner/test_crashes.py", "runner/test_processes.py", "timing/test_timing.py"]


def pytest_sessionstart(session):
    """After an edit, the corpus's hash is found here, and not within some test's time limit."""
    if not hasattr(session.config, "workerinput"):
        corpus.fingerprint(corpus.profiles())
        # The tests start hundreds of processes, which may be told not to keep their bytecode.
        for package in ("spec_ref", "conformance", "backends"):
            compileall.compile_dir(ROOT / package, quiet=2)


def pytest_collection_modifyitems(config, items):
    if "slow" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def no_outer_worker(monkeypatch):
    """A run of the suite that a test starts must not take itself for this run's worker."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
