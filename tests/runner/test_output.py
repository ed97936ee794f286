"""What a run writes stays text, stays small, and says so if there is no room for it."""

import copy
import json
import re
from pathlib import Path

import pytest

from conformance import corpus
from conformance.model.outcome import Outcome, Status
from conformance.report import document, page
from conformance.runner import replay_files, replays
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay
from tests.running import ROOT, command, python, run_suite

UNRULY = "--backend=tests.runner.unruly:"
CASE = "upsample.forward-resample.linear-worked-bilinear-float32"
STORED_REPORT = ROOT / "tests" / "kit" / "stored" / "report-version-1.json"
CONTROL = re.compile("[\x07\x1b\x9b]")
# As a full disk does, this makes a write fail.
WITH_SMALL_FILES = """
import resource, sys
from conformance.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


def test_a_backends_words_are_escaped_and_bounded(tmp_path):
    options = (UNRULY + "shouts", f"--case={CASE}", "--report-dir=.")
    for arguments in (("run", *options), ("replay", f"replays/{CASE}.npz")):
        status, output = command(*arguments, cwd=tmp_path)
        assert status == 1 and not CONTROL.search(output)
        assert r"\x1b[2J\x9b2J first words" in output and "last words" in output
        assert len(output) < 100_000
        assert arguments[0] == "replay" or "[/idle] :smile:" in output
    assert (tmp_path / "report.html").stat().st_size < 600_000
    assert (tmp_path / "replays" / f"{CASE}.npz").stat().st_size < 50_000


@pytest.mark.parametrize("name", ["run", "fuzz"])
def test_the_reason_that_a_backend_cannot_start_is_escaped(tmp_path, name):
    status, output = command(name, UNRULY + "shouts_at_start", cwd=tmp_path)
    assert status == 4 and r"\x1b[2J" in output and not CONTROL.search(output)


def test_a_peers_name_is_text():
    peer = "--peer=tests.runner.unruly:oddly_named"
    timed = "--case=InstanceNorm2d.forward-speed.norm-14x14"
    run = run_suite("--backend=tests.timing.cheats:honest", timed, peer)
    assert run.status == 0 and "acme[/opt/sdk]" in run.output, run.output
    assert not CONTROL.search(run.output)


def test_a_page_of_long_failures_is_bounded_and_names_each():
    report = document.read(STORED_REPORT)
    case = next(case for case in report["cases"] if case["kind"] == "behaviour")
    report["cases"] = [
        copy.copy(case) | {"id": f"case-{n}.", "status": "failed", "message": "x" * 20_000}
        for n in range(4000)
    ]
    html = page.render(report)
    assert len(html) < 600_000 and len(set(re.findall(r"case-\d+\.", html))) == 4000


def test_replay_files_are_bounded_and_each_clause_has_one(tmp_path, monkeypatch):
    monkeypatch.setattr(replays, "MOST_FILES", 3)
    monkeypatch.setattr(replays, "MOST_INPUT_BYTES", 100)
    saver = replays.Replays(Replay("", Choice("reference", None, [])), tmp_path, tmp_path)
    cases = [*corpus.matching("resample.linear")[:8], *corpus.matching("crop.mirror")[:2]]
    outcomes = [saver.saved(case, Outcome(Status.FAILED, "wrong"), []) for case in cases]
    assert [n for n, outcome in enumerate(outcomes) if outcome.replay] == [0, 1, 2, 8]
    assert outcomes[3].message.endswith(f"run with --case={cases[3].id}")
    saved = [replay_files.read(Path(o.replay)) for o in outcomes if o.replay]
    assert 0 < sum(array.nbytes for each in saved for array in each.inputs.values()) <= 100


def test_a_report_without_room_is_an_error_that_leaves_no_earlier_one(tmp_path):
    (tmp_path / "report.json").write_bytes(STORED_REPORT.read_bytes())
    options = ("run", "--backend=reference", f"--case={CASE}", "--report-dir=.")
    status, _, errors = python("-c", WITH_SMALL_FILES, 100_000, *options, cwd=tmp_path)
    assert status == 4 and re.search(r"cannot write .*report\.json: File too large", errors)
    assert not (tmp_path / "report.json").exists()


def test_a_disk_that_fills_during_the_run_loses_the_report_but_not_the_verdicts(tmp_path):
    (tmp_path / "filling.py").write_text(
        "import os\n"
        "def pytest_runtest_logfinish():\n"
        "    os.remove('junit.xml')\n"
        "    os.symlink('/dev/full', 'junit.xml')\n"
    )
    options = ("--backend=reference", f"--case={CASE}", "--report-dir=.", "-p", "filling")
    status, output = command("run", *options, cwd=tmp_path)
    assert status == 4 and "Traceback" not in output and "INTERNALERROR" not in output
    assert re.search(r"cannot write .*junit\.xml: No space left", output) and "partial" in output


@pytest.mark.parametrize("arguments", [["run", f"--case={CASE}", "--report-dir=."], ["fuzz"]])
def test_a_full_disk_is_not_blamed_on_the_backend(tmp_path, arguments):
    status, output = command(*arguments, UNRULY + "fills_the_disk", cwd=tmp_path)
    assert status == 4 and "the disk is full" in output and "cache/kernel.so" in output
    assert "INTERNALERROR" not in output
    for path in tmp_path.glob("report.json"):
        report = json.loads(path.read_text())
        assert (report["complete"], report["verdicts"]["core"]) == (False, "not run")


def test_an_export_without_room_names_its_folder_and_can_be_repeated(tmp_path):
    options = ("export", "vectors", "--only=crop.mirror")
    status, _, errors = python("-c", WITH_SMALL_FILES, 100, *options, cwd=tmp_path)
    assert status == 4 and "cannot write vectors" in errors
    assert command(*options, cwd=tmp_path)[0] == 0
