"""Every case of the suite, derived from the pages and the clauses. No backend changes it."""

from conformance.corpus.cases import (
    UncoveredMembers,
    all_cases,
    cases_of_kind,
    fingerprint,
    matching,
    require_coverage,
)

__all__ = [
    "UncoveredMembers",
    "all_cases",
    "cases_of_kind",
    "fingerprint",
    "matching",
    "require_coverage",
]
