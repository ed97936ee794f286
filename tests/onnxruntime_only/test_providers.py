"""Choosing a provider. Each wheel has Azure's, which takes no standard operator."""

import onnxruntime
import pytest

import spec_ref as flow
from spec_ref_onnxruntime.providers import Provider
from tests.running import run_python


def load(device=None):
    return flow.load_backend("onnxruntime", device)


def relu_on(backend):
    return flow.nn.ReLU()(flow.tensor([-1.0, 2.0], device=backend.device)).tolist()


@pytest.mark.parametrize("device", [None, "cpu", "CPU", "CPUExecutionProvider"])
def test_the_cpu_provider_is_not_the_reference(device):
    backend = load(device)
    assert relu_on(backend) == [0, 2]
    assert backend.device == "onnxruntime"
    assert {name: n for name, n in backend.kernel_launches().items() if n} == {"Relu": 1}
    assert backend.device_name == f"ONNX Runtime {onnxruntime.__version__}, CPUExecutionProvider"
    assert set(backend.versions) == {"onnx", "onnxruntime"}
    assert backend.known_failures


def test_another_provider_has_no_fallback_and_no_known_failures():
    own, other = load(), load("Azure")
    with pytest.raises(flow.UnsupportedOperator, match=r"Azure\w+ refuses a graph of Relu"):
        relu_on(other)
    assert (other.known_failures, other.dtypes) == ({}, {})
    assert relu_on(own) == [0, 2]


@pytest.mark.parametrize(
    ("device", "says"),
    [
        ("acme", r"no execution provider 'acme'.* cpu \(CPUExecutionProvider\)"),
        ("cuda", r"no execution provider 'cuda'.* cpu \(CPUExecutionProvider\)"),
        ("cpu:1", r"KEY=VALUE.* got '1'"),
        (
            "cpu:hardware=npu",
            "hardware=npu is not available: CPUExecutionProvider is not a plug-in",
        ),
    ],
)
def test_a_bad_choice_is_named(device, says):
    with pytest.raises(flow.BackendUnavailable, match=says):
        load(device)


def test_options_reach_the_session_and_the_description(monkeypatch):
    real, given = onnxruntime.InferenceSession, []

    def session(model, settings, providers, **more):
        given.append(providers)
        return real(model, settings, providers=providers, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    backend = load("cpu:device_type=HETERO:NPU,GPU,path=/a b/c.so")
    options = {"device_type": "HETERO:NPU,GPU", "path": "/a b/c.so"}
    assert given[-1] == [("CPUExecutionProvider", options)]
    assert backend.device_name.endswith("(device_type=HETERO:NPU,GPU, path=/a b/c.so)")
    assert backend.device != load().device


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_does_not_start_is_unavailable(monkeypatch):
    """As when its wheel is installed, but not its libraries."""
    listed = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: listed)
    with pytest.raises(flow.BackendUnavailable, match="CUDAExecutionProvider cannot start"):
        load("cuda")


def test_a_plugin_is_attached_by_its_device(monkeypatch):
    devices = {"cpu": onnxruntime.get_ep_devices()[0]}
    monkeypatch.setattr("spec_ref_onnxruntime.providers._plugin_devices", lambda name: devices)
    assert Provider.parse("cpu").options == (("hardware", "cpu"),)
    assert relu_on(load("cpu:hardware=CPU")) == [0, 2]
    with pytest.raises(flow.BackendUnavailable, match=r"hardware=npu .* offers cpu"):
        load("cpu:hardware=npu")


def test_a_graph_that_does_not_compile_is_a_failure(monkeypatch):
    backend = load()

    def session(*arguments, **named):
        raise ValueError("out of registers")

    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    with pytest.raises(RuntimeError, match="cannot compile a graph of Relu: out of registers"):
        relu_on(backend)


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package_names_the_extra(package):
    output = run_python(
        f"import sys, spec_ref; sys.modules[{package!r}] = None\n"
        "try: spec_ref.load_backend('onnxruntime')\n"
        "except spec_ref.BackendUnavailable as error: print(error)"
    )
    assert "pip install 'oneflow-nn-spec[onnxruntime]'" in output


def test_the_device_loads_on_first_use_and_without_telemetry():
    output = run_python(
        "import os; del os.environ['ORT_DISABLE_TELEMETRY']\n"
        "import spec_ref_onnxruntime; assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'\n"
        "import spec_ref as flow\n"
        "print(flow.nn.ReLU()(flow.tensor([-1.0], device='onnxruntime')).tolist())"
    )
    assert output == "[0.0]\n"
