"""Views, copies and autograd's controls in the reference, beyond what the clauses require."""

import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import HostMemory
from tests.running import python


class Minimal(np.ndarray):
    """An array that offers no more than a device's must."""

    def reshape(self, shape):
        assert self.flags.c_contiguous
        return super().reshape(shape)


class Counting(HostMemory):
    copies = elements = 0

    def from_host(self, values, index):
        return values.view(Minimal)

    def copy_into(self, destination, source):
        Counting.copies += 1
        Counting.elements += source.size
        super().copy_into(destination, source)


@pytest.fixture
def device():
    flow.register_device("counting", Counting)
    Counting.copies = Counting.elements = 0
    return "counting"


def numbered(*shape, **options):
    return flow.tensor(np.arange(np.prod(shape), dtype=np.float32).reshape(shape), **options)


def test_a_transposed_tensor_has_views_on_a_minimal_device(device):
    x = numbered(4, 6, device=device)
    x.t().view(2, 3, 2, 2)[1, 0].fill_(-1)
    assert x[:, 3].tolist() == [-1] * 4


def test_a_slice_with_gaps_is_viewed_where_the_array_can_and_else_copied(device):
    for place, is_shared in (("cpu", True), (device, False)):
        x = numbered(2, 8, device=place)
        view = x[:, 4:].view(2, 2, 2)
        assert view.tolist() == [[[4, 5], [6, 7]], [[12, 13], [14, 15]]]
        assert np.shares_memory(view.numpy(), x.numpy()) == is_shared


def test_the_gradient_of_many_parts_is_joined_in_one_pass(device):
    x = numbered(100, 10, device=device, requires_grad=True)
    flow.stack(x.unbind()).backward(flow.ones(100, 10, device=device))
    assert Counting.elements <= 5 * x.numel()
    assert x.grad.numpy().min() == 1


def test_long_axes_are_flipped_and_expanded_in_few_copies(device):
    x = numbered(10_007, device=device)
    assert x.flip(0).tolist() == x.tolist()[::-1]
    assert x[5:6].expand(10_007).tolist() == [5] * 10_007
    assert Counting.copies < 400


def test_each_part_may_have_a_backward_pass_of_its_own():
    x = numbered(4, requires_grad=True)
    for scale, part in enumerate(x.chunk(2), start=1):
        (part * scale).sum().backward()
    assert x.grad.tolist() == [1, 1, 2, 2]


def test_a_part_may_be_changed_in_place():
    x = numbered(4, requires_grad=True)
    first, second = (base := x.clone()).chunk(2)
    second.mul_(3)
    (base.sum() + first.sum()).backward()
    assert x.grad.tolist() == [2, 2, 3, 3]


def test_a_view_of_a_transposed_base_may_be_changed_in_place():
    x = numbered(2, 3, 2, requires_grad=True)
    base = x.contiguous(flow.channels_last)
    base.transpose(1, 2).view(-1)[:3].mul_(5)
    base.sum().backward()
    assert x.grad[0].tolist() == [[5, 1]] * 3


def test_a_view_of_a_constant_follows_it_into_the_graph():
    x, base = numbered(2, requires_grad=True), flow.zeros(2, 2)
    column = base[:, 0]
    base[1] = x
    assert column.requires_grad and not column.is_leaf and column.grad_fn is not None
    column.retain_grad()
    column[1:].sum().backward()
    assert (x.grad.tolist(), column.grad.tolist()) == ([1, 0], [0, 1])


def test_a_retained_gradient_is_that_of_the_latest_values():
    y = numbered(2, requires_grad=True) * 1
    y.retain_grad()
    y.mul_(3).sum().backward()
    assert y.grad.tolist() == [1, 1]


def test_a_view_taken_under_no_grad_is_refused():
    base = numbered(3, requires_grad=True) * 1
    with flow.no_grad():
        view = base[1:]
    with pytest.raises(RuntimeError, match="taken under no_grad"):
        view.mul_(2)
    base.mul_(2)
    with pytest.raises(RuntimeError, match="take the view again"):
        view * 2


