"""Judge the outputs in DIR/outputs. The exit status is 0 only if every vector has right ones."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from conformance.cli import USAGE_ERROR, CommandError, say
from conformance.model.outcome import Status
from conformance.numerics.checks import Mismatch, bounded
from conformance.vectors import files

DAMAGED = "damaged"
"""The vector itself, which says nothing of the simulator."""


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder that export wrote")


def _result(folder: Path, entry: files.Entry, clauses: dict[str, str]) -> str:
    try:
        files.check_entry(entry, clauses)
        if not (paths := files.output_files(folder, entry)):
            return Status.NOT_RUN.value
        files.judge(folder, entry, paths)
    except Mismatch as mismatch:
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
    for entry in manifest["vectors"]:
        result = _result(options.folder, entry, manifest["clauses"])
        counts[str(entry.get("kernel") if isinstance(entry, dict) else None)][result] += 1
    counts["all"] = sum(counts.values(), Counter[str]())
    for kernel, own in counts.items():
        detail = ", ".join(f"{count} {result}" for result, count in sorted(own.items()))
        say(f"{kernel + ':':<24}{detail or 'no vectors'}")
    # No verdict: the vectors are only a part of the corpus.
    if DAMAGED in counts["all"]:
        return USAGE_ERROR
    return int(set(counts["all"]) != {Status.PASSED.value})
