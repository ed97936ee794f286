"""The results of one run, and the verdicts that follow from them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import geometric_mean

from conformance import corpus
from conformance.corpus.requirements import Requirement
from conformance.model.cells import CHANNELS_LAST, Cell
from conformance.model.clause import DEFAULT_PROFILES, INFERENCE, Case
from conformance.model.outcome import Description, Outcome, Status
from conformance.operators import FIVE
from conformance.report.verdicts import FAILURES, PASSES, verdict
from spec_ref import errata


class Ledger:
    """It starts from all cases of its profiles, so that one which never runs is still counted."""

    def __init__(
        self,
        backend: Description,
        known_failures: Mapping[str, str],
        profiles: Sequence[str] = DEFAULT_PROFILES,
        required: Sequence[Requirement] = (),
    ) -> None:
        self.backend, self.profiles, self.required = backend, profiles, required
        self.known_failures = known_failures
        self.cases = {case.id: case for case in corpus.cases_in(profiles) if self.applies(case)}
        self.outcomes = dict.fromkeys(self.cases, Outcome(Status.NOT_RUN))
        self._by_profile = {p: [*filter(self.applies, corpus.cases_in([p]))] for p in profiles}
        self._undeclared: dict[str, set[str]] = {}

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

    def is_optional(self, case: Case, *claimed: str) -> bool:
        """Whether a verdict does without it, as it needs a dtype or layout that is not declared.

        A verdict on one of those, which is then among `claimed`, does not.
        """
        status = self.outcomes[case.id].status if case.id in self.outcomes else Status.NOT_RUN
        if status not in (Status.UNSUPPORTED, Status.NOT_RUN):
            return False
        if case.id not in self._undeclared:
            needs, declared = case.optional_dtypes, set(self.backend.channels_last)
            lacking = {
                dtype for operator, dtype in needs if not self.backend.declares(operator, dtype)
            }
            if not declared.issuperset(case.channels_last_kernels):
                lacking.add(CHANNELS_LAST)
            self._undeclared[case.id] = lacking
        return not self._undeclared[case.id].issubset(claimed)

    def cases_of(self, profile: str) -> list[Case]:
        return self._by_profile.get(profile, [])

    def counted_in(self, profile: str) -> list[Case]:
        """The cases on which its verdict rests."""
        own = [case for case in self.cases_of(profile) if self._is_required(case, profile)]
        if profile == INFERENCE:
            others = (case for case in self.cases_of("core") if not case.is_inference)
            own += filter(self._fails_in_inference, others)
        return own

    def _is_required(self, case: Case, profile: str) -> bool:
        """A profile that mixes behaviour and timing is conformant without being timed."""
        is_untimed = case.is_timed and self.outcomes[case.id].status is Status.NOT_RUN
        return not (self.is_optional(case, profile) or (is_untimed and profile != "performance"))

    def _fails_in_inference(self, case: Case) -> bool:
        """A case that would go on to train may fail before it has."""
        outcome = self.outcomes[case.id]
        if outcome.status not in FAILURES or not outcome.cell:
            return False
        return not Cell.named(outcome.cell).is_training

    def statuses(self, cases: Iterable[Case]) -> Counter[Status]:
        return Counter(self.outcomes[case.id].status for case in cases)

    def verdicts(self) -> dict[str, str]:
        profiles = dict.fromkeys((*DEFAULT_PROFILES, *self.profiles))
        return {profile: verdict(self.statuses(self.counted_in(profile))) for profile in profiles}

    def family_verdicts(self) -> dict[str, dict[str, str]]:
        """For each profile beyond the default ones, by dtype and direction, and for its timing."""

        def part(case: Case) -> str:
            if case.clause.layout == CHANNELS_LAST:
                return (
                    ""
                    if self.is_optional(case, CHANNELS_LAST)
                    else f"{case.profile}:{CHANNELS_LAST}"
                )
            direction = "backward" if case.clause.backward else "forward"
            name = "performance" if case.is_timed else f"{case.dtype} {direction}"
            return "" if self.is_optional(case, case.dtype) else f"{case.profile}:{name}"

        found: dict[str, dict[str, str]] = {
            p: {} for p in self.profiles if p not in DEFAULT_PROFILES
        }
        for key, counts in sorted(self.tally(part).items()):
            profile, _, name = key.partition(":")
            if profile in found:
                found[profile][name] = verdict(counts)
        return found

    def grades(self) -> dict[str, dict[str, float]]:
        """For each profile with large timed cases, their geometric mean of the device's limit."""
        shares: dict[str, list[float]] = {}
        for id, outcome in self.outcomes.items():
            if (share := (outcome.measurement or {}).get("share")) and share["value"] > 0:
                shares.setdefault(self.cases[id].profile, []).append(share["value"])
        return {
            p: {"share": geometric_mean(own), "workloads": len(own)} for p, own in shares.items()
        }

    def left_to_host(self) -> dict[str, int]:
        """For each part of the plumbing, the number of cases in which it went through the host."""
        names = (name for outcome in self.outcomes.values() for name in outcome.left_to_host)
        return dict(Counter(names).most_common())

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

    def kernel_variants(self) -> list[str]:
        """Those that a run of these profiles sets out to reach."""
        has_families = not set(self.profiles).isdisjoint(corpus.family_profiles())
        beyond = set() if has_families else set(self.backend.family_variants)
        return [name for name in self.backend.kernel_variants if name not in beyond]

    def idle_kernel_variants(self) -> list[str]:
        launched = {name for outcome in self.outcomes.values() for name in outcome.kernels}
        return [name for name in self.kernel_variants() if name not in launched]
