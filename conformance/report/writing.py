"""Puts a report's three files in a folder."""

from __future__ import annotations

import json
from pathlib import Path

from conformance.report import document, junit, page
from conformance.runner.ledger import Ledger
from spec_ref.drafts import drafted

PAGE, JUNIT = "report.html", "junit.xml"


def write(ledger: Ledger, folder: Path, complete: bool) -> None:
    report = document.of(ledger, complete)
    for name, text in [
        (document.FILE_NAME, json.dumps(report, indent=1) + "\n"),
        (JUNIT, junit.render(report)),
        (PAGE, page.render(report)),
    ]:
        with drafted(folder / name) as file:
            file.write(text.encode())
