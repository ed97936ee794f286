"""``replay``, and ``fuzz``, which makes files for it."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conformance import corpus
from conformance.corpus import programs
from conformance.fuzz import strategies
from conformance.model.spaces import Noise
from conformance.runner import replay_files
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay
from tests.kit import doubles
from tests.running import command, failures

DOUBLES = "--backend=tests.kit.doubles:"
UNRULY = "--backend=tests.runner.unruly:"
STORED = Path(__file__).with_name("stored")
CASE = "upsample.forward-resample.linear-worked-bilinear-float32"


def printed_file(output):
    *_, verb, path = shlex.split(re.search(r"replay: +(.*)", output)[1])
    assert verb == "replay"
    return path


def test_a_failure_saves_its_inputs_and_replays_with_the_difference(tmp_path):
    options = (DOUBLES + "last_column", "--report-dir=my report", f"--case={CASE}")
    status, output = command("run", *options, cwd=tmp_path)
    assert status == 1 and "1 failed" in output
    path = printed_file(output)
    with np.load(tmp_path / path) as saved:
        assert saved["input_0"].shape == (1, 1, 2, 2)

    status, output = command("replay", path, cwd=tmp_path)
    assert status == 1
    assert "along axis 3: 3\n" in output and re.search(r"\(0, 0, 0, 3\) +9 +8 ", output)
    status, output = command("replay", path, "--backend=reference", cwd=tmp_path)
    assert status == 0 and output.endswith(f"passed: {CASE}\n")


def test_a_crash_saves_its_inputs_too(tmp_path):
    options = (DOUBLES + "rare_crash", "--report-dir=.", "-k", "resample.adjoint-area")
    path = printed_file(command("run", *options, cwd=tmp_path)[1])
    assert replay_files.read(tmp_path / path).inputs
    status, output = command("replay", path, cwd=tmp_path)
    assert status != 0 and "Aborted" in output


@pytest.mark.mpi
@pytest.mark.slow
def test_a_distributed_failure_replays_on_ranks(tmp_path):
    options = (DOUBLES + "last_column", "--report-dir=.", "-k", "global.resample-split-0")
    output = command("run", *options, cwd=tmp_path, ranks=2)[1]
    assert "replay:   mpiexec -n 2 " in output
    assert "it needs ranks" in command("replay", printed_file(output), cwd=tmp_path)[1]
    status, output = command("replay", printed_file(output), cwd=tmp_path, ranks=2)
    assert status == 1 and "breaks global.resample" in output


@pytest.mark.parametrize("name", ["case-version-1.npz", "program-version-1.npz"])
def test_a_stored_file_still_replays(name, tmp_path):
    assert command("replay", STORED / name, cwd=tmp_path)[0] == 1
    status, output = command("replay", STORED / name, "--backend=reference", cwd=tmp_path)
    assert status == 0 and "note:" not in output


def test_a_file_that_cannot_be_replayed_says_why(tmp_path):
    (tmp_path / "cut.npz").write_bytes((STORED / "case-version-1.npz").read_bytes()[:-30])
    with zipfile.ZipFile(tmp_path / "later.npz", "w") as archive:
        archive.writestr("replay.json", '{"version": 2}')
    for name, says in [("cut", "is damaged"), ("later", "has version 2"), ("no", "cannot be read")]:
        status, output = command("replay", f"{name}.npz", cwd=tmp_path)
        assert status == 4 and says in output


@pytest.mark.mutants
def test_fuzz_finds_and_shrinks_a_fault_that_the_corpus_misses(tmp_path):
    cases = corpus.matching("upsample.*-resample.*-bilinear*-float32")
    assert not list(failures(doubles.unswept_fault(), cases, tmp_path))
    options = (DOUBLES + "unswept_fault", "--only=upsample", "--seed=1", "--minutes=4")
    status, output = command("fuzz", *options, cwd=tmp_path)
    assert status == 1, output
    steps = replay_files.read(tmp_path / printed_file(output)).program["steps"]
    (step,) = (step for step in steps if step["do"] == "call")
    assert step["x"].size <= 2 * 47 and step["layout"] == "dense" and "dy" not in step
    assert command("replay", printed_file(output), cwd=tmp_path)[0] == 1


def test_fuzz_outlives_a_crash_and_keeps_its_input(tmp_path):
    options = (DOUBLES + "rare_crash", "--only=upsample", "--seed=1")
    status, output = command("fuzz", *options, cwd=tmp_path)
    assert status == 1 and "the process crashed" in output
    assert replay_files.read(tmp_path / "fuzz-1.npz").program["options"]["mode"] == "area"


@pytest.mark.slow
def test_fuzz_leaves_nothing_behind_a_right_backend_and_does_not_pass_an_empty_one(tmp_path):
    status, output = command(
        "fuzz", "--backend=reference", "--seed=1", "--minutes=0.2", cwd=tmp_path
    )
    assert status == 0 and "no fault found" in output
    empty = "--backend=tests.runner.doubles:without_operators"
    status, output = command("fuzz", empty, "--only=Quantization", cwd=tmp_path)
    assert status == 4 and "no program ran" in output
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_failure_that_needs_an_earlier_case_is_replayed_after_it(tmp_path):
    options = (
        UNRULY + "keeps_stale_plans",
        "--report-dir=.",
        "-k",
        "linear-linear-3d-up and float32",
    )
    path = printed_file(command("run", *options, cwd=tmp_path)[1])
    status, output = command("replay", path, cwd=tmp_path)
    assert status == 1 and "the case passes alone" in output and "are wrong" in output
    (culprit,) = re.findall(r"it fails after (.*)", output)
    assert culprit in replay_files.read(tmp_path / path).earlier
    assert command("replay", path, "--alone", cwd=tmp_path)[0] == 0
    assert command("replay", path, "--with-earlier", "--backend=reference", cwd=tmp_path)[0] == 0


@pytest.mark.mutants
@pytest.mark.slow
def test_a_finding_that_needs_earlier_programs_keeps_them(tmp_path):
    options = (UNRULY + "wears_out", "--only=upsample", "--seed=1")
    status, output = command("fuzz", *options, cwd=tmp_path)
    assert status == 1 and "it passes alone, and fails after" in output
    assert "holds an earlier finding" in command("fuzz", *options, cwd=tmp_path)[1]
    assert command("replay", "fuzz-1.npz", "--with-earlier", cwd=tmp_path)[0] == 1


def test_a_timed_case_that_is_not_measured_does_not_replay_as_passed(tmp_path):
    timed = Replay("InstanceNorm2d.forward-speed.norm-14x14", Choice("reference", None, []))
    replay_files.write(tmp_path / "timed.npz", timed)
    status, output = command("replay", "timed.npz", cwd=tmp_path)
    assert status == 1 and "not measured" in output


@pytest.mark.parametrize("layer", programs.drawable().values(), ids=lambda layer: layer.class_name)
@settings(
    max_examples=3,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
def test_a_drawn_program_is_within_the_limits_of_a_replay(layer, data):
    variant = data.draw(st.sampled_from(list(layer.space.variants)))
    assert programs.is_replayable(data.draw(strategies.programs(layer, variant, ["float32"])))


def test_a_large_option_that_is_no_size_does_not_keep_a_program_from_replaying():
    program = {"dtype": "float32", "steps": []}
    observer = {
        "class": "MovingAverageMinMaxObserver",
        "options": {"stop_update_after_iters": 2**40},
    }
    assert programs.is_replayable(program | observer)
    norm = {"class": "InstanceNorm2d", "options": {"num_features": 2**40}}
    assert not programs.is_replayable(program | norm)


@pytest.mark.slow
@pytest.mark.parametrize("layer", programs.drawable().values(), ids=lambda layer: layer.class_name)
@settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
def test_each_class_can_be_drawn_in_each_way(layer, data):
    for variant in layer.space.variants:
        for kind in dict.fromkeys(strategies.kinds_of_program(layer, variant, "float64")):
            point = kind(data.draw, layer.space, variant)[-1]
            assert layer.space.build(point, Noise(np.random.RandomState(0), "float64")).inputs
