"""Compare two reports. The exit status is 1 if a case newly fails, is no longer run, or slowed."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from conformance.cli import CommandError, say
from conformance.report import document
from conformance.report.document import Report, measurements_in
from conformance.timing.measurement import slowdown

PASSES, FAILURES = ("passed", "inherited"), ("failed", "known")
WORSE = ("newly fails", "no longer run", "slowed")
BETTER = ("newly passes", "quickened")
# A filter leaves thousands of these.
LOST_SHOWN = 20


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", type=Path, help="a report.json, or its folder")
    parser.add_argument("new", metavar="NEW", type=Path)


def _changes(old: Report, new: Report) -> Iterator[tuple[str, str]]:
    before, after = ({case["id"]: case["status"] for case in r["cases"]} for r in (old, new))
    for id in before | after:
        was, now = before.get(id, "absent"), after.get(id, "absent")
        if now in FAILURES and was not in FAILURES:
            yield "newly fails", f"{id} ({was}, now {now})"
        elif now in PASSES and was not in PASSES:
            yield "newly passes", f"{id} ({was}, now {now})"
        elif was in (*PASSES, *FAILURES) and now in ("not run", "unsupported", "absent"):
            yield "no longer run", f"{id} ({was}, now {now})"
    earlier, later = measurements_in(old), measurements_in(new)
    for id in (id for id in later if id in earlier):
        if change := slowdown(earlier[id], later[id]):
            yield "slowed", f"{id} ({change.value:.2f} times the time)"
        elif change := slowdown(later[id], earlier[id]):
            yield "quickened", f"{id} ({change.value:.2f} times as fast)"


def main(options: argparse.Namespace) -> int:
    groups = defaultdict(list)
    try:
        old, new = document.read(options.old), document.read(options.new)
        for group, line in _changes(old, new):
            groups[group].append(line)
    except ValueError as error:
        raise CommandError(str(error)) from None
    for key, what in (("backend", "backends or devices"), ("corpus_hash", "corpora")):
        if old.get(key) != new.get(key):
            say(f"note: the two runs are of different {what}")
    for path, report in ((options.old, old), (options.new, new)):
        if not report.get("complete"):
            say(f"note: {path} is incomplete")
    for group in (*WORSE, *BETTER):
        lines = groups[group]
        if group == "no longer run" and len(lines) > LOST_SHOWN:
            lines = [*lines[:LOST_SHOWN], "..."]
        say(f"{group}: {len(groups[group])}", *(f"  {line}" for line in lines))
    for profile, verdict in new.get("verdicts", {}).items():
        if (was := old.get("verdicts", {}).get(profile, "not run")) != verdict:
            say(f"{profile} was {was}, and is {verdict}")
    return int(any(groups[group] for group in WORSE))
