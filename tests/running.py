"""Runs the suite, commands and Python for the tests, and builds altered backends."""

import os
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import spec_ref
from tools.running import ROOT as ROOT
from tools.running import TIMEOUT
from tools.running import Run as Run
from tools.running import failures as failures
from tools.running import launcher as launcher
from tools.running import run_suite as run_suite


def python(*arguments, env=None, ranks=1, seconds=TIMEOUT, cwd=None, paths=()):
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


def _copy_of(namespace):
    return SimpleNamespace(**{n: v for n, v in vars(namespace).items() if n[:2] != "__"})


def with_replaced(paths):
    """The reference as a whole framework, with what stands at some paths replaced."""
    flow = _copy_of(spec_ref)
    for path, replacement in paths.items():
        *parents, name = path.split(".")
        holder = flow
        for parent in parents:
            setattr(holder, parent, holder := _copy_of(getattr(holder, parent)))
        setattr(holder, name, replacement)
    return replace(spec_ref.load_backend("reference"), name="altered", flow=flow)


def with_classes(**classes):
    """Likewise, for classes of ``nn``."""
    others = {"Upsample": "nn.functional.upsample", "ImageResize": "nn.image.Resize"}
    paths = {f"nn.{name}": cls for name, cls in classes.items()}
    return with_replaced(paths | {others[n]: cls for n, cls in classes.items() if n in others})


def with_kernels(kernels):
    """A kernels-only backend on the device "trial". It replaces any earlier one."""
    spec_ref.register_device("trial", kernels)
    return replace(spec_ref.load_backend("reference"), name="trial", device="trial")


def quick_run(*arguments, **options):
    """The default profiles in float32 and float16, without the long sweeps. Every case must pass.

    tests/exhaustive has the rest. Each further dtype would take a minute or more to compile.
    """
    left_out = (".sweep-", "bfloat16", "float64")
    words = "(not sweep or sweep-options) and not bfloat16 and not float64"
    run = run_suite(*arguments, "-k", words, **options)
    assert run.status == 0, run.output
    assert set(run.counts) <= {"passed", "inherited"}
    assert all(any(word in id for word in left_out) for id in run.left_out)
    return run
