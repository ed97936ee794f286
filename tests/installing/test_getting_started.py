"""The steps of docs/getting-started.md, with its own commands, outside the checkout."""

import json
import os
import re
import subprocess
import sys

import pytest

from tests.running import ROOT

PAGE = (ROOT / "docs" / "getting-started.md").read_text(encoding="utf-8")
INSTALL, START, RUN_SOME, RUN_ALL = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
RIGHT, WRONG = re.search(r"change `(.+?)` to `(.+?)`", PAGE).groups()
ACTIVATE = ". .venv/bin/activate\n"


def shell(commands, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        ["bash", "-ec", commands], cwd=folder, env=environment, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_from_install_to_a_report(tmp_path, source):
    install = INSTALL
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
    else:
        install = re.sub(r"pip install .*", f"pip install git+{ROOT.as_uri()}", INSTALL)
    status, output = shell(install, tmp_path)
    assert status == 0 and re.search(r"^reference +ready", output, re.MULTILINE), output

    # Timing is left out of the tests, where a busy machine could fail it.
    status, output = shell(f"{ACTIVATE}{START.rstrip()} -m 'not perf'", tmp_path)
    assert status == 0 and re.search(r"^core: +conformant", output, re.MULTILINE), output

    kernel = tmp_path / "acme" / "spec_ref_acme" / "resample.py"
    right = kernel.read_text()
    kernel.write_text(right.replace(RIGHT, WRONG))
    status, output = shell(ACTIVATE + RUN_SOME, tmp_path)
    replay = re.search(r"smallest failure: (oneflow-conformance replay .*)", output)[1]
    assert (status, shell(ACTIVATE + replay, tmp_path)[0]) == (1, 1)

    kernel.write_text(right)
    assert shell(ACTIVATE + replay, tmp_path)[0] == 0
    assert shell(f"{ACTIVATE}{RUN_ALL.rstrip()} -m 'not perf'", tmp_path)[0] == 0
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert report["verdicts"]["core"] == "conformant" and "spec-ref-acme" in report["versions"]
    assert "--backend" not in shell(ACTIVATE + "pytest --help", tmp_path)[1]
