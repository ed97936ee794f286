"""A layer that is bound by its products is measured against a matrix product, on invented times."""

from types import SimpleNamespace

import pytest

from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from conformance.timing import bench
from conformance.timing.estimates import Estimate
from conformance.timing.measurement import Measurement
from conformance.timing.workload import Workload
from spec_ref.kernels.host import OracleKernels
from tests.running import with_kernels

PRODUCTS = {
    "conv2d-3x3": 16 * 64 * 56 * 56 * 64 * 9,
    "conv2d-halving": 8 * 128 * 28 * 28 * 64 * 9,
    "conv2d-depthwise": 8 * 96 * 56 * 56 * 9,
    "conv-transpose2d-4x4": 16 * 128 * 28 * 28 * 64 * 16,
    "linear-tokens": 8 * 197 * 384 * 1536,
}
CASES = {case.id.partition("-speed.")[2]: case for case in corpus.all_cases().values()}


def exactly(value):
    return Estimate(value, value, value)


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_workload_counts_its_products(name):
    assert Workload.of(CASES[name]).products(**CASES[name].arguments) == PRODUCTS[name]


@pytest.mark.parametrize(
    ("of_copy", "of_products", "share", "says"),
    [
        (0.02, 0.8, 0.8, ""),
        (0.6, 0.1, 0.6, ""),
        (0.02, 8, 8, ""),
        (0.02, 0.3, 0.3, "--min-bandwidth-share"),
        (1000, 0.8, 1000, "outside the timer"),
    ],
)
def test_the_longer_floor_is_the_limit(monkeypatch, tmp_path, of_copy, of_products, share, says):
    found = Measurement(1, 7, 1.0, exactly(1.0), exactly(2.0), exactly(of_copy), "", None, "")
    contest = SimpleNamespace(own=SimpleNamespace(run=None), next_round=None, rounds=7)
    contest.measurement, contest.end_round, contest.refuse_late_work = lambda: found, dict, dict
    monkeypatch.setattr(bench, "Contest", lambda *_: contest)
    floor = exactly(of_products / PRODUCTS["conv2d-3x3"])
    monkeypatch.setattr(bench, "product_floor", lambda *_: floor)

    class Kernels(OracleKernels):
        def convolution(self, *arguments):
            return super().convolution(*arguments)

    fixture = SimpleNamespace(disabled=False, extra_info={}, pedantic=lambda *_, **__: None)
    options = bench.Bench(fixture, None, 0.5, {})
    outcome = run_case(with_kernels(Kernels), CASES["conv2d-3x3"], tmp_path, options)
    assert outcome.measurement["share"]["value"] == pytest.approx(share)
    assert outcome.status is (Status.FAILED if says else Status.PASSED) and says in outcome.message
