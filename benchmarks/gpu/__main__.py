"""Checks and times the CuPy backend on a GPU, from a bare checkout, offline.

Each stage ends within ten minutes, with the compiling that it needs. The summary joins the stages
of all runs into one folder.
"""

from __future__ import annotations

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.gpu import summary
from benchmarks.gpu.stages import NO_DEVICE, RACED, ROOT, TIMED, Schedule, Stage, saved_results
from conformance import corpus

STAGE_SECONDS = 570
COMPILE_SECONDS, COMPILE_TORCH_SECONDS = 90, 150
PEER = "benchmarks.gpu.quickest_torch:backend"
# Nothing among these is timed, so they can share the device. The families take the cores alone.
SIDE_BY_SIDE = ("behaviour", "beyond-int32", "memcheck", "racecheck", "compile-torch")
ALONE = ("families", *TIMED, *RACED, "sweep")
NAMES = ("compile", *SIDE_BY_SIDE, *ALONE)
WORKERS = 6


def _script(name: str, backend: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.gpu.{name}", backend, *arguments]


def _suite(backend: str, folder: Path, *arguments: str) -> list[str]:
    options = ["-q", "--tb=short", f"--backend={backend}", f"--report-dir={folder}"]
    return [sys.executable, "-m", "pytest", "conformance", *options, *arguments]


def _race(backend: str, group: str, folder: Path) -> list[str]:
    options = [f"--backend={backend}", f"--group={group}", f"--report-dir={folder}"]
    return [sys.executable, "-m", "benchmarks.families", *options]


def _sanitizer(tool: str, backend: str) -> Stage:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if program is None:
        return Stage(tool, [], 0, skipped="compute-sanitizer is not installed")
    command = [program, f"--tool={tool}", "--error-exitcode=1", *_script("small_cases", backend)]
    return Stage(tool, command, STAGE_SECONDS)


def _stages(folder: Path, is_rehearsal: bool, cases: str, timed: list[str]) -> dict[str, Stage]:
    backend = "cupy-emulated" if is_rehearsal else "cupy"
    behaviour = ["-m", "not perf", "-k", cases, "-n", "auto", f"--maxprocesses={WORKERS}"]
    families = [f"--profile={name}" for name in corpus.family_profiles()]
    timing = ["-m", "perf", f"--peer={PEER}@{'cpu' if is_rehearsal else 'cuda'}"]
    stages = [
        Stage("compile", _script("compile_all", backend), COMPILE_SECONDS),
        Stage("behaviour", _suite(backend, folder / "behaviour", *behaviour), STAGE_SECONDS),
        Stage(
            "families", _suite(backend, folder / "families", *families, *behaviour), STAGE_SECONDS
        ),
        Stage("beyond-int32", _script("beyond_int32", backend), STAGE_SECONDS),
        _sanitizer("memcheck", backend),
        _sanitizer("racecheck", backend),
        Stage("compile-torch", _script("compile_torch", backend, *timed), COMPILE_TORCH_SECONDS),
        *(
            Stage(name, _suite(backend, folder / name, f"--profile={name}", *timing), STAGE_SECONDS)
            for name in TIMED
        ),
        *(Stage(name, _race(backend, name, folder / name), STAGE_SECONDS) for name in RACED),
        Stage(
            "sweep", _script("sweep", backend, str(folder / "sweep" / "report.json")), STAGE_SECONDS
        ),
    ]
    return {stage.name: stage for stage in stages}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument(
        "--stage",
        action="append",
        choices=NAMES,
        metavar="NAME",
        help=f"run only this one of {', '.join(NAMES)}; may be repeated",
    )
    parser.add_argument(
        "--report-dir", type=Path, help="default: build/gpu, or build/gpu-rehearsal"
    )
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="run on the emulator, with small tensors, and report no speed",
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="select behaviour cases, as pytest")
    options = parser.parse_args()
    default = ROOT / "build" / ("gpu-rehearsal" if options.rehearse else "gpu")
    folder, chosen = (options.report_dir or default).resolve(), set(options.stage or NAMES)
    schedule = Schedule(folder, STAGE_SECONDS * len(chosen), patience=10 if options.rehearse else 1)
    timed = [name for name in TIMED if name in chosen]
    chosen |= {"compile-torch"} if timed else set()
    stages = _stages(folder, options.rehearse, options.k, timed or list(TIMED))

    try:
        schedule.run(stages["compile"])
        if schedule.results[0].status == NO_DEVICE:
            return 1
        for name in chosen - {"compile"}:
            schedule.forget(name)
        for names in (SIDE_BY_SIDE, *zip(ALONE)):
            schedule.run(*(stages[name] for name in names if name in chosen))
    finally:
        text, missed = summary.render(folder, saved_results(folder, NAMES), options.rehearse)
        (folder / "summary.md").write_text(text, encoding="utf-8")
        print(f"\n{text}\nThe reports and logs are in {folder}")
    return int(bool(missed & chosen) or any(result.has_failed for result in schedule.results))


if __name__ == "__main__":
    sys.exit(main())
