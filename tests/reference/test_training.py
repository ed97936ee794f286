"""Generators, dropout, initialisers and optimisers: what the reference does beyond its clauses."""

import copy
import pickle

import numpy as np
import pytest

import spec_ref as flow
from conformance.expected.dropout import check_dropout
from conformance.numerics.checks import Mismatch
from spec_ref import nn, optim
from spec_ref.nn import functional as F
from spec_ref.nn import init


def trainable(*values, dtype=None):
    """A parameter that is its own gradient."""
    parameter = nn.Parameter(flow.tensor(values, dtype=dtype))
    parameter.grad = parameter.detach().clone()
    return parameter


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: flow.manual_seed(2**64), RuntimeError, "64 bits"),
        (lambda: flow.set_rng_state(flow.ones(16)), RuntimeError, "get_state"),
        (lambda: flow.rand(2, generator=1), TypeError, "flow.Generator"),
        (lambda: flow.rand(2, dtype=flow.int32), RuntimeError, "floating dtype"),
        (lambda: flow.randint(3, 3, (1,)), RuntimeError, "less than high"),
        (lambda: flow.randint(3, 4), TypeError, "tuple for size"),
        (lambda: flow.randint(300, (1,), dtype=flow.uint8), RuntimeError, "cannot hold"),
        (lambda: flow.randperm(3000, dtype=flow.float16), RuntimeError, "cannot hold"),
        (lambda: flow.normal(0, -1, (1,)), RuntimeError, "std must be"),
        (lambda: flow.normal(0, -flow.ones(1)), RuntimeError, "std must be"),
        (lambda: flow.bernoulli(flow.tensor([0.5, np.nan])), RuntimeError, "got nan"),
        (lambda: flow.ones(1).uniform_(1, 0), RuntimeError, "a <= b"),
        (lambda: nn.Dropout(np.nan), ValueError, "from 0 to 1"),
        (lambda: F.dropout(flow.ones(2), 2, training=False), ValueError, "from 0 to 1"),
        (lambda: F.dropout(flow.tensor([1])), RuntimeError, "floating dtype"),
        (lambda: F.dropout(flow.ones(2), addend=flow.ones(1)), RuntimeError, "addend"),
        (lambda: init.kaiming_normal_(flow.ones(2, 2), mode="in"), ValueError, "fan_in"),
        (lambda: init.trunc_normal_(flow.ones(2), a=1, b=0), ValueError, "a <= b"),
        (lambda: optim.SGD([]), ValueError, "at least one"),
        (lambda: optim.SGD(trainable(1.0)), TypeError, "not one tensor"),
        (lambda: optim.SGD({trainable(1.0)}), TypeError, "not a set"),
        (lambda: optim.Adam([{"params": trainable(1.0), "eps": -1}]), AssertionError, "eps"),
        (lambda: nn.utils.clip_grad_value_([], -1), ValueError, "clip_value"),
    ],
)
def test_a_mistake_is_named(call, error, text):
    with pytest.raises(error, match=text):
        call()


def test_a_copy_of_a_generator_goes_on_alike():
    generator = flow.Generator()
    flow.rand(3, generator=generator)
    twins = generator, copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))
    assert len({flow.rand(1, generator=twin).item() for twin in twins}) == 1


def test_rand_like_keeps_the_dtype_and_stays_below_one():
    drawn = flow.rand_like(flow.ones(4, 4096, dtype=flow.bfloat16))
    assert (drawn.shape, drawn.dtype) == ((4, 4096), flow.bfloat16)
    assert drawn.float().numpy().max() == 1 - 2**-8


def test_seeding_cuda_leaves_the_draws_of_the_cpu_alone():
    before = flow.get_rng_state().tolist()
    flow.cuda.manual_seed_all(3)
    assert flow.get_rng_state().tolist() == before


def test_a_truncation_far_out_in_a_tail_keeps_its_shape():
    for sign in (1, -1):
        a, b = sorted((sign * 50, sign * 60))
        values = sign * init.trunc_normal_(flow.zeros(4096), a=a, b=b).numpy()
        # There the excess is nearly exponential, of mean 1 / 50.
        assert 0.015 < (values - 50).mean() < 0.025


def test_a_global_tensor_is_drawn_dropped_and_stepped():
    where = {"placement": flow.placement("cpu", [0]), "sbp": flow.sbp.split(0)}
    weight = init.uniform_(nn.Parameter(flow.randn(8, 16, 2, **where)), 1, 2)
    before, y = weight.numpy().copy(), F.dropout1d(F.dropout(weight))
    assert y.sbp == weight.sbp
    y.sum().backward()
    assert nn.utils.clip_grad_norm_(weight, 1e3).is_global
    optim.SGD([weight], lr=1, momentum=0.5).step()
    np.testing.assert_allclose(weight.numpy(), before - 4 * (y.numpy() != 0), atol=1e-6)


def test_a_mask_must_be_the_one_that_was_applied():
    x, mask = np.ones(64, np.float32), np.arange(64) % 2 == 0
    check_dropout(x, 0.5, 2 * x * mask, mask)
    with pytest.raises(Mismatch):
        check_dropout(x, 0.5, 2 * x * mask, ~mask)


def test_zeros_in_the_input_do_not_count_as_dropped():
    x = (np.arange(4096) % 8 < 2).astype(np.float32)
    assert check_dropout(x, 0.5, 2 * x * (np.arange(4096) % 2 == 0)).sum() == 512


def test_float16_neither_overflows_nor_loses_eps():
    parameter = trainable(6e4, 6e4, 0, dtype=flow.float16)
    nn.utils.clip_grad_norm_(parameter, 1)
    np.testing.assert_allclose(parameter.grad.numpy(), [0.707, 0.707, 0], atol=1e-3)
    parameter = trainable(512.0, 0, dtype=flow.float16)
    optim.Adam([parameter], lr=1).step()
    assert parameter.tolist() == [511, 0]


def test_loaded_state_is_a_copy_and_must_fit():
    first, second = (optim.Adam([trainable(1.0)]) for _ in range(2))
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert first.state_dict()["state"][0]["exp_avg"].item() == pytest.approx(0.1)
    with pytest.raises(ValueError, match="exp_avg has shape"):
        optim.Adam([trainable(1.0, 2.0)]).load_state_dict(first.state_dict())


def test_a_subclass_can_define_its_own_step():
    class Counting(optim.Optimizer):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                self.state[parameter]["seen"] = self.param_groups[0]["mark"]

    counting = Counting([trainable(1.0)], {"mark": 3})
    counting.step()
    assert counting.state_dict()["state"][0] == {"seen": 3}
