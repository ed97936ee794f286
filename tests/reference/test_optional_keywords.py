"""The keywords ``out`` and ``input_gradient``, which a kernel gets only if it names them."""

import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels

VALUES = np.linspace(-8, 8, 120, dtype=np.float32).reshape(2, 3, 4, 5)
PARTS = {
    "whole": lambda x: x,
    "sample": lambda x: x[1:],
    "strided": lambda x: x[..., ::2],
    "channels-last": lambda x: x.permute(0, 3, 1, 2),
}


@pytest.fixture
def calls():
    """For each call on the device "trial", whether it was given its keyword."""
    made = []

    class Kernels(OracleKernels):
        channels_last = ("relu", "activation")

        def _into(self, out, y):
            made.append(out is not None)
            if out is not None:
                out[...] = y
            return y if out is None else out

        def relu(self, x, out=None):
            return self._into(out, super().relu(x))

        def activation(self, x, *settings, out=None):
            return self._into(out, super().activation(x, *settings))

        def convolution_backward(self, *arguments, input_gradient=True):
            made.append(not input_gradient)
            dx, *others = super().convolution_backward(*arguments)
            return dx if input_gradient else None, *others

    flow.register_device("trial", Kernels)
    return made


@pytest.mark.parametrize("layer", [nn.ReLU, nn.ReLU6, nn.SiLU])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("is_taped", [False, True])
def test_in_place_results_are_those_of_a_device_without_out(calls, layer, part, is_taped):
    def results(device):
        leaf = flow.tensor(VALUES, device=device, requires_grad=is_taped)
        x = leaf.clone()
        layer(inplace=True)(PARTS[part](x))
        x.mul_(3)
        if is_taped:
            x.sum().backward()
        return [tensor.numpy() for tensor in (x, leaf.grad) if tensor is not None]

    np.testing.assert_array_equal(results("trial"), results("cpu"))
    needs_a_copy = is_taped and (layer is nn.ReLU or part == "channels-last")
    assert calls == [not (needs_a_copy or part == "strided")]


def test_a_trainable_leaf_is_refused_before_it_is_written(calls):
    leaf = flow.tensor(VALUES, device="trial", requires_grad=True)
    with pytest.raises(RuntimeError, match="trainable leaf"):
        nn.ReLU6(inplace=True)(leaf)
    np.testing.assert_array_equal(leaf.numpy(), VALUES)


def test_a_change_in_place_spoils_an_earlier_graph(calls):
    x, weight = flow.tensor(VALUES, device="trial"), flow.ones(5, device="trial").requires_grad_()
    y = (x * weight).sum()
    x.relu_()
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


@pytest.mark.parametrize("is_needed", [False, True])
def test_only_a_needless_input_gradient_is_skipped(calls, is_needed):
    x = flow.tensor(VALUES, device="trial", requires_grad=is_needed)
    layer = nn.Conv2d(3, 2, 3).to("trial")
    layer(x).sum().backward()
    assert (calls, x.grad is not None) == ([not is_needed], is_needed)
    assert layer.bias.grad.tolist() == [12, 12]


def test_a_transposed_convolution_takes_only_the_weights_gradient_from_that_kernel(calls):
    x = flow.tensor(VALUES, device="trial", requires_grad=True)
    nn.ConvTranspose2d(3, 2, 3).to("trial")(x).sum().backward()
    assert calls == [True]
