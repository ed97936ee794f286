"""The targets, and the tables and chart that show how they are met."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import spec_ref
from benchmarks.awkward import SHAPES, Races
from benchmarks.racing import Race
from benchmarks.scaling import Growth
from conformance.timing.measurement import Measurement

BOUNDED_SCRATCH = 16 * 2**20


class Results(NamedTuple):
    plain: dict[str, Measurement]
    kept: dict[str, Measurement]
    records: dict[str, Measurement]
    growth: dict[str, Growth]
    awkward: dict[str, Races]


class Target(NamedTuple):
    name: str
    wanted: str
    found: str
    met: bool


def _name(id: str) -> str:
    return id.partition("-speed.")[2]


def _over_peer(found: Measurement) -> float:
    if found.peer_speedup is None:
        raise RuntimeError(f"the peer {found.peer} has no figure: {found.peer_note}")
    return found.peer_speedup.value


def mean_and_least(name: str, ratios: Sequence[float], mean: float, least: float) -> Target:
    return Target(
        name,
        f"geometric mean {mean}x, none under {least}x",
        f"{geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x",
        geometric_mean(ratios) >= mean and min(ratios) >= least,
    )


def _workload_targets(run: dict[str, Measurement]) -> Iterator[Target]:
    mean = geometric_mean(map(_over_peer, run.values()))
    name = f"PyTorch's best form: the {len(run)} workloads"
    yield Target(name, "geometric mean 5x", f"{mean:.2f}x", mean >= 5)
    # A kernel at the memory's limit has nothing left to gain.
    large = [(_over_peer(found), found.share.value) for found in run.values() if found.share]
    ratio, share = min(large, key=lambda pair: max(pair[0] / 1.1, pair[1] / 0.9))
    yield Target(
        "Each large one",
        "1.1x, or else 90% of the floor",
        f"closest {ratio:.2f}x and {share:.0%}",
        ratio >= 1.1 or share >= 0.9,
    )
    tiny = min(_over_peer(found) for found in run.values() if not found.share)
    yield Target("Each tiny one", "0.8x", f"least {tiny:.2f}x", tiny >= 0.8)


def awkward_target(races: dict[str, Races]) -> Target:
    ratios = [race.speedup for pair in races.values() for race in pair if race]
    return mean_and_least("PyTorch's best form: the awkward shapes", ratios, 2, 1)


def targets(results: Results) -> Iterator[Target]:
    yield from _workload_targets(results.plain)
    kept = list(map(_over_peer, results.kept.values()))
    yield mean_and_least("The workloads, with a heap that keeps its pages", kept, 2.5, 1)
    yield awkward_target(results.awkward)
    share = min(
        found.share.value
        for id, found in results.plain.items()
        if found.share and not any(word in id for word in ("backward", "bicubic", "trilinear"))
    )
    floor = "The copy floor: large forward workloads but bicubic and trilinear"
    yield Target(floor, "50%", f"least {share:.0%}", share >= 0.5)
    ratios = list(map(_over_peer, results.records.values()))
    found = " and ".join(f"{ratio:.1f}x" for ratio in ratios)
    yield Target("OneFlow's reader: 110 KB and small records", "2x", found, min(ratios) >= 2)
    slowest = max(growth.time_ratio for growth in results.growth.values())
    scratch = max(growth.scratch_bytes for growth in results.growth.values())
    yield Target(
        "Ten times the input",
        "at most 12x the time; bounded scratch",
        f"at most {slowest:.1f}x and {scratch / 2**20:.1f} MB",
        slowest <= 12 and scratch <= BOUNDED_SCRATCH,
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def target_table(found: Iterable[Target]) -> str:
    rows = ([*target[:3], "yes" if target.met else "**no**"] for target in found)
    return table(["Against", "Target", "Measured", "Met"], rows)


def _awkward_row(name: str, races: Races) -> list[str]:
    given = SHAPES[name]
    size = (given["crop_h"], given["crop_w"]) if "crop_h" in given else given.get("size")
    row = [f"`{name}`", f"{given['shape']} to {size}" if size else str(given["shape"])]
    for race in races:
        row += [f"{race.seconds * 1e3:.3g}", f"{race.speedup:.2f}x"] if race else ["", ""]
    return row


def awkward_table(races: dict[str, Races]) -> str:
    header = ["Awkward shape", "Size", "ms", "Over PyTorch", "With backward, ms", "Over PyTorch"]
    return table(header, (_awkward_row(*entry) for entry in races.items()))


def _workload_row(results: Results, id: str) -> list[str]:
    found, growth = results.plain[id], results.growth.get(id)
    row = [f"`{_name(id)}`", f"{found.seconds.value * 1e3:.3g}"]
    row += [f"{_over_peer(run[id]):.2f}x" for run in (results.plain, results.kept)]
    if found.share is None or growth is None:
        return row + [""] * 3
    return [
        *row,
        f"{found.share.value:.0%}",
        f"{growth.time_ratio:.1f}x",
        f"{growth.off_size_ratio:.2f}x",
    ]


def setting(backend: str = "numba") -> str:
    versions = f"PyTorch {version('torch')}, NumPy {version('numpy')}"
    return f"{spec_ref.load_backend(backend).device_name}; {versions}.\n"


def channels_last_targets(plain: dict[str, Race], kept: dict[str, Race]) -> list[Target]:
    runs = {
        "PyTorch's best form: the channels-last workloads": plain,
        "The same, with a heap that keeps its pages": kept,
    }
    return [
        mean_and_least(name, [race.speedup for race in run.values()], 2, 1)
        for name, run in runs.items()
    ]


def channels_last_tables(plain: dict[str, Race], kept: dict[str, Race]) -> str:
    rows = (
        [
            f"`{_name(id)}`",
            f"{race.seconds * 1e3:.3g}",
            f"{race.speedup:.2f}x",
            f"{kept[id].speedup:.2f}x",
        ]
        for id, race in plain.items()
    )
    workloads = table(["Workload", "ms", "Over PyTorch", "Heap kept"], rows)
    return "\n".join([setting(), target_table(channels_last_targets(plain, kept)), workloads])


def tables(results: Results) -> str:
    header = [
        "Workload",
        "ms",
        "Over PyTorch",
        "Heap kept",
        "Of the floor",
        "10x input",
        "Off size",
    ]
    return "\n".join(
        [
            setting(),
            target_table(targets(results)),
            table(header, (_workload_row(results, id) for id in results.plain)),
            awkward_table(results.awkward),
        ]
    )


def draw(results: Results, path: Path) -> None:
    matplotlib = importlib.import_module("matplotlib")
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    figure = importlib.import_module("matplotlib.figure").Figure((8, 6), layout="constrained")
    axes, ids = figure.subplots(), list(results.plain)
    for label, run, shift in [
        ("as installed", results.plain, -0.2),
        ("heap kept", results.kept, 0.2),
    ]:
        # Bars start at 1, where the two are equally fast.
        lengths = [_over_peer(run[id]) - 1 for id in ids]
        axes.barh([n + shift for n in range(len(ids))], lengths, 0.4, left=1, label=label)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [1, 2, 5, 10, 20], [f"{tick}x" for tick in ticks])
    axes.set_yticks(range(len(ids)), map(_name, ids))
    axes.invert_yaxis()
    axes.set_xlabel("Speed of the Numba backend over PyTorch's best form, on 2 threads")
    axes.legend(title="PyTorch")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
