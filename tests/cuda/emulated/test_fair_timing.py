"""The CuPy backend's own Python, in front of a simulated device as fast as an H100."""

from functools import cache
from statistics import median
from timeit import timeit

import pytest

import spec_ref
from benchmarks.gpu.workloads import Prepared, tensor_cases
from benchmarks.host_cost import bare_launch, without_a_device
from conformance.model.outcome import Status
from conformance.timing.measurement import Measurement
from spec_ref_cupy.device import CudaKernels
from tests.timing.simulated import shrunk, simulate

PAST_CACHE = {case.id: case for case in tensor_cases() if case.clause.accelerators_only}
# One allocation and one launch by CuPy alone, on a Zen 3 core.
BARE_LAUNCH_SECONDS = 6e-6


@cache
def python_seconds(case_id):
    """Measured against a bare launch, so that a slow or busy machine changes nothing."""
    backend = spec_ref.load_backend("cupy-emulated")
    with without_a_device():
        prepared, bare = Prepared(backend, shrunk(PAST_CACHE[case_id]), small=False), bare_launch()
        ratios = [prepared.seconds(10) / (timeit(bare, number=50) / 50) for _ in range(41)]
    return median(ratios) * BARE_LAUNCH_SECONDS


def taking_channels_last(kernels):
    return type("Declared", (kernels,), {"channels_last": CudaKernels.channels_last})


@pytest.mark.parametrize(("speed", "least", "most"), [(1, 0.95, 1.02), (0.5, 0.45, 0.55)])
@pytest.mark.parametrize("case_id", PAST_CACHE)
def test_a_device_scores_its_share_of_the_copy(monkeypatch, tmp_path, case_id, speed, least, most):
    case, host_seconds = PAST_CACHE[case_id], python_seconds(case_id)
    outcome = simulate(monkeypatch, tmp_path, case, host_seconds, speed, taking_channels_last)
    assert outcome.status is Status.PASSED, outcome.message
    found = Measurement.from_json(outcome.measurement)
    assert least <= found.share.value <= most, f"behind {python_seconds(case_id):.2g} s of Python"
