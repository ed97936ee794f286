"""Measures the Numba backend against its targets, and writes the figures in build/speed.

The record workloads need real OneFlow, and so an environment of their own: run
``python -m benchmarks --records`` there first. ``--docs`` also replaces the figures in the docs.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys

from benchmarks.host import ROOT, rewrite_docs, use_two_threads
from conformance.report.document import read_baseline
from conformance.timing.measurement import Measurement

RESULTS = ROOT / "build" / "speed"
PAGE = ROOT / "docs" / "cpu-speed.md"
# glibc then serves every block from the heap, and never gives one back.
KEEPING_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}
TENSOR_CASES = "not speed.records and not channels-last"
BEST_TORCH = "benchmarks.best_torch:backend"


def race(name: str, peer: str, cases: str, environment: dict[str, str]) -> dict[str, Measurement]:
    options = ["--backend=numba", f"--peer={peer}", f"--report-dir={RESULTS / name}"]
    command = [sys.executable, "-m", "pytest", "conformance", "-q", "-m", "perf", "-k", cases]
    subprocess.run(command + options, cwd=ROOT, env=os.environ | environment, check=True)
    return read_baseline(RESULTS / name)


def race_channels_last(docs: bool) -> bool:
    """Whether the targets are met."""
    from benchmarks import channels_last, figures

    plain, kept = channels_last.measure({}), channels_last.measure(KEEPING_HEAP)
    print(text := figures.channels_last_tables(plain, kept))
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / "channels-last.md").write_text(text, encoding="utf-8")
    if docs:
        rewrite_docs(PAGE, "channels-last", text)
    return all(target.met for target in figures.channels_last_targets(plain, kept))


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--records", action="store_true")
    choice.add_argument("--awkward", action="store_true", help="time the awkward shapes alone")
    choice.add_argument("--channels-last", action="store_true", help="time that layout alone")
    parser.add_argument("--docs", action="store_true")
    options = parser.parse_args()
    use_two_threads()
    if options.records:
        race("oneflow", "oneflow", "speed.records", {})
        return 0
    if options.channels_last:
        return int(not race_channels_last(options.docs))

    from benchmarks import awkward, figures, scaling

    if options.awkward:
        races = {name: awkward.measure(name) for name in awkward.SHAPES}
        target = figures.awkward_target(races)
        print(figures.target_table([target]), figures.awkward_table(races), sep="\n")
        return int(not target.met)

    try:
        records = read_baseline(RESULTS / "oneflow")
    except ValueError as error:
        parser.error(f"{error}; run with --records first")
    plain = race("torch", BEST_TORCH, TENSOR_CASES, {})
    kept = race("torch-kept-heap", BEST_TORCH, TENSOR_CASES, KEEPING_HEAP)
    races = {name: awkward.measure(name) for name in awkward.SHAPES}
    growth = {id: scaling.measure(id) for id, found in plain.items() if found.share}
    results = figures.Results(plain, kept, records, growth, races)
    text = figures.tables(results)
    print(text)
    (RESULTS / "figures.md").write_text(text, encoding="utf-8")
    figures.draw(results, RESULTS / "cpu-speed.svg")
    if options.docs:
        rewrite_docs(PAGE, "figures", text)
        shutil.copy(RESULTS / "cpu-speed.svg", PAGE.parent)
    is_met = race_channels_last(options.docs)
    return int(not (is_met and all(target.met for target in figures.targets(results))))


if __name__ == "__main__":
    sys.exit(main())
