"""The CuPy backend's own Python, in front of a simulated device as fast as an H100."""

import cProfile
from functools import cache

import pytest

import spec_ref
from benchmarks.gpu.workloads import Prepared, tensor_cases
from benchmarks.host_cost import without_a_device
from conformance.model.outcome import Status
from conformance.timing.measurement import Measurement
from spec_ref_cupy.device import CudaKernels
from tests.timing.simulated import shrunk, simulate

PAST_CACHE = {case.id: case for case in tensor_cases() if case.clause.accelerators_only}
# Over these workloads, a Zen 3 core takes 0.4 to 0.74 microseconds for each call that is counted.
FUNCTION_CALL_SECONDS = 0.75e-6


@cache
def python_seconds(case_id):
    """From a count of function calls, since a clock would also measure the machine's load."""
    backend = spec_ref.load_backend("cupy-emulated")
    with without_a_device():
        prepared = Prepared(backend, shrunk(PAST_CACHE[case_id]), small=False)
        prepared.run()
        with cProfile.Profile() as profile:
            prepared.run()
    return sum(entry.callcount for entry in profile.getstats()) * FUNCTION_CALL_SECONDS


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
