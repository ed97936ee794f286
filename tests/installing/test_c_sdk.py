"""The steps of docs/c-sdk.md, with its own commands, outside the checkout."""

import json
import re
import shlex

import pytest

from tests.installing.test_getting_started import ACTIVATE, INSTALL, shell
from tests.kit.c_packages import delete_entries, edit
from tests.running import ROOT

PAGE = (ROOT / "docs" / "c-sdk.md").read_text(encoding="utf-8")
START, RUN_SOME, REQUIRE = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
RIGHT, WRONG = re.search(r"change `(.+?)` to `(.+?)`", PAGE).groups()


@pytest.fixture
def run(tmp_path):
    """Runs commands in a new environment that has the kit."""
    install = re.sub(r"pip install .*", f"pip install {shlex.quote(str(ROOT))}", INSTALL)
    status, output = shell(install, tmp_path)
    assert status == 0, output
    cache = f"export XDG_CACHE_HOME={shlex.quote(str(tmp_path / 'cache'))}\n"
    return lambda commands: shell(ACTIVATE + cache + commands, tmp_path)


def test_from_a_c_starter_to_conformant_inference(run, tmp_path):
    status, output = run(START)
    assert status == 0 and re.search(r"^core: +conformant", output, re.MULTILINE), output

    package = tmp_path / "acme" / "spec_ref_acme"
    assert delete_entries(package, r"\w+_backward")
    right = (package / "resample.c").read_text()
    edit(package / "resample.c", RIGHT, WRONG)
    status, output = run(RUN_SOME)
    assert status == 1 and "resample_forward" in output, output
    replay = re.findall(r"oneflow-conformance replay .*", output)[-1]
    assert run(replay)[0] == 1

    (package / "resample.c").write_text(right)
    assert run(replay)[0] == 0
    status, output = run(REQUIRE)
    assert status == 0 and re.search(r"^inference: +conformant", output, re.MULTILINE), output
    report = json.loads((tmp_path / "report" / "report.json").read_text())
    assert report["verdicts"]["core"] == "partial" and "library sha256" in report["versions"]


def test_a_copy_that_pip_installed_is_never_tested_after_an_edit(run, tmp_path):
    new, install, _ = START.replace(" -e ", " ").splitlines()
    one_case = "oneflow-conformance run --backend=acme -k 'resample.linear-worked-float32'"
    status, output = run(f"{new}\n{install}\n{one_case}")
    assert status == 0, output

    edit(tmp_path / "acme" / "spec_ref_acme" / "resample.c", RIGHT, WRONG)
    status, output = run(one_case)
    assert status == 4 and "resample.c has changed since it was installed" in output, output
    assert run(f"{install}\n{one_case}")[0] == 1
