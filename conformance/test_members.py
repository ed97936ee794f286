"""The tests: one for each case of the corpus, named by its class and member."""

from __future__ import annotations

from typing import Any

import pytest

from conformance import corpus
from conformance.model.clause import Case
from conformance.runner.roles import BASELINE, WORKER
from conformance.timing.bench import Bench

try:
    corpus.require_coverage()
except corpus.UncoveredMembers as gaps:
    raise pytest.Collector.CollectError(str(gaps)) from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Each test takes the cases of the kind that it is named after."""
    kind = metafunc.function.__name__.removeprefix("test_")
    # Collecting thousands of tests takes longer than running the few that are named.
    named = metafunc.config.option.case
    cases = [
        pytest.param(
            case, id=case.id, marks=[pytest.mark.companions] * (case.profile == "companions")
        )
        for case in corpus.cases_in(corpus.profiles_of_run(metafunc.config.option))
        if case.clause.kind == kind and (not named or case.id in named)
    ]
    metafunc.parametrize("case", cases)


def test_presence(case: Case, pytestconfig: pytest.Config) -> None:
    pytestconfig.stash[WORKER].execute(case)


def test_signature(case: Case, pytestconfig: pytest.Config) -> None:
    pytestconfig.stash[WORKER].execute(case)


def test_behaviour(case: Case, pytestconfig: pytest.Config) -> None:
    pytestconfig.stash[WORKER].execute(case)


@pytest.mark.distributed
def test_distributed(case: Case, pytestconfig: pytest.Config) -> None:
    pytestconfig.stash[WORKER].execute(case)


@pytest.mark.perf
def test_performance(case: Case, pytestconfig: pytest.Config, benchmark: Any) -> None:
    worker, least_share = pytestconfig.stash[WORKER], pytestconfig.option.min_bandwidth_share
    baseline = pytestconfig.stash.get(BASELINE, {})
    worker.execute(case, lambda: Bench(benchmark, worker.peer, least_share, baseline))
