"""The reference's arithmetic, where it goes beyond what the suite asks of a backend."""

import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import HostMemory, OracleKernels
from tests.running import python

ONES = flow.ones


@pytest.mark.parametrize(
    "shapes",
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (3, 1)),
        ((2, 3), (0, 3, 2)),
        ((1, 2, 3), (1, 1, 3, 2)),
    ],
)
def test_matmul_takes_the_shapes_that_numpy_takes(shapes):
    a, b = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for shape in shapes)
    x, other = (flow.tensor(values, requires_grad=True) for values in (a, b))
    y = x @ other
    assert y.shape == (a @ b).shape and np.array_equal(y.numpy(), a @ b)
    y.sum().backward()
    # The product is linear in each operand.
    assert np.vdot(x.grad.numpy(), a) == np.vdot(other.grad.numpy(), b) == (a @ b).sum()


def test_linear_gives_its_kernel_the_weight_as_it_lies_and_the_batch_as_rows():
    calls = []

    class Noting(OracleKernels):
        def matmul(self, x, other, bias, *flags):
            calls.append((x.shape, other.shape, bias is not None, *flags))
            return super().matmul(x, other, bias, *flags)

    flow.register_device("noting_matmul", Noting)
    layer = nn.Linear(4, 5, device="noting_matmul")
    layer(ONES(2, 3, 4, device="noting_matmul", requires_grad=True)).sum().backward()
    assert calls == [
        ((1, 6, 4), (1, 5, 4), True, False, True),
        ((1, 6, 5), (1, 5, 4), False, False, False),
        ((1, 6, 5), (1, 6, 4), False, True, False),
    ]


def test_linear_promotes_and_runs_on_a_device_without_kernels():
    flow.register_device("bare", HostMemory)
    layer = nn.Linear(2, 1, device="bare")
    layer.load_state_dict({"weight": flow.tensor([[2.0, 3.0]]), "bias": flow.tensor([1.0])})
    for given, due in ((flow.float64, flow.float64), (flow.int64, flow.float32)):
        y = layer(flow.tensor([[1, 10]], dtype=given, device="bare"))
        assert (y.tolist(), y.dtype) == ([[33]], due)


def test_linear_without_features_gives_its_bias():
    layer = nn.Linear(0, 3)
    assert layer(ONES(2, 0)).tolist() == [layer.bias.tolist()] * 2


def test_changes_in_place_keep_the_object_and_the_gradient():
    x = flow.tensor([2.0, 4.0], requires_grad=True)
    y = same = x * 1
    y **= 2
    y /= x
    y.mul_(y).clamp_min_(5)
    assert y is same and y.tolist() == [5, 16]
    y.sum().backward()
    assert x.grad.tolist() == [0, 8]


def test_a_result_that_no_gradient_reads_may_be_changed():
    x = flow.tensor([[1.0, 3.0]], requires_grad=True)
    for function, due in (
        (lambda: x / 2, [[1, 1]]),
        (lambda: x.amax(1), [[0, 2]]),
        (lambda: x @ ONES(2, 1), [[2, 2]]),
    ):
        x.grad = None
        function().mul_(2).sum().backward()
        assert x.grad.tolist() == due


def test_numbers_beyond_an_integer_dtype_do_not_wrap():
    x = flow.tensor([44, 200], dtype=flow.uint8)
    assert (x == 300).tolist() == [False, False] and (x > -1).all()
    assert x.clamp(-5, 300).tolist() == [44, 200]
    assert (-x).tolist() == [212, 56]


