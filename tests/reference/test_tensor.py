"""Tensor and autograd, which the suite uses but does not specify."""

import copy
import operator
import pickle
import threading

import numpy as np
import pytest

import spec_ref as flow
from spec_ref.core import ranks
from spec_ref.kernels.host import HostMemory
from tests.running import with_kernels

RANDOM = np.random.RandomState(0)
A, B = RANDOM.standard_normal((2, 3, 4)), RANDOM.standard_normal((3, 1))


def in_place(a, b):
    result = a * 1
    result *= b
    result -= a
    return result


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: 2 - a - b,
        lambda a, b: -a * b * a,
        lambda a, b: (a * b).sum(),
        lambda a, b: (a * b).sum((0, -1), keepdim=True),
        lambda a, b: a.permute(2, 0, 1).reshape(-1, 3) * b.reshape(3),
        lambda a, b: a[1, :, ::2] * b[None, ..., 0:1],
        lambda a, b: np.float64(3) * a.clone().contiguous() + b,
        in_place,
    ],
)
def test_gradients_match_central_differences(function):
    leaves = [flow.tensor(values, requires_grad=True) for values in (A, B)]
    y = function(*leaves)
    dy, da, db = (RANDOM.standard_normal(t.shape) for t in (y, A, B))
    y.backward(flow.tensor(np.asarray(dy)))
    up, down = (function(flow.tensor(A + h * da), flow.tensor(B + h * db)) for h in (1e-6, -1e-6))
    slope = np.vdot(up.numpy() - down.numpy(), dy) / 2e-6
    claimed = np.vdot(leaves[0].grad.numpy(), da) + np.vdot(leaves[1].grad.numpy(), db)
    assert claimed == pytest.approx(slope, rel=1e-6)


def test_a_deep_graph_needs_no_recursion():
    x = y = flow.ones(1, requires_grad=True)
    for _ in range(3000):
        y = y + x
    y.backward()
    assert x.grad.item() == 3001


def test_a_graph_serves_twice_only_if_retained():
    x = flow.tensor([3.0], requires_grad=True)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    assert x.grad.tolist() == [12]


def test_a_gradient_is_refused_once_its_input_has_changed():
    x = flow.tensor(A[None], requires_grad=True)
    y = flow.nn.InstanceNorm2d(2)(x)
    with flow.no_grad():
        x[0, 0] = 0.0
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()


def test_no_grad_belongs_to_one_thread():
    seen = []
    with flow.no_grad():
        thread = threading.Thread(target=lambda: seen.append(flow.is_grad_enabled()))
        thread.start()
        thread.join()
        seen.append(flow.is_grad_enabled())
    assert [*seen, flow.is_grad_enabled()] == [True, False, True]


def test_views_share_memory_and_know_their_place():
    base = flow.zeros(3, 4)
    view = base[1:, ::2]
    view.fill_(7)
    assert (view.stride(), view.storage_offset(), view.is_contiguous()) == ((4, 2), 4, False)
    assert base.tolist() == [[0, 0, 0, 0], [7, 0, 7, 0], [7, 0, 7, 0]]


