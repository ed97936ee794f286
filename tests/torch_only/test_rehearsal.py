"""The GPU command, end to end on the emulator; and PyTorch's side of DLPack."""

import json
import os
import re

import torch

import spec_ref as flow
from benchmarks.gpu import sweep
from tests.running import python

SANITIZER = """#!/bin/sh
[ "$2" = --error-exitcode=1 ] || exit 2
[ "$1" = --tool=memcheck ] || { echo "========= a hazard"; exit 1; }
shift 2
"$@"
"""


def stages_in(folder):
    summary = (folder / "summary.md").read_text()
    return dict(re.findall(r"^\| ([a-z0-9-]+) \| ([a-z ]+) \|", summary, re.MULTILINE))


def test_the_rehearsal_runs_every_stage_and_goes_on_past_a_failed_one(tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text(SANITIZER)
    sanitizer.chmod(0o755)
    path = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    status, output, errors = python(
        *("-m", "benchmarks.gpu", "--rehearse", f"--report-dir={tmp_path}", "-k", "on-device"),
        env=path,
    )
    passed = ("compile", "behaviour", "beyond-int32", "memcheck", "compile-torch", "performance")
    others = ("families", "channels-last", "layers", "networks", "sweep")
    due = dict.fromkeys((*passed, *others), "passed") | {"racecheck": "failed"}
    assert (status, stages_in(tmp_path)) == (1, due), output + errors
    assert "No speed was measured" in output
    assert "torch.compile failed" not in (tmp_path / "compile-torch.log").read_text()
    rows = json.loads((tmp_path / "sweep" / "report.json").read_text())["rows"]
    assert len({name for row in rows for name in row["setting"]}) == len(sweep.SWEEP)
    assert not any("seconds" in row for row in rows)

    # One stage again: its result replaces the earlier one, and the others stay.
    sanitizer.write_text("#!/bin/sh\n")
    status, output, errors = python(
        *("-m", "benchmarks.gpu", "--rehearse", f"--report-dir={tmp_path}", "--stage=racecheck"),
        env=path,
    )
    assert (status, stages_in(tmp_path)) == (0, due | {"racecheck": "passed"}), output + errors


def test_pytorch_and_a_tensor_share_memory_both_ways():
    theirs = torch.arange(6.0).reshape(2, 3)
    ours = flow.from_dlpack(theirs.T)
    torch.from_dlpack(ours).mul_(2)
    assert ours.tolist() == theirs.T.tolist() == [[0, 6], [2, 8], [4, 10]]
