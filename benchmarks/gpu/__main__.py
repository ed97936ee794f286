"""Checks and times the CuPy backend on a GPU, from a bare checkout, offline, within 8 minutes."""

from __future__ import annotations

import argparse
import shutil
import sys
from pathlib import Path

from benchmarks.gpu import summary
from benchmarks.gpu.stages import NO_DEVICE, ROOT, Schedule, Stage

SECONDS = 470
SWEEP_SECONDS = 40
PEER = "benchmarks.gpu.quickest_torch:backend"
# Shared out among the stages that run side by side.
WORKERS = 6


def _script(name: str, backend: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.gpu.{name}", backend, *arguments]


def _suite(backend: str, folder: Path, *arguments: str) -> list[str]:
    options = ["-q", "--tb=short", f"--backend={backend}", f"--report-dir={folder}"]
    return [sys.executable, "-m", "pytest", "conformance", *options, *arguments]


def _sanitizer(tool: str, backend: str, seconds: float) -> Stage:
    program = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if program is None:
        return Stage(tool, [], 0, skipped="compute-sanitizer is not installed")
    command = [program, f"--tool={tool}", "--error-exitcode=1", *_script("small_cases", backend)]
    return Stage(tool, command, seconds)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--report-dir", type=Path, default=ROOT / "build" / "gpu")
    parser.add_argument(
        "--rehearse",
        action="store_true",
        help="run every stage on the emulator, with small tensors, and report no speed",
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="select behaviour cases, as pytest")
    options = parser.parse_args()
    folder, backend = options.report_dir.resolve(), "cupy-emulated" if options.rehearse else "cupy"
    peer = f"--peer={PEER}@{'cpu' if options.rehearse else 'cuda'}"
    schedule = Schedule(folder, SECONDS, patience=10 if options.rehearse else 1)
    for stale in ("behaviour/report.json", "performance/report.json", "sweep.json"):
        (folder / stale).unlink(missing_ok=True)

    behaviour = ["-m", "not perf", "-k", options.k, "-n", "auto", f"--maxprocesses={WORKERS}"]
    try:
        schedule.run(Stage("compile", _script("compile_all", backend), 50))
        if schedule.results[0].status == NO_DEVICE:
            return 1
        # Nothing among these is timed, so they can share the device.
        schedule.run(
            Stage("behaviour", _suite(backend, folder / "behaviour", *behaviour), 120),
            Stage("beyond-int32", _script("beyond_int32", backend), 120),
            _sanitizer("memcheck", backend, 120),
            _sanitizer("racecheck", backend, 120),
            Stage("compile-torch", _script("compile_torch", backend), 120),
        )
        timing = _suite(backend, folder / "performance", "-m", "perf", peer)
        schedule.run(Stage("performance", timing, schedule.left() - SWEEP_SECONDS))
        sweep = _script("sweep", backend, str(folder / "sweep.json"))
        schedule.run(Stage("sweep", sweep, schedule.left()))
    finally:
        text, targets_met = summary.render(folder, schedule.results, options.rehearse)
        (folder / "summary.md").write_text(text, encoding="utf-8")
        print(f"\n{text}\nThe reports and logs are in {folder}")
    return int(not targets_met or any(result.has_failed for result in schedule.results))


if __name__ == "__main__":
    sys.exit(main())
