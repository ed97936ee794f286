"""The allowed errors that follow from a formula: wide enough for sound code, and no wider."""

import numpy as np
import pytest

import spec_ref as flow
from conformance.harness import bounds_device
from conformance.numerics.bounded import Bounded
from conformance.numerics.checks import Mismatch
from conformance.tolerances import compare

X = np.random.RandomState(0).uniform(-8, 8, (64, 512)).astype(np.float32)


def softmax(x):
    terms = np.exp(x - x.max(axis=1, keepdims=True))
    return terms / terms.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("formula", "rewritten"),
    [
        (softmax, lambda x: np.exp(x - np.log(np.exp(x).sum(1, keepdims=True)))),
        (lambda x: (x - 5) / 3, lambda x: x * np.float32(1 / 3) - np.float32(5 / 3)),
        (lambda x: np.sqrt(np.square(x) + 1), lambda x: np.hypot(x, np.float32(1))),
        (np.tanh, lambda x: 2 / (1 + np.exp(-2 * x)) - 1),
        (lambda x: x * np.clip(x + 3, 0, 6) / 6, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
        (
            lambda x: np.abs(x) @ np.abs(x).transpose(),
            lambda x: np.abs(x[:, None] * x).cumsum(-1)[..., -1],
        ),
    ],
)
def test_sound_float32_passes_and_half_precision_fails(formula, rewritten):
    due = formula(Bounded.exact(X)).stored().expected()
    assert 0 < compare(rewritten(X), due) <= 1
    with pytest.raises(Mismatch):
        compare(rewritten(X.astype(np.float16).astype(np.float32)), due)


def test_a_selection_is_exact():
    x = Bounded.exact(X)
    assert not np.where(x > 0, np.maximum(x, 1), -x)[::2].transpose().stored().error.any()


def test_either_branch_will_do_only_where_the_comparison_is_in_doubt():
    x = Bounded.exact(np.array([3, 4], np.float32))
    due = np.where(x / 3 > 1, 10, 0).expected()
    for first in (0, 10):
        compare(np.array([first, 10.0]), due)
    with pytest.raises(Mismatch):
        compare(np.array([0.0, 0.0]), due)


def test_a_function_without_a_rule_says_where_to_add_one():
    with pytest.raises(NotImplementedError, match=r"np\.arctanh has no rule.*bounded"):
        np.arctanh(Bounded.exact(X))


def test_a_choice_on_nan_is_undefined_only_if_it_passes_over_a_nan():
    x = Bounded.exact(np.float32([np.nan, 1]))
    assert np.where(x < 3, x * 2, 5).undefined().tolist() == [True, False]
    assert not np.where(x < 3, 5, x * 2).undefined().any()
    assert not np.where(x < 3, 0, 5).undefined().any()


def test_a_deviation_that_is_all_rounding_leaves_only_its_own_gradient_open():
    rows = np.float32([[-0.8810159, -0.8810151], [1, 2]])
    x = flow.tensor(rows, device=bounds_device.backend().device, requires_grad=True)
    x.std(1).backward(flow.ones(2, device=x.device))
    due = bounds_device.due(x.grad).expected()
    compare(np.float32([[-0.8, 0.6], [-(0.5**0.5), 0.5**0.5]]), due)
    with pytest.raises(Mismatch):
        compare(np.float32([[-0.8, 0.6], [-0.707, 0.707]]), due)


def test_a_gradient_that_overflows_before_an_activation_leaves_only_its_own_element_open():
    device = bounds_device.backend().device
    x = flow.tensor([1024, 2, -20, -20], flow.float16, device, requires_grad=True)
    flow.nn.GLU(0)(x).backward(flow.full((2,), 1024, dtype=flow.float16, device=device))
    assert bounds_device.due(x.grad).undefined().tolist() == [False, False, True, False]


def test_a_factor_that_overflows_leaves_only_its_own_product_open():
    x = flow.tensor([89.0, 88.0], device=bounds_device.backend().device, requires_grad=True)
    y = x.exp()
    for _ in range(2):
        y.backward(flow.full((2,), 0.1, device=x.device), retain_graph=True)
    assert bounds_device.due(x.grad).undefined().tolist() == [True, False]
