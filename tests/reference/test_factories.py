"""The reference's functions that make tensors, where no clause speaks."""

import numpy as np
import pytest

import spec_ref as flow


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: flow.arange(3, 0), RuntimeError, "do not lead from 3 to 0"),
        (lambda: flow.arange(0, 1, 0.5, dtype=flow.int32), RuntimeError, "steps of 0 in"),
        (lambda: flow.arange(float("inf")), RuntimeError, "must be finite"),
        (lambda: flow.arange(flow.ones(2)), TypeError, "end must be a number"),
        (lambda: flow.linspace(0, 1, -1), RuntimeError, "steps cannot be negative"),
        (lambda: flow.full((1,), 256, dtype=flow.uint8), RuntimeError, "256 is past the range"),
        (lambda: flow.full((1,), "1"), TypeError, "fill_value must be a number"),
        (lambda: flow.eye(-1), RuntimeError, "negative length"),
        (lambda: flow.from_numpy([1]), TypeError, "takes an ndarray"),
        (lambda: flow.from_numpy(np.ones(2)[::-1]), ValueError, "use flow.tensor"),
        (lambda: flow.from_numpy(np.ones(2, np.int16)), RuntimeError, "cannot hold NumPy's int16"),
        (lambda: flow.finfo(flow.int32), TypeError, "needs a floating dtype"),
        (lambda: flow.iinfo(flow.bool), TypeError, "needs an integer dtype"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_a_number_may_be_a_numpy_scalar_or_a_0d_tensor():
    assert flow.arange(flow.tensor(1), np.int32(3)).tolist() == [1, 2]
    assert flow.linspace(np.float32(0), flow.tensor(1.0), flow.tensor(3)).tolist() == [0, 0.5, 1]
    assert flow.full(2, np.float64(0.5)).dtype is flow.float32


def test_large_integers_are_exact():
    assert flow.arange(2**60, 2**60 + 2).tolist() == [2**60, 2**60 + 1]
    assert flow.full_like(flow.arange(1), 2**60 + 1).item() == 2**60 + 1
    assert flow.LongTensor([2**60 + 1]).item() == 2**60 + 1


def test_as_tensor_copies_an_array_that_it_cannot_share():
    assert flow.as_tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert flow.as_tensor(np.arange(3, dtype=">f4")).tolist() == [0, 1, 2]


def test_a_shared_view_of_an_array_can_be_viewed_again_and_written():
    array = np.arange(12.0).reshape(3, 4)
    flow.from_numpy(array[1:, ::2]).permute(1, 0)[1].mul_(-1)
    assert array[:, 2].tolist() == [2, -6, -10]


def test_a_tensor_like_a_local_one_may_be_global():
    where = {"placement": flow.placement("cpu", ranks=[0]), "sbp": flow.sbp.split(0)}
    made = flow.full_like(flow.ones(2), 3, requires_grad=True, **where)
    assert (made.tolist(), made.sbp, made.requires_grad) == ([3, 3], (where["sbp"],), True)


def test_the_limits_of_a_dtype_can_fill_a_tensor_of_it():
    half, brain, byte = flow.finfo(flow.float16), flow.finfo(flow.bfloat16), flow.iinfo(flow.int8)
    assert (half.min, half.eps, half.tiny, half.resolution) == (-65504, 2**-10, 2**-14, 0.001)
    assert (brain.eps, flow.finfo().bits, byte.min, byte.max) == (2**-7, 32, -128, 127)
    for limits in (half, brain, flow.finfo(), byte, flow.iinfo(flow.int64)):
        assert flow.full((), limits.min, dtype=limits.dtype).item() == limits.min
