"""Correct backends pass every sweep."""

from itertools import filterfalse

import pytest

from conformance import corpus
from tests.kit.test_released import STORED_STARTER
from tests.kit.test_starter import run, starter  # noqa: F401 - a fixture
from tests.ranks.test_suite import require_conformant
from tests.running import run_suite
from tests.strength import variants
from tests.strength.test_variants import is_quick, require_passes

RELEASED = ("core", "float16", "float64", "companions", "inference")
DEFAULT = (*RELEASED, "bfloat16", "channels-last")


def require_conformant_in(profiles, found):
    assert found.status == 0, found.output
    assert {found.report["verdicts"][name] for name in profiles} == {"conformant"}


@pytest.mark.parametrize("variant", variants.VARIANTS, ids=lambda variant: variant.__name__)
def test_a_correct_variant_passes(variant, tmp_path):
    require_passes(variant, filterfalse(is_quick, corpus.cases_of_kind("behaviour")), tmp_path)


def test_the_stored_starter_is_conformant():
    found = run_suite("--backend=stored", "-m", "not perf", env={"PYTHONPATH": str(STORED_STARTER)})
    require_conformant_in(RELEASED, found)


def test_a_new_starter_is_conformant_in_every_profile(starter):  # noqa: F811
    status, output, report = run(starter, "--profile=all", "-m", "not perf")
    assert status == 0, output
    verdicts = report["verdicts"]
    declared = verdicts.keys() - {"distributed", "parallel", "performance", "channels-last"}
    assert {verdicts[profile] for profile in declared} == {"conformant"}


def test_the_reference_is_conformant_by_default():
    found = run_suite("-m", "not perf")
    require_conformant_in(DEFAULT, found)
    assert found.left_out == []


def test_the_reference_passes_every_family():
    families = [f"--profile={name}" for name in corpus.family_profiles()]
    require_conformant_in(corpus.family_profiles(), run_suite(*families, "-m", "not perf"))


@pytest.mark.parametrize("backend", ["numba", "cupy-emulated"])
def test_our_kernels_are_conformant_in_every_profile(backend):
    found = run_suite(f"--backend={backend}", "--profile=all", "-m", "not perf")
    require_conformant_in((*DEFAULT, *corpus.family_profiles()), found)
    assert all("conv2d.sweep-channels-last" in id for id in found.left_out)
    assert found.report["kernel_variants"]["idle"] == []


@pytest.mark.parametrize(
    ("backend", "ranks"), [("numba", 3), ("cupy-emulated", 2), ("cupy-emulated", 3)]
)
def test_a_shipped_backend_is_conformant_on_ranks(backend, ranks):
    require_conformant(backend, ranks)
