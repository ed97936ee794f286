"""``pytest conformance``, run as a vendor runs it."""

import re

import pytest

from conformance import corpus
from tests.running import run_suite

DOUBLES = "--backend=tests.runner.doubles:"


def test_a_whole_profile_conforms_on_the_reference():
    """.ci/run has the default profiles."""
    run = run_suite("--backend=reference", "--profile=dropout", "-m", "not perf")
    assert run.status == 0, run.output
    assert set(run.counts) <= {"passed", "inherited"}
    assert run.report["verdicts"]["dropout"] == "conformant"
    assert re.search(r"^dropout: +conformant", run.output, re.MULTILINE)
    assert "core:" not in run.output
    assert run.left_out == []
    assert (run.report["version"], run.report["complete"]) == (1, True)
    assert f"{run.counts.total()} passed" in run.last_line


@pytest.mark.parametrize("plugin", ["xdist", "benchmark"])
def test_a_disabled_plugin_is_a_usage_error(plugin):
    run = run_suite("-p", f"no:{plugin}")
    assert run.status == 4 and f"the suite needs pytest-{plugin}," in run.output
    assert "Traceback" not in run.output


def test_a_failure_says_what_to_fix():
    run = run_suite(DOUBLES + "off_by_one", "-k", "resample.linear-worked-bilinear-float32")
    assert run.status == 1
    for line in [
        r"upsample\.forward breaks resample\.linear",
        r"clause: +Along each axis, the linear modes blend",
        r"call: +Upsample\(size=\(1, 4\), mode='bilinear', align_corners=False\)\(float32\[1, 1, 2",
        r"worst: +element \(0, 0, 0, 3\); 1 of 4 elements are wrong",
        r"got: +9\.0",
        r"expected: +8",
        r"allowed: +[\d.]+e-0\d, but the error is 1",
        r"members to fix: upsample\.forward \(1\)",
        r"upsample +0 +1 +0 +0 +0",
        r"core: +nonconformant",
    ]:
        assert re.search(line, run.output), f"no {line} in:\n{run.output}"


def test_a_filter_is_never_conformant():
    run = run_suite("-k", "module.repr")
    assert (run.status, run.counts) == (0, {"passed": 5})
    assert set(run.report["verdicts"].values()) == {"partial", "not run"}


def test_a_missing_kernel_is_unsupported_and_shared_code_is_inherited():
    run = run_suite(DOUBLES + "without_operators", "-k", "crop.mirror-worked or module.hash")
    assert (run.status, run.counts) == (0, {"unsupported": 1, "inherited": 5})
    assert run.report["verdicts"]["core"] == "not run"
    (case,) = run.cases("unsupported").values()
    assert "no crop_mirror_normalize kernel" in case["message"]


def test_an_undeclared_dtype_is_unsupported():
    run = run_suite(DOUBLES + "float32_only", "-k", "observer.symmetric")
    assert run.counts == {"passed": 1, "unsupported": 3}
    assert run.report["verdicts"]["float16"] == "not run"


def test_a_run_that_is_stopped_early_is_incomplete():
    run = run_suite(DOUBLES + "off_by_one", "-k", "resample.linear", "-x", "-n0")
    assert (run.status, run.report["complete"]) == (1, False)


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--backend=nonesuch"], "no backend is named 'nonesuch'; use one of cupy, cupy-emulated"),
        (["--backend=os:sep"], "os:sep gives a str, not a Backend"),
        ([DOUBLES + "loses_the_last_element"], "cannot copy to device 'trial' and back"),
        ([DOUBLES + "aborts_at_start"], "no driver"),
        ([DOUBLES + "declares_nonsense"], "'resample.no-such-clause' matches no clause"),
        (["--device=mlu"], "unknown device type 'mlu'"),
        (["--preload=no_such_port"], "No module named 'no_such_port'"),
        (["--report-dir=LICENSE"], "--report-dir: cannot write in"),
        (["--case-timeout=0"], "--case-timeout must be a time in seconds"),
    ],
)
def test_a_run_that_cannot_start_gives_one_error(arguments, says):
    run = run_suite(*arguments)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert run.output.count("ERROR") == 1
    assert says in run.output
    assert "passed" not in run.output


def test_a_preloaded_module_supplies_the_device(tmp_path):
    (tmp_path / "vendor_port.py").write_text(
        "import spec_ref\n"
        "from conformance.starter import Kernels\n"
        "spec_ref.register_device('mlu', Kernels)\n"
    )
    arguments = ("--preload=vendor_port", "--device=mlu", "-k", "crop.mirror")
    run = run_suite(*arguments, env={"PYTHONPATH": str(tmp_path)})
    assert run.counts == {"passed": len(corpus.matching("crop.mirror"))}
    assert run.report["backend"]["device"] == "mlu"
