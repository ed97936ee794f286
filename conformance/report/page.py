"""``report.html``: one file without scripts or links to elsewhere, made from the JSON alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from conformance.numerics.checks import LONGEST_MESSAGE, bounded, printable
from conformance.report.document import Report, column_of
from conformance.report.status_label import status_label
from conformance.report.summary import duration
from conformance.report.support import DTYPES
from conformance.timing.measurement import Measurement

Entry = dict[str, Any]

# Worst first.
STANDINGS = (
    "failed",
    "waived",
    "erratum",
    "0.9.0",
    "unsupported",
    "not run",
    "inherited",
    "passed",
)
COLUMNS = (
    "float32",
    "float16",
    "bfloat16",
    "float64",
    "channels-last",
    "performance",
    "distributed",
)
# Of all the messages and reasons on a page, in characters. The JSON has the rest.
ROOM_FOR_TEXT = 400_000


def _grouped(cases: Iterable[Any], key: str | Callable[[Any], Any]) -> dict[Any, list[Any]]:
    groups = defaultdict(list)
    for case in cases:
        groups[case[key] if isinstance(key, str) else key(case)].append(case)
    return dict(groups)


def _counts(cases: Iterable[Entry]) -> dict[str, int]:
    counts = Counter(map(status_label, cases))
    return {name: counts[name] for name in STANDINGS if counts[name]}


def _reason(case: Entry) -> str:
    known = case["known_failure"]
    return known["reason"] if known else case["message"] or "Filtered out, or not reached"


def _groups(report: Report, failed: list[Entry]) -> list[Entry]:
    """A report without triage has its failures by clause."""
    by_clause = _grouped(failed, "clause").items()
    return report.get("triage") or [
        {"name": clause, "cases": [case["id"] for case in cases], "hints": []}
        for clause, cases in by_clause
    ]


def _texts(by_label: dict[str, list[Entry]], smallest: set[str]) -> dict[str, str]:
    """By case id, the messages and reasons that there is room for: first one for each clause."""
    failed = by_label.get("failed", [])
    firsts = [case for case in failed if case["id"] in smallest]
    firsts += [cases[0] for cases in _grouped(failed, "clause").values()]
    apart = (c for word, cases in by_label.items() if word != "failed" for c in cases)
    reasons = [
        cases[0] for cases in _grouped(apart, lambda c: (status_label(c), _reason(c))).values()
    ]
    texts, room = {}, ROOM_FOR_TEXT
    for case in (*firsts, *reasons, *failed):
        if room > 0 and case["id"] not in texts:
            texts[case["id"]] = bounded(_reason(case), 2 * LONGEST_MESSAGE)
            room -= len(texts[case["id"]])
    return texts


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"grouped": _grouped, "counts": _counts, "duration": duration}
    environment.filters["entries"] = lambda ids, by_id: [by_id[id] for id in ids]
    return environment.get_template("report.html.jinja")


def render(report: Report) -> str:
    timed = [
        (case, case["measurement"] and Measurement.from_json(case["measurement"]))
        for case in report["cases"]
        if case["measurement"]
        or (case["kind"] == "performance" and case["status"] in ("failed", "known"))
    ]
    shares = [found.share.value for _, found in timed if found and found.share]
    cells = _grouped(
        report["cases"],
        lambda c: (c["class"], column_of(c["kind"], c["dtype"], c.get("layout", ""))),
    )
    by_label = _grouped(report["cases"], status_label)
    support, groups = report.get("support", []), _groups(report, by_label.get("failed", []))
    page = _template().render(
        report=report,
        by_label=by_label,
        texts=_texts(by_label, {group["cases"][0] for group in groups}),
        inherited={cell for cell, cases in cells.items() if set(_counts(cases)) == {"inherited"}},
        groups=groups,
        by_id={case["id"]: case for case in report["cases"]},
        support=_grouped(support, lambda cell: (cell["operator"], cell["variant"])),
        support_columns={
            layout: [dtype for dtype in DTYPES if any(c["dtype"] == dtype for c in own)]
            for layout, own in _grouped(support, "layout").items()
        },
        reason=_reason,
        columns=COLUMNS,
        timed=_grouped(timed, lambda row: bool(row[1] and row[1].is_host_bound)),
        chart_end=max([1.0, *shares]) * 1.05,
    )
    return printable(page)
