"""Races the layer families and four networks against PyTorch, and fails if a target is missed."""

from __future__ import annotations

import argparse
import re
import shutil
import sys
from pathlib import Path

import spec_ref
from benchmarks.families import figures, memory, racing
from benchmarks.families.tasks import NETWORKS, REHEARSED, TASKS, Task
from benchmarks.figures import setting
from benchmarks.host import ROOT, rewrite_docs, use_two_threads

PAGE = ROOT / "docs" / "network-speed.md"
CHART = "network-speed.svg"


def _rehearse(backend: str, tasks: list[Task]) -> None:
    sides = racing.own_side(backend), racing.torch_side("cpu")
    few = [task._replace(shape=REHEARSED[task.title]) for task in tasks if task.title in REHEARSED]
    for task in few:
        racing.agreeing_runners(task, *sides)
    print(f"{len(few)} small tasks agree with PyTorch. No speed was measured.")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.families", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="race only the titles that match")
    parser.add_argument("--backend", default="numba", choices=["numba", "cupy", "cupy-emulated"])
    parser.add_argument("--group", choices=["layers", "networks"], help="race only these")
    parser.add_argument("--report-dir", type=Path, default=ROOT / "build" / "speed" / "families")
    parser.add_argument("--docs", action="store_true", help="replace the figures in the docs")
    options = parser.parse_args()
    tasks = [
        task
        for title, task in TASKS.items()
        if re.search(options.pattern, title)
        and options.group in (None, "networks" if task.group == NETWORKS else "layers")
    ]
    on_cpu = options.backend == "numba"
    is_whole = on_cpu and len(tasks) == len(TASKS)
    if not tasks:
        parser.error(f"no title matches; they are {', '.join(TASKS)}")
    if options.docs and not is_whole:
        parser.error("--docs needs a run of every task on Numba")
    if on_cpu:
        use_two_threads()
    elif spec_ref.load_backend(options.backend).emulated:
        _rehearse(options.backend, tasks)
        return 0

    own, theirs = racing.own_side(options.backend), racing.torch_side("cpu" if on_cpu else "cuda")
    results = figures.Results({}, {}, {})
    options.report_dir.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        title = task.title
        race = results.races[title] = racing.race(task if on_cpu else task.enlarged(), own, theirs)
        print(f"{title}: {race.seconds * 1e3:.4g} ms, {race.speedup:.2f}x", flush=True)
    for task in (task for task in tasks if task.backward and is_whole):
        results.growth[task.title] = racing.growth(task, own)
        if task.group == NETWORKS:
            results.peaks[task.title] = memory.peaks(task.title)
    targets = list((figures.cpu_targets if on_cpu else figures.gpu_targets)(results))
    print(text := "\n".join([setting(options.backend), figures.tables(results, targets)]))
    (options.report_dir / "figures.md").write_text(text, encoding="utf-8")
    if is_whole:
        figures.draw(results, options.report_dir / CHART)
    if options.docs:
        rewrite_docs(PAGE, "figures", text)
        shutil.copy(options.report_dir / CHART, PAGE.parent)
    return int(not all(target.met for target in targets))


if __name__ == "__main__":
    sys.exit(main())
