"""What the reference's poolings and paddings do beyond their clauses."""

import numpy as np
import pytest

import spec_ref as flow
from conformance.expected import pooling as bounds
from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import compare
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from spec_ref.nn import functional, pool_windows
from tests.running import python

ROW, SQUARE = flow.ones(1, 1, 1), flow.ones(1, 1, 2, 2)
BYTES = flow.zeros(2, dtype=flow.uint8)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: nn.MaxPool2d((1, 2, 3)), ValueError, "kernel_size must be an int or 2"),
        (lambda: nn.MaxPool2d(2, padding=-1), ValueError, "padding must be at least 0"),
        (lambda: nn.MaxPool2d(2, padding=2)(SQUARE), RuntimeError, "at most half"),
        (lambda: nn.AvgPool2d(3)(SQUARE), RuntimeError, r"lengths \(2, 2\) .* too small"),
        (lambda: nn.MaxPool1d(2, 1, 1, dilation=2)(ROW), RuntimeError, "too small"),
        (lambda: nn.MaxPool1d(1)(SQUARE), RuntimeError, r"\(N, C, L\) or \(C, L\)"),
        (lambda: nn.AvgPool2d(1)(SQUARE.to(flow.int32)), RuntimeError, "floating dtype"),
        (lambda: nn.AdaptiveAvgPool2d(1)(SQUARE[..., :0]), RuntimeError, "no empty spatial"),
        (lambda: nn.AdaptiveAvgPool2d(None), TypeError, "output_size"),
        (lambda: nn.AdaptiveAvgPool2d(1, "NHWC"), ValueError, "data_format"),
        (lambda: nn.MaxUnpool1d(2)(ROW, ROW), RuntimeError, "indices must be int64"),
        (lambda: functional.pad(ROW, (1,)), ValueError, "2 amounts for each"),
        (lambda: functional.pad(ROW, (1, 0), "reflect"), RuntimeError, "less than the length"),
        (lambda: functional.pad(ROW, (1, 0), "replicate", 2), ValueError, "takes no value"),
        (lambda: functional.pad(ROW, (1, 0), "circular"), NotImplementedError, "circular"),
        (lambda: functional.pad(SQUARE, (1, 0), "reflect"), NotImplementedError, "last 1 of"),
        (lambda: functional.pad(BYTES, (1, 0), value=256), ValueError, "must fit"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_the_reference_takes_what_a_backend_may_refuse():
    x = flow.tensor([[[1.0, 2.0], [4.0, 3.0]]])
    assert nn.AvgPool2d(2)(x).tolist() == nn.AdaptiveAvgPool2d(1)(x).tolist() == [[[2.5]]]
    assert nn.AdaptiveMaxPool2d((None, 1))(x).tolist() == [[[2], [4]]]
    y, indices = nn.MaxPool2d(2, return_indices=True)(x)
    assert nn.MaxUnpool2d(2)(y, indices, output_size=(1, 3)).tolist() == [[[0, 0, 4]]]
    assert nn.ReflectionPad2d([1, 0, 0, 0])(x).tolist() == [[[2, 1, 2], [3, 4, 3]]]
    assert functional.pad(x[None], (0, 0, 0, 0, 1, 0), "replicate").tolist() == [x.tolist() * 2]


def test_the_adaptive_averages_are_in_the_namespace_too():
    for name in (f"adaptive_avg_pool{rank}d" for rank in (1, 2, 3)):
        assert getattr(flow, name) is getattr(functional, name)


def test_an_empty_output_has_a_gradient_of_zeros():
    for layer in (nn.AdaptiveMaxPool2d((0, 2)), nn.ZeroPad2d((0, 0, -1, -1))):
        x = flow.ones(1, 1, 2, 2).requires_grad_()
        y = layer(x)
        y.sum().backward()
        assert (y.shape, x.grad.tolist()) == ((1, 1, 0, 2), [[[[0, 0], [0, 0]]]])


def test_the_bounds_of_a_maximum_admit_any_input_within_its_errors_and_no_more():
    random, kernels = np.random.RandomState(0), OracleKernels()
    values, dy = random.standard_normal((2, 3, 9, 9)), random.standard_normal((2, 3, 5, 5))
    x = Bounded(values, 0.05 * random.randint(2, size=values.shape), np.float64)
    windows = pool_windows.fixed((9, 9), 3, 2, 1, 1, False)
    y, indices = bounds.max_pool(x, windows)
    dx = bounds.max_pool_backward(Bounded.exact(dy), x, indices, windows)
    changed = 0
    for _ in range(20):
        other = values + 0.99 * x.error * random.choice([-1, 1], values.shape)
        got, at = kernels.max_pool(other, windows)
        changed += (at != indices).sum()
        compare(got, y.expected())
        compare(kernels.max_pool_backward(dy, other, at, windows), dx.expected())
    assert changed > 0
    assert y.error.max() < 0.051
    assert (dx.error > 1e-9).mean() < 0.1


@pytest.mark.mpi
def test_a_global_tensor_gives_what_a_local_one_does():
    code = """
import numpy as np
import spec_ref as flow
from spec_ref.nn import functional as F

values = np.random.RandomState(0).standard_normal((3, 2, 4, 6))
for axis in (0, 3):
    for call in (
        lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        lambda x: F.adaptive_avg_pool2d(F.pad(x, (1, 2, 3, 0), "reflect"), 3),
        lambda x: F.pad(x, (1, 0) * 4, value=2),
        lambda x: F.avg_pool3d(x, 2),
    ):
        found = []
        for where in ({}, {"placement": flow.placement.all("cpu"), "sbp": flow.sbp.split(axis)}):
            x = flow.tensor(values, requires_grad=True, **where)
            y = call(x)
            (y * y).sum().backward()
            found.append((y.numpy(), x.grad.numpy()))
        for one, other in zip(*found):
            np.testing.assert_allclose(one, other, atol=1e-12)
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
