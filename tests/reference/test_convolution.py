"""What the reference's convolutions, Unfold and Fold do beyond their clauses."""

import tracemalloc

import numpy as np
import pytest
from scipy import signal

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels import convolution
from spec_ref.kernels.host import HostMemory, OracleKernels
from spec_ref.nn import functional
from spec_ref.nn.modules.utils import _pair, _single, _triple

PLANE, FILTER = flow.ones(1, 1, 3, 3), flow.ones(1, 1, 2, 2)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: nn.Conv3d(1, 1, (1, 2)), ValueError, "kernel_size must be an int or a sequence"),
        (lambda: nn.Conv1d(1, 1, 1.5), TypeError, "kernel_size must be an int"),
        (lambda: nn.ConvTranspose2d(1, 1, 1, padding="same"), TypeError, "padding must be an int"),
        (lambda: nn.Conv2d(2, 1, 1)(PLANE), RuntimeError, r"with C = 2, got \(1, 1, 3, 3\)"),
        (lambda: nn.Conv2d(1, 1, 4)(PLANE), RuntimeError, r"too small for the kernel \(4, 4\)"),
        (lambda: functional.conv1d(PLANE, FILTER), RuntimeError, "weight must have 3 axes"),
        (lambda: functional.conv2d(PLANE, FILTER, groups=2), RuntimeError, "groups must divide"),
        (lambda: functional.conv2d(PLANE, FILTER, PLANE), RuntimeError, r"bias must have shape"),
        (lambda: functional.conv2d(PLANE, [1.0]), TypeError, "weight must be a tensor"),
        (lambda: nn.ConvTranspose2d(1, 1, 1, 2, 0, 2)(PLANE), RuntimeError, "output_padding must"),
        (lambda: nn.ConvTranspose2d(1, 1, 1, padding=2)(PLANE), RuntimeError, r"be \(-1, -1\)"),
        (lambda: nn.Unfold(2)(PLANE.long()), RuntimeError, "floating dtype"),
        (lambda: nn.Fold(3, 2)(PLANE[0]), RuntimeError, r"must be \(N, C \* 4, 4\)"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


@pytest.mark.parametrize("block", [1, 100, 2**19])
def test_blocks_of_any_size_give_what_scipy_does(block, monkeypatch):
    monkeypatch.setattr(convolution, "BLOCK", block)
    random = np.random.RandomState(0)
    x, weight, dy = (random.randn(*s) for s in ((3, 1, 4, 5, 6), (1, 1, 2, 3, 2), (3, 1, 3, 3, 5)))
    leaves = [flow.tensor(values, requires_grad=True) for values in (x, weight)]
    y = functional.conv3d(*leaves)
    y.backward(flow.tensor(dy))
    spread = functional.conv_transpose3d(flow.tensor(dy), leaves[1])
    for got, due in (
        (y, signal.correlate(x, weight, "valid")),
        (leaves[0].grad, signal.convolve(dy, weight)),
        (spread, signal.convolve(dy, weight)),
        (leaves[1].grad, signal.correlate(x, dy, "valid")),
    ):
        np.testing.assert_allclose(got.numpy(), due, atol=1e-12)


def test_memory_does_not_grow_with_the_kernel():
    """All its windows at once would take 170 MB."""
    x, layer = flow.ones(1, 4, 256, 256).requires_grad_(), nn.Conv2d(4, 1, 9, padding=4)
    tracemalloc.start()
    layer(x).sum().backward()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6


def test_a_transpose_needs_only_its_own_kernel_until_its_gradient_is_wanted():
    class ForwardOnly(HostMemory):
        transposed_convolution = OracleKernels.transposed_convolution

    flow.register_device("bare", ForwardOnly)
    y = nn.ConvTranspose2d(1, 1, 2).to("bare")(PLANE.to("bare"))
    assert y.shape == (1, 1, 4, 4)
    with pytest.raises(flow.UnsupportedOperator, match="convolution_backward"):
        y.sum().backward()


def test_an_empty_batch_gives_a_transpose_zero_gradients():
    layer, x = nn.ConvTranspose1d(2, 3, 2), flow.ones(0, 2, 4).requires_grad_()
    layer(x).sum().backward()
    assert x.grad.shape == x.shape
    assert not any(parameter.grad.numpy().any() for parameter in layer.parameters())


def test_global_tensors_give_the_local_results_and_gradients():
    net = nn.Sequential(nn.ConvTranspose2d(1, 2, 2), nn.Unfold(2), nn.Fold(4, 2))
    x, everywhere = (
        flow.tensor(np.arange(18, dtype="f4").reshape(2, 1, 3, 3)),
        flow.placement.all("cpu"),
    )
    (local := net(x)).sum().backward()
    due = net[0].weight.grad.tolist()
    net.zero_grad(set_to_none=True)
    y = net.to_global(everywhere, flow.sbp.broadcast)(x.to_global(everywhere, flow.sbp.split(0)))
    y.sum().backward()
    assert y.sbp == (flow.sbp.split(0),)
    assert (y.tolist(), net[0].weight.grad.tolist()) == (local.tolist(), due)


def test_the_names_that_models_take_from_nn_modules():
    assert (_single(3), _pair([1, 2]), _triple(0.5)) == ((3,), (1, 2), (0.5, 0.5, 0.5))
    assert isinstance(nn.BatchNorm1d(1), nn.modules.batchnorm._BatchNorm)
    assert not isinstance(nn.BatchNorm1d(1), nn.modules.instancenorm._InstanceNorm)
