"""Write a known-failures file that lists each failure of a report.

Each reason is a first guess, for you to replace. The file keeps a run green, and earns no verdict.
"""

from __future__ import annotations

import argparse
import glob
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from conformance import corpus
from conformance.cli import CommandError, say
from conformance.numerics.checks import bounded
from conformance.report import document
from conformance.runner.known_failures import FORMAT_VERSION, TABLE
from spec_ref.drafts import drafted

LONGEST_REASON = 400


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("report", metavar="REPORT", type=Path, help="a report.json, or its folder")
    parser.add_argument(
        "-o", "--output", metavar="FILE", type=Path, help="a new file, instead of standard output"
    )


def _reasons(report: dict[str, Any]) -> dict[str, str]:
    """By case id. A failure that was known already keeps its reason."""
    guesses = {
        id: ", ".join([f"{group['name']} fails", *group["hints"]])
        for group in report.get("triage", ())
        for id in group["cases"]
    }
    found = {}
    for case in report["cases"]:
        if case["status"] in ("failed", "known"):
            known = (case.get("known_failure") or {}).get("reason")
            reason = known or guesses.get(case["id"], f"{case.get('clause', 'it')} fails")
            found[case["id"]] = bounded(reason, LONGEST_REASON)
    return found


def _entries(reasons: dict[str, str]) -> Iterator[tuple[str, str]]:
    """A clause stands for its cases only if all of them fail, so that it hides no later failure."""
    by_clause = defaultdict(list)
    for id, case in corpus.cases_by_id().items():
        by_clause[case.clause.id].append(id)
    for clause, ids in by_clause.items():
        own = {reasons.get(id) for id in ids}
        if len(own) == 1 and None not in own:
            yield clause, reasons[ids[0]]
        else:
            yield from ((id, reasons[id]) for id in ids if id in reasons)


def main(options: argparse.Namespace) -> int:
    try:
        report = document.read(options.report)
        reasons = _reasons(report)
    except ValueError as error:
        raise CommandError(str(error)) from None
    except (KeyError, TypeError, AttributeError) as error:
        raise CommandError(f"{options.report} is damaged: {error!r}") from None
    if options.output and options.output.exists():
        raise CommandError(f"{options.output} exists already, and is left as it is")

    lines = [f"version = {FORMAT_VERSION}"]
    for name, reason in _entries(reasons):
        # JSON's strings are TOML's too, once they are printable.
        pattern, why = (
            json.dumps(text, ensure_ascii=False) for text in (glob.escape(name), reason)
        )
        lines += ["", f"[[{TABLE}]]", f"pattern = {pattern}", f"reason = {why}"]
    if options.output is None:
        say(*lines)
    else:
        with drafted(options.output) as file:
            file.write("\n".join([*lines, ""]).encode())
        say(f"{options.output} lists {len(reasons)} failures; run with --known-failures")
    if not report.get("complete"):
        print("note: the run was incomplete, so other cases may fail too", file=sys.stderr)
    if foreign := reasons.keys() - corpus.cases_by_id().keys():
        print(f"note: {len(foreign)} failures are not cases of this suite", file=sys.stderr)
    return 0
