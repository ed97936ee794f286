"""What the terminal shows at the end of a network's audit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from conformance.model.outcome import Status
from conformance.numerics.checks import bounded, printable
from conformance.report.model_results import TO_PORT, ModelResults
from conformance.report.summary import COLOURS, NAMES_SHOWN, duration, headline, some
from conformance.timing.measurement import Measurement

CALLS_SHOWN, CALL_WIDTH = 20, 60
STATE_COLOURS = {"wrong": "red", "right": "green", **dict.fromkeys(TO_PORT, "yellow")}


def _table(*titles: str) -> Table:
    return Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _plan(results: ModelResults) -> Iterator[RenderableType]:
    table, plan = _table("kernel", "variant", "dtype", "calls", "on this backend"), results.plan()
    for row in plan:
        word = Text(row["state"], STATE_COLOURS.get(row["state"], "dim"))
        table.add_row(row["kernel"], row["variant"], row["dtype"], str(row["calls"]), word)
    yield table
    for state in TO_PORT:
        if names := dict.fromkeys(row["kernel"] for row in plan if row["state"] == state):
            yield f"{state}: {', '.join(names)}"
    if results.judges_leaves:
        yield "On a whole framework only leaf modules are judged, and not the code between them."


def _times(results: ModelResults) -> Iterator[RenderableType]:
    rows = [
        (call, outcome.measurement["calls"], Measurement.from_json(outcome.measurement))
        for _, call, outcome in results.timed
        if outcome.measurement
    ]
    if not rows:
        yield from [f"not timed: {results.untimed}"] * bool(results.untimed)
        return
    rows.sort(key=lambda row: -row[1] * row[2].seconds.value)
    total, peer = sum(count * m.seconds.value for _, count, m in rows), rows[0][2].peer
    titles = ["calls", "time", "of all", "of the limit", *[printable(f"x {peer}")] * bool(peer)]
    table = _table("first at", "call")
    for title in titles:
        table.add_column(Text(title), justify="right")
    for call, count, m in rows[:CALLS_SHOWN]:
        text = call.text if len(call.text) <= 2 * CALL_WIDTH else bounded(call.text, CALL_WIDTH)
        table.add_row(
            *map(printable, (call.path, text)),
            *(str(count), duration(m.seconds.value), f"{count * m.seconds.value / total:.0%}"),
            f"{m.share.value:.0%}" if m.share else "",
            *[f"{m.peer_speedup.value:.3g}" if m.peer_speedup else "none"] * bool(peer),
        )
    yield table
    rest = f"; the report has the other {len(rows) - CALLS_SHOWN}" * (len(rows) > CALLS_SHOWN)
    yield f"{len(rows)} distinct calls take {duration(total)} in all{rest}"
    for note in sorted({m.peer_note for _, _, m in rows if m.peer_note}):
        yield f"the peer has no figure where: {note}"


def _outcome(results: ModelResults) -> Iterator[RenderableType]:
    entries = (*results.judged, *results.timed)
    unjudged = Counter(e.outcome.message for e in entries if e.outcome.status is Status.NOT_RUN)
    for reason, count in unjudged.most_common(NAMES_SHOWN):
        yield f"{count} not run: {reason}"
    if faults := results.faults:
        yield Text(f"\nfirst faulty call: {faults[0].call.place}", "red")
        yield faults[0].outcome.message
        if others := list(dict.fromkeys(printable(e.call.place) for e in faults[1:])):
            yield f"{len(faults) - 1} more, in {some(others)}"
    if results.problem:
        yield Text(f"the run stopped early: {results.problem}", "red")
    counts = ", ".join(f"{count} {status.value}" for status, count in results.counts.items())
    word = results.verdict
    label = " (emulated)" * results.backend.emulated
    yield Text.assemble("model: ", (word + label, COLOURS[word]), f"  [{counts or 'no calls'}]")


def parts(results: ModelResults) -> Iterator[RenderableType]:
    yield printable(f"{results.model} with {headline(results.backend)}")
    for part in (_plan, _times, _outcome):
        yield from part(results)
