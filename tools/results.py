"""The rows of docs/results.md. ``python -m tools.results`` runs our own backends for them."""

import json
import sys
from collections import Counter

from tests.running import ROOT, run_suite

REPORTS = ROOT / "build" / "reports"
OURS = ("reference", "numba", "cupy-emulated")
RUNS = (*(name + ranks for name in (*OURS, "oneflow") for ranks in ("", "-ranks")), "torch")
HEADER = ["Backend", "Profile", "Verdict", "Passed", "Inherited", "Known failures", "Unsupported"]
ALONE = ("core", "float16", "float64", "companions")


def saved(name):
    return json.loads((REPORTS / name / "report.json").read_text(encoding="utf-8"))


def rows(report):
    for profile in ("distributed",) if report["ranks"] > 1 else ALONE:
        counts = Counter(case["status"] for case in report["cases"] if case["profile"] == profile)
        figures = (
            str(counts[status]) for status in ("passed", "inherited", "known", "unsupported")
        )
        yield [f"`{report['backend']['name']}`", profile, report["verdicts"][profile], *figures]


def check(report):
    """The tests that run a backend anyway hold the page to their own reports."""
    page = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    for row in rows(report):
        assert f"| {' | '.join(row)} |" in page, f"docs/results.md lacks {row}; see CONTRIBUTING.md"


if __name__ == "__main__":
    if sys.argv[1:2] == ["--check"]:
        for name in sys.argv[2:]:
            check(saved(name))
    else:
        for name in OURS:
            for suffix, ranks in (("", 1), ("-ranks", 2)):
                folder = f"--report-dir={REPORTS / (name + suffix)}"
                run = run_suite(f"--backend={name}", "-m", "not perf", folder, ranks=ranks)
                assert run.status == 0, run.output
