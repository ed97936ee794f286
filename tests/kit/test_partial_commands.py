"""The commands follow what a backend supports, and its known failures."""

import json

import numpy as np

from conformance.starter import Kernels
from tests.kit.simulator import simulate
from tests.running import command, run_suite

FORWARD_ONLY = "--backend=tests.kit.partial:forward_only"
FAULTY = "--backend=tests.kit.partial:corners_always_aligned"


def test_many_failures_are_shown_as_one_and_can_be_listed_as_known(tmp_path):
    selection = (FAULTY, "--profile=inference", "-k", "resample.linear", "-n0")
    run = run_suite(*selection)
    failed = len(run.cases("failed"))
    assert failed > 10 and run.output.count("upsample.forward breaks") <= 2
    assert f"resample_forward: {failed} failed, only with align_corners=False" in run.output
    assert f"{failed} failed" in run.last_line

    (tmp_path / "report.json").write_text(json.dumps(run.report))
    assert command("known-failures", ".", "-o", "known.toml", cwd=tmp_path)[0] == 0
    status, output = command("known-failures", ".", "-o", "known.toml", cwd=tmp_path)
    assert status == 4 and "exists already" in output
    again = run_suite(*selection, f"--known-failures={tmp_path / 'known.toml'}")
    assert again.status == 0, again.output
    assert again.cases("known").keys() == run.cases("failed").keys()
    assert again.report["verdicts"]["inference"] == "nonconformant"


def test_a_search_leaves_out_gradients_and_known_failures_and_says_so(tmp_path):
    backend = "--backend=tests.kit.partial:corners_known"
    status, output = command(
        "fuzz", backend, "--only=upsample", "--minutes=0.05", "--seed=1", cwd=tmp_path
    )
    assert status == 0, output
    assert "known upsample linear, bilinear, bicubic, trilinear: ours" in output
    assert "it has no resample_backward kernel" in output and "forward only" in output


def test_vectors_follow_the_backend(tmp_path):
    only = ("--only=*-resample.sweep-options*-bilinear-*",)
    assert command("export", "own", *only, FORWARD_ONLY, cwd=tmp_path)[0] == 0
    vectors = json.loads((tmp_path / "own/manifest.json").read_text())["vectors"]
    assert {(v["kernel"], v["outputs"]["y"]["dtype"]) for v in vectors} == {
        ("resample_forward", "float32"),
        ("resample_forward", "bfloat16"),
    }
    with np.load(tmp_path / "own" / vectors[-1]["file"]) as arrays:
        assert arrays["x"].dtype == np.uint16
    simulate(tmp_path / "own", Kernels())
    assert command("check", "own", cwd=tmp_path)[0] == 0

    assert command("export", "all", *only, "--dtype=float32", cwd=tmp_path)[0] == 0
    simulate(tmp_path / "all", Kernels())
    for path in (tmp_path / "all/outputs").glob("*.dx.bin"):
        path.unlink()
    wrong = next((tmp_path / "all/outputs").glob("*options-bilinear*"))
    wrong.write_bytes(bytes(wrong.stat().st_size))
    (tmp_path / "known.toml").write_text(
        '[[known_failure]]\npattern = "resample.sweep-options"\nreason = "ours"'
    )
    assert command("check", "all", FORWARD_ONLY, cwd=tmp_path)[0] == 1
    status, output = command(
        "check", "all", FORWARD_ONLY, "--known-failures=known.toml", cwd=tmp_path
    )
    assert status == 0 and "1 known" in output and "unsupported" in output
