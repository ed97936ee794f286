"""What the suite's own run cannot show of the graphs."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import spec_ref as flow
import spec_ref_onnxruntime
from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from spec_ref_onnxruntime import known_failures
from spec_ref_onnxruntime.device import CACHED_SESSIONS
from spec_ref_onnxruntime.providers import Provider


def outcomes(patterns, scratch):
    backend = flow.load_backend("onnxruntime")
    cases = [case for p in patterns for case in corpus.matching(p) if case.dtype == "float32"]
    return {case.id: run_case(backend, case, scratch) for case in cases}


@pytest.fixture
def opened(monkeypatch):
    """Each model for which a session is opened."""
    real, models = Provider.open, []
    monkeypatch.setattr(Provider, "open", lambda p, model: models.append(model) or real(p, model))
    return models


def test_each_graph_is_valid_onnx(opened, tmp_path):
    """ONNX Runtime accepts more than the standard does, and a vendor's compiler may not."""
    outcomes(["*.sweep-options"], tmp_path)
    assert len(opened) > 100
    for model in opened:
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        onnx.checker.check_model(inferred)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_observers_graphs_keep_nan_on_the_reference_evaluator(monkeypatch, tmp_path):
    """A known failure ends its case, and would hide a later fault of the graph's own."""
    monkeypatch.setattr(Provider, "open", lambda provider, model: ReferenceEvaluator(model))
    listed = known_failures.CPU_PROVIDER_FAILURES.items()
    found = outcomes([p for p, reason in listed if reason == known_failures.NAN], tmp_path)
    assert len(found) > 5
    assert {id: o.message for id, o in found.items() if o.status is not Status.PASSED} == {}


def test_sessions_are_reused_up_to_a_bound(opened):
    kernels = spec_ref_onnxruntime.kernels()
    for length in (1, 1, *range(2, CACHED_SESSIONS + 2), 1):
        kernels.relu(np.ones(length, np.float32))
    assert len(opened) == CACHED_SESSIONS + 2


@pytest.mark.parametrize("factors", [(0.7, 0.29), (0.29, 1.5), (1.5, 0.7), (1.9999999999, 0.9)])
def test_a_factor_keeps_its_length_in_float32(factors):
    x = np.random.default_rng(0).random((1, 2, 100, 100), np.float32)
    layer = flow.nn.Upsample(scale_factor=factors, mode="bilinear")
    found, due = (layer(flow.tensor(x, device=d)).numpy() for d in ("onnxruntime", "cpu"))
    assert found.shape == due.shape
    np.testing.assert_allclose(found, due, atol=1e-4)
