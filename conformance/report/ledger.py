"""The results of one run, and the verdicts that follow from them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from conformance import corpus
from conformance.model.clause import Case
from conformance.model.outcome import Description, Outcome, Status
from conformance.subjects import SUBJECTS
from spec_ref import errata

PROFILES = ("core", "performance", "float16", "float64", "companions", "distributed")
PASSES = {Status.PASSED, Status.INHERITED}
FAILURES = {Status.FAILED, Status.KNOWN}


def verdict(statuses: Iterable[Status]) -> str:
    seen = set(statuses)
    if seen & FAILURES:
        return "nonconformant"
    if not seen & PASSES:
        return "not run"
    return "conformant" if seen <= PASSES else "partial"


class Ledger:
    """It starts from the whole corpus, so that a case which never runs is still counted."""

    def __init__(self, backend: Description, known_failures: Mapping[str, str]) -> None:
        self.backend = backend
        self.known_failures = known_failures
        self.cases = {id: case for id, case in corpus.all_cases().items() if self.applies(case)}
        self.outcomes = dict.fromkeys(self.cases, Outcome(Status.NOT_RUN))

    def applies(self, case: Case) -> bool:
        if not case.clause.accelerators_only:
            return True
        dtypes = self.backend.dtypes[SUBJECTS[case.class_name].operator]
        return case.dtype in dtypes and not self.backend.uses_host_memory

    def known_reason(self, case: Case) -> str:
        return next((why for p, why in self.known_failures.items() if case.matches(p)), "")

    def known_origin(self, case: Case) -> str:
        """Whose fault a known failure is, going by how its reason begins."""
        first_word = re.split(r"[\s:]", self.known_reason(case))[0]
        if first_word in {erratum.id for erratum in errata.load()}:
            return "erratum"
        return "0.9.0" if first_word == "0.9.0" else "backend"

    def record(self, case: Case, outcome: Outcome) -> Outcome:
        if outcome.status is Status.FAILED and self.known_reason(case):
            outcome = replace(outcome, status=Status.KNOWN)
        # A second result for a case, from a rerun or a teardown, cannot undo a failure.
        if self.outcomes[case.id].status not in FAILURES:
            self.outcomes[case.id] = outcome
        return outcome

    def tally(self, group: Callable[[Case], str]) -> dict[str, Counter[Status]]:
        counts: dict[str, Counter[Status]] = {}
        for id, outcome in self.outcomes.items():
            counts.setdefault(group(self.cases[id]), Counter())[outcome.status] += 1
        return counts

    def by_profile(self) -> dict[str, Counter[Status]]:
        counts = self.tally(lambda case: case.profile)
        return {profile: counts.get(profile, Counter()) for profile in PROFILES}

    def stale_known_failures(self) -> list[str]:
        """Patterns whose cases have all had their turn, with passes among them and no failure."""
        stale = []
        for pattern in self.known_failures:
            seen = {
                self.outcomes[case.id].status
                for case in filter(self.applies, corpus.matching(pattern))
            }
            if seen & PASSES and seen <= PASSES | {Status.UNSUPPORTED}:
                stale.append(pattern)
        return stale

    def idle_kernel_variants(self) -> list[str]:
        launched = {name for outcome in self.outcomes.values() for name in outcome.kernels}
        return [name for name in self.backend.kernel_variants if name not in launched]
