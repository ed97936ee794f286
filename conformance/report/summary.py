"""The table and the verdicts at the end of a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conformance.model.outcome import GIVEN_UP, Description, Status
from conformance.numerics.checks import bounded, printable
from conformance.operators import FIVE, SUBJECTS
from conformance.report import support
from conformance.report.ledger import Ledger
from conformance.report.triage import Group
from conformance.report.verdicts import FAILURES
from conformance.timing.estimates import CONFIDENCE
from conformance.timing.measurement import Measurement
from spec_ref.core import ranks

COLOURS = {
    "conformant": "green",
    "nonconformant": "red",
    "partial": "yellow",
    "not run": "dim",
    "unsupported": "dim",
}
NAMES_SHOWN = 12


def headline(backend: Description) -> str:
    hardware = f" ({backend.device_name})" if backend.device_name else ""
    label = "; emulated, so it says nothing of speed" if backend.emulated else ""
    return f"backend {backend.name} on {backend.device}{hardware}{label}"


def plain_console(width: int, colour: bool) -> Console:
    return Console(
        width=max(width, 140),
        force_terminal=colour,
        no_color=not colour,
        # Names and reasons come from the backend, and are not Rich's to interpret.
        markup=False,
        emoji=False,
        highlight=False,
    )


def render(ledger: Ledger, groups: Sequence[Group], width: int, colour: bool) -> str:
    console = plain_console(width, colour)
    with console.capture() as capture:
        console.print(
            Text(headline(ledger.backend)), _support_table(ledger), _class_table(ledger), sep="\n"
        )
        for table in _speed_tables(ledger):
            console.print(table)
        for line in (
            *map(bounded, _notes(ledger)),
            *_verdicts(ledger),
            *_required(ledger),
            *_triage(groups),
        ):
            console.print(line, soft_wrap=True)
    return capture.get()


def _support_table(ledger: Ledger) -> Table:
    """Variants and directions with the same verdicts share a row."""
    rows: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for cell, word in support.verdicts(ledger).items():
        rows[cell.operator, cell.layout, cell.direction, cell.variant][cell.dtype] = word
    dtypes = [dtype for dtype in support.DTYPES if any(dtype in row for row in rows.values())]
    variants: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (*place, variant), row in rows.items():
        variants[(*place, *(row.get(dtype, "") for dtype in dtypes))].append(variant)
    directions: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for (operator, layout, direction, *words), own in variants.items():
        is_all = {*own} == {key[3] for key in rows if key[0] == operator}
        directions[(operator, "all" if is_all else ", ".join(own), layout, *words)].append(
            direction
        )

    titles = ("support", "variants", "direction", "layout", *dtypes)
    table = Table(*titles, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        column.no_wrap = column.header != "variants"
    for (operator, names, layout, *words), own in directions.items():
        verdicts = (Text(word, COLOURS.get(word, "")) for word in words)
        table.add_row(operator, names, ", ".join(own), layout, *verdicts)
    return table


def _class_table(ledger: Ledger) -> Table:
    order = (Status.PASSED, Status.FAILED, Status.KNOWN, Status.UNSUPPORTED, Status.INHERITED)
    columns = (*order, Status.NOT_RUN)
    table = Table("class", box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for status in columns:
        table.add_column(status.value, justify="right")
    # A family has hundreds of classes and functions, so only those that fail get a row each.
    failing = {
        ledger.cases[id].class_name
        for id, o in ledger.outcomes.items()
        if o.status is Status.FAILED
    }
    rows = {
        name: f"({SUBJECTS[name].profile})"
        if SUBJECTS[name].is_of_a_family and name not in failing
        else name
        for name in ledger.classes()
    }
    tally = ledger.tally(lambda case: rows[case.class_name])
    names = sorted(dict.fromkeys(rows.values()), key=lambda name: name.startswith("("))
    for number, name in enumerate(names, start=1):
        row = (str(tally[name][status]) for status in columns)
        table.add_row(name, *row, end_section=name in FIVE and number == len(FIVE))
    return table


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def _speed_tables(ledger: Ledger) -> Iterator[Table]:
    """Calls that the host bounds stand apart. A case that failed before it was timed has a row."""
    outcomes = {
        id.partition("-speed.")[2]: outcome
        for id, outcome in ledger.outcomes.items()
        if outcome.measurement or (outcome.status in FAILURES and "-speed." in id)
    }
    found = {n: Measurement.from_json(o.measurement) for n, o in outcomes.items() if o.measurement}
    peer = next((m.peer for m in found.values()), "")
    titles = ["time", f"{CONFIDENCE:.0%} interval", "first call", "x reference", "of limit", "GB/s"]
    host_bound = [name for name, m in found.items() if m.is_host_bound]
    others = [name for name in outcomes if name not in host_bound]
    for heading, names in (("workload", others), ("workload, bound by the host", host_bound)):
        table = Table(heading, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for title in titles + [f"x {peer}"] * bool(peer):
            table.add_column(Text(printable(title)), justify="right")
        for name in names:
            mark = " (failed)" * (outcomes[name].status in FAILURES)
            table.add_row(name + mark, *(_figures(found[name]) if name in found else ()))
        if names:
            yield table


def _figures(m: Measurement) -> list[str]:
    interval = " ".join(f"{end / m.seconds.value - 1:+.0%}" for end in m.seconds[1:])
    inexact = "*" * bool(m.peer_note)
    return [
        duration(m.seconds.value),
        "cut short" if m.cut_short else interval,
        duration(m.first_call),
        f"{m.speedup.value:.3g}",
        *((f"{m.share.value:.0%}", f"{m.gigabytes_per_second:.4g}") if m.share else ("", "")),
        *[f"{m.peer_speedup.value:.3g}{inexact}" if m.peer_speedup else "none"] * bool(m.peer),
    ]


def _notes(ledger: Ledger) -> list[str]:
    failed = [ledger.cases[id] for id, o in ledger.outcomes.items() if o.status is Status.FAILED]
    known = [ledger.cases[id] for id, o in ledger.outcomes.items() if o.status is Status.KNOWN]
    notes = []
    if failed:
        members = Counter(f"{case.class_name}.{case.member}" for case in failed)
        notes.append(f"members to fix: {some([f'{m} ({n})' for m, n in members.items()])}")
    if known:
        origins = Counter(map(ledger.known_origin, known))
        notes.append(
            f"known failures: {origins['erratum']} of OneFlow's errata, "
            f"{origins['0.9.0']} where 0.9.0 differs, {origins['backend']} of the backend's own"
        )
    notes += sorted(
        {
            o.message
            if o.message.startswith(GIVEN_UP)
            else f"{ledger.cases[id].profile} {o.message}"
            for id, o in ledger.outcomes.items()
            if o.status is Status.NOT_RUN and o.message
        }
    )
    if left := ledger.left_to_host():
        counts = ", ".join(f"{name} ({count})" for name, count in left.items())
        notes.append(f"plumbing that went through the host, in so many cases: {counts}")
    if (size := ranks.world().size) > 1:
        notes.append(f"on {size} ranks only the distributed cases run; the others need no mpiexec")
    timed = {id: o.measurement for id, o in ledger.outcomes.items() if o.measurement}
    notes += sorted(
        {
            f"* the peer on {id.partition('-speed.')[2]}: {m['peer_note']}"
            if m["peer_speedup"]
            else f"a peer has no figure where: {m['peer_note']}"
            for id, m in timed.items()
            if m["peer_note"]
        }
    )
    if declared := ledger.backend.precisions:
        uses = (f"{operator} uses {' and '.join(names)}" for operator, names in declared.items())
        notes.append(f"declared precisions, for which float32 is allowed more: {'; '.join(uses)}")
    for pattern in ledger.stale_known_failures():
        notes.append(f"ERROR: every case of the known failure {pattern!r} passes; remove it")
    if total := len(ledger.kernel_variants()):
        idle = ledger.idle_kernel_variants()
        rest = f"; not executed: {some(idle)}" if 0 < len(idle) <= NAMES_SHOWN else ""
        notes.append(f"kernel variants executed: {total - len(idle)} of {total}{rest}")
    return notes


def some(names: list[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def _grade(share: float, workloads: float) -> str:
    return f"  grade: {share:.0%} of the device's limit, over {workloads} workloads"


def _verdicts(ledger: Ledger) -> list[Text]:
    lines, words, parts, grades = [], ledger.verdicts(), ledger.family_verdicts(), ledger.grades()
    width = max(map(len, words)) + 2
    for profile in ledger.profiles:
        word, counted = words[profile], ledger.counted_in(profile)
        label = " (emulated)" if ledger.backend.emulated and word != "not run" else ""
        counts = ledger.statuses(counted)
        ordered = sorted(counts, key=lambda status: (status not in FAILURES, status))
        details = [f"{counts[status]} {status.value}" for status in ordered]
        own = {case.id for case in ledger.cases_of(profile)}
        if optional := own - {case.id for case in counted}:
            details.append(f"{len(optional)} optional left out")
        lines.append(
            Text.assemble(
                f"{profile + ':':<{width}}",
                (word + label, COLOURS[word]),
                f"  [{', '.join(details) or 'no cases'}]",
                _grade(**grades[profile]) if profile in grades else "",
            )
        )
        if len(set(parts.get(profile, {}).values())) > 1:
            for part in dict.fromkeys(parts[profile].values()):
                names = ", ".join(name for name, found in parts[profile].items() if found == part)
                lines.append(Text.assemble(" " * (width + 2), (part, COLOURS[part]), f": {names}"))
    return lines


def _required(ledger: Ledger) -> Iterator[Text]:
    for name, unmet in support.shortfalls(ledger).items():
        why = some([f"{key} is {word}" for key, word in unmet.items()])
        yield Text(
            printable(
                f"ERROR: --require={name} is not met: {why}"
                if unmet
                else f"--require={name} is met"
            ),
            "red" if unmet else "green",
        )


def _triage(groups: Sequence[Group]) -> Iterator[Text]:
    for group in groups[:NAMES_SHOWN]:
        hint = f", {group.hint}" if group.hints else ""
        yield Text.assemble((group.name, "red"), bounded(f": {len(group.cases)} failed{hint}"))
        yield Text(f"  smallest: {group.cases[0]}")
    if len(groups) > NAMES_SHOWN:
        yield Text(f"and {len(groups) - NAMES_SHOWN} more groups of failures")
