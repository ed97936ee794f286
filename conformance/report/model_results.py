"""The results of a network's audit, and the report that they make."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from conformance import corpus
from conformance.audit import replaying
from conformance.audit.calls import Call
from conformance.model.cells import CONTIGUOUS, Cell
from conformance.model.outcome import Description, Outcome, Status
from conformance.report import document, support
from conformance.report.verdicts import verdict
from spec_ref.kernels.operators import OPERATORS

PROFILE, TIMED = "model", "speed.model"
TIMED_STATEMENT = "Each distinct call is timed on the model's own shapes. No speed is required."
# What the plan says of a kernel: the first that fits one of its calls.
STATES = {
    Status.FAILED: "wrong",
    Status.UNSUPPORTED: "lacking",
    Status.INHERITED: "left to the host",
    Status.PASSED: "right",
    Status.NOT_RUN: "not judged",
}
TO_PORT = (STATES[Status.UNSUPPORTED], STATES[Status.INHERITED])


class Entry(NamedTuple):
    id: str
    call: Call
    outcome: Outcome


@dataclass
class ModelResults:
    model: str
    """As the user named it."""
    backend: Description
    backward: bool
    judges_leaves: bool = False
    needed: Counter[Cell] = field(default_factory=Counter)
    by_default: Counter[str] = field(default_factory=Counter)
    judged: list[Entry] = field(default_factory=list)
    timed: list[Entry] = field(default_factory=list)
    untimed: str = ""
    problem: str = ""
    is_complete: bool = False
    _seen: Counter[str] = field(default_factory=Counter)

    def id_for(self, call: Call, is_timed: bool) -> str:
        """The same in each run of one model."""
        words = [call.path or PROFILE, *dict.fromkeys([call.name, call.direction])]
        name = f"{PROFILE}-speed.{'-'.join(words[:2])}" if is_timed else "-".join(words)
        self._seen[name] += 1
        return name.replace(" ", "-") + f"-{self._seen[name]}" * (self._seen[name] > 1)

    def add(self, id: str, call: Call, outcome: Outcome, is_timed: bool) -> None:
        entry = Entry(id, replace(call, program=None), outcome)
        (self.timed if is_timed else self.judged).append(entry)

    @property
    def faults(self) -> list[Entry]:
        return [e for e in (*self.judged, *self.timed) if e.outcome.status is Status.FAILED]

    @property
    def counts(self) -> Counter[Status]:
        return Counter(entry.outcome.status for entry in self.judged)

    @property
    def verdict(self) -> str:
        """A kernel that is left to the host is still to be ported."""
        unfinished = [Status.NOT_RUN] * (not self.is_complete or Status.INHERITED in self.counts)
        return verdict([*self.counts, *unfinished, *(e.outcome.status for e in self.faults)])

    def cells(self) -> dict[Cell, Counter[Status]]:
        """In the order of their first calls."""
        found: dict[Cell, Counter[Status]] = {cell: Counter() for cell in self.needed}
        for _, call, outcome in self.judged:
            for cell in dict.fromkeys(call.cells):
                # A device that does not take channels-last strides is given a dense copy.
                own = cell if cell in found else cell._replace(layout=CONTIGUOUS)
                found.setdefault(own, Counter())[outcome.status] += 1
        return {cell: counts or Counter([Status.NOT_RUN]) for cell, counts in found.items()}

    def plan(self) -> list[dict[str, Any]]:
        """The kernels that it needs, those to port first."""
        rows = [
            {
                "kernel": cell.kernel if cell.operator in OPERATORS else cell.operator,
                "variant": cell.variant,
                "dtype": cell.dtype,
                "calls": self.needed[cell] or counts.total(),
                "state": next(word for status, word in STATES.items() if status in counts),
            }
            for cell, counts in self.cells().items()
        ]
        rows += [
            {"kernel": name, "variant": "", "dtype": "", "calls": count, "state": TO_PORT[1]}
            for name, count in self.by_default.items()
        ]
        return sorted(rows, key=lambda row: list(STATES.values()).index(row["state"]))

    def report(self) -> document.Report:
        by_class: dict[str, dict[str, list[Status]]] = defaultdict(lambda: defaultdict(list))
        shares: dict[str, dict[str, float]] = defaultdict(dict)
        cases = [_case(entry, False) for entry in self.judged]
        cases += [_case(entry, True) for entry in self.timed]
        for case, (_, call, outcome) in zip(cases, (*self.judged, *self.timed), strict=True):
            column = document.column_of(case["kind"], case["dtype"], CONTIGUOUS)
            by_class[case["class"]][column].append(outcome.status)
            if case["kind"] == "behaviour" and outcome.status is Status.PASSED:
                own = shares[call.layer if self.judges_leaves else call.name]
                own[case["dtype"]] = max(own.get(case["dtype"], 0.0), outcome.allowance_used)
        groups = defaultdict(list)
        for id, call, _ in self.faults:
            groups[call.layer if self.judges_leaves else call.name].append(id)
        fingerprint = corpus.fingerprint(corpus.chosen_profiles(["all"]))
        return document.heading(self.backend, fingerprint, self.is_complete, self.problem) | {
            "model": {
                "name": self.model,
                "backward": self.backward,
                "unit": "leaf module" if self.judges_leaves else "kernel",
                "plan": self.plan(),
                "first_fault": next((entry.id for entry in self.faults), None),
            },
            "support": support.entries(
                {cell: own for cell, own in self.cells().items() if cell.dtype in support.DTYPES}
            ),
            "verdicts": {PROFILE: self.verdict},
            "profile_counts": {PROFILE: support.by_name(self.counts)},
            "triage": [{"name": name, "cases": ids, "hints": []} for name, ids in groups.items()],
            "class_verdicts": {
                name: {column: verdict(statuses) for column, statuses in own.items()}
                for name, own in by_class.items()
            },
            "allowance_used": shares,
            "stale_known_failures": [],
            "kernel_variants": {"all": [], "idle": []},
            "clauses": {replaying.CLAUSE: replaying.STATEMENT, TIMED: TIMED_STATEMENT},
            "cases": cases,
        }


def _case(entry: Entry, is_timed: bool) -> dict[str, Any]:
    id, call, outcome = entry
    return {
        "id": id,
        "class": call.layer or PROFILE,
        "member": call.path or PROFILE,
        "clause": TIMED if is_timed else replaying.CLAUSE,
        "kind": "performance" if is_timed else "behaviour",
        "dtype": next((c.dtype for c in call.cells if c.dtype in support.DTYPES), "float32"),
        "profile": PROFILE,
        "call": call.text,
        "status": outcome.status.value,
        "message": outcome.message,
        "known_failure": None,
        "errata": [],
        "allowance_used": outcome.allowance_used,
        "measurement": outcome.measurement,
        "replay": f"replays/{Path(outcome.replay).name}" if outcome.replay else None,
    }