@pytest.mark.parametrize(
    ("made", "dtype"),
    [
        (flow.tensor([1.0]), flow.float32),
        (flow.tensor([1]), flow.int64),
        (flow.tensor(A), flow.float64),
        (flow.tensor([1]) * 0.5, flow.float32),
        (flow.ones(1).half() * 0.5, flow.float16),
        (flow.ones(1).half() + flow.tensor([1]), flow.float16),
        (flow.ones(1) + flow.ones(1).double(), flow.float64),
    ],
)
def test_dtypes(made, dtype):
    assert made.dtype is dtype


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_has_its_own_memory(duplicate):
    original = flow.nn.Parameter(flow.tensor([1.0, 2.0]).half())
    other = duplicate(original)
    original.data.zero_()
    assert (type(other), other.dtype, other.tolist()) == (flow.nn.Parameter, flow.half, [1, 2])


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: flow.ones(2) + flow.ones(3), RuntimeError, "do not broadcast"),
        (lambda: flow.ones(2).reshape(3), RuntimeError, "cannot reshape"),
        (lambda: flow.ones(2)[2], IndexError, "out of range"),
        (lambda: flow.ones(2).to("tpu"), RuntimeError, "unknown device type 'tpu'"),
        (lambda: flow.tensor(["a"]), TypeError, "real numbers"),
        (lambda: flow.tensor([1], requires_grad=True), RuntimeError, "only floating"),
        (lambda: flow.ones(1, requires_grad=True).add_(1), RuntimeError, "no_grad"),
        (lambda: flow.ones(2, requires_grad=True).backward(), RuntimeError, "needs a gradient"),
        (lambda: flow.placement("cpu", [0, 0]), ValueError, "distinct"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_a_leaf_keeps_no_gradient_that_a_hook_has_seen():
    for register in ("register_full_backward_hook", "register_backward_hook"):
        seen, upsample = [], flow.nn.Upsample(scale_factor=2)
        getattr(upsample, register)(lambda module, inputs, outputs, seen=seen: seen.extend(inputs))
        x = flow.ones(1, 1, 1, requires_grad=True)
        upsample(x).sum().backward()
        x.grad.zero_()
        assert seen[0].item() == 2


def test_equal_tensors_stay_apart_as_keys():
    first, second = flow.ones(2), flow.ones(2)
    assert (first == second).tolist() == [True, True]
    assert {first: 1, second: 2}[first] == 1
    assert second not in {first}
    with pytest.raises(RuntimeError, match="one element"):
        bool(first == second)


def test_a_number_is_not_wrapped_to_be_compared():
    pixels = flow.tensor([44, 255], dtype=flow.uint8)
    assert (pixels == 300).tolist() == [False, False]
    assert (pixels != -1).tolist() == [True, True]
    assert (pixels == np.int64(255)).tolist() == [False, True]


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_a_comparison_refuses_what_arithmetic_does(compare):
    x = flow.ones(2)
    for other in ([1, 1], np.ones(2), "1"):
        with pytest.raises(TypeError, match="must be a tensor"):
            compare(x, other)
    for other in (flow.ones(3), x.to_global(flow.placement("cpu", [0]), flow.sbp.broadcast)):
        with pytest.raises(RuntimeError, match=r"broadcast|local"):
            compare(x, other)
    assert compare(x, None) is (compare is operator.ne)


def test_a_comparison_stays_on_its_device():
    x = flow.tensor([1.0, 2.0], device=with_kernels(HostMemory).device)
    assert (x == 2).device == x.device
    assert (x != x[0]).tolist() == [False, True]
    with pytest.raises(RuntimeError, match="move one"):
        operator.eq(x, x.cpu())


@pytest.mark.filterwarnings("ignore:a dict of devices")
def test_a_machines_ranks_follow_those_of_the_machines_before_it(monkeypatch):
    monkeypatch.setattr(ranks, "is_launched", lambda: True)
    monkeypatch.setenv("MPI_LOCALNRANKS", "2")
    assert flow.placement("cpu", {0: [1], 2: [1]}).ranks.tolist() == [1, 5]


@pytest.mark.filterwarnings("ignore:a dict of devices")
@pytest.mark.parametrize(
    ("arguments", "error", "says"),
    [
        (({},), RuntimeError, "at least one rank"),
        (({"0": [0]},), TypeError, "numbered by integers"),
        (({0: [[0, 1]]},), TypeError, "numbered by integers"),
        (({1: [-1]},), ValueError, "numbered from 0"),
        (({0: range(4)}, (3,)), ValueError, "hierarchy"),
        (([0], (1,)), TypeError, "hierarchy"),
    ],
)
def test_a_bad_dict_of_devices_is_refused(arguments, error, says):
    with pytest.raises(error, match=says):
        flow.placement("cpu", *arguments)


def test_a_0_d_integer_tensor_is_a_length():
    two = flow.tensor(2)
    assert flow.zeros(two, 3).reshape(3, two).shape == (3, 2)
    for other in (flow.tensor(2.0), flow.tensor([2, 3])):
        with pytest.raises(TypeError, match="0-d integer tensor"):
            flow.zeros(other)


@pytest.mark.parametrize("holder", ["nobody", "retain_grad", "hook"])
def test_a_gradient_that_passes_views_shares_memory_with_no_other(holder):
    weight, held = flow.ones(6, requires_grad=True), []
    view = weight.reshape(2, 3)
    if holder == "retain_grad":
        view.retain_grad()
    if holder == "hook":
        view.grad_fn.register_hook(lambda inputs, outputs: held.extend(outputs))
    (flow.ones(4, 3) @ view.permute(1, 0)).sum().backward()
    held += [view.grad] * (holder == "retain_grad")
    assert weight.grad.tolist() == [4] * 6
    weight.grad.zero_()
    assert [each.tolist() for each in held] == [[[4] * 3] * 2] * (holder != "nobody")
