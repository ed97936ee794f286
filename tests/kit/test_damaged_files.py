"""A damaged or oversized file gets a plain error, and never the status of a failed backend."""

import io
import json
import shutil
import sys
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from conformance import cli
from conformance.files import array_files
from conformance.report.document import read_baseline
from conformance.runner import known_failures, replay_files
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay
from spec_ref.kernels.host import OracleKernels
from tests.kit.simulator import simulate

STORED = Path(__file__).with_name("stored")
DEEP = "[" * 200_000 + "]" * 200_000


@pytest.fixture
def main(capsys, monkeypatch):
    """The command's status and output."""
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(*arguments):
        status = cli.main(list(map(str, arguments)))
        output = "".join(capsys.readouterr())
        assert "Traceback" not in output, output
        return status, output

    return run


@pytest.fixture
def vectors(tmp_path):
    folder = shutil.copytree(STORED / "vectors", tmp_path / "vectors")
    (folder / "outputs").mkdir(exist_ok=True)
    simulate(folder, OracleKernels())
    return folder


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def rezip(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_deep_json_is_refused_by_name(main, tmp_path):
    (tmp_path / "manifest.json").write_text(DEEP)
    (tmp_path / "report.json").write_text(DEEP)
    with zipfile.ZipFile(tmp_path / "deep.npz", "w") as archive:
        archive.writestr("replay.json", DEEP)
    for arguments in (["check", "."], ["diff", ".", "."], ["replay", "deep.npz"]):
        status, output = main(arguments[0], *(tmp_path / name for name in arguments[1:]))
        assert status == 4 and "nesting of JSON or TOML is past the limit of 100" in output
    with pytest.raises(ValueError, match="nesting"):
        read_baseline(tmp_path)


@pytest.mark.parametrize(
    "text",
    [f"a = {DEEP}", "a = " + "[" * 101 + "]" * 101, "a" + ".a" * 3000 + " = 1"],
    ids=["arrays", "just-past", "keys"],
)
def test_deep_toml_is_refused_by_name(tmp_path, text):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(known_failures.KnownFailuresError, match=r"known\.toml: the nesting"):
        known_failures.read(tmp_path / "known.toml")


def test_an_endless_file_is_refused():
    with pytest.raises(known_failures.KnownFailuresError, match="past the limit of 16,777,216"):
        known_failures.read(Path("/dev/zero"))


@pytest.mark.parametrize("figure", ["fast", None, {"value": 0, "low": 0, "high": 0}])
def test_a_damaged_measurement_is_refused(main, tmp_path, figure):
    report = json.loads((STORED / "report-version-1.json").read_text())
    next(c for c in report["cases"] if c["measurement"])["measurement"]["speedup"] = figure
    (tmp_path / "report.json").write_text(json.dumps(report))
    status, output = main("diff", tmp_path, tmp_path)
    assert status == 4 and "is damaged" in output


def test_diff_names_a_passed_case_that_is_absent(main, tmp_path):
    report = json.loads((STORED / "report-version-1.json").read_text())
    gone = next(case for case in report["cases"] if case["status"] == "passed")
    report["cases"].remove(gone)
    (tmp_path / "report.json").write_text(json.dumps(report))
    status, output = main("diff", STORED / "report-version-1.json", tmp_path)
    assert status == 1 and f"no longer run: 1\n  {gone['id']} (passed, now absent)" in output


@pytest.mark.parametrize(
    ("field", "value"),
    [("shape", [100.0]), ("shape", 100.0), ("shape", [10**30]), ("dtype", "O"), ("expected", 1)],
)
def test_a_damaged_entry_does_not_stop_the_other_vectors(main, vectors, field, value):
    manifest = json.loads((vectors / "manifest.json").read_text())
    manifest["vectors"][0]["outputs"]["y"][field] = value
    (vectors / "manifest.json").write_text(json.dumps(manifest))
    status, output = main("check", vectors)
    assert status == 4 and manifest["vectors"][0]["id"] in output
    assert output.endswith("1 damaged, 2 passed\n")


SPOILT_ARRAYS = {
    "unclosed-header": lambda content: content.replace(b"}", b"(", 1),
    "cut": lambda content: content[:-3],
    "huge-shape": lambda content: content.replace(b"'shape': (", b"'shape': (999999999999,", 1),
    "text": lambda content: npy(np.array(["a"])),
}


@pytest.mark.parametrize("spoil", SPOILT_ARRAYS.values(), ids=SPOILT_ARRAYS)
def test_a_damaged_array_does_not_stop_the_other_vectors(main, vectors, spoil):
    first, second, _ = json.loads((vectors / "manifest.json").read_text())["vectors"]
    rezip(vectors / first["file"], lambda name, content: spoil(content))
    raw = vectors / "outputs" / f"{second['id']}.y.bin"
    raw.with_suffix(".npy").write_bytes(spoil(npy(np.fromfile(raw, np.float32))))
    raw.unlink()
    status, output = main("check", vectors)
    assert status == 4 and output.endswith("1 damaged, 1 failed, 1 passed\n")


def test_any_damaged_byte_of_a_replay_file_is_harmless_or_explained(tmp_path):
    path = shutil.copy(STORED / "case-version-1.npz", tmp_path / "saved.npz")
    rezip(path, lambda name, content: content)
    whole, explained = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            replay_files.read(path)
        except ValueError as error:
            explained += str(path) in str(error)
    assert explained > len(whole) / 2


def test_a_small_replay_file_that_expands_hugely_is_refused_at_once(main, tmp_path):
    path = shutil.copy(STORED / "case-version-1.npz", tmp_path / "saved.npz")
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("input_9.npy", "w") as member,
    ):
        for _ in range(array_files.EXPANDED_BYTES.most // 2**20 + 1):
            member.write(bytes(2**20))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="the expanded size of a replay file"):
            replay_files.read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert main("replay", path)[0] == 4


CALL = {"do": "call", "x": np.zeros((1, 1, 4, 4), np.float32), "layout": "dense"}
READ = {"do": "read", "length": 10**9, "dtype": "int64"}


@pytest.mark.parametrize(
    ("name", "options", "steps", "says"),
    [
        ("upsample", {"scale_factor": 1e4}, [CALL], "tensors of a replayed program"),
        ("upsample", {"scale_factor": 2}, [CALL] * 101, "steps in a replayed program"),
        ("InstanceNorm2d", {"num_features": 10**9}, [], "tensors of a replayed program"),
        ("OFRecordReader", {"parts": [], "batch_size": 1}, [READ], "tensors of a replayed program"),
        ("upsample", {"scale_factor": 2, "mode": "odd"}, [CALL], "the reference fails it"),
        ("upsample", [], [CALL], "is damaged"),
    ],
)
def test_a_huge_or_damaged_program_is_not_blamed_on_the_backend(
    main, tmp_path, name, options, steps, says
):
    program = {"class": name, "dtype": "float32", "options": options, "steps": steps}
    replay = Replay("", Choice("reference", None, []), program=program)
    replay_files.write(tmp_path / "saved.npz", replay)
    status, output = main("replay", tmp_path / "saved.npz")
    assert status == 4 and says in output