def test_integer_division_broadcasts_and_never_traps():
    x = flow.tensor([[-7], [7]])
    assert (x // flow.tensor([2, 0])).tolist() == [[-4, 0], [3, 0]]
    assert (flow.tensor([-1, 1, 2]) ** -3).tolist() == [-1, 1, 0]


def test_topk_puts_nan_first_and_keeps_the_order_of_equal_values():
    x = flow.tensor([2.0, float("nan"), 5.0, 2.0])
    assert x.topk(4).indices.tolist() == [1, 2, 0, 3]
    assert x.topk(3, largest=False).indices.tolist() == [1, 0, 3]
    assert flow.tensor([0, 255, 7], dtype=flow.uint8).topk(2).values.tolist() == [255, 7]


def test_a_tensor_without_axes_is_reduced_to_itself():
    x = flow.tensor(3.0)
    results = x.sum(0), x.mean(-1), x.max(0).values, x.norm(), x.cumsum(0), x.topk(1).values
    assert [result.tolist() for result in results] == [3] * 6


def test_composed_16_bit_formulas_do_not_overflow():
    x = flow.tensor([[200, -200] * 8], dtype=flow.float16)
    assert x.var(unbiased=False).item() == 40000 and x.norm().item() == 800
    assert flow.matmul(x, x, transpose_b=True, alpha=1 / 64).item() == 10000
    assert flow.einsum("ij,ij,->", x, x, flow.tensor(1 / 64).half()).item() == 10000


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: ONES(2) / ONES(3), RuntimeError, r"\(2,\) and \(3,\) do not broadcast"),
        (lambda: ONES(2) < "1", TypeError, "a tensor or a number, got str"),
        (lambda: flow.div(1, 2), TypeError, "at least one operand must be a tensor"),
        (lambda: flow.tensor([1]).div_(2), RuntimeError, "cannot be stored in oneflow.int64"),
        (lambda: flow.tensor([1]).add(1, alpha=0.5), RuntimeError, "alpha must be an integer"),
        (lambda: ONES(1).div(2, rounding_mode="up"), RuntimeError, "rounding_mode must be"),
        (lambda: ~ONES(1), RuntimeError, "needs a bool tensor"),
        (lambda: ONES(0, 2).amax(0), RuntimeError, "max needs 1 or more elements"),
        (lambda: ONES(2).topk(3), RuntimeError, "3 or more elements"),
        (lambda: ONES(2).norm("nuc"), RuntimeError, "p must be a number"),
        (lambda: ONES(2, 3) @ ONES(2, 3), RuntimeError, r"shapes \(2, 3\) and \(2, 3\)"),
        (lambda: ONES(1, 2, 2).bmm(ONES(3, 2, 2)), RuntimeError, "mat2 has 3"),
        (lambda: ONES(2).mm(ONES(2, 2)), RuntimeError, "input must have 2 axes"),
        (lambda: flow.einsum("ij,jk", ONES(2, 2)), RuntimeError, "names 2 operands, got 1"),
        (lambda: flow.einsum("ij", ONES(2)), RuntimeError, "does not fit"),
        (lambda: flow.einsum("i,i", ONES(2), ONES(3)), RuntimeError, "lengths 2 and 3"),
        (lambda: nn.Linear(2, 2)(ONES(3)), RuntimeError, "must have length 2"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.mpi
def test_global_operands_give_what_local_ones_give():
    code = """
import numpy as np
import spec_ref as flow

random, everywhere = np.random.RandomState(0), flow.placement.all("cpu")
rows, copies = flow.sbp.split(0), flow.sbp.broadcast
values = random.standard_normal((4, 3, 5)), random.standard_normal((2, 5))
for function, sbp in (
    (lambda x, w: flow.nn.functional.linear(x, w, w[:, 0]), rows),
    (lambda x, w: flow.where(x > 0, x / w[0], 2.0**x).clamp(max=3), rows),
    (lambda x, w: x.var((0, 2)) + x.norm(2, (0, 2)), copies),
    (lambda x, w: x.max(0).values.cumsum(1).topk(2).values, copies),
    (lambda x, w: flow.einsum("bij,kj->kib", x, w), copies),
):
    found = []
    for where in ([{}, {}], [{"placement": everywhere, "sbp": s} for s in (rows, copies)]):
        x, w = (flow.tensor(v, requires_grad=True, **own) for v, own in zip(values, where))
        y = function(x, w)
        y.sum().backward()
        found.append([t.numpy() for t in (y, x.grad, w.grad) if t is not None])
    assert y.sbp == (sbp,), y.sbp
    for local, whole in zip(*found, strict=True):
        np.testing.assert_allclose(local, whole, atol=1e-12)
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
