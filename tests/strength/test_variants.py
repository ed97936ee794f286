"""Correct backends must pass."""

import pytest

from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from conformance.subjects import SUBJECTS
from tests.strength import variants

pytestmark = pytest.mark.mutants


@pytest.mark.parametrize("variant", variants.VARIANTS, ids=lambda variant: variant.__name__)
def test_a_correct_backend_passes(variant, tmp_path):
    backend, varies_records = variants.backend(variant), variant not in variants.KERNELS
    outcomes = [
        run_case(backend, case, tmp_path)
        for case in corpus.cases_of_kind("behaviour")
        if (not SUBJECTS[case.class_name].operator) == varies_records
    ]
    assert {o.status for o in outcomes} <= {Status.PASSED, Status.INHERITED}, "\n\n".join(
        o.message for o in outcomes if o.message
    )
