"""``report.json``: a run's results for other programs to read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import spec_ref
from conformance.corpus import Case
from conformance.runner.ledger import Ledger, verdict
from conformance.runner.outcome import Status
from spec_ref.core import ranks
from spec_ref.drafts import drafted

FORMAT_VERSION = 1
FILE_NAME = "report.json"


def write(ledger: Ledger, folder: Path, complete: bool) -> None:
    backend = ledger.backend
    document = {
        "version": FORMAT_VERSION,
        "suite_version": spec_ref.__version__,
        "complete": complete,
        "ranks": ranks.world().size,
        "backend": {
            "name": backend.name,
            "device": backend.device,
            "device_name": backend.device_name,
            "emulated": backend.emulated,
        },
        "verdicts": {profile: verdict(counts) for profile, counts in ledger.by_profile().items()},
        "stale_known_failures": ledger.stale_known_failures(),
        "kernel_variants": {"all": backend.kernel_variants, "idle": ledger.idle_kernel_variants()},
        "clauses": {case.clause.id: case.clause.statement for case in ledger.cases.values()},
        "cases": [_entry(ledger, case) for case in ledger.cases.values()],
    }
    with drafted(folder / FILE_NAME) as file:
        file.write(f"{json.dumps(document, indent=1)}\n".encode())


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
        "profile": case.profile,
        "status": outcome.status.value,
        "message": outcome.message,
        "known_failure": known if outcome.status is Status.KNOWN else None,
        "errata": [erratum.id for erratum in case.errata],
        "allowance_used": outcome.allowance_used,
        "measurement": outcome.measurement,
    }
