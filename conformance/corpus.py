"""Every case of the suite, derived from the pages and the clauses. No backend changes it."""

from __future__ import annotations

import hashlib
import importlib
import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase, translate
from functools import cache
from pathlib import Path
from typing import Any

from conformance import clauses, interface, workloads
from conformance.autosummary import read_pages
from conformance.clause import FLOAT32, REGISTRY, Clause, given
from conformance.subjects import FIVE
from conformance.text_files import read_text
from spec_ref.errata import Erratum
from spec_ref.errata import load as load_errata


@dataclass(frozen=True)
class Case:
    id: str
    """``Class.member-clause``, then the case's name and dtype where the clause has several."""
    clause: Clause
    class_name: str
    member: str
    dtype: str
    arguments: Mapping[str, Any]

    @property
    def profile(self) -> str:
        if self.clause.kind in ("performance", "distributed"):
            return self.clause.kind
        if self.class_name not in FIVE:
            return "companions"
        return "core" if self.dtype == "float32" else self.dtype

    @property
    def errata(self) -> list[Erratum]:
        """The errata whose requirement this case pins."""
        return [e for e, pins in _pinning() if pins.match(self.id) or pins.match(self.clause.id)]

    def matches(self, pattern: str) -> bool:
        """Whether a shell-style pattern fits this case's id or its clause's."""
        return fnmatchcase(self.id, pattern) or fnmatchcase(self.clause.id, pattern)


@cache
def _pinning() -> list[tuple[Erratum, re.Pattern[str]]]:
    """Each erratum's patterns as one, since a report asks about every case."""
    return [(e, re.compile("|".join(map(translate, e.cases)))) for e in load_errata() if e.cases]


class UncoveredMembers(LookupError):
    """A page lists members that the suite does not specify."""


@cache
def all_cases() -> dict[str, Case]:
    for package in (clauses, workloads):
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
    listed = [c for page in read_pages() for c in interface.clauses_for(page)]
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
            elif not interface.is_specified(page.class_name, member):
                gaps.append(f"{where} has no signature; add it to conformance/signatures.py")
    if gaps:
        raise UncoveredMembers("\n".join(gaps))


@cache
def fingerprint() -> str:
    """A hash of all that decides the cases, their inputs and their tolerances."""
    suite, digest = Path(__file__).parent, hashlib.sha256()
    patterns = ("clauses/*.py", "expected/*.py", "workloads/*.py", "pages/*.rst", "*.py")
    for path in sorted(path for pattern in patterns for path in suite.glob(pattern)):
        digest.update(f"{path.relative_to(suite).as_posix()}\0{read_text(path)}\0".encode())
    return digest.hexdigest()[:16]
