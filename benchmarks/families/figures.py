"""The families' targets, and the tables and chart that show how they are met."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.families.racing import Race
from benchmarks.families.tasks import MEMORY, NETWORKS, PRODUCTS, TASKS
from benchmarks.figures import Target, mean_and_least, table, target_table

MEGABYTE = 2**20


class Results(NamedTuple):
    """By title. On a GPU there are only races."""

    races: dict[str, Race]
    growth: dict[str, float]
    peaks: dict[str, tuple[int, int]]

    def of(self, group: str) -> dict[str, Race]:
        return {title: race for title, race in self.races.items() if TASKS[title].group == group}


def _speedups(races: dict[str, Race]) -> list[float]:
    return [race.speedup for race in races.values()]


def cpu_targets(results: Results) -> Iterator[Target]:
    if layers := results.of(MEMORY):
        mean = geometric_mean(_speedups(layers))
        yield Target(MEMORY, "geometric mean 2x", f"{mean:.2f}x", mean >= 2)
        ratio, share = min(
            ((race.speedup, race.share or 0) for race in layers.values()),
            key=lambda pair: max(pair[0], pair[1] / 0.9),
        )
        found, is_met = f"closest {ratio:.2f}x and {share:.0%}", ratio >= 1 or share >= 0.9
        yield Target("Each of those", "1x, or else 90% of the floor", found, is_met)
    for group, mean, least in ((PRODUCTS, 0.85, 0.6), (NETWORKS, 1.1, 0.7)):
        if races := results.of(group):
            yield mean_and_least(group, _speedups(races), mean, least)
    if results.peaks:
        most = max(own / theirs for own, theirs in results.peaks.values())
        yield Target(
            "Peak memory of training", "at most 1.25x", f"at most {most:.2f}x", most <= 1.25
        )
    if results.growth:
        most = max(results.growth.values())
        yield Target(
            "Ten times the batch", "at most 12x the time", f"at most {most:.1f}x", most <= 12
        )


def gpu_targets(results: Results) -> Iterator[Target]:
    """Products and networks are measured beside PyTorch, and have no target."""
    if layers := results.of(MEMORY):
        share, ratio = min(race.share or 0 for race in layers.values()), min(_speedups(layers))
        yield Target(MEMORY, "80% of copy bandwidth", f"least {share:.0%}", share >= 0.8)
        yield Target(
            "Each of those", "never slower than PyTorch", f"least {ratio:.2f}x", ratio >= 1
        )


def _pairs(races: dict[str, Race]) -> dict[str, list[str]]:
    """For each name, its two titles."""
    names = dict.fromkeys(TASKS[title].name for title in races)
    return {name: [title for title, task in TASKS.items() if task.name == name] for name in names}


def _cells(race: Race | None) -> list[str]:
    if race is None:
        return ["", ""]
    floor = f" ({race.share:.0%})" if race.share else ""
    return [f"{race.seconds * 1e3:.4g}", f"{race.speedup:.2f}x{floor}"]


def _group_table(results: Results, group: str) -> str:
    second = "Training step" if group == NETWORKS else "With backward"
    header, rows = [group, "Input", "ms", "Over PyTorch", f"{second}, ms", "Over PyTorch"], []
    for name, (forward, both) in _pairs(results.of(group)).items():
        row = [f"`{name}`", str(TASKS[forward].shape)]
        row += [cell for title in (forward, both) for cell in _cells(results.races.get(title))]
        if results.growth:
            row.append(f"{results.growth[both]:.1f}x")
        if both in results.peaks:
            row.append(" / ".join(str(peak // MEGABYTE) for peak in results.peaks[both]))
        rows.append(row)
    return table([*header, "10x batch", "Peak MB / PyTorch's"][: len(rows[0])], rows)


def tables(results: Results, targets: list[Target]) -> str:
    groups = [_group_table(results, g) for g in (NETWORKS, PRODUCTS, MEMORY) if results.of(g)]
    return "\n".join([target_table(targets), *groups] if targets else groups)


def draw(results: Results, path: Path) -> None:
    importlib.import_module("matplotlib").rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "speed"}
    )
    figure = importlib.import_module("matplotlib.figure").Figure((8, 11), layout="constrained")
    groups = {group: _pairs(results.of(group)) for group in (NETWORKS, PRODUCTS, MEMORY)}
    heights = [len(pairs) for pairs in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights)
    for axes, (group, pairs) in zip(panels, groups.items(), strict=True):
        for place, label in enumerate(("forward", "with backward, or a training step")):
            # Bars start at 1, where the two are equally fast.
            lengths = [results.races[titles[place]].speedup - 1 for titles in pairs.values()]
            rows = [row + 0.4 * place - 0.2 for row in range(len(pairs))]
            axes.barh(rows, lengths, 0.4, left=1, label=label)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", title=group, ylim=(len(pairs) - 0.5, -0.5))
        axes.set_yticks(range(len(pairs)), pairs)
    panels[-1].set_xticks(ticks := [0.5, 1, 2, 5, 10, 20], [f"{tick}x" for tick in ticks])
    panels[-1].minorticks_off()
    panels[-1].set_xlabel("Speed of the Numba backend over PyTorch's, on 2 threads")
    panels[0].legend(loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})
