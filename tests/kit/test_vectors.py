"""``export`` and ``check``."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from conformance.operators import SUBJECTS
from conformance.starter import Kernels
from spec_ref.kernels.host import OracleKernels
from tests.kit.simulator import simulate
from tests.running import command, python
from tests.strength import variants


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Some of each kernel. tests/exhaustive has them all."""
    folder = tmp_path_factory.mktemp("exported")
    patterns = ["norm.large-mean", "norm.sweep-options*", "upsample.*.sweep-options*-bi*"]
    patterns += [f"{name}.sweep-specials" for name in ("crop", "observer", "min-max", "quantize")]
    options = ["--dtype=float32", *(f"--only={pattern}" for pattern in patterns)]
    assert command("export", ".", *options, cwd=folder)[0] == 0
    return folder


@pytest.fixture
def few(tmp_path):
    """Written by the first release."""
    folder = shutil.copytree(Path(__file__).with_name("stored") / "vectors", tmp_path / "vectors")
    (folder / "outputs").mkdir(exist_ok=True)
    simulate(folder, OracleKernels())
    return folder


@pytest.mark.mutants
@pytest.mark.parametrize("kernels", [Kernels, variants.Fused])
def test_right_kernels_pass(exported, kernels):
    simulate(exported, kernels())
    status, output = command("check", ".", cwd=exported)
    assert status == 0, output
    assert len(re.findall(r"^\w+: +\d+ passed$", output, re.MULTILINE)) == 9


def require_a_new_starter_passes(folder):
    """What `check` says, once a starter has worked through the export in ``folder/vectors``."""
    assert command("new", "acme", cwd=folder)[0] == 0
    code = "import pathlib, spec_ref_acme as acme; from tests.kit.simulator import simulate\n"
    code += "simulate(pathlib.Path('vectors'), acme.Kernels())"
    status, _, errors = python("-c", code, cwd=folder, paths=[folder / "acme"])
    assert status == 0, errors
    status, output = command("check", "vectors", cwd=folder)
    assert status == 0, output
    return output


def test_a_new_starter_passes_the_vectors_of_the_families(tmp_path):
    options = ["--profile=all", "--dtype=float32"]
    options += [
        f"--only={name}.worked*" for name in ("hardswish", "conv2d", "batch-norm", "cross*")
    ]
    assert command("export", "vectors", *options, cwd=tmp_path)[0] == 0
    output = require_a_new_starter_passes(tmp_path)
    assert len(re.findall(r"^\w+: +\d+ passed$", output, re.MULTILINE)) == 8 + 1  # And "all".


@pytest.mark.mutants
def test_a_slightly_wrong_kernel_fails(exported):
    class OnePass(variants.Float32):
        def moments(self, x):
            return self.mean(x), self.mean(x * x) - self.mean(x) ** 2

    simulate(exported, OnePass())
    status, output = command("check", ".", cwd=exported)
    assert status == 1 and "breaks norm.large-mean" in output


def test_outputs_may_be_raw_npy_or_npz(few):
    for number, entry in enumerate(json.loads((few / "manifest.json").read_text())["vectors"]):
        raw, due = few / "outputs" / f"{entry['id']}.y.bin", entry["outputs"]["y"]
        values = np.fromfile(raw, due["dtype"]).reshape(due["shape"])
        raw.unlink()
        if number % 2:
            np.save(raw.with_suffix(".npy"), np.asfortranarray(values))
        else:
            np.savez_compressed(raw.with_name(f"{entry['id']}.npz"), y=values)
    assert command("check", few, cwd=few)[0] == 0


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda path: path.unlink(), "1 not run"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "bytes in"),
        (lambda path: path.write_bytes(b"\xff" * path.stat().st_size), "got:      nan"),
        (lambda path: path.rename(path.with_suffix(".npy")), "cannot be read from"),
        (lambda path: np.save(path.with_suffix(".npy"), [0]), "2 files for it"),
    ],
)
def test_a_missing_or_wrong_output_is_no_pass(few, spoil, says):
    spoil(min((few / "outputs").iterdir()))
    status, output = command("check", few, cwd=few)
    assert status == 1 and says in output


def test_export_keeps_out_of_a_folder_in_use_and_check_needs_a_manifest(few):
    assert "is not an empty folder" in command("export", few, cwd=few)[1]
    assert "manifest.json cannot be read" in command("check", "outputs", cwd=few)[1]
    assert "matches no numeric case" in command("export", "new", "--only=crop.no", cwd=few)[1]


@pytest.mark.slow
def test_each_kernel_that_draws_nothing_has_vectors_that_the_oracle_passes(tmp_path):
    assert (
        command("export", ".", "--only=*.worked*-float32", "--only=*-worked*float32", cwd=tmp_path)[
            0
        ]
        == 0
    )
    entries = json.loads((tmp_path / "manifest.json").read_text())["vectors"]
    families = {s.operator for s in SUBJECTS.values() if s.operator and s.is_of_a_family}
    due = {k.name for operator in families if not operator.is_random for k in operator.kernels}
    assert due <= {entry["kernel"] for entry in entries}
    assert {"int64", "bool"} <= {due["dtype"] for e in entries for due in e["outputs"].values()}
    simulate(tmp_path, OracleKernels())
    status, output = command("check", ".", cwd=tmp_path)
    assert status == 0, output
