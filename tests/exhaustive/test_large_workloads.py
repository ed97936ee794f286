"""Timed cases whose tensors take most of a gigabyte."""

from tests.running import run_suite
from tests.timing.test_timing import CHEATS


def test_an_accelerator_has_larger_cases_in_the_dtypes_that_it_declares():
    run = run_suite(CHEATS + "accelerator", "-k", "speed.observer-past-cache")
    ids = {case["id"].partition("-speed.")[2]: case for case in run.report["cases"]}
    assert "norm-past-cache-half-14x14-float16" in ids
    assert "observer-past-cache-half-affine-float16" not in ids
    assert ids["observer-past-cache-affine-float32"]["measurement"]["compulsory_bytes"] > 2**29
