"""Show which members of an autosummary page have clauses about their behaviour."""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path

from conformance import corpus
from conformance.cli import CommandError, say
from conformance.model.pages import Page, read_page
from conformance.operators import FIVE, SUBJECTS

Clauses = dict[tuple[str, str], set[str]]


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pages", metavar="PAGE", type=Path, nargs="+", help="an .rst file")


def _subject(name: str) -> str:
    """A class may have two names, as Upsample and upsample."""
    return next((key for key, subject in SUBJECTS.items() if subject.shown_as == name), name)


def _clauses_of(page: Page, member: str, clauses: Clauses) -> set[str]:
    if page.class_name:
        return clauses[_subject(page.class_name), member]
    of_class = (ids for (name, _), ids in clauses.items() if name == _subject(member))
    return set().union(*of_class) or clauses["flow", member]


def _show(page: Page, clauses: Clauses) -> None:
    found = {member: sorted(_clauses_of(page, member, clauses)) for member in page.members}
    covered = sum(map(bool, found.values()))
    say(f"{page.class_name or page.path.name}: {covered} of {len(found)} members have clauses")
    width = max(map(len, found), default=0)
    for member, ids in found.items():
        is_shared = page.class_name and all(clauses[name, member] for name in FIVE)
        absence = "no clause" + " (it has some on the five classes)" * bool(is_shared)
        say(f"  {member:<{width}}  {', '.join(ids) or absence}")


def main(options: argparse.Namespace) -> int:
    try:
        pages = [read_page(path) for path in options.pages]
    except ValueError as error:
        raise CommandError(str(error)) from None
    clauses: Clauses = defaultdict(set)
    for case in (*corpus.cases_of_kind("behaviour"), *corpus.cases_of_kind("distributed")):
        clauses[case.class_name, case.member].add(case.clause.id)
    for page in pages:
        _show(page, clauses)
    return 0
