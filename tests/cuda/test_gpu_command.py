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


def rendered(folder, share, speedup, host_bound=lambda id: False):
    """A page from invented figures; each function gives one for a case's id."""
    one, cases = Estimate(1e-4, 1e-4, 1e-4), {stage: [] for stage in stages.TIMED}
    for case in tensor_cases():
        figures = (
            None if (v := f(case.id)) is None else Estimate(v, v, v) for f in (share, speedup)
        )
        share_of_copy, over_peer = figures
        host = 1e-4 if host_bound(case.id) else 2e-5
        found = Measurement(10**8, 10, 1, one, one, share_of_copy, "torch", over_peer, "", host)
        entry = {"id": case.id, "kind": "performance", "class": case.class_name, "status": "passed"}
        cases[case.profile].append(entry | {"measurement": found.as_json()})
    rows = [
        {"case": case.id, "setting": setting, "seconds": seconds}
        for setting, seconds in (({}, 2.0), ({"band_rows": 8}, 1.0))
    ]
    timed = {s: {"cases": own, "backend": {"device_name": "a card"}} for s, own in cases.items()}
    for stage, report in (*timed.items(), ("sweep", {"rows": rows})):
        (folder / stage).mkdir()
        (folder / stage / "report.json").write_text(json.dumps(report))
    return summary.render(folder, [], is_rehearsal=False)


@pytest.mark.parametrize(
    ("share", "speedup", "missed"),
    [
        (lambda id: 0.55 if "bicubic" in id or "trilinear" in id else 0.85, lambda id: 2.1, []),
        (lambda id: 0.79, lambda id: 2.1, ["performance"]),
        (
            lambda id: 0.9,
            lambda id: 0.99 if "past-cache-half-nearest" in id else 9,
            ["performance"],
        ),
        (
            lambda id: 0.9,
            lambda id: 0.99 if "last-past-cache-nearest" in id else 9,
            ["channels-last"],
        ),
        (lambda id: 0.9, lambda id: 1.9, ["performance", "channels-last"]),
        (lambda id: 0.9, lambda id: None if "observer" in id else 3, ["performance"] * 2),
    ],
)
def test_the_targets_are_judged(tmp_path, share, speedup, missed):
    text, found = rendered(tmp_path, share, speedup)
    assert (text.count("MISSED"), found) == (len(missed), set(missed))
    assert '{"band_rows": 8} | 2.00x' in text
    assert "| 100.0 | 20 | 1000 |" in text


@pytest.mark.parametrize(("slow", "are_met"), [("-tiny-", True), ("-14x14", False)])
def test_the_host_excuses_a_call_unless_it_is_past_the_cache(tmp_path, slow, are_met):
    text, found = rendered(
        tmp_path, lambda id: 0.9, lambda id: 0.1 if slow in id else 2.01, lambda id: slow in id
    )
    assert (not found) is are_met
    assert slow in text.partition("Bound by the host")[2]


def test_results_are_joined_over_runs_and_a_forgotten_one_is_not_run(tmp_path):
    for name, status in (("first", 1), ("second", 0), ("third", 0)):
        command = [sys.executable, "-c", f"raise SystemExit({status})"]
        Schedule(tmp_path, seconds=100).run(Stage(name, command, 60))
    Schedule(tmp_path, seconds=100).forget("third")
    joined = stages.saved_results(tmp_path, ["first", "second", "third"])
    assert [result.outcome for result in joined] == ["failed", "passed", "not run"]
