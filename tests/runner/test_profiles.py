"""``--profile``, and the verdicts within a family's profile."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import spec_ref
from conformance import corpus
from conformance.cli.starter_kernels import from_formulas
from conformance.harness.execution import run_case
from conformance.harness.kit import Kit
from conformance.model.clause import BEYOND_INT32, DEFAULT_PROFILES
from conformance.model.outcome import Status
from conformance.numerics.checks import Mismatch
from conformance.sweeps.beyond_int32 import check_beyond
from spec_ref.kernels.host import OracleKernels
from tests.running import ROOT, run_suite, with_kernels
from tests.strength.variants import Float32

QUICK = ("-m", "not perf")
PADDING = {}
exec(from_formulas(ROOT)["padding.py"], PADDING)


class ForwardOnly(Float32):
    instance_norm_backward = spec_ref.DeviceKernels.instance_norm_backward
    resample_backward = spec_ref.DeviceKernels.resample_backward
    pad = staticmethod(PADDING["pad"])


def forward_only():
    return replace(with_kernels(ForwardOnly), dtypes={})


def test_a_profile_runs_alone_and_needs_only_the_declared_dtypes():
    run = run_suite(
        "--backend=tests.runner.test_profiles:forward_only", "--profile=padding", *QUICK
    )
    assert run.status == 0, run.output
    assert {case["profile"] for case in run.report["cases"]} == {"padding"}
    assert run.report["verdicts"] == dict.fromkeys(DEFAULT_PROFILES, "not run") | {
        "padding": "partial"
    }
    parts = run.report["family_verdicts"]["padding"]
    assert (parts["float32 forward"], parts["float32 backward"]) == ("conformant", "not run")
    assert parts["float16 forward"] == parts["performance"] == "not run"
    assert "conformant: float32 forward" in run.output


def test_a_named_case_brings_its_profile():
    run = run_suite("--case=ReLU.forward-relu.worked-values-float32")
    assert (run.status, dict(run.counts)) == (0, {"passed": 1})
    assert run.report["verdicts"]["activation"] == "partial"


def test_an_unknown_profile_is_refused_with_the_known_ones():
    run = run_suite("--profile=activations")
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert "no profile is named 'activations'" in run.output and "activation," in run.output


def test_all_leaves_out_only_the_huge_tensors():
    assert set(corpus.profiles()) - set(corpus.chosen_profiles(["all"])) == {BEYOND_INT32}
    assert corpus.chosen_profiles([]) == list(DEFAULT_PROFILES)


def test_each_forward_sweep_judges_a_backend_without_gradients(tmp_path):
    names = ("views", "on-device", "specials")
    cases = [
        c
        for n in names
        for c in corpus.matching(f"*forward-norm.sweep-{n}-plain*")
        if c.dtype == "float32"
    ]
    assert [run_case(forward_only(), case, tmp_path).status for case in cases] == [
        Status.PASSED
    ] * 3


class WrapsAt4096(OracleKernels):
    """As a 32-bit index would, far sooner."""

    def relu(self, x):
        return super().relu(np.resize(x.ravel()[:4096], x.shape))


@pytest.mark.parametrize("case", corpus.cases_in([BEYOND_INT32]), ids=lambda case: case.id)
def test_a_huge_case_passes_on_a_smaller_scale(case, tmp_path):
    kit = Kit(with_kernels(OracleKernels), case, tmp_path)
    with mock.patch.object(kit, "expect", wraps=kit.expect) as expect:
        check_beyond(kit, case.arguments["call"], 2**16)
    assert expect.call_count >= 2


def test_a_huge_case_catches_an_index_that_wraps(tmp_path):
    case = next(c for c in corpus.cases_in([BEYOND_INT32]) if c.class_name == "ReLU")
    with pytest.raises(Mismatch):
        check_beyond(Kit(with_kernels(WrapsAt4096), case, tmp_path), "planes", 2**16)
