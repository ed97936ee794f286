"""Correct backends must pass. tests/exhaustive gives them the long sweeps and every dtype."""

import pytest

from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from spec_ref import DeviceKernels
from tests.strength import variants

pytestmark = pytest.mark.mutants


def has_kernel(variant, case):
    """The starter is the correct variant of an operator that these lack."""
    names = [*case.subject.kernels[:1], *(cell.kernel for cell in case.footprint.cells)]
    return all(getattr(variant, name) is not getattr(DeviceKernels, name) for name in names)


def require_passes(variant, cases, scratch):
    backend, varies_records = variants.backend(variant), variant not in variants.KERNELS
    outcomes = [
        run_case(backend, case, scratch)
        for case in cases
        if (not case.subject.operator) == varies_records
        and (not case.subject.is_of_a_family if varies_records else has_kernel(variant, case))
    ]
    assert outcomes
    assert {o.status for o in outcomes} <= {Status.PASSED, Status.INHERITED}, "\n\n".join(
        o.message for o in outcomes if o.message
    )


def is_quick(case):
    is_short = ".sweep-" not in case.id or ".sweep-options" in case.id
    dtypes = ["float32"] + ["float16"] * (not case.subject.is_of_a_family)
    return is_short and case.dtype in dtypes


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(v, marks=[pytest.mark.slow] * (v is not variants.Float32))
        for v in variants.VARIANTS
    ],
    ids=lambda variant: variant.__name__,
)
def test_a_correct_backend_passes(variant, tmp_path):
    require_passes(variant, filter(is_quick, corpus.cases_of_kind("behaviour")), tmp_path)
