"""The three files of a report, and ``diff``."""

import copy
import json
import signal
import subprocess
import sys
import time
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from conformance.report import document, page
from tests.running import ROOT, command

SCHEMA = json.loads(document.SCHEMA.read_text())
STORED = Path(__file__).with_name("stored") / "report-version-1.json"


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def valid_report(folder):
    report = document.read(folder)
    jsonschema.validate(report, SCHEMA)
    assert set(report) == set(SCHEMA["properties"]) - {"model"}
    return report


def test_text_from_a_backend_stays_text(tmp_path):
    selection = "resample.linear-worked or resample.cubic-worked or crop.mirror"
    options = ("--backend=tests.kit.doubles:full_of_markup", "--report-dir=.", "-k", selection)
    assert command("run", *options, cwd=tmp_path)[0] == 1
    report = valid_report(tmp_path)
    assert report["class_verdicts"]["upsample"]["float32"] == "nonconformant"
    assert report["class_verdicts"]["CropMirrorNormalize"]["float32"] == "partial"
    assert "crop.mirror" in report["command"] and "numpy" in report["versions"]

    html = Parsed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert "script" not in html.tags
    assert all(link.startswith("#") for link in html.links)
    assert r'<script>alert(1)</script> & "]]> \x00\x1b[31m \udc80' in html.text
    assert html.text.index("breaks resample.linear") < html.text.index("Verdicts by class")
    assert "Waived" in html.text

    root = ElementTree.parse(tmp_path / "junit.xml").getroot()
    statuses = [case["status"] for case in report["cases"]]
    assert int(root.get("tests")) == len(statuses)
    assert int(root.get("failures")) == statuses.count("failed") > 0
    skipped = sum(int(suite.get("skipped")) for suite in root)
    assert skipped == statuses.count("known") + statuses.count("not run")
    # All that Jenkins's schema allows there.
    assert set(root.attrib) <= {"name", "time", "tests", "failures", "errors"}
    assert "<script>alert(1)</script>" in root.find(".//failure").text


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_an_incomplete_report(tmp_path, how):
    (tmp_path / "report.json").write_bytes(STORED.read_bytes())
    options = ["--backend=tests.kit.doubles:slow", f"--report-dir={tmp_path}", "-n0", "-v"]
    with subprocess.Popen(
        [sys.executable, "-u", "-m", "conformance", "run", *options, "-k", "resample.linear"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        text=True,
        # A shell leaves it ignored in a job that runs in the background.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        next(line for line in run.stdout if "PASSED" in line)
        time.sleep(0.1)
        run.send_signal(how)
        run.communicate(timeout=60)
    report = valid_report(tmp_path)
    assert run.returncode != 0 and report["complete"] is False
    assert how == signal.SIGKILL or "partial" in report["verdicts"].values()
    assert "Incomplete" in (tmp_path / "report.html").read_text()
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "1"


def test_a_stored_report_is_valid_and_renders_its_chart():
    report = document.read(STORED)
    jsonschema.validate(report, SCHEMA)
    assert "of the device's limit\"" in page.render(report)


def test_diff_names_what_newly_fails_passes_is_lost_or_slowed(tmp_path):
    old = document.read(STORED)
    new = copy.deepcopy(old)
    failing, mended, lost = (case for case in new["cases"] if case["kind"] == "behaviour")
    slowed, busy = (case for case in new["cases"] if case["kind"] == "performance")
    failing["status"], lost["status"] = "failed", "unsupported"
    next(case for case in old["cases"] if case["id"] == mended["id"])["status"] = "known"
    # On a busier machine the yardsticks slow down too.
    changes = [(slowed, "speedup", 1 / 9), (slowed, "share", 1 / 9), (busy, "seconds", 9)]
    for case, figure, factor in changes:
        case["measurement"][figure] = {
            k: v * factor for k, v in case["measurement"][figure].items()
        }
    (tmp_path / "old.json").write_text(json.dumps(old), encoding="utf-16")
    (tmp_path / "report.json").write_text(json.dumps(new, indent=2), "utf-8-sig", newline="\r\n")

    status, output = command("diff", "old.json", ".", cwd=tmp_path)
    assert status == 1
    groups = {
        "newly fails": failing,
        "newly passes": mended,
        "no longer run": lost,
        "slowed": slowed,
    }
    for group, case in groups.items():
        assert f"{group}: 1\n  {case['id']} " in output
    assert command("diff", STORED, STORED, cwd=tmp_path)[0] == 0
    status, output = command("diff", STORED, ROOT / "README.md", cwd=tmp_path)
    assert status == 4 and "is not a report" in output
