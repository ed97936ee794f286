"""Judge the outputs in DIR/outputs. The exit status is 0 only if every vector has right ones."""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from conformance.checks import Mismatch
from conformance.cli import CommandError
from conformance.runner.outcome import Status
from conformance.vectors import files


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="the folder that export wrote")


def _status(folder: Path, entry: files.Entry, statement: str) -> Status:
    if not (paths := files.output_files(folder, entry)):
        return Status.NOT_RUN
    try:
        files.judge(folder, entry, paths)
    except Mismatch as mismatch:
        print(f"{entry['id']} breaks {entry['clause']}")
        for label, text in {"clause": statement, **mismatch.lines}.items():
            print(f"  {label + ':':<10}{text}")
        return Status.FAILED
    return Status.PASSED


def main(options: argparse.Namespace) -> int:
    counts: dict[str, Counter[Status]] = defaultdict(Counter)
    try:
        manifest = files.read_manifest(options.folder)
        for entry in manifest["vectors"]:
            status = _status(options.folder, entry, manifest["clauses"][entry["clause"]])
            counts[entry["kernel"]][status] += 1
    except ValueError as error:
        raise CommandError(str(error)) from None
    counts["all"] = sum(counts.values(), Counter[Status]())
    for kernel, own in counts.items():
        detail = ", ".join(f"{count} {status.value}" for status, count in sorted(own.items()))
        print(f"{kernel + ':':<24}{detail or 'no vectors'}")
    # No verdict: the vectors are only a part of the corpus.
    return int(set(counts["all"]) != {Status.PASSED})
