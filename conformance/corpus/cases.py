"""Every case of the suite, derived from the pages and the clauses. No backend changes it."""

from __future__ import annotations

import hashlib
import importlib
import pkgutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from conformance import clauses, workloads
from conformance.clauses import members
from conformance.model.clause import FLOAT32, REGISTRY, Case, Clause, given
from conformance.model.pages import read_pages


class UncoveredMembers(LookupError):
    """A page lists members that the suite does not specify."""


@cache
def all_cases() -> dict[str, Case]:
    for package in (clauses, workloads):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    listed = [c for page in read_pages() for c in members.clauses_for(page)]
    cases: dict[str, Case] = {}
    for clause in (*listed, *REGISTRY.values()):
        for case in _cases_of(clause):
            if cases.setdefault(case.id, case) is not case:
                raise ValueError(f"two cases have the id {case.id}")
    return cases


def _cases_of(clause: Clause) -> Iterator[Case]:
    for class_name in clause.classes:
        for member in clause.members:
            for name, (arguments, dtypes) in (clause.cases or {"": given()}).items():
                for dtype in dtypes or clause.dtypes:
                    shown_dtype = "" if clause.dtypes == FLOAT32 and not dtypes else dtype
                    parts = (f"{class_name}.{member}", clause.id, name, shown_dtype)
                    id = "-".join(filter(None, parts))
                    yield Case(id, clause, class_name, member, dtype, arguments)


def cases_of_kind(kind: str) -> list[Case]:
    return [case for case in all_cases().values() if case.clause.kind == kind]


def matching(pattern: str) -> list[Case]:
    return [case for case in all_cases().values() if case.matches(pattern)]


def require_coverage() -> None:
    """Refuse a page with a member whose behaviour or signature has no clause."""
    covered = {(c.class_name, c.member) for c in cases_of_kind("behaviour") if c.dtype == "float32"}
    gaps = []
    for page in read_pages():
        for member in page.members:
            where = f"{page.class_name}.{member}, listed in {page.path.name},"
            if (page.class_name, member) not in covered:
                gaps.append(f"{where} has no clause; write one in conformance/clauses")
            elif not members.is_specified(page.class_name, member):
                gaps.append(f"{where} has no signature; add it to conformance/signatures.py")
    if gaps:
        raise UncoveredMembers("\n".join(gaps))


@cache
def fingerprint() -> str:
    """A hash of all that decides the cases, their inputs and their tolerances."""
    suite, digest = Path(__file__).parents[1], hashlib.sha256()
    patterns = ("clauses/*.py", "expected/*.py", "workloads/*.py", "pages/*.rst", "*.py")
    for path in sorted(path for pattern in patterns for path in suite.glob(pattern)):
        text = path.read_text(encoding="utf-8")
        digest.update(f"{path.relative_to(suite).as_posix()}\0{text}\0".encode())
    return digest.hexdigest()[:16]
