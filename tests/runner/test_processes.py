"""Status 0 means that the work finished; and every command ends, leaving no process behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from conformance import corpus
from conformance.runner import crashes, replay_files
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay
from tests.running import ROOT, run_suite

UNRULY = "--backend=tests.runner.unruly:"
CASE = "upsample.forward-resample.linear-worked-bilinear-float32"
TIMED = "InstanceNorm2d.forward-speed.norm-14x14"
STORED_REPORT = ROOT / "tests" / "kit" / "stored" / "report-version-1.json"
FUZZ = ("fuzz", "--only=upsample", "--seed=1")


class Commands:
    """Runs them with a temporary folder of their own, and knows each process of the backend's."""

    def __init__(self, folder):
        self.folder, self._pids, self._temporary = folder, folder / "pids", folder / "temporary"
        self._pids.mkdir()
        self._temporary.mkdir()

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "conformance", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ
            | {"PIDS": str(self._pids), "TMPDIR": str(self._temporary), "PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            # A shell leaves it ignored in a job that runs in the background.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def finish(self, process):
        # The backends' helpers and threads would last 300 seconds.
        output = process.communicate(timeout=150)[0]
        assert "Traceback" not in output and "INTERNALERROR" not in output, output
        return process.returncode, output

    def run(self, *arguments):
        return self.finish(self.start(*arguments))

    def replay_file(self, backend):
        path = self.folder / "saved.npz"
        replay_files.write(path, Replay(CASE, Choice(f"tests.runner.unruly:{backend}", None, [])))
        return path

    def noted(self):
        return [int(path.name) for path in self._pids.iterdir()]

    def alive(self):
        found = psutil.process_iter(["status"])
        noted = self.noted()
        return [p for p in found if p.pid in noted and p.info["status"] != psutil.STATUS_ZOMBIE]

    def leftovers(self):
        return [*self.alive(), *self._temporary.iterdir()]

    def report(self):
        return json.loads((self.folder / "report.json").read_text())


@pytest.fixture
def commands(tmp_path):
    own = Commands(tmp_path)
    yield own
    for process in own.alive():
        process.kill()


def eventually(condition):
    end = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def statuses(report):
    return {c["id"]: c["status"] for c in report["cases"] if c["status"] != "not run"}


def test_exit_in_a_kernel_fails_its_case_though_the_backend_is_not_isolated(commands):
    status, output = commands.run("run", UNRULY + "calls_exit", f"--case={CASE}", "--report-dir=.")
    assert (status, statuses(commands.report())) == (1, {CASE: "failed"})
    assert "exited with status 0" in output


def test_exit_in_a_kernel_is_no_success_without_workers(commands):
    options = (UNRULY + "calls_exit", f"--case={CASE}", "--report-dir=.", "-n0")
    status, output = commands.run("run", *options)
    assert (status, commands.report()["complete"]) == (1, False)
    assert "exited with status 0" in output and not commands.leftovers()


@pytest.mark.parametrize("seconds", [60, 0])
def test_exit_in_a_kernel_is_no_success_in_replay(commands, seconds):
    path = commands.replay_file("calls_exit")
    status, output = commands.run("replay", path, f"--case-timeout={seconds}")
    assert status == 1 and "exited with status 0" in output


def test_a_backend_that_cannot_start_leaves_no_earlier_report(commands):
    (commands.folder / "report.json").write_bytes(STORED_REPORT.read_bytes())
    options = ("--backend=tests.runner.doubles:aborts_at_start", "--report-dir=.")
    assert commands.run("run", *options)[0] == 4
    report = commands.report()
    assert (report["complete"], statuses(report)) == (False, {})
    for name in ("report.json", "report.html", "junit.xml"):
        assert "no driver" in (commands.folder / name).read_text()


def test_a_run_that_leaves_cases_unreached_is_no_success(tmp_path):
    known = tmp_path / "known.toml"
    known.write_text('[[known_failure]]\npattern = "resample.adjoint"\nreason = "it aborts"\n')
    options = ("-k", "resample.adjoint", "--known-failures", known, "--max-worker-restart=0")
    run = run_suite(UNRULY + "aborts", *options)
    assert (run.status, run.report["complete"]) == (1, False), run.output


def test_a_crash_beside_helpers_ends_in_behaviour_and_in_timing(commands):
    options = (f"--case={CASE}", f"--case={TIMED}", "--report-dir=.")
    status, output = commands.run("run", UNRULY + "forks_and_segfaults", *options)
    assert (status, statuses(commands.report())) == (1, {CASE: "failed", TIMED: "failed"})
    assert output.count("crashed with SIGSEGV") >= 2
    assert len(commands.noted()) == 6 and not commands.leftovers()


def test_a_hang_beside_helpers_ends_in_replay(commands):
    path = commands.replay_file("forks_and_hangs")
    status, output = commands.run("replay", path, "--case-timeout=3")
    assert status == 1 and "the process hung" in output
    assert commands.noted() and not commands.leftovers()


@pytest.mark.mutants
def test_a_crash_beside_helpers_is_a_finding(commands):
    status, output = commands.run(*FUZZ, UNRULY + "forks_and_segfaults")
    assert status == 1 and "crashed with SIGSEGV" in output
    assert commands.noted() and not commands.leftovers()


def test_a_thread_that_never_ends_does_not_hold_the_verdict(commands):
    options = (f"--case={CASE}", f"--case={TIMED}", "--report-dir=.")
    _, output = commands.run("run", UNRULY + "leaves_a_thread", *options)
    report = commands.report()
    assert report["complete"] and statuses(report)[CASE] == "passed", output
    assert next(case for case in report["cases"] if case["id"] == TIMED)["measurement"]
    assert len(commands.noted()) == 2 and not commands.leftovers()


@pytest.mark.parametrize(
    ("arguments", "how"),
    [
        (["run", UNRULY + "hangs_at_start", "--report-dir=."], signal.SIGTERM),
        (["run", UNRULY + "forks_and_hangs", f"--case={CASE}", "--report-dir=."], signal.SIGTERM),
        (["run", UNRULY + "forks_and_hangs", f"--case={TIMED}", "--report-dir=."], signal.SIGKILL),
        (["run", UNRULY + "forks_and_hangs", f"--case={CASE}", "-n0"], signal.SIGTERM),
        ([*FUZZ, UNRULY + "forks_and_hangs"], signal.SIGTERM),
    ],
    ids=["preflight", "behaviour", "timing", "without-workers", "fuzz"],
)
def test_a_signal_leaves_no_process_folder_or_earlier_report(commands, arguments, how):
    (commands.folder / "report.json").write_bytes(STORED_REPORT.read_bytes())
    process = commands.start(*arguments)
    eventually(lambda: len(commands.noted()) == 3)
    process.send_signal(how)
    assert commands.finish(process)[0] == (2 if how == signal.SIGTERM else -how)
    if how == signal.SIGKILL:
        eventually(lambda: not commands.leftovers())
    assert not commands.leftovers()
    assert "--report-dir=." not in arguments or commands.report()["complete"] is False


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_search_can_be_started_again(commands, how):
    process, path = commands.start(*FUZZ, UNRULY + "forks_and_hangs"), Path("fuzz-1.npz")
    eventually(lambda: len(commands.noted()) == 3)
    os.killpg(process.pid, how)
    commands.finish(process)
    # After a kill it is kept, since that program may be what stopped the machine.
    assert (commands.folder / path).exists() == (how == signal.SIGKILL)
    status, output = commands.run(*FUZZ, "--backend=reference", "--minutes=0.03")
    assert status == 0 and "no fault found" in output


@pytest.mark.mutants
def test_a_kernel_that_keeps_crashing_is_given_up_and_the_run_goes_on():
    run = run_suite(UNRULY + "aborts", "-k", "resample.linear or crop.mirror")
    assert (run.status, run.report["complete"]) == (1, True)
    assert run.counts["failed"] == crashes.LIKE_CRASHES
    assert run.counts["inherited"] == len(corpus.matching("crop.mirror"))  # The oracle crops.
    assert sum("given up" in case["message"] for case in run.cases("not run").values()) > 5
    assert run.output.count("given up: resample, since case after case crashed with SIGABRT") == 1


def test_only_like_crashes_count_and_only_like_cases_are_given_up(tmp_path):
    count, cases = crashes.Crashes(tmp_path).count, corpus.all_cases()
    halves = corpus.matching("upsample.forward-resample.linear-*-float16")
    norms = corpus.matching("InstanceNorm2d.forward-norm.values-*float32")

    def is_given_up(case):
        return bool(crashes.reason_to_skip(tmp_path, case))

    for _ in range(crashes.LIKE_CRASHES - 1):
        count(halves[0], "crashed")
    count(halves[0], "hung")
    count(norms[0], "crashed")
    assert not is_given_up(halves[1])
    count(halves[0], "crashed")
    assert is_given_up(halves[1]) and not is_given_up(cases[CASE]) and not is_given_up(norms[1])
    for _ in range(crashes.FURTHER_CRASHES - 1):
        count(norms[0], "crashed")
    assert is_given_up(norms[1]) and is_given_up(cases[TIMED])
    assert not any(map(is_given_up, corpus.cases_of_kind("presence")))
