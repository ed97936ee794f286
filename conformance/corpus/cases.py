"""Every case of the suite, derived from the pages and the clauses. No backend changes it."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path

from conformance import clauses
from conformance.clauses import members
from conformance.model.clause import (
    BEYOND_INT32,
    DEFAULT_PROFILES,
    FLOAT32,
    INFERENCE,
    PARALLEL,
    REGISTRY,
    Case,
    Clause,
    params,
)
from conformance.model.pages import INDEX, Page, read_index, read_pages
from conformance.operators import SUBJECTS
from conformance.sweeps import clauses as sweeps
from conformance.timing import workload


class UncoveredMembers(LookupError):
    """A page lists members that the suite does not specify."""


def pages() -> list[Page]:
    """Those in `conformance/pages`, and for each other module one that lists its own members."""
    found = read_pages()
    listed = {page.class_name for page in found}
    return found + [
        Page(Path(f"the declaration of {name}"), name, tuple(layer.signatures))
        for name, layer in SUBJECTS.items()
        if layer.is_module and name not in listed
    ]


@cache
def cases_by_id() -> dict[str, Case]:
    for module in pkgutil.iter_modules(clauses.__path__):
        importlib.import_module(f"{clauses.__name__}.{module.name}")
    listed = [clause for page in pages() for clause in members.clauses_for(page)]
    generated = [
        clause
        for clauses_for in (sweeps.clauses_for, workload.clauses_for)
        for layer in SUBJECTS.values()
        for clause in clauses_for(layer)
    ]
    cases: dict[str, Case] = {}
    for clause in (*listed, *REGISTRY.values(), *generated):
        for case in _cases_of(clause):
            if cases.setdefault(case.id, case) is not case:
                raise ValueError(f"two cases have the id {case.id}")
    return cases


@cache
def all_cases() -> dict[str, Case]:
    """Those of ``--profile=all``, which leaves out the ones that take tens of gigabytes."""
    return {id: case for id, case in cases_by_id().items() if not case.clause.is_huge}


def family_profiles() -> list[str]:
    return sorted({layer.profile for layer in SUBJECTS.values()} - {*DEFAULT_PROFILES})


def profiles() -> list[str]:
    return [*DEFAULT_PROFILES, *family_profiles(), PARALLEL, BEYOND_INT32]


def chosen_profiles(names: Sequence[str]) -> list[str]:
    """From the values of ``--profile``. A ValueError names one that is unknown."""
    for name in set(names) - {*profiles(), "all"}:
        raise ValueError(
            f"no profile is named {name!r}; use all, or one of {', '.join(profiles())}"
        )
    wanted = [*(names or DEFAULT_PROFILES)]
    wanted += [INFERENCE] * ("core" in wanted)
    return [p for p in profiles() if p in wanted or ("all" in wanted and p != BEYOND_INT32)]


def cases_in(wanted: Collection[str]) -> list[Case]:
    return [case for case in cases_by_id().values() if case.is_in(wanted)]


def matching(pattern: str, huge: bool = False) -> list[Case]:
    # An adapter has hundreds of patterns, and most ids lack a pattern's longest plain part.
    text = max(re.split(r"[*?]", pattern.partition("[")[0]), key=len)
    cases = cases_by_id() if huge else all_cases()
    return [case for id, case in cases.items() if text in id and case.matches(pattern)]


def _cases_of(clause: Clause) -> Iterator[Case]:
    for class_name in clause.classes:
        for member in clause.members:
            for name, (arguments, dtypes) in (clause.cases or {"": params()}).items():
                for dtype in dtypes or clause.dtypes:
                    shown_dtype = "" if clause.dtypes == FLOAT32 and not dtypes else dtype
                    parts = (f"{class_name}.{member}", clause.id, name, shown_dtype)
                    id = "-".join(filter(None, parts))
                    yield Case(id, clause, class_name, member, dtype, arguments)


def cases_of_kind(kind: str) -> list[Case]:
    return [case for case in all_cases().values() if case.clause.kind == kind]


@cache
def _cases_by_entry() -> dict[str, list[Case]]:
    of_subjects, of_members = defaultdict(list), defaultdict(list)
    for case in all_cases().values():
        # A class may have two names, as Upsample and upsample.
        for name in {case.class_name, case.subject.name}:
            of_subjects[name].append(case)
        if case.clause.id.startswith("module."):
            of_subjects["Module"].append(case)
        if not case.subject.is_module:
            of_members[case.member].append(case)
    return of_members | of_subjects


def cases_of_entry(name: str) -> list[Case]:
    """Those about a class or a function that an index lists by this last name."""
    return _cases_by_entry().get(name, [])


def require_coverage() -> None:
    """Refuse an entry of the index, or a member of a page, that has no clause."""
    covered = {(c.class_name, c.member) for c in cases_of_kind("behaviour") if c.dtype == "float32"}
    gaps = [
        f"{entry}, listed in {INDEX.name}, has no clause; declare it in conformance/operators"
        for entries in read_index().values()
        for entry in entries
        if not any(case.clause.is_about_behaviour for case in cases_of_entry(entry))
    ]
    for page in pages():
        for member in page.members:
            where = f"{page.class_name}.{member}, listed in {page.path.name},"
            if (page.class_name, member) not in covered:
                gaps.append(f"{where} has no clause; write one in conformance/clauses")
            elif not members.is_specified(page.class_name, member):
                gaps.append(
                    f"{where} has no signature; add it to the declaration in conformance/operators"
                )
    if gaps:
        raise UncoveredMembers("\n".join(gaps))
