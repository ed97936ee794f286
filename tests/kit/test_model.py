"""The audit of a user's network."""

import json
import shlex
import sys

import jsonschema
import pytest

import spec_ref
from conformance.audit import replaying
from conformance.audit.audits import auditing
from conformance.audit.calls import Listener
from conformance.audit.instances import Instance
from conformance.audit.model_files import ModelFile
from conformance.cli import main
from conformance.harness.execution import run_case
from conformance.harness.kit import Kit
from conformance.model.outcome import Status
from conformance.report.document import SCHEMA
from tests.kit import stray_network as stray
from tests.running import command, with_classes, with_kernels

BACKENDS = "--backend=tests.kit.stray_network:"


def audited(backend, folder, file=None):
    kit = Kit(backend, replaying.case_for({}), folder)
    instance = Instance(kit, file or stray.write(folder), "build")
    with auditing(instance, listener := Listener()):
        instance.run(backward=True)
    return listener.outcomes


@pytest.mark.parametrize("backend", [stray.sound, with_classes], ids=["kernels", "framework"])
def test_a_sound_backend_passes_each_call(backend, tmp_path):
    outcomes = audited(backend(), tmp_path)
    assert {o.status for _, o in outcomes} <= {Status.PASSED, Status.INHERITED}
    for direction in ("forward", "backward"):
        paths = {call.path for call, _ in outcomes if call.direction == direction}
        assert paths >= {"body.0.0", stray.DEEP, "scaled", "head"}


@pytest.mark.parametrize(
    ("fault", "direction", "says"),
    [
        (stray.Forward, "forward", "output:   y"),
        (stray.Backward, "backward", "output:   dweight"),
        (stray.Buffer, "forward", "output:   running_mean"),
        (stray.Input, "forward", "output:   x"),
        (stray.Raising, "forward", r"no plan for \x1b[31m seven"),
        (stray.ForwardNorm, "forward", "output:   y"),
        (stray.BackwardNorm, "backward", "output:   dx"),
    ],
)
def test_a_fault_in_one_deep_layer_is_named_and_replays(fault, direction, says, tmp_path):
    is_kernel = issubclass(fault, spec_ref.DeviceKernels)
    backend = with_kernels(fault) if is_kernel else with_classes(BatchNorm2d=fault)
    failed = [(c, o) for c, o in audited(backend, tmp_path) if o.status is Status.FAILED]
    call, outcome = failed[0]
    assert {call.path for call, _ in failed} == {stray.DEEP}
    assert call.direction == direction
    assert says in outcome.message

    case = replaying.case_for(call.program)
    assert says in run_case(backend, case, tmp_path).message
    assert run_case(spec_ref.load_backend("reference"), case, tmp_path).status is Status.PASSED


NAMED_RESULTS = """
from collections import namedtuple
import oneflow as flow

class Halves(flow.nn.Module):
    def forward(self, x):
        return namedtuple("Pair", "left right")(*x.chunk(2))

class Net(flow.nn.Sequential):
    def forward(self, x):
        pair = super().forward(x)
        return pair.left * pair.right

def build():
    return Net(flow.nn.Linear(3, 2), Halves()), flow.ones(2, 3)
"""


def test_a_leaf_may_return_a_named_tuple(tmp_path):
    (file := tmp_path / "net.py").write_text(NAMED_RESULTS)
    outcomes = audited(with_classes(), tmp_path, file)
    assert [(c.path, o.status) for c, o in outcomes] == [(p, Status.PASSED) for p in "0110"]


def test_a_lacking_layer_does_not_end_a_backward_run(tmp_path):
    class Lacking(spec_ref.nn.Linear):
        def forward(self, x):
            raise NotImplementedError

    (file := tmp_path / "net.py").write_text(NAMED_RESULTS)
    outcomes = audited(with_classes(Linear=Lacking), tmp_path, file)
    assert [(c.path, c.direction, o.status) for c, o in outcomes] == [
        ("0", "forward", Status.UNSUPPORTED),
        ("1", "forward", Status.PASSED),
        ("1", "backward", Status.PASSED),
    ]


RECURRENT = """
import oneflow as flow

class Net(flow.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = flow.nn.utils.weight_norm(flow.nn.Linear(3, 4))
        self.lstm = flow.nn.LSTM(4, 32, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(self.linear(x))[0]

def build():
    return Net(), flow.randn(2, 40, 3)
"""


