"""The page that a run ends with: its stages, its figures, and the targets."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from benchmarks.gpu.stages import RACED, TIMED, Result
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


def _is_past_cache(case_id: str) -> bool:
    return "past-cache" in case_id


def _stands_apart(case_id: str, found: Measurement | None) -> bool:
    """A call that the host bounds says little of the kernels. Past the cache that is no excuse."""
    return found is not None and found.is_host_bound and not _is_past_cache(case_id)


def _targets(
    stage: str, due: list[str], found: dict[str, Measurement]
) -> Iterator[tuple[str, str, bool]]:
    """A workload without a figure misses each target that it counts in."""
    shares = {id: m.share.value for id, m in found.items() if m.share}
    past_cache = list(filter(_is_past_cache, due))
    least_shares = (LEAST_SHARE, False), (LEAST_SHARE_OF_HEAVY, True)
    # Channels-last work has targets against PyTorch alone.
    for least, is_heavy in least_shares if stage == "performance" else ():
        ids = [id for id in past_cache if any(w in id for w in HEAVY) == is_heavy]
        worst = min((shares.get(id, 0) for id in ids), default=0)
        which = " and ".join(HEAVY) if is_heavy else "the others"
        yield f"{least:.0%} of copy past the cache: {which}", f"least {worst:.0%}", worst >= least

    def over_peer(
        ids: list[str], summarise: Callable[[list[float]], float], least: float
    ) -> tuple[str, bool]:
        ratios = [s.value for id in ids if id in found and (s := found[id].peer_speedup)]
        figure = summarise(ratios) if ratios else 0
        is_met = len(ratios) == len(ids) and figure >= least
        return f"{figure:.2f}x, over {len(ratios)} of {len(ids)} workloads", is_met

    yield "Never slower than PyTorch past the cache", *over_peer(past_cache, min, 1)
    counted = [id for id in due if not _stands_apart(id, found.get(id))]
    target = f"{LEAST_MEAN_SPEEDUP:g}x PyTorch in the geometric mean"
    yield target, *over_peer(counted, geometric_mean, LEAST_MEAN_SPEEDUP)


def _speed_row(case: dict[str, Any], m: Measurement | None) -> list[str]:
    name = f"`{_name(case['id'])}`" + f" ({case['status']})" * (case["status"] != "passed")
    if m is None:
        return [name, *[""] * 6]
    return [
        name,
        f"{m.seconds.value * 1e6:.1f}",
        f"{m.host_seconds * 1e6:.0f}" if m.host_seconds else "",
        f"{m.gigabytes_per_second:.0f}" if m.share else "",
        f"{m.share.value:.0%}" if m.share else "",
        f"{m.peer_speedup.value:.2f}x" if m.peer_speedup else "",
        m.peer_note,
    ]


def _speed_tables(cases: list[dict[str, Any]], found: dict[str, Measurement]) -> Iterator[str]:
    header = ["us", "Host's us", "GB/s", "Of copy", "Over PyTorch", "Note on PyTorch"]
    for title, apart in (("Workload", False), ("Bound by the host, and in no target", True)):
        own = [case for case in cases if _stands_apart(case["id"], found.get(case["id"])) == apart]
        if own:
            yield _table([title, *header], (_speed_row(c, found.get(c["id"])) for c in own))


def _better_settings(sweep: list[dict[str, Any]]) -> Iterator[list[str]]:
    by_case = defaultdict(list)
    for row in sweep:
        by_case[row["case"]].append(row)
    for id, (default, *others) in by_case.items():
        best = min(others, key=lambda row: row.get("seconds", 0), default=default)
        if (gain := default.get("seconds", 1) / best.get("seconds", 1)) > NOTICEABLE:
            yield [_name(id), json.dumps(best["setting"]), f"{gain:.2f}x"]


def render(folder: Path, results: list[Result], is_rehearsal: bool) -> tuple[str, set[str]]:
    """The page, and the stages that miss a target. A rehearsal has none to meet."""
    behaviour, sweep = (_saved(folder / name / "report.json") for name in ("behaviour", "sweep"))
    timed = {name: _saved(folder / name / "report.json") for name in TIMED}
    devices = {r["backend"]["device_name"] for r in (behaviour, *timed.values()) if r}
    by_stage = {
        name: [
            case
            for case in report.get("cases", [])
            if case["kind"] == "performance" and case["class"] != "OFRecordReader"
        ]
        for name, report in timed.items()
    }
    cases = [case for own in by_stage.values() for case in own]
    found = {c["id"]: Measurement.from_json(c["measurement"]) for c in cases if c["measurement"]}
    targets = [
        (name, *target)
        for name, own in by_stage.items()
        for target in _targets(name, [case["id"] for case in own], found)
    ]
    stages = ([r.name, r.outcome, f"{r.seconds:.0f}", r.ended, r.last_line[:200]] for r in results)
    families = _saved(folder / "families" / "report.json").get("verdicts", {})
    verdicts = (
        families
        | behaviour.get("verdicts", {})
        | {"performance": timed["performance"].get("verdicts", {}).get("performance", "not run")}
    )
    parts = [
        "# The CuPy backend" + f" on {' and '.join(sorted(devices))}" * bool(devices),
        _table(["Stage", "Result", "Seconds", "Ended", "Last line"], stages),
        ", ".join(f"{profile}: {verdict}" for profile, verdict in verdicts.items()),
    ]
    races = [path for name in RACED if (path := folder / name / "figures.md").exists()]
    parts += [path.read_text(encoding="utf-8") for path in races]
    if not (found or races):
        parts.append(("This is a rehearsal. " if is_rehearsal else "") + "No speed was measured.")
    if found:
        rows = ([*row, "met" if is_met else "MISSED"] for *row, is_met in targets if timed[row[0]])
        parts += [
            *_speed_tables(cases, found),
            _table(["Stage", "Target for an H100", "Measured", ""], rows),
        ]
    if better := list(_better_settings(sweep.get("rows", []))):
        parts.append(_table(["Workload", "Quicker setting in tuning.py", "Gain"], better))
    missed = {stage for stage, *_, is_met in targets if not (is_met or is_rehearsal)}
    return "\n\n".join(parts) + "\n", missed
