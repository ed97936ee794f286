"""Every case of the suite, derived from the pages and declarations. No backend changes it."""

from conformance.corpus.cases import (
    UncoveredMembers,
    all_cases,
    cases_by_id,
    cases_in,
    cases_of_entry,
    cases_of_kind,
    chosen_profiles,
    family_profiles,
    matching,
    pages,
    profiles,
    require_coverage,
)
from conformance.corpus.hashing import fingerprint
from conformance.corpus.requirements import profiles_of_run

__all__ = [
    "UncoveredMembers",
    "all_cases",
    "cases_by_id",
    "cases_in",
    "cases_of_entry",
    "cases_of_kind",
    "chosen_profiles",
    "family_profiles",
    "fingerprint",
    "matching",
    "pages",
    "profiles",
    "profiles_of_run",
    "require_coverage",
]
