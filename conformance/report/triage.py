"""Groups a run's failures by kernel, and says where to start on each group."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from typing import NamedTuple

from conformance.harness.traits import EXTENT, Traits
from conformance.model.cells import BACKWARD, CHANNELS_LAST, FORWARD, Cell
from conformance.model.clause import Case
from conformance.model.outcome import Outcome, Status
from conformance.report.hints import hints
from conformance.report.ledger import Ledger

ON_THE_HOST = "only where the suite watches for calls of the reference and copies to the host"


class Group(NamedTuple):
    name: str
    """A kernel, or the clause of failures that lie in none."""
    cases: list[str]
    """The smallest first."""
    hints: list[str]

    @property
    def hint(self) -> str:
        return ", and ".join(self.hints)


def _direction(case: Case, outcome: Outcome) -> str:
    if outcome.cell:
        return Cell.named(outcome.cell).direction
    if calls := json.loads(outcome.calls):
        return calls[-1]["direction"]
    return BACKWARD if any(cell.direction == BACKWARD for cell in case.cells) else FORWARD


def _name(case: Case, outcome: Outcome) -> str:
    operator = case.subject.operator
    if outcome.cell:
        return Cell.named(outcome.cell).kernel
    if operator and case.cells:
        return operator.kernels[-1 if _direction(case, outcome) == BACKWARD else 0].name
    if case.subject.record_kernel and case.judges_values:
        return case.subject.record_kernel
    return case.clause.id


def _of_case(case: Case, outcome: Outcome) -> Traits:
    """All that is known of a case that crashed."""
    cells = {Cell.named(outcome.cell)} if outcome.cell else case.cells
    variants = {cell.variant for cell in cells}
    return {"dtype": case.dtype} | ({"variant": min(variants)} if len(variants) == 1 else {})


def _calls(case: Case, outcome: Outcome, direction: str) -> list[Traits]:
    calls = [call for call in json.loads(outcome.calls) if call.pop("direction") == direction]
    for call in calls:
        if call["input"] == "permuted":
            call["input"] = CHANNELS_LAST
    return [_of_case(case, outcome) | call for call in calls]


def _hints(ledger: Ledger, failed: list[Case], direction: str) -> list[str]:
    if all("on-device" in case.id for case in failed):
        return [ON_THE_HOST]
    operators, outcomes = {case.subject.operator_name for case in failed}, ledger.outcomes
    passed = [
        case
        for case in ledger.cases.values()
        if outcomes[case.id].status is Status.PASSED
        and case.subject.operator_name in operators
        and any(direction in (FORWARD, cell.direction) for cell in case.cells)
        # A sweep of gradients makes forward calls, and does not judge them.
        and not (case.clause.backward and direction == FORWARD)
    ]
    own = [calls for case in failed if (calls := _calls(case, outcomes[case.id], direction))]
    if 2 * len(own) < len(failed):
        return hints(*([_of_case(c, outcomes[c.id]) for c in cases] for cases in (failed, passed)))
    passing = [call for case in passed for call in _calls(case, outcomes[case.id], direction)]
    passing += [call for calls in own for call in calls[:-1]]
    return hints([calls[-1] for calls in own], passing)


def _size(outcome: Outcome, case: Case) -> tuple[object, ...]:
    """One that can be replayed comes first, and float32 is the plainest to read."""
    calls = json.loads(outcome.calls)
    elements = (calls[-1][f"{EXTENT}elements"] or math.inf) if calls else math.inf
    return not outcome.replay, elements, case.dtype != "float32", len(calls), case.id


def groups(ledger: Ledger) -> list[Group]:
    """The largest first."""
    found: dict[str, list[Case]] = defaultdict(list)
    for id, outcome in ledger.outcomes.items():
        if outcome.status is Status.FAILED:
            found[_name(ledger.cases[id], outcome)].append(ledger.cases[id])
    result = []
    for name, cases in found.items():
        cases.sort(key=lambda case: _size(ledger.outcomes[case.id], case))
        direction = _direction(cases[0], ledger.outcomes[cases[0].id])
        in_kernel = name in cases[0].subject.kernels and cases[0].subject.operator
        own = _hints(ledger, cases, direction) if in_kernel else []
        result.append(Group(name, [case.id for case in cases], own))
    return sorted(result, key=lambda group: (-len(group.cases), group.name))
