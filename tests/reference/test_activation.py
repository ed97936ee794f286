"""The activations and the plain functions: what the reference does beyond the clauses."""

import numpy as np
import pytest

import spec_ref as flow
from conformance.expected import activation as bounds
from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import compare
from spec_ref import nn
from spec_ref.nn import functional as F

X = np.r_[np.linspace(-12, 12, 4001), np.geomspace(1e-9, 80, 500), -np.geomspace(1e-9, 80, 500)]
X = X.astype(np.float32)


def polynomial_erf(x):
    """Abramowitz and Stegun, 7.1.26."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    terms = np.float32([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0])
    return np.sign(x) * (1 - np.polyval(terms, t) * np.exp(-x * x))


SOUND_FORMS = {
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(x / 2),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(x / 2)),
    "tanh": lambda x: 2 / (1 + np.exp(-2 * x)) - 1,
    "elu": lambda x: np.where(x > 0, x, np.exp(x) - 1),
    "gelu": lambda x: x / 2 * (1 + polynomial_erf(x * 0.5**0.5)),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3))),
    "softplus": lambda x: np.where(x > 20, x, np.log(1 + np.exp(x))),
    "mish": lambda x: x * (1 - 2 / (np.square(1 + np.exp(x)) + 1)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) * (1 / 6),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) * (1 / 6),
}
SOUND_PLAIN_FORMS = {
    "exp": lambda x: np.exp2(x * 1.4426950408889634),
    "expm1": lambda x: np.exp(x) - 1,
    "log1p": lambda x: np.log(1 + x),
    "log2": lambda x: np.log(x) * 1.4426950408889634,
    "erf": polynomial_erf,
}


@pytest.mark.parametrize("function", [*SOUND_FORMS, *SOUND_PLAIN_FORMS])
@np.errstate(all="ignore")
def test_the_bounds_admit_the_usual_float32_forms(function):
    if function in SOUND_FORMS:
        due = bounds.activation(Bounded.exact(X), function, 1.0, 20.0)
    else:
        due = bounds.unary(Bounded.exact(X), function)
    got = (SOUND_FORMS | SOUND_PLAIN_FORMS)[function](X)
    assert got.dtype == np.float32
    assert compare(got, due.expected()) <= 1


def test_relu_in_place_does_not_copy_its_input(monkeypatch):
    leaf = flow.tensor([-1.0, 2.0], requires_grad=True)
    x = leaf * 3
    monkeypatch.delattr(flow.Tensor, "clone")
    assert F.relu(x, inplace=True) is x
    x.sum().backward()
    assert (x.tolist(), leaf.grad.tolist()) == ([0, 6], [0, 3])


def test_a_change_in_place_keeps_the_gradient_of_the_old_values():
    leaf = flow.tensor([0.0, 1.0], requires_grad=True)
    x = leaf * 1
    x[1:].exp_()
    x.sum().backward()
    assert leaf.grad.tolist() == pytest.approx([1, np.e])


def test_a_composed_gradient_does_not_overflow_in_float16():
    x = flow.tensor([12.0], dtype=flow.float16, requires_grad=True)
    x.exp().backward(flow.tensor([2.0**-10], dtype=flow.float16))
    assert x.grad.item() == pytest.approx(np.exp(12) / 1024, rel=1e-3)


def test_the_limits_at_the_infinities_are_not_nan():
    x = flow.tensor([-np.inf, np.inf])
    for function in (F.silu, F.gelu, F.quick_gelu, F.mish, F.hardswish):
        assert function(x).tolist() == [0, np.inf]
    assert F.softsign(x).tolist() == [-1, 1]


def test_other_names_of_arguments():
    x = flow.tensor([-2.0, 2.0])
    assert F.leaky_relu(x, negative_slope=0.5).tolist() == [-1, 2]
    assert F.softshrink(x, lambd=1).tolist() == [-1, 1]
    assert F.softmax(x, 0, dtype=flow.float64).dtype == flow.float64
    with pytest.warns(UserWarning, match="min_val"):
        assert nn.Hardtanh(min_value=0)(x).tolist() == [0, 1]


def test_global_tensors_give_global_results_and_gradients():
    values = [[0.25, 1.0], [2.0, 4.0]]
    where = {"placement": flow.placement("cpu", [0]), "sbp": flow.sbp.split(0)}
    for function in (flow.sqrt, flow.floor, F.gelu, F.glu, nn.Softmax(1), nn.LogSoftmax(0)):
        found = []
        for x in (flow.tensor(values), flow.tensor(values, **where)):
            y = function(x.requires_grad_())
            (y * y).sum().backward()
            found.append((y.tolist(), x.grad.tolist()))
        assert y.is_global and found[0] == found[1]


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda x: F.gelu(x.long()), RuntimeError, "gelu needs a tensor of a floating dtype"),
        (lambda x: x.long().exp_(), RuntimeError, "exp_ gives floats"),
        (lambda x: flow.sqrt(4), TypeError, "x must be a tensor"),
        (lambda x: F.gelu(x, "erf"), ValueError, "approximate must be"),
        (lambda x: nn.LeakyReLU("0.1")(x), TypeError, "negative_slope must be a number"),
        (lambda x: F.celu(x, 0), RuntimeError, "cannot be 0"),
        (lambda x: F.hardtanh(x, 1, -1), ValueError, "min_val must not be above"),
        (lambda x: F.glu(x), RuntimeError, r"even length along axis -1, got \(2, 3\)"),
        (lambda x: nn.PReLU(2)(x), RuntimeError, "each of the 3 channels"),
        (lambda x: nn.PReLU()(x.double()), RuntimeError, "weight is oneflow.float32"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call(flow.ones(2, 3))
