"""Indexing by tensors and masks, against NumPy."""

import numpy as np
import pytest

import spec_ref as flow
from tests.running import python

X = np.arange(120.0).reshape(2, 3, 4, 5)
S, PAIRS = np.s_, np.array([[0, 1], [-1, 1]])
KEYS = [
    *(S[[1, 0, 1]], S[:, PAIRS], S[..., [4, -5]], S[[0, 1], :, PAIRS], S[:, [0, 2], PAIRS, 1:]),
    *(S[None, [1], None, [2]], S[:, [0], ..., [1]], S[X > 50], S[X < 0], S[:, X[0, :, :, 0] > 9]),
    *(S[[True, False], :, [1, 2]], S[True], S[:, False], S[[]], S[1, [0, 2]], S[:, range(2), ::2]),
    *(S[np.int64(1)], S[np.array(1), 1:], S[np.array([1], np.int32)], S[(0, 1), (1, 2)]),
]


def as_tensors(key):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(flow.tensor(p) if isinstance(p, np.ndarray) else p for p in parts)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_a_key_reads_and_writes_as_in_numpy(key):
    for spelled in (key, as_tensors(key)):
        x = flow.tensor(X, requires_grad=True)
        y = x[spelled]
        assert y.shape == X[key].shape and np.array_equal(y.detach().numpy(), X[key])
        y.sum().backward()
        counts = np.zeros_like(X)
        np.add.at(counts, key, 1)
        assert np.array_equal(x.grad.numpy(), counts)

        x, due = flow.tensor(X), X.copy()
        x[spelled] += 1
        due[key] += 1
        assert np.array_equal(x.numpy(), due)
        x[spelled] = due[key] = -1
        assert np.array_equal(x.numpy(), due)


def test_an_int_takes_its_axis_away_first():
    assert flow.tensor(X)[0, :, [1, 2]].tolist() == X[0][:, [1, 2]].tolist()


def test_the_last_value_for_a_place_stays():
    x = flow.zeros(2)
    x[[1, 1]] = flow.tensor([[3.0, 4.0]])
    assert x.tolist() == [0, 4]


ONES, FIRST = flow.ones(2, 3), flow.tensor([[0]])


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: ONES[[2]], IndexError, "index 2 is out of range for a length of 2"),
        (lambda: ONES[:, [-4]], IndexError, "index -4 is out of range"),
        (lambda: ONES[[0], [0], [0]], IndexError, "too many indices"),
        (lambda: ONES[[0, 1], [0, 1, 2]], IndexError, "do not broadcast"),
        (lambda: ONES[[True]], IndexError, r"mask of shape \(1,\)"),
        (lambda: ONES[ONES], IndexError, "integers or bools, got float32"),
        (lambda: ONES["a"], TypeError, "got str"),
        (lambda: ONES.clone().__setitem__([0], flow.ones(2)), RuntimeError, "broadcast"),
        (lambda: ONES.gather(1, FIRST - 1), IndexError, "index -1 is out of range"),
        (lambda: ONES.gather(1, ONES), RuntimeError, "int32 or int64"),
        (lambda: ONES.gather(1, FIRST[0]), RuntimeError, "the axes of input"),
        (lambda: ONES.gather(1, FIRST[None]), RuntimeError, "the axes of input"),
        (lambda: flow.ones(0, 3).index_select(0, FIRST[0]), IndexError, "length of 0"),
        (lambda: ONES.scatter(1, FIRST + 3, 1), IndexError, "index 3 is out of range"),
        (lambda: ONES.scatter_add(1, FIRST, FIRST), RuntimeError, "src is oneflow.int64"),
        (lambda: ONES.masked_select(ONES), RuntimeError, "mask must be bool"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.mpi
def test_a_global_tensor_is_indexed_as_its_whole():
    code = """
import spec_ref as flow

where = {"placement": flow.placement.all("cpu"), "sbp": flow.sbp.split(0)}
x = flow.tensor([1.0, 2.0, 3.0], **where).requires_grad_()
index = flow.tensor([2, 2], **where)
(x[index] + x[[0, 1]] + x.gather(0, index)).sum().backward()
assert x.grad.tolist() == [1, 1, 4]
y = x.detach().clone()
y[y == 2] = 7
assert y.tolist() == [1, 7, 3] and y.sbp == x.sbp
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
