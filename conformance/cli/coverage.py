"""Show which entries of the index, or members of a page, have clauses about their behaviour."""

from __future__ import annotations

import argparse
from pathlib import Path

from conformance import corpus
from conformance.cli import CommandError, say
from conformance.model.pages import INDEX, Page, read_page
from conformance.operators import FIVE


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "pages",
        metavar="PAGE",
        type=Path,
        nargs="*",
        default=[INDEX],
        help="an autosummary page (default: the index of oneflow.nn)",
    )


def _clauses(class_name: str, member: str) -> list[str]:
    """Without a class, the member is itself a class or a function."""
    cases = corpus.cases_of_entry(class_name or member)
    own = (case.clause for case in cases if case.member == member or not class_name)
    return sorted({clause.id for clause in own if clause.is_about_behaviour})


def _listed(page: Page, ids: list[str]) -> str:
    if page.path != INDEX or not ids:
        return ", ".join(ids)
    chapters = dict.fromkeys(f"{id.partition('.')[0]}.*" for id in ids)
    return f"{len(ids)} clause{'s' * (len(ids) > 1)} in {', '.join(chapters)}"


def _show(page: Page) -> None:
    found = {member: _clauses(page.class_name, member) for member in page.members}
    width = max(map(len, found), default=0)
    covered = sum(map(bool, found.values()))
    say(f"{page.class_name or page.path.name}: {covered} of {len(found)} members have clauses")
    for member, ids in found.items():
        is_shared = page.class_name and all(_clauses(name, member) for name in FIVE)
        absence = "no clause" + " (it has some on the five classes)" * bool(is_shared)
        say(f"  {member:<{width}}  {_listed(page, ids) or absence}")


def main(options: argparse.Namespace) -> int:
    try:
        pages = [read_page(path) for path in options.pages]
    except ValueError as error:
        raise CommandError(str(error)) from None
    for page in pages:
        _show(page)
    return 0
