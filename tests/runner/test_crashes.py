"""A crash or a hang costs the case that caused it, and no other."""

import pytest

from tests.running import run_suite

DOUBLES = "--backend=tests.runner.doubles:"
CULPRIT = "upsample.forward-resample.adjoint-bicubic"


@pytest.mark.parametrize(
    ("backend", "says"),
    [
        ("aborts", "Check failed: bicubic"),
        ("segfaults", "Segmentation fault"),
        ("exits_quietly", "the process crashed"),
        ("aborts_late", "Aborted"),
        ("hangs_with_the_gil", "the process hung"),
        ("ruined_by_an_error", "illegal address"),
    ],
)
def test_the_run_goes_on(backend, says):
    run = run_suite(DOUBLES + backend, "-k", "resample.adjoint", "--case-timeout=4")
    assert (run.status, run.counts) == (1, {"failed": 1, "passed": 5}), run.output
    assert says in run.cases("failed")[CULPRIT]["message"]
    assert "1 failed, 5 passed" in run.last_line


def test_the_run_outlasts_many_crashes():
    run = run_suite(
        DOUBLES + "aborts",
        "-n1",
        "-k",
        "resample.views and float32 and (bicubic or area) "
        "or resample.cubic-worked and not bfloat16",
    )
    assert run.counts == {"failed": 11, "passed": 5}


def test_a_crash_can_be_a_known_failure(tmp_path):
    path = tmp_path / "known.toml"
    path.write_text(f'[[known_failure]]\npattern = "{CULPRIT}"\nreason = "it aborts"\n')
    run = run_suite(DOUBLES + "aborts", "-k", "resample.adjoint", "--known-failures", path)
    assert (run.status, run.counts) == (0, {"known": 1, "passed": 5})
    assert "5 passed" in run.last_line and "1 xfailed" in run.last_line
