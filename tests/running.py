"""Runs the suite, commands and Python for the tests, and builds altered backends."""

import os
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import spec_ref
from tools.running import ROOT as ROOT
from tools.running import Run as Run
from tools.running import failures as failures
from tools.running import launcher as launcher
from tools.running import run_suite as run_suite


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


def quick_run(*arguments, **options):
    """All behaviour but the long sweeps, which tests/exhaustive has. Every case of it must pass."""
    run = run_suite(*arguments, "-k", "not sweep or sweep-options", **options)
    assert run.status == 0, run.output
    assert set(run.counts) <= {"passed", "inherited"}
    assert all(".sweep-" in id for id in run.left_out)
    return run
