"""Runs the suite: by its command, as a vendor does, or case by case in this process."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from tools.threads import run_on_ranks

ROOT = Path(__file__).parent.parent
# Seconds, and only against a hang: a run of every profile can take over a quarter of an hour.
TIMEOUT = 3600


@dataclass
class Run:
    status: int
    output: str
    report: dict | None

    def cases(self, status):
        return {case["id"]: case for case in self.report["cases"] if case["status"] == status}

    @property
    def counts(self):
        return Counter(c["status"] for c in self.report["cases"] if c["status"] != "not run")

    @property
    def left_out(self):
        """The unsupported and unrun cases of the profiles that ran, apart from the timed ones."""
        return [
            id
            for id, case in (self.cases("unsupported") | self.cases("not run")).items()
            if case["kind"] != "performance"
            and self.report["verdicts"][case["profile"]] != "not run"
        ]

    @property
    def last_line(self):
        return self.output.strip().splitlines()[-1]


def launcher(ranks):
    """The start of a command that runs Python, on several ranks if there are that many."""
    mpiexec = [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)]
    return [*mpiexec * (ranks > 1), sys.executable]


def run_suite(*arguments, cwd=ROOT, env=None, ranks=1):
    with tempfile.TemporaryDirectory() as folder:
        command = ["conformance", "-p", "no:cacheprovider", f"--report-dir={folder}", *arguments]
        done = subprocess.run(
            [*launcher(ranks), "-m", "pytest", *map(str, command)],
            cwd=cwd,
            env=os.environ | {"COLUMNS": "120"} | (env or {}),
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
        )
        path = Path(folder, "report.json")
        report = json.loads(path.read_text(encoding="utf-8")) if path.exists() else None
    return Run(done.returncode, done.stdout + done.stderr, report)


def failures(backend, cases, scratch):
    """Each failing case and its message, found only as they are asked for."""
    for case in cases:
        if case.clause.kind == "distributed":
            outcome = run_on_ranks(backend, case, scratch, size=3)
        else:
            outcome = run_case(backend, case, scratch)
        if outcome.status is Status.FAILED:
            yield case, outcome.message
