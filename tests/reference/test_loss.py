"""What the reference's losses, distances and lookups do beyond their clauses."""

import math

import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref.nn import functional as F
from tests.running import python

ROW, FIRST = flow.tensor([[0.25, 0.5]]), flow.tensor([0])


def test_a_target_of_another_dtype_is_converted():
    assert F.mse_loss(ROW, ROW.double()).dtype is flow.float64
    assert F.l1_loss(ROW, flow.tensor([[1, 0]])).item() == 0.625
    assert F.margin_ranking_loss(ROW, ROW * 0, flow.tensor([-1])).item() == 0.375


def test_a_saturated_score_keeps_its_small_loss_and_slope():
    x = flow.tensor([-60.0], requires_grad=True)
    loss = F.binary_cross_entropy_with_logits(x, flow.zeros(1))
    loss.backward()
    assert [loss.item(), x.grad.item()] == pytest.approx([math.exp(-60)] * 2, rel=1e-6, abs=0)


def test_an_embedding_shows_the_options_that_are_set():
    module = nn.Embedding(4, 2, -1, 1.5, 1, True)
    options = "padding_idx=3, max_norm=1.5, norm_type=1, scale_grad_by_freq=True"
    assert repr(module) == f"Embedding(4, 2, {options})"


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: F.nll_loss(ROW, FIRST + 2), IndexError, "index 2 is out of range"),
        (lambda: F.nll_loss(ROW, FIRST, ROW[0].double()), RuntimeError, "weight is"),
        (lambda: F.binary_cross_entropy(ROW * 3, ROW), RuntimeError, "from 0 to 1"),
        (lambda: F.binary_cross_entropy(ROW, ROW[0]), RuntimeError, "the input's shape"),
        (lambda: F.binary_cross_entropy(ROW, ROW, flow.ones(2, 2)), RuntimeError, "weight of"),
        (lambda: F.mse_loss(FIRST, FIRST), RuntimeError, "floating dtype"),
        (lambda: F.mse_loss(ROW, 1.0), TypeError, "target must be a tensor"),
        (lambda: nn.MSELoss("batchmean"), ValueError, "reduction must be one of"),
        (lambda: nn.MSELoss(None, None, "sum"), TypeError, "positional"),
        (lambda: F.normalize(FIRST), RuntimeError, "input must have a floating dtype"),
        (lambda: nn.Embedding(3, 2)(FIRST + 3), IndexError, "index 3 is out of range"),
        (lambda: nn.Embedding(3, 2, sparse=True), ValueError, "sparse must be False"),
        (lambda: F.embedding(FIRST, ROW[0]), RuntimeError, "two axes"),
        (lambda: F.one_hot(FIRST + 2, 2), RuntimeError, "class 2"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.mpi
def test_each_loss_of_a_split_batch_equals_that_of_the_whole():
    code = """
import numpy as np
import spec_ref as flow
from spec_ref.nn import functional as F

table, found = np.random.RandomState(0).standard_normal((5, 3)), []
for where in ({}, {"placement": flow.placement.all("cpu"), "sbp": flow.sbp.split(0)}):
    weight = flow.tensor(table, **where).requires_grad_()
    classes = flow.tensor([2, 0, 2, 1], **where)
    x = F.embedding(classes, weight, 1, 1.0, scale_grad_by_freq=True)
    loss = F.nll_loss(x, classes) + F.mse_loss(x, F.one_hot(classes)) + F.l1_loss(x, x[0] * 2)
    loss = loss + F.triplet_margin_loss(x, -x, x * x) + F.cosine_similarity(x, x.exp()).sum()
    loss.backward()
    found.append([t.numpy() for t in (loss, weight, weight.grad)])
for one, other in zip(*found):
    np.testing.assert_allclose(one, other, atol=1e-12)
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
