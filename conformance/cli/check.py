"""Judge the outputs in DIR/outputs.

The exit status is 0 only if every vector has right ones, or is unsupported or a known failure.
"""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from conformance.cli import USAGE_ERROR, CommandError, say
from conformance.cli.options import Scope, describe_backend, scope
from conformance.model.outcome import Status
from conformance.numerics.checks import Mismatch, bounded
from conformance.vectors import files

DAMAGED = "damaged"
"""The vector itself, which says nothing of the simulator."""


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder that export wrote")
    describe_backend(parser, "excuse what it does not support, and its known failures")


def _result(folder: Path, entry: files.Entry, clauses: dict[str, str], limits: Scope) -> str:
    try:
        files.check_entry(entry, clauses)
        case = files.case_of(entry)
        is_known = case is not None and limits.is_known(case)
        if not (paths := files.output_files(folder, entry)):
            if case and limits.is_unsupported(case):
                return Status.UNSUPPORTED.value
            return (Status.KNOWN if is_known else Status.NOT_RUN).value
        files.judge(folder, entry, paths)
    except Mismatch as mismatch:
        if is_known:
            return Status.KNOWN.value
        say(f"{entry['id']} breaks {entry['clause']}")
        for label, text in {"clause": clauses[entry["clause"]], **mismatch.lines}.items():
            say(f"  {label + ':':<10}{bounded(text)}")
        return Status.FAILED.value
    except ValueError as error:
        say(f"error: {bounded(str(error))}; export it again")
        return DAMAGED
    return Status.PASSED.value


def main(options: argparse.Namespace) -> int:
    try:
        manifest = files.read_manifest(options.folder)
    except ValueError as error:
        raise CommandError(str(error)) from None
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with scope(options) as limits:
        for entry in manifest["vectors"]:
            result = _result(options.folder, entry, manifest["clauses"], limits)
            counts[str(entry.get("kernel") if isinstance(entry, dict) else None)][result] += 1
    counts["all"] = sum(counts.values(), Counter[str]())
    for kernel, own in counts.items():
        detail = ", ".join(f"{count} {result}" for result, count in sorted(own.items()))
        say(f"{kernel + ':':<24}{detail or 'no vectors'}")
    # No verdict: the vectors are only a part of the corpus.
    if DAMAGED in counts["all"]:
        return USAGE_ERROR
    excused = {Status.KNOWN.value, Status.UNSUPPORTED.value}
    return int(set(counts["all"]) - excused != {Status.PASSED.value})
