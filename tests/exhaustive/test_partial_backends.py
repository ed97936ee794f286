"""Whole runs of backends that do a part of the work."""

import pytest

from tests.kit.test_support import SELECTION
from tests.running import run_suite


def run(backend, required):
    options = (f"--backend=tests.kit.partial:{backend}", f"--require={required}")
    return run_suite(*options, "-m", "not perf")


@pytest.mark.parametrize(
    ("backend", "required"),
    [
        ("forward_only", "inference"),
        ("without_bicubic", SELECTION),
        ("without_float64", "core,companions"),
    ],
)
def test_what_is_done_right_can_be_required(backend, required):
    found = run(backend, required)
    assert found.status == 0, found.output
    assert found.report["required"] == {name: {} for name in required.split(",")}


@pytest.mark.parametrize(
    ("backend", "verdict"),
    [
        ("corners_always_aligned", "nonconformant"),
        ("calls_the_oracle", "nonconformant"),
        ("without_bicubic", "partial"),
        ("empty", "not run"),
    ],
)
def test_inference_has_to_be_earned(backend, verdict):
    found = run(backend, "inference")
    assert (found.status, found.report["verdicts"]["inference"]) == (1, verdict), found.output
