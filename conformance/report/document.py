"""``report.json``: a run's results for other programs to read."""

from __future__ import annotations

import json
import platform
import shlex
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import spec_ref
from conformance import corpus
from conformance.files.text import cause, parsed, read_listing
from conformance.model.cells import CHANNELS_LAST
from conformance.model.clause import INFERENCE, Case
from conformance.model.outcome import Description, Status
from conformance.numerics.checks import shown
from conformance.report import support, triage
from conformance.report.ledger import Ledger
from conformance.report.verdicts import verdict
from conformance.timing.estimates import Estimate
from conformance.timing.measurement import Measurement
from spec_ref.core import ranks

FORMAT_VERSION = 1
FILE_NAME = "report.json"
SCHEMA = Path(__file__).with_name("report.schema.json")

Report = dict[str, Any]


def heading(backend: Description, corpus_hash: str, complete: bool, problem: str) -> Report:
    """What any report says of its run."""
    return {
        "version": FORMAT_VERSION,
        "suite_version": spec_ref.__version__,
        "corpus_hash": corpus_hash,
        "complete": complete,
        "problem": problem,
        "written": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "command": _command(),
        "ranks": ranks.world().size,
        "backend": {
            "name": backend.name,
            "device": backend.device,
            "device_name": backend.device_name,
            "emulated": backend.emulated,
            **({"precisions": backend.precisions} if backend.precisions else {}),
        },
        "versions": {
            "system": platform.platform(),
            "python": platform.python_version(),
            **backend.versions,
        },
    }


def of(ledger: Ledger, complete: bool, problem: str = "") -> Report:
    backend = ledger.backend
    return heading(backend, corpus.fingerprint(ledger.profiles), complete, problem) | {
        "support": support.entries(support.counts(ledger)),
        "verdicts": ledger.verdicts(),
        "profile_counts": {
            p: support.by_name(ledger.statuses(ledger.counted_in(p))) for p in ledger.profiles
        },
        "grades": ledger.grades(),
        "required": support.shortfalls(ledger),
        "triage": [group._asdict() for group in triage.groups(ledger)],
        "family_verdicts": ledger.family_verdicts(),
        "class_verdicts": _class_verdicts(ledger),
        "allowance_used": _allowance_used(ledger),
        "left_to_host": ledger.left_to_host(),
        "stale_known_failures": ledger.stale_known_failures(),
        "kernel_variants": {"all": ledger.kernel_variants(), "idle": ledger.idle_kernel_variants()},
        "clauses": {case.clause.id: case.clause.statement for case in ledger.cases.values()},
        "cases": [_entry(ledger, case) for case in ledger.cases.values()],
    }


def _command() -> str:
    program, size = Path(sys.argv[0]), ranks.world().size
    start = ["python", "-m", program.parent.name] if program.stem == "__main__" else [program.name]
    return shlex.join([*["mpiexec", "-n", str(size)] * (size > 1), *start, *sys.argv[1:]])


def column_of(kind: str, dtype: str, layout: str) -> str:
    """By dtype, with the channels-last, the timed and the distributed cases apart."""
    if layout == CHANNELS_LAST:
        return layout
    return kind if kind in ("performance", "distributed") else dtype


def _class_verdicts(ledger: Ledger) -> dict[str, dict[str, str]]:
    def cell(case: Case) -> str:
        column = column_of(case.clause.kind, case.dtype, case.clause.layout)
        return "" if ledger.is_optional(case, column) else f"{case.class_name} {column}"

    found: dict[str, dict[str, str]] = {name: {} for name in ledger.classes()}
    for key, counts in ledger.tally(cell).items():
        if key:
            name, column = key.split()
            found[name][column] = verdict(counts)
    return found


def _allowance_used(ledger: Ledger) -> dict[str, dict[str, float]]:
    """The largest share among the passed cases of each operator and dtype."""
    found: dict[str, dict[str, float]] = {}
    for id, outcome in ledger.outcomes.items():
        case = ledger.cases[id]
        if outcome.status is Status.PASSED and (operator := case.subject.operator_name):
            by_dtype = found.setdefault(operator, {})
            by_dtype[case.dtype] = max(by_dtype.get(case.dtype, 0.0), outcome.allowance_used)
    return found


def _entry(ledger: Ledger, case: Case) -> dict[str, Any]:
    outcome = ledger.outcomes[case.id]
    known = {"reason": ledger.known_reason(case), "origin": ledger.known_origin(case)}
    return {
        "id": case.id,
        "class": case.class_name,
        "member": case.member,
        "clause": case.clause.id,
        "kind": case.clause.kind,
        "dtype": case.dtype,
        "layout": case.clause.layout,
        "profile": case.profile,
        INFERENCE: case.is_inference,
        "status": outcome.status.value,
        "message": outcome.message,
        "known_failure": known if outcome.status is Status.KNOWN else None,
        "errata": [erratum.id for erratum in case.errata],
        "allowance_used": outcome.allowance_used,
        "measurement": outcome.measurement,
        "replay": f"replays/{Path(outcome.replay).name}" if outcome.replay else None,
    }


def read(path: Path) -> Report:
    """A report, or the one in a folder. A ValueError says what is wrong."""
    path = path / FILE_NAME if path.is_dir() else path
    text = read_listing(path)
    try:
        report = parsed(text, json.loads)
        if (version := report["version"]) == FORMAT_VERSION:
            for case in report["cases"]:
                if not (Status(case["status"]) and case["id"] and isinstance(case["id"], str)):
                    raise ValueError("a case has no id")
            if not isinstance(report.get("verdicts", {}), dict):
                raise ValueError("its verdicts are not by profile")
            return report
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a report of this suite: {cause(error)}") from None
    raise ValueError(f"{path} has version {shown(version)}; this suite reads {FORMAT_VERSION}")


def measurements_in(report: dict[str, Any]) -> dict[str, Measurement]:
    """By case id."""
    try:
        saved = {case["id"]: case.get("measurement") for case in report["cases"]}
        found = {id: Measurement.from_json(entry) for id, entry in saved.items() if entry}
        for id, measured in found.items():
            for figure in (measured.speedup, measured.share or measured.speedup):
                # Comparing takes their logarithms and quotients.
                if not (isinstance(figure, Estimate) and all(1e-30 < x < 1e30 for x in figure)):
                    raise ValueError(f"the measurement of {id} is damaged: it has {shown(figure)}")
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a measurement is damaged: {error!r}") from None
    return found


def read_baseline(path: Path) -> dict[str, Measurement]:
    """The figures in an earlier run's report, or in the folder that has it."""
    if found := measurements_in(read(path)):
        return found
    raise ValueError(f"{path} holds no timings")
