"""Runs the suite: by its command, as a vendor does, or case by case in this process."""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import spec_ref
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from tests.threads import run_on_ranks

ROOT = Path(__file__).parent.parent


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
            timeout=1200,
        )
        path = Path(folder, "report.json")
        report = json.loads(path.read_text(encoding="utf-8")) if path.exists() else None
    return Run(done.returncode, done.stdout + done.stderr, report)


def python(*arguments, env=None, ranks=1, seconds=600, cwd=None, paths=()):
    paths = os.pathsep.join(map(str, [ROOT, ROOT / "backends", *paths]))
    done = subprocess.run(
        [*launcher(ranks), *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": paths} | (env or {}),
        capture_output=True,
        text=True,
        timeout=seconds,
        cwd=cwd,
    )
    return done.returncode, done.stdout, done.stderr


def run_python(code, env=None, ranks=1):
    """In a process of its own, for what cannot be undone, such as installing the emulator."""
    status, output, errors = python("-c", code, env=env, ranks=ranks)
    assert status == 0, output + errors
    return output


def command(*arguments, cwd, paths=(), ranks=1):
    """``oneflow-conformance``, outside the checkout."""
    status, output, errors = python(
        "-m", "conformance", *arguments, cwd=cwd, paths=paths, ranks=ranks, env={"COLUMNS": "120"}
    )
    return status, output + errors


def failures(backend, cases, scratch):
    """Each failing case and its message, found only as they are asked for."""
    for case in cases:
        if case.profile == "distributed":
            outcome = run_on_ranks(backend, case, scratch, size=3)
        else:
            outcome = run_case(backend, case, scratch)
        if outcome.status is Status.FAILED:
            yield case, outcome.message


def with_classes(**classes):
    """The reference as a whole framework, with some classes of ``nn`` replaced."""
    nn = SimpleNamespace(**{name: getattr(spec_ref.nn, name) for name in spec_ref.nn.__all__})
    vars(nn).update(classes)
    nn.functional = SimpleNamespace(interpolate=nn.functional.interpolate, upsample=nn.Upsample)
    nn.image = SimpleNamespace(Resize=classes.get("ImageResize", nn.image.Resize))
    flow = SimpleNamespace(**{name: getattr(spec_ref, name) for name in spec_ref.__all__})
    flow.nn = nn
    return replace(spec_ref.load_backend("reference"), name="altered", flow=flow)


def with_kernels(kernels):
    """A kernels-only backend on the device "trial". It replaces any earlier one."""
    spec_ref.register_device("trial", kernels)
    return replace(spec_ref.load_backend("reference"), name="trial", device="trial")
