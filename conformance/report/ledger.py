"""The results of one run, and the verdicts that follow from them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from conformance import corpus
from conformance.model.clause import DEFAULT_PROFILES, Case
from conformance.model.outcome import Description, Outcome, Status
from conformance.operators import FIVE
from spec_ref import errata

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
    """It starts from all cases of its profiles, so that one which never runs is still counted."""

    def __init__(
        self,
        backend: Description,
        known_failures: Mapping[str, str],
        profiles: Sequence[str] = DEFAULT_PROFILES,
    ) -> None:
        self.backend, self.profiles = backend, profiles
        self.known_failures = known_failures
        self.cases = {case.id: case for case in corpus.cases_in(profiles) if self.applies(case)}
        self.outcomes = dict.fromkeys(self.cases, Outcome(Status.NOT_RUN))

    def applies(self, case: Case) -> bool:
        if not case.clause.accelerators_only:
            return True
        dtypes = self.backend.dtypes[case.subject.operator_name]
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

    def classes(self) -> list[str]:
        """The five first."""
        names = {case.class_name for case in self.cases.values()}
        return sorted(names, key=lambda name: (name not in FIVE, name.lower(), name))

    def by_profile(self) -> dict[str, Counter[Status]]:
        counts = self.tally(lambda case: case.profile)
        return {name: counts.get(name, Counter()) for name in (*DEFAULT_PROFILES, *self.profiles)}

    def verdicts(self) -> dict[str, str]:
        counts = self.tally(lambda case: case.profile if self._is_required(case) else "")
        return {profile: verdict(counts.get(profile, ())) for profile in self.by_profile()}

    def _is_required(self, case: Case) -> bool:
        """A family's profile mixes dtypes and timing, which the default profiles keep apart.

        It is conformant without a dtype that is not declared, and without being timed.
        """
        if case.profile in DEFAULT_PROFILES:
            return True
        is_untimed = case.is_timed and self.outcomes[case.id].status is Status.NOT_RUN
        declared = self.backend.dtypes.get(case.subject.operator_name, ["float32"])
        return case.dtype in declared and not is_untimed

    def family_verdicts(self) -> dict[str, dict[str, str]]:
        """For each profile beyond the default ones, by dtype and direction, and for its timing."""

        def part(case: Case) -> str:
            direction = "backward" if case.clause.backward else "forward"
            return (
                f"{case.profile}:{'performance' if case.is_timed else f'{case.dtype} {direction}'}"
            )

        found: dict[str, dict[str, str]] = {
            p: {} for p in self.profiles if p not in DEFAULT_PROFILES
        }
        for key, counts in sorted(self.tally(part).items()):
            profile, _, name = key.partition(":")
            if profile in found:
                found[profile][name] = verdict(counts)
        return found

    def stale_known_failures(self) -> list[str]:
        """Patterns whose cases have all had their turn, with passes among them and no failure."""
        stale = []
        for pattern in self.known_failures:
            seen = {
                self.outcomes[case.id].status if case.id in self.cases else Status.NOT_RUN
                for case in filter(self.applies, corpus.matching(pattern))
            }
            if seen & PASSES and seen <= PASSES | {Status.UNSUPPORTED}:
                stale.append(pattern)
        return stale

    def idle_kernel_variants(self) -> list[str]:
        launched = {name for outcome in self.outcomes.values() for name in outcome.kernels}
        return [name for name in self.backend.kernel_variants if name not in launched]
