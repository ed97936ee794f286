import pytest


@pytest.fixture(autouse=True)
def no_outer_worker(monkeypatch):
    """A run of the suite that a test starts must not take itself for this run's worker."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
