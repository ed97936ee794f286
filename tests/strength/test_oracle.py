"""The suite takes expected values from the oracle, and can still fail when the oracle is wrong."""

import pytest

import spec_ref
from conformance import corpus
from conformance.expected import resample as bounds
from spec_ref.kernels import crop_mirror_normalize, instance_norm, observer, resample
from tests.running import failures

pytestmark = pytest.mark.mutants


def scaled(function, factor):
    return lambda *arguments: function(*arguments) * factor


def unbiased(x, moments=instance_norm.moments):
    mean, centred, _ = moments(x)
    return mean, centred, x.var(axis=-1, keepdims=True, ddof=1)


@pytest.mark.parametrize(
    ("module", "name", "wrong", "clause"),
    [
        (instance_norm, "moments", unbiased, "norm.values"),
        (instance_norm, "moments", unbiased, "norm.gradients"),
        (instance_norm, "_blend", lambda *arguments: None, "norm.running-update"),
        (resample, "CUBIC_SHARPNESS", -0.5, "resample.cubic"),
        (resample, "positions", scaled(resample.positions, 1.001), "resample.linear"),
        (resample, "backward", scaled(resample.backward, 1.001), "resample.gradients"),
        (resample, "backward", scaled(resample.backward, 1.001), "resample.adjoint"),
        (
            crop_mirror_normalize,
            "inverse_std",
            scaled(crop_mirror_normalize.inverse_std, 1.001),
            "crop.values",
        ),
        (observer, "_blend", lambda old, new, momentum: new, "observer.moving-average"),
        (observer, "_round_half_away", lambda values: values.round(), "observer.zero-point-ties"),
    ],
)
def test_a_wrong_oracle_fails_against_itself(module, name, wrong, clause, monkeypatch, tmp_path):
    monkeypatch.setattr(module, name, wrong)
    monkeypatch.setattr(bounds, "_weight_sizes", bounds._weight_sizes.__wrapped__)  # Not cached.
    reference = spec_ref.load_backend("reference")
    found = next(failures(reference, corpus.matching(clause), tmp_path), None)
    assert found
    assert "raised:" not in found[1]
