"""Puts a report's three files in a folder."""

from __future__ import annotations

import json
from pathlib import Path

from conformance.numerics.checks import printable
from conformance.report import document, junit, page
from conformance.report.ledger import Ledger
from spec_ref.drafts import drafted

PAGE, JUNIT = "report.html", "junit.xml"


def start(ledger: Ledger, folder: Path, problem: str) -> None:
    """An incomplete report in place of the earlier one, which goes even if there is no room."""
    try:
        write(ledger, folder, complete=False, problem=problem)
    except BaseException:
        for name in (document.FILE_NAME, JUNIT, PAGE):
            if (folder / name).is_file():
                (folder / name).unlink()
        raise


def why_unwritten(error: OSError) -> str:
    return printable(f"--report-dir: cannot write {error.filename}: {error.strerror}")


def write(ledger: Ledger, folder: Path, complete: bool, problem: str = "") -> None:
    write_report(document.of(ledger, complete, problem), folder)


def write_report(report: document.Report, folder: Path) -> None:
    for name, text in [
        (document.FILE_NAME, json.dumps(report, indent=1) + "\n"),
        (JUNIT, junit.render(report)),
        (PAGE, page.render(report)),
    ]:
        with drafted(folder / name) as file:
            file.write(text.encode())
