"""The recurrent layers and CTCLoss, where the suite holds no backend to the reference."""

import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref.nn.utils import rnn


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: nn.LSTM(2, 3, 10**9), ValueError, "past the limit of 4,096 layers"),
        (lambda: nn.RNN(2, 3, 1, "relu"), TypeError, "give nonlinearity by its name"),
        (lambda: nn.GRU(2, 3, proj_size=1), ValueError, "only an LSTM"),
        (lambda: nn.LSTM(2, 3)(flow.ones(4, 2), flow.ones(1, 3)), TypeError, r"a pair \(h, c\)"),
        (lambda: nn.GRU(2, 3)(flow.ones(4, 1, 2).double()), RuntimeError, "convert one with"),
        (lambda: nn.GRU(2, 3)(flow.ones(0, 1, 2)), RuntimeError, "at least one step"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_a_long_sequence_needs_no_deep_recursion():
    layer = nn.RNN(1, 1, bias=False, nonlinearity="relu")
    for weight in layer.parameters():
        nn.init.ones_(weight)
    x = flow.ones(2000, 1, requires_grad=True)
    (last := layer(x)[1]).sum().backward()
    assert (last.item(), set(x.grad.flatten().tolist())) == (2000, {1})


def test_a_network_learns_to_spell_unsorted_sequences():
    flow.manual_seed(0)
    words = [[1, 2], [2, 2, 1], [1]]
    # Each letter lasts two steps, and a pause follows it.
    inputs = [flow.tensor(np.eye(3, dtype="f4")[np.outer(w, [1, 1, 0]).ravel()]) for w in words]
    lstm, head = nn.LSTM(3, 8, bidirectional=True), nn.Linear(16, 3)
    optimizer = flow.optim.Adam([*lstm.parameters(), *head.parameters()], lr=0.1)
    for _ in range(25):
        y, steps = rnn.pad_packed_sequence(lstm(rnn.pack_sequence(inputs, False))[0])
        targets = flow.tensor([letter for word in words for letter in word])
        loss = nn.CTCLoss()(head(y).log_softmax(-1), targets, steps, list(map(len, words)))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss.item() < 0.05
