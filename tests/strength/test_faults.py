"""Faulty backends must fail."""

import pytest

from conformance import corpus
from tests.running import failures
from tests.strength.faults import all_faults

pytestmark = pytest.mark.mutants


@pytest.mark.parametrize("fault", all_faults(), ids=lambda fault: fault.name)
def test_a_fault_is_caught_by_its_own_clause(fault, tmp_path):
    found = next(failures(fault.backend(), corpus.matching(fault.clause), tmp_path), None)
    assert found, f"{fault.clause} passes, though: {fault.description}"
    # A mutant that merely breaks would be caught by anything.
    assert "raised:" not in found[1]
