"""A new starter in C, on every case."""

import json

import numpy as np
import pytest

import spec_ref as flow
from conformance import corpus
from spec_ref.kernels.floats import BFLOAT16
from tests.kit.c_packages import edit, load, new_starter
from tests.long_sums import each_long_sum
from tests.running import command


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        return new_starter(tmp_path_factory.mktemp("starter"), monkeypatch)


def run(package, *arguments):
    folder = package.parents[1]
    options = ("--backend=acme-c", "--report-dir=out", "-m", "not perf", *arguments)
    status, output = command("run", *options, cwd=folder, paths=[package.parent])
    assert status == 0, output
    return json.loads((folder / "out" / "report.json").read_text())


def test_it_is_conformant_in_every_profile(package):
    verdicts = run(package, "--profile=all")["verdicts"]
    in_one_process = verdicts.keys() - {"distributed", "parallel", "performance"}
    assert {verdicts[profile] for profile in in_one_process} == {"conformant"}


def test_views_pass_on_a_device_that_refuses_to_be_misaligned(tmp_path, monkeypatch):
    package = new_starter(tmp_path, monkeypatch)
    edit(package / "device.c", "alignment = 1;", "alignment = 128;")
    edit(package / "device.c", "    memcpy(", "    if (size % 128) abort();\n    memcpy(")
    edit(package / "plain.h", "+ tensor->offset;", "+ tensor->offset / 128 * 128;")
    cases = run(package, "--profile=all", "-k", "views or on-device or channels-last")["cases"]
    others = [case for case in cases if case["status"] not in ("passed", "inherited", "not run")]
    # The starter declares that layout for the core alone.
    assert all("does not declare channels-last" in case["message"] for case in others)
    assert {case["profile"] for case in others} <= set(corpus.family_profiles())


@each_long_sum
def test_a_long_sum_does_not_drift(check, package):
    check(load(package).device)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
@np.errstate(all="ignore")
def test_16_bit_floats_are_loaded_and_rounded_as_by_numpy(package, dtype):
    """The mean of two neighbours is a tie, and that of three is not."""
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    for window in ([values], [values[:-1], values[1:]], [values[:-1], values[1:], values[1:]]):
        x = np.stack(window, axis=1)[None]
        y = flow.nn.Upsample(1, mode="area")(flow.tensor(x, device=load(package).device))
        due = x.astype(np.float64).mean(axis=2, keepdims=True).astype(np.float32).astype(dtype)
        np.testing.assert_array_equal(y.numpy().astype(np.float32), due.astype(np.float32))
