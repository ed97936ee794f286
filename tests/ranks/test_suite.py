"""``mpiexec -n N pytest conformance -m distributed``."""

import pytest

from conformance import corpus
from tests.running import run_suite

pytestmark = pytest.mark.mpi

DOUBLES = "--backend=tests.ranks.doubles:"
EVERY_CASE = ("-m", "distributed", "--profile=all")
TWO_CASES = ("-k", "global.resample-split-0 or global.world")


def require_conformant(backend, ranks):
    run = run_suite(f"--backend={backend}", *EVERY_CASE, ranks=ranks)
    assert run.status == 0, run.output
    assert (run.report["verdicts"]["distributed"], run.report["ranks"]) == ("conformant", ranks)
    assert run.report["verdicts"]["parallel"] == "conformant"
    assert f"{len(corpus.cases_of_kind('distributed'))} passed" in run.last_line
    assert run.left_out == []


@pytest.mark.parametrize(
    ("backend", "ranks"),
    [
        ("reference", 2),
        pytest.param("reference", 3, marks=pytest.mark.slow),
        pytest.param("numba", 2, marks=[pytest.mark.numba, pytest.mark.slow]),
    ],
)
def test_the_distributed_clauses_pass(backend, ranks):
    """tests/exhaustive has our other backends and numbers of ranks."""
    require_conformant(backend, ranks)


@pytest.mark.cupy
@pytest.mark.slow
def test_the_distributed_clauses_pass_with_a_gpu_for_each_rank(tmp_path):
    notes = tmp_path / "contexts"
    env = {"SPEC_REF_EMULATOR_DEVICES": "2", "CONTEXTS_FILE": str(notes)}
    run = run_suite(DOUBLES + "notes_contexts", *EVERY_CASE, ranks=2, env=env)
    assert run.status == 0, run.output
    assert run.report["verdicts"]["distributed"] == "conformant"
    assert f"{len(corpus.cases_of_kind('distributed'))} passed" in run.last_line
    # From each rank and from its preflight.
    assert sorted(notes.read_text().splitlines()) == ["rank 0: {0}"] * 2 + ["rank 1: {1}"] * 2


def test_an_error_on_one_rank_fails_that_case_on_all():
    run = run_suite(DOUBLES + "raises", *TWO_CASES, ranks=3)
    assert (run.status, run.counts) == (1, {"failed": 1, "passed": 1}), run.output
    (case,) = run.cases("failed").values()
    assert "ZeroDivisionError" in case["message"] and "1 of 3" in case["message"]


@pytest.mark.parametrize("backend", ["aborts", "exits_quietly", "hangs"])
def test_a_lost_rank_ends_the_run_on_all(backend):
    run = run_suite(DOUBLES + backend, *TWO_CASES, "--case-timeout=4", ranks=2)
    assert run.status != 0, run.output
    assert run.report["complete"] is False
    assert run.report["verdicts"]["distributed"] != "conformant"


def test_a_backend_that_cannot_start_on_one_rank_ends_the_run():
    run = run_suite(DOUBLES + "cannot_start", *TWO_CASES, ranks=2)
    assert run.status != 0
    assert "rank 1 has no device" in run.output


def test_without_mpi4py_a_launched_run_says_what_to_install(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('absent')")
    hidden = {"PYTHONPATH": str(tmp_path)}
    assert "[mpi]" in run_suite(*TWO_CASES, ranks=2, env=hidden).output
    alone = run_suite("-k", "global.world or global.placement", env=hidden)
    assert (alone.status, alone.report["verdicts"]["distributed"]) == (0, "not run")
    assert alone.counts["passed"]
    assert "needs several ranks" in alone.output