class LateDrift(spec_ref.nn.LSTM):
    def forward(self, input, hx=None):
        y, last = super().forward(input, hx)
        return y + 1e-3 * (spec_ref.arange(y.shape[1]) == 35)[:, None], last


@pytest.mark.parametrize(("lstm", "status"), [(spec_ref.nn.LSTM, "passed"), (LateDrift, "failed")])
def test_a_long_recurrence_is_judged_a_step_at_a_time(lstm, status, tmp_path):
    (file := tmp_path / "net.py").write_text(RECURRENT)
    outcomes = audited(with_classes(LSTM=lstm), tmp_path, file)
    assert {(c.path, c.direction): o.status.value for c, o in outcomes} == {
        ("linear", "forward"): "passed",
        ("linear", "backward"): "passed",
        ("lstm", "forward"): status,
        ("lstm", "backward"): "not run",
    }


def test_each_copy_of_a_file_has_its_own_namespace_and_leaves_no_trace(tmp_path):
    flows = [spec_ref, with_classes(BatchNorm2d=stray.ForwardNorm).flow]
    files = [ModelFile(stray.write(tmp_path), flow) for flow in flows]
    norms = [type(file.names.block(1, 1)[1]) for file in files]
    assert norms == [spec_ref.nn.BatchNorm2d, stray.ForwardNorm]
    with files[0].running(), pytest.raises(NotImplementedError, match=r"utils\.data\.Dataset"):
        sys.modules["blocks"].Unused()
    assert not {"oneflow", "blocks", "model_net"} & sys.modules.keys()
    assert str(tmp_path) not in sys.path


def run(folder, *arguments):
    stray.write(folder)
    status, output = command("model", "net.py:build", "--report-dir=out", *arguments, cwd=folder)
    report = json.loads((folder / "out" / "report.json").read_text())
    jsonschema.validate(report, json.loads(SCHEMA.read_text()))
    return status, output, report


def test_the_plan_says_what_is_lacking_and_the_rest_is_timed(tmp_path):
    status, output, report = run(tmp_path, BACKENDS + "norm_only", "--peer=reference")
    states = {row["kernel"]: row["state"] for row in report["model"]["plan"]}
    assert (status, report["verdicts"]) == (0, {"model": "partial"}), output
    assert [states[k] for k in ("batch_norm", "convolution", "matmul")] == [
        *("right", "lacking", "left to the host")
    ]
    assert "lacking: convolution, relu" in output
    timed = {c["member"]: c["measurement"] for c in report["cases"] if c["measurement"]}
    assert {path: found["calls"] for path, found in timed.items()} == {"body.0.1": 2, stray.DEEP: 1}
    assert all(found["share"] and found["peer_speedup"] for found in timed.values())


@pytest.mark.parametrize(
    ("backend", "says"), [("crashing", "SIGABRT"), ("framework", "backward pass")]
)
def test_the_command_names_the_layer_and_its_replay_fails(backend, says, tmp_path):
    status, output, report = run(tmp_path, BACKENDS + backend, "--backward", "--no-timing")
    assert (status, report["verdicts"]) == (1, {"model": "nonconformant"}), output
    assert f"first faulty call: {stray.DEEP} (" in output
    assert says in output
    assert report["complete"] == (backend != "crashing")
    assert stray.DEEP in (tmp_path / "out" / "report.html").read_text()
    file = shlex.split(next(line for line in output.splitlines() if "replay:" in line))[-1]
    assert command("replay", file, cwd=tmp_path)[0] == 1


def test_a_model_that_the_reference_cannot_run_is_not_the_backends_fault(tmp_path):
    text = "import oneflow as flow\n\ndef build():\n    return flow.nn.Linear(2, 2), flow.ones(3)\n"
    (tmp_path / "bad.py").write_text("\ufeff" + text, newline="\r\n")
    status, output = command("model", "bad.py:build", BACKENDS + "sound", cwd=tmp_path)
    assert status == 4
    assert "does not run on the reference" in output


@pytest.mark.parametrize(
    ("name", "says"), [("net.py", "name a file and a function"), ("no.py:f", "no file no.py")]
)
def test_a_mistaken_name_is_refused_at_once(name, says, capsys):
    assert main(["model", name, "--backend=reference"]) == 4
    assert says in capsys.readouterr().err
