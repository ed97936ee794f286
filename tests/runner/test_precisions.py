"""Declaring a precision, from Python, C and the command line, and what the reports then say."""

import json
import shutil

import jsonschema
import pytest

import spec_ref as flow
from conformance.report import document, page
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay, write
from spec_ref.c_sdk import header
from tests.kit.c_packages import load
from tests.running import command, run_suite, with_kernels
from tests.strength.reduced_precision import Tf32

BACKEND = f"{__name__}:tf32"
CASE = "Conv2d.forward-conv2d.sweep-options-float32"


def tf32():
    return with_kernels(Tf32)


@pytest.mark.parametrize(
    ("precisions", "says"),
    [
        ({"resample": ["tf32"]}, "precisions names 'resample'"),
        ({"matmul": ["winograd"]}, r"must come from \('tf32',\)"),
        ({"matmul": "tf32"}, "must come from"),
    ],
)
def test_an_unknown_precision_is_refused(precisions, says):
    with pytest.raises(ValueError, match=says):
        flow.Backend("acme", flow, precisions=precisions)


def test_the_command_line_names_one_operator_or_all():
    backend = Choice("reference", None, [], precisions=["winograd", "convolution:tf32"]).load()
    assert backend.precisions == {
        "convolution": {"winograd", "tf32"},
        "transposed_convolution": {"winograd"},
    }
    with pytest.raises(flow.BackendUnavailable, match="must be one of tf32, winograd, matmul:tf32"):
        Choice("reference", None, [], precisions=["matmul:winograd"]).load()


def test_each_report_shows_what_was_declared():
    run = run_suite(f"--backend={BACKEND}", f"--case={CASE}", "--precision=convolution:tf32")
    assert run.status == 0 and list(run.cases("passed")) == [CASE], run.output
    assert "convolution uses tf32" in run.output
    assert run.report["backend"]["precisions"] == {"convolution": ["tf32"]}
    jsonschema.validate(run.report, json.loads(document.SCHEMA.read_text()))
    assert "<code>convolution</code> uses tf32." in page.render(run.report)


def test_a_replay_keeps_the_declaration(tmp_path):
    for precisions, due in ((["tf32"], 0), ([], 1)):
        choice = Choice(BACKEND, None, [], precisions=precisions)
        write(tmp_path / "saved.npz", Replay(CASE, choice))
        status, output = command("replay", "saved.npz", cwd=tmp_path)
        assert status == due, output


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_c_library_declares_by_its_features(tmp_path, monkeypatch):
    """A flag counts only for the operators that it exports, and that can have that precision."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    kernels = "".join(
        header.prototype(operator, operator.forward).replace(";", " { return OFC_OK; }\n")
        for operator in map(header.OPERATORS.get, ("matmul", "convolution", "unfold"))
    )
    features = "int32_t ofc_features(const char *kernel) { return OFC_TF32 | OFC_WINOGRAD; }\n"
    (tmp_path / "ofc.h").write_text(header.text())
    (tmp_path / "all.c").write_text(f'#include "ofc.h"\n{features}{kernels}')
    (tmp_path / "build.toml").write_text('sources = ["*.c"]\nflags = ["-fPIC", "-shared"]\n')
    assert load(tmp_path).precisions == {"matmul": {"tf32"}, "convolution": {"tf32", "winograd"}}
