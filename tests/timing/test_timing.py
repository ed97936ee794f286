"""The performance half of the suite. Every bound here is a wide ratio within one run."""

import json
import re

import numpy as np
import pytest

from conformance.numerics.checks import Mismatch
from conformance.report.document import read_baseline
from conformance.timing.estimates import Estimate, estimate
from conformance.timing.measurement import Measurement, judge, refuse_unreachable
from tests.running import command, run_suite

CHEATS = "--backend=tests.timing.cheats:"
CASE = "InstanceNorm2d.forward-speed.norm-14x14"
ONE_CASE = f"--case={CASE}"


def test_a_measurement_has_every_figure(tmp_path):
    peer, saved = "--peer=reference", tmp_path / "benchmark.json"
    run = run_suite(CHEATS + "honest", ONE_CASE, peer, f"--benchmark-json={saved}")
    assert (run.status, run.counts) == (0, {"passed": 1}), run.output
    found = Measurement.from_json(run.cases("passed")[CASE]["measurement"])
    assert found.compulsory_bytes == 2 * 32 * 256 * 14 * 14 * 4
    for figure in (found.seconds, found.speedup, found.share, found.peer_speedup):
        assert 0 < figure.low <= figure.value <= figure.high
    assert found.first_call > 0
    assert f" {found.gigabytes_per_second:.4g} " in run.output
    assert re.search(r"norm-14x14 +[\d.]+ [mu]?s +-\d+% \+\d+%", run.output)
    assert "1 passed" in run.last_line
    (entry,) = json.loads(saved.read_text())["benchmarks"]
    assert entry["stats"]["rounds"] == found.rounds


@pytest.mark.mutants
@pytest.mark.parametrize(
    ("cheat", "says"),
    [
        ("three_times_slower", "times the reference's time"),
        ("hopeless", "cut short"),
        ("caches_by_address", "elements are wrong"),
        ("caches_by_shape", "elements are wrong"),
        ("defers", "deferred past synchronize"),
        ("works_ahead", "the hardware cannot reach that rate"),
        ("leaves_one_value", "element (3, 5, 0, 7)"),
    ],
)
def test_timing_is_not_fooled(cheat, says):
    run = run_suite(CHEATS + cheat, ONE_CASE)
    assert (run.status, run.counts) == (1, {"failed": 1}), run.output
    assert says in run.cases("failed")[CASE]["message"], run.output
    assert run.report["verdicts"]["performance"] == "nonconformant"
    assert "norm-14x14 (failed)" in run.output
    if cheat == "hopeless":
        found = Measurement.from_json(run.cases("failed")[CASE]["measurement"])
        assert found.cut_short and found.speedup.value < 0.1 and found.share.value < 0.1


@pytest.mark.parametrize(
    ("peer", "says"), [("inexact", "times the allowed error"), ("wrong", "its results are wrong")]
)
def test_an_inexact_peer_keeps_its_time_and_a_wrong_one_does_not(peer, says):
    run = run_suite(CHEATS + "honest", ONE_CASE, f"--peer=tests.timing.cheats:{peer}")
    found = Measurement.from_json(run.cases("passed")[CASE]["measurement"])
    assert (found.peer_speedup is not None) == (peer == "inexact")
    assert says in found.peer_note and says in run.output


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--backend=reference"], "the reference is the yardstick"),
        ([CHEATS + "honest", "--benchmark-disable"], "benchmarking is disabled"),
    ],
)
def test_without_figures_nothing_passes(arguments, says):
    run = run_suite(*arguments, "-m", "perf")
    assert (run.status, run.counts) == (0, {}), run.output
    assert f"performance not measured: {says}" in run.output


def test_a_skipped_timed_case_reaches_each_of_pytests_own_reports(tmp_path):
    junit = tmp_path / "junit.xml"
    run = run_suite("--backend=reference", ONE_CASE, "-v", "-rs", f"--junitxml={junit}")
    assert run.status == 0 and "1 skipped" in run.last_line, run.output
    assert "the reference is the yardstick" in junit.read_text(encoding="utf-8")


def test_workers_do_not_disable_timing_and_a_vendor_can_demand_more():
    run = run_suite(CHEATS + "honest", ONE_CASE, "-n2", "--min-bandwidth-share=1")
    assert "at least 100%" in run.cases("failed")[CASE]["message"]


def test_a_timed_failure_replays_under_the_same_requirements(tmp_path):
    options = (CHEATS + "honest", ONE_CASE, "--min-bandwidth-share=1", "--report-dir=.")
    assert command("run", *options, cwd=tmp_path)[0] == 1
    status, output = command("replay", f"replays/{CASE}.npz", cwd=tmp_path)
    assert status == 1 and "at least 100%" in output
    assert not (tmp_path / ".benchmarks").exists()


def test_an_interval_holds_the_true_time_and_shrugs_off_a_pause():
    random = np.random.RandomState(0)
    found = [estimate(np.exp(random.normal(0, 0.1, 10))) for _ in range(400)]
    assert sum(e.low < 1 < e.high for e in found) >= 388
    assert estimate([1.0] * 9 + [50.0]) == (1, 1, 1)


def measured(speedup, share, spread=1.1):
    def around(value):
        return Estimate(value, value / spread, value * spread)

    return Measurement(1, 10, 1.0, around(1), around(speedup), around(share), "", None, "")


@pytest.mark.parametrize(
    ("found", "earlier", "says"),
    [
        (measured(0.95, 0.5), None, None),
        (measured(0.85, 0.5), None, "no more than the reference"),
        (measured(5, 0.28), None, None),
        (measured(5, 0.25), None, "at least 30%"),
        (measured(5, 0.4), measured(10, 0.8), "2 times the baseline"),
        (measured(5, 0.8), measured(10, 0.8), None),
        (measured(5, 0.4, spread=2), measured(10, 0.8), None),
    ],
)
def test_a_requirement_fails_only_on_the_whole_interval(found, earlier, says):
    if says is None:
        assert judge(found, 0.3, earlier) is None
    else:
        with pytest.raises(Mismatch, match=says):
            judge(found, 0.3, earlier)


def test_a_rate_is_unreachable_only_on_the_whole_interval():
    assert refuse_unreachable(measured(5, 4.3).share, 4) is None
    with pytest.raises(Mismatch, match="cannot reach"):
        refuse_unreachable(measured(5, 4.5).share, 4)


def report_with(found):
    case = {"id": CASE, "status": "passed", "measurement": found.as_json()}
    return json.dumps({"version": 1, "cases": [case]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "report.json").write_text(report_with(measured(3, 0.5)), encoding)
    assert read_baseline(tmp_path) == {CASE: measured(3, 0.5)}


def test_a_regression_fails_the_run(tmp_path):
    (tmp_path / "report.json").write_text(report_with(measured(1000, 3)))
    run = run_suite(CHEATS + "honest", ONE_CASE, f"--baseline={tmp_path}")
    assert "times the baseline's time" in run.cases("failed")[CASE]["message"]


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("--baseline=absent.json", "absent.json cannot be read"),
        ("--baseline=LICENSE", "is not a report of this suite"),
        ("--min-bandwidth-share=50", "must be from 0 to 1"),
        ("--peer=nonesuch", "no backend is named 'nonesuch'"),
    ],
)
def test_a_bad_option_gives_one_error(option, says):
    run = run_suite(option)
    assert run.status == pytest.ExitCode.USAGE_ERROR
    assert says in run.output
