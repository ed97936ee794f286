"""The page that a run ends with: its stages, its figures, and the targets."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.gpu.stages import Result
from conformance.timing.measurement import Measurement

LEAST_SHARE, LEAST_SHARE_OF_HEAVY, HEAVY = 0.8, 0.5, ("bicubic", "trilinear")
LEAST_MEAN_SPEEDUP = 2.0
# A smaller gain in the sweep may be noise.
NOTICEABLE = 1.03


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(str(c).replace("|", "/") for c in line) + " |" for line in lines
    )


def _saved(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _name(case_id: str) -> str:
    return case_id.partition("-speed.")[2]


def _targets(due: list[str], found: dict[str, Measurement]) -> Iterator[tuple[str, str, bool]]:
    """A workload without a figure misses each target that it counts in."""
    shares = {id: m.share.value for id, m in found.items() if m.share}
    for least, is_heavy in ((LEAST_SHARE, False), (LEAST_SHARE_OF_HEAVY, True)):
        ids = [id for id in due if "past-cache" in id and any(w in id for w in HEAVY) == is_heavy]
        worst = min((shares.get(id, 0) for id in ids), default=0)
        which = " and ".join(HEAVY) if is_heavy else "the others"
        yield f"{least:.0%} of copy past the cache: {which}", f"least {worst:.0%}", worst >= least
    speedups = [m.peer_speedup.value for m in found.values() if m.peer_speedup] or [1e-9]
    is_whole, count = len(speedups) == len(due), f", over {len(speedups)} of {len(due)} workloads"
    least, mean = min(speedups), geometric_mean(speedups)
    yield "Never slower than PyTorch", f"least {least:.2f}x{count}", is_whole and least >= 1
    target = f"{LEAST_MEAN_SPEEDUP:g}x PyTorch in the geometric mean"
    yield target, f"{mean:.2f}x{count}", is_whole and mean >= LEAST_MEAN_SPEEDUP


def _speed_table(found: dict[str, Measurement], sweep: list[dict[str, Any]]) -> str:
    in_a_row = {row["case"]: row for row in sweep if not row["setting"] and "seconds" in row}
    rows = (
        [
            _name(id),
            f"{m.seconds.value * 1e6:.1f}",
            f"{m.share.value:.0%}" if m.share else "",
            f"{m.peer_speedup.value:.2f}" if m.peer_speedup else m.peer_note,
            f"{in_a_row[id]['seconds'] * 1e6:.1f}" if id in in_a_row else "",
            f"{in_a_row[id]['share']:.0%}" if id in in_a_row and m.share else "",
        ]
        for id, m in found.items()
    )
    return _table(["Workload", "us", "Of copy", "x PyTorch", "In a row: us", "Of copy"], rows)


def _better_settings(sweep: list[dict[str, Any]]) -> Iterator[list[str]]:
    by_case = defaultdict(list)
    for row in sweep:
        by_case[row["case"]].append(row)
    for id, (default, *others) in by_case.items():
        best = min(others, key=lambda row: row.get("seconds", 0), default=default)
        if (gain := default.get("seconds", 1) / best.get("seconds", 1)) > NOTICEABLE:
            yield [_name(id), json.dumps(best["setting"]), f"{gain:.2f}x"]


def render(folder: Path, results: list[Result], is_rehearsal: bool) -> tuple[str, bool]:
    """The page, and whether the targets are met. A rehearsal has none to meet."""
    behaviour, timed = (
        _saved(folder / name / "report.json") for name in ("behaviour", "performance")
    )
    sweep = _saved(folder / "sweep.json").get("rows", [])
    device = (behaviour or timed).get("backend", {}).get("device_name", "no device")
    cases = [
        case
        for case in timed.get("cases", [])
        if case["kind"] == "performance" and case["class"] != "OFRecordReader"
    ]
    found = {c["id"]: Measurement.from_json(c["measurement"]) for c in cases if c["measurement"]}
    targets = list(_targets([case["id"] for case in cases], found))
    stages = ([r.name, r.outcome, f"{r.seconds:.0f}", r.last_line[:200]] for r in results)
    verdicts = behaviour.get("verdicts", {}) | {
        "performance": timed.get("verdicts", {}).get("performance", "not run")
    }
    parts = [
        f"# The CuPy backend on {device}",
        _table(["Stage", "Result", "Seconds", "Last words"], stages),
        ", ".join(f"{profile}: {verdict}" for profile, verdict in verdicts.items()),
    ]
    if not found:
        parts.append(("This is a rehearsal. " if is_rehearsal else "") + "No speed was measured.")
    else:
        rows = ([name, figure, "met" if is_met else "MISSED"] for name, figure, is_met in targets)
        parts += [_speed_table(found, sweep), _table(["Target for an H100", "Measured", ""], rows)]
    if better := list(_better_settings(sweep)):
        parts.append(_table(["Workload", "Quicker setting in tuning.py", "Gain"], better))
    return "\n\n".join(parts) + "\n", is_rehearsal or all(is_met for *_, is_met in targets)
