"""``new``, ``list``, and ``run`` from a folder of the user's."""

import json
import re

import pytest

import spec_ref
from conformance.starter import Kernels
from tests.long_sums import each_long_sum
from tests.running import command

QUICK = ("-m", "not perf", "-k")
SOME_OF_EACH_PROFILE = (
    "(worked or resample.sweep-options) and float32 or (observer. or crop. or quantize.) and not "
    "sweep or norm.values or norm.gradients or dropout.values or container.compute or clip-grad. "
    "or network.inference"
)


@pytest.fixture
def starter(tmp_path):
    assert command("new", "acme-x", cwd=tmp_path)[0] == 0
    return tmp_path / "acme-x"


def run(starter, *arguments):
    folder = starter.parent
    options = ("--backend=acme-x", "--report-dir=out", *arguments)
    status, output = command("run", *options, cwd=folder, paths=[starter])
    return status, output, json.loads((folder / "out" / "report.json").read_text())


def test_the_starter_conforms_whatever_else_is_in_the_folder(starter):
    (starter.parent / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option\n")
    (starter.parent / "conftest.py").write_text("raise SystemExit('read the conftest')")
    # tests/exhaustive gives it every case.
    status, output, report = run(starter, "--profile=all", *QUICK, SOME_OF_EACH_PROFILE)
    assert status == 0, output
    for profile in report["verdicts"].keys() - {
        "performance",
        "distributed",
        "parallel",
        "inference",
        "channels-last",
    }:
        statuses = {case["status"] for case in report["cases"] if case["profile"] == profile}
        assert statuses - {"inherited", "not run"} == {"passed"}


@pytest.mark.slow
def test_the_starter_works_with_some_operators_deleted(starter):
    (starter / "spec_ref_acme_x" / "resample.py").unlink()
    status, output, report = run(starter, *QUICK, "resample.adjoint or crop.mirror")
    assert status == 0, output
    assert {case["status"] for case in report["cases"]} == {"passed", "unsupported", "not run"}
    assert report["verdicts"]["core"] == "partial"


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("../up", "cannot name a package"),
        ("3d", "cannot name a package"),
        ("numba", "already names a backend"),
        ("cuda", "already names a backend"),
        ("mine", "exists already"),
    ],
)
def test_a_name_that_cannot_be_used_changes_nothing(tmp_path, name, says):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "work.txt").write_text("keep")
    status, output = command("new", name, cwd=tmp_path)
    assert status == 4 and says in output
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "work.txt"]


def test_list_says_which_backends_start_and_why_others_do_not(starter, tmp_path):
    (tmp_path / "spec_ref_broken.py").write_text("import os; os.write(2, b'no card'); os.abort()")
    status, output = command("list", cwd=tmp_path, paths=[starter])
    assert status == 0
    assert re.search(r"^acme-x +ready on acme_x", output, re.MULTILINE)
    assert re.search(r"^broken +cannot start: .*\n +no card", output, re.MULTILINE)
    assert re.search(r"^oneflow +cannot start: .*oneflow-nn-spec\[oneflow\]", output, re.MULTILINE)


@pytest.fixture(scope="module")
def starter_device():
    spec_ref.register_device("starter", Kernels)
    return "starter"


@each_long_sum
def test_a_long_sum_does_not_drift(check, starter_device):
    check(starter_device)
