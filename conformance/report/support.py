"""The support table: a verdict for each operator, variant, direction, dtype and layout."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import cache

from conformance import corpus
from conformance.model.cells import CONTIGUOUS, FORWARD, Cell
from conformance.model.clause import Case
from conformance.model.outcome import Outcome, Status
from conformance.operators import FIVE, SUBJECTS
from conformance.report.ledger import Ledger
from conformance.report.verdicts import CONFORMANT, FAILURES, NOT_RUN, verdict

DTYPES = ("float32", "float16", "bfloat16", "float64")
UNSUPPORTED = "unsupported"


@cache
def _core_operators() -> set[str]:
    return {SUBJECTS[name].operator_name for name in FIVE}


def _order(cell: Cell) -> tuple[object, ...]:
    columns = cell.layout != CONTIGUOUS, DTYPES.index(cell.dtype), cell.direction != FORWARD
    return cell.operator not in _core_operators(), cell.operator, cell.variant, *columns


def _stands_for_its_cell(case: Case) -> bool:
    """Whether its cell is incomplete without it. A companion's case only adds to a core cell."""
    is_leading = case.class_name in FIVE or case.subject.operator_name not in _core_operators()
    return is_leading and len(case.cells) == 1


def _entries(case: Case, outcome: Outcome) -> dict[Cell, Status]:
    """A failure or a refusal counts where it arose, if that is known."""
    if not outcome.cell:
        return dict.fromkeys(case.cells, outcome.status)
    # A backward kernel is not judged if its forward one is refused or wrong.
    unjudged = Status.NOT_RUN if outcome.status in FAILURES else outcome.status
    own = dict.fromkeys(case.cells if len(case.cells) == 1 else (), unjudged)
    return own | {Cell.named(outcome.cell): outcome.status}


def counts(ledger: Ledger) -> dict[Cell, Counter[Status]]:
    """Of each cell that the run has a case for. Its cases in other profiles count as not run."""
    entries = [(case, _entries(case, ledger.outcomes[id])) for id, case in ledger.cases.items()]
    with_passes = {c for _, own in entries for c, status in own.items() if status is Status.PASSED}
    found: dict[Cell, Counter[Status]] = defaultdict(Counter)
    for case, own in entries:
        # A refusal of several cells is put down to those that the backend lacks, if there are any.
        lacking = (len(case.cells) > 1 and own.keys() - with_passes) or own.keys()
        for cell, status in own.items():
            is_excused = status is Status.UNSUPPORTED and cell not in lacking
            if not (is_excused or ledger.is_optional(case, cell.dtype, cell.layout)):
                found[cell][status] += 1
    for case in corpus.all_cases().values():
        if case.id not in ledger.cases and _stands_for_its_cell(case):
            for cell in case.cells & found.keys():
                if not ledger.is_optional(case, cell.dtype, cell.layout):
                    found[cell][Status.NOT_RUN] += 1
    return {cell: found[cell] for cell in sorted(found, key=_order)}


def verdict_of(statuses: Counter[Status]) -> str:
    word = verdict(statuses)
    return UNSUPPORTED if word == NOT_RUN and statuses[Status.UNSUPPORTED] else word


def by_name(statuses: Counter[Status]) -> dict[str, int]:
    return {status.value: count for status, count in statuses.items()}


def entries(cells: dict[Cell, Counter[Status]]) -> list[dict[str, object]]:
    """For a report."""
    return [
        {**cell._asdict(), "verdict": verdict_of(statuses), "counts": by_name(statuses)}
        for cell, statuses in cells.items()
    ]


def verdicts(ledger: Ledger) -> dict[Cell, str]:
    return {cell: verdict_of(statuses) for cell, statuses in counts(ledger).items()}


def shortfalls(ledger: Ledger) -> dict[str, dict[str, str]]:
    """For each name of ``--require``, the verdicts that keep it from being met."""
    if not ledger.required:
        return {}
    of_profiles, of_cells = ledger.verdicts(), verdicts(ledger)
    found = {}
    for name, cells in ledger.required:
        own = {cell.name: of_cells.get(cell, NOT_RUN) for cell in sorted(cells, key=_order)}
        words = own or {name: of_profiles[name]}
        found[name] = {key: word for key, word in words.items() if word != CONFORMANT}
    return found
