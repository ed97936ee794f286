"""The parts of ``python -m benchmarks.gpu`` that a rehearsal cannot reach."""

import json
import sys

import pytest

from benchmarks.gpu import stages, summary
from benchmarks.gpu.stages import Schedule, Stage
from benchmarks.gpu.workloads import tensor_cases
from conformance.timing.estimates import Estimate
from conformance.timing.measurement import Measurement
from tests.running import python


def test_a_stage_that_hangs_or_cannot_start_does_not_stop_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "GRACE_SECONDS", 1)
    deaf = "import signal, time; signal.signal(15, signal.SIG_IGN); print('in'); time.sleep(999)"
    schedule = Schedule(tmp_path, seconds=100)
    schedule.run(Stage("hangs", [sys.executable, "-c", deaf], 3), Stage("absent", ["no-such"], 9))
    schedule.run(Stage("fine", [sys.executable, "-c", "print('done')"], 60))
    assert [r.outcome for r in schedule.results] == ["out of time", "failed", "passed"]
    assert schedule.results[2].last_line == "done"


@pytest.mark.cupy
def test_without_a_gpu_it_says_so_and_reports_no_speed(tmp_path):
    arguments = "-m", "benchmarks.gpu", f"--report-dir={tmp_path}"
    status, output, _ = python(*arguments, env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert status == 1
    assert "CuPy finds no usable GPU" in output and "No speed was measured" in output


def rendered(folder, share, speedup):
    """A page from invented figures; `share` and `speedup` give one for each case's id."""
    one, cases, rows = Estimate(1e-4, 1e-4, 1e-4), [], []
    for case in tensor_cases():
        figures = (
            None if (v := f(case.id)) is None else Estimate(v, v, v) for f in (share, speedup)
        )
        share_of_copy, over_peer = figures
        found = Measurement(1, 10, 1, one, one, share_of_copy, "torch", over_peer, "it is wrong")
        entry = {"id": case.id, "kind": "performance", "class": case.class_name}
        cases.append(entry | {"measurement": found.as_json()})
        rows.append({"case": case.id, "setting": {}, "seconds": 2.0, "share": 0.5})
    rows.append(rows[-1] | {"setting": {"band_rows": 8}, "seconds": 1.0})
    (folder / "performance").mkdir()
    (folder / "performance" / "report.json").write_text(json.dumps({"cases": cases}))
    (folder / "sweep.json").write_text(json.dumps({"rows": rows}))
    return summary.render(folder, [], is_rehearsal=False)


@pytest.mark.parametrize(
    ("share", "speedup", "missed"),
    [
        (lambda id: 0.55 if "bicubic" in id or "trilinear" in id else 0.85, lambda id: 2.1, 0),
        (lambda id: 0.79, lambda id: 2.1, 1),
        (lambda id: 0.9, lambda id: 0.99 if "8x8" in id else 9, 1),
        (lambda id: 0.9, lambda id: 1.9, 1),
        (lambda id: 0.9, lambda id: None if "observer" in id else 3, 2),
    ],
)
def test_the_targets_are_judged(tmp_path, share, speedup, missed):
    text, are_met = rendered(tmp_path, share, speedup)
    assert (text.count("MISSED"), are_met) == (missed, missed == 0)
    assert '{"band_rows": 8} | 2.00x' in text