def test_a_leaf_that_is_a_view_protects_its_own_views():
    with pytest.raises(RuntimeError, match="view of a trainable leaf"):
        numbered(4)[1:].requires_grad_()[1:].mul_(2)


def test_grad_runs_only_the_nodes_that_it_needs():
    x, unused = numbered(2, requires_grad=True), numbered(2, requires_grad=True)
    middle = x * 3
    found = flow.autograd.grad((middle * 2).sum(), [middle, unused], allow_unused=True)
    assert (found[0].tolist(), found[1]) == ([2, 2], None)
    flow.autograd.backward([middle.sum(), x], [None, flow.ones(2)])
    assert x.grad.tolist() == [4, 4]
    with pytest.raises(RuntimeError, match="no output depends on input 0"):
        flow.autograd.grad(x.sum(), unused)


def test_types_have_oneflows_names():
    x = numbered(2)
    assert (x.type(), x.long().type()) == ("oneflow.FloatTensor", "oneflow.LongTensor")
    assert x.type(flow.LongTensor).dtype is x.type("oneflow.LongTensor").dtype is flow.int64


def test_arguments_may_be_named():
    x = numbered(2, 3)
    assert x.view(size=(3, 2)).shape == x.reshape(shape=[3, 2]).shape == (3, 2)
    assert flow.transpose(x, perm=[1, 0]).shape == x.permute(dims=(1, 0)).shape == (3, 2)
    assert x.size(dim=1) == x.size(idx=1) == 3


def test_cat_passes_over_an_empty_vector():
    assert flow.cat([flow.tensor([]), numbered(1, 2)], 1).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda x: x.t().view(6), RuntimeError, r"strides \(1, 3\) has no view of shape \(6,\)"),
        (lambda x: x.view(4, -1), RuntimeError, r"cannot reshape \(2, 3\) to \(4, -1\)"),
        (lambda x: x.expand(4, 3), RuntimeError, "only a length of 1 grows"),
        (lambda x: x.split([1, 1], 1), RuntimeError, "do not make up the 3 of dim 1"),
        (lambda x: x.split(0), RuntimeError, "parts of 0"),
        (lambda x: x.narrow(0, 3, 1), IndexError, "start 3"),
        (lambda x: x.type("Float"), ValueError, "not a dtype"),
        (lambda x: flow.cat(x), TypeError, "list of tensors"),
        (lambda x: flow.cat([x, None]), TypeError, "tensor 1 must be a tensor"),
        (lambda x: flow.cat([x, x.t()]), RuntimeError, r"tensor 1 has shape \(3, 2\)"),
        (lambda x: flow.cat([x[0, 0]]), RuntimeError, "use stack"),
        (lambda x: flow.stack([]), RuntimeError, "at least one"),
        (lambda x: nn.PixelShuffle(2)(x), RuntimeError, r"multiple of 2 \* 2"),
        (lambda x: nn.PixelShuffle(2, 2), ValueError, "or else h_upscale_factor"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call(numbered(2, 3))


@pytest.mark.mpi
def test_global_tensors_give_what_local_ones_do():
    code = """
import numpy as np
import spec_ref as flow

def run(x):
    a, b = x.view(4, 2, 3).transpose(0, 2).chunk(2)
    y = flow.cat([b.expand(2, -1, -1), a.flip(2)]).flatten(1).roll(1, 1).tril() * 2
    y[1:, 0] = x[0, :3]
    y[0] = 3
    y = flow.stack([y, y.new_ones(4, 8)]).unsqueeze(0).repeat(2, 1, 1, 1).unbind()[1]
    (y * y).sum().backward()
    return y.numpy(), x.grad.numpy()

values = np.arange(24.0).reshape(4, 6)
for ranks in ([0, 1], [1]):
    where = {"placement": flow.placement("cpu", ranks), "sbp": flow.sbp.split(0)}
    found = [run(flow.tensor(values, requires_grad=True, **options)) for options in ({}, where)]
    np.testing.assert_equal(*found)
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
