"""What a kernel is given: channels-last strides if it has declared them, and aligned arrays."""

import numpy as np
import pytest

import spec_ref as flow
from spec_ref.kernels.arrays import from_channels_last_order, to_channels_last_order
from spec_ref.kernels.host import OracleKernels

NORM = ("instance_norm_forward", "instance_norm_backward")
X, DY = np.random.RandomState(0).standard_normal((2, 2, 3, 4, 5)).astype(np.float32)


def in_layout_of(x, y):
    dense = np.ascontiguousarray(to_channels_last_order(y))
    return np.ascontiguousarray(y) if x.flags.c_contiguous else from_channels_last_order(dense)


def device(**attributes):
    given = {}

    class Kernels(OracleKernels):
        def instance_norm_forward(self, x, weight, *others):
            given.update(x=x, weight=weight)
            y, saved = super().instance_norm_forward(x, weight, *others)
            return in_layout_of(x, y), saved

        def instance_norm_backward(self, dy, x, *others):
            given.update(dy=dy, x_again=x)
            dx, *rest = super().instance_norm_backward(dy, x, *others)
            return in_layout_of(x, dx), *rest

        def observe_slices(self, x, scheme):
            given.update(x=x)
            return super().observe_slices(x, scheme)

    flow.register_device("trial", type("Declared", (Kernels,), attributes))
    return given


def tensor(values, channels_last, device="trial"):
    memory_format = flow.channels_last if channels_last else flow.contiguous_format
    return flow.tensor(values, device=device).contiguous(memory_format)


def gradient(x, dy):
    y = flow.nn.InstanceNorm2d(3, affine=True).to(x.device)(x.requires_grad_())
    y.backward(dy)
    return y, x.grad


@pytest.mark.parametrize("dy_is_last", [False, True])
@pytest.mark.parametrize("x_is_last", [False, True])
@pytest.mark.parametrize("declared", [(), NORM[:1], NORM[1:], NORM])
def test_only_a_declared_kernel_gets_channels_last_uncopied(declared, x_is_last, dy_is_last):
    given = device(channels_last=declared)
    x, dy = tensor(X, x_is_last), tensor(DY, dy_is_last)
    found = gradient(x, dy)
    for got, due in zip(found, gradient(flow.tensor(X), flow.tensor(DY)), strict=True):
        np.testing.assert_allclose(got.numpy(), due.numpy(), atol=1e-6)

    in_forward, in_backward = x_is_last and NORM[0] in declared, x_is_last and declared == NORM
    assert given["x"].strides == ((240, 4, 12) if in_forward else (240, 80, 4))
    assert np.shares_memory(given["x"], x.numpy()) == (in_forward == x_is_last)
    assert found[0].is_contiguous(flow.channels_last) == in_forward
    assert given["dy"].strides == given["x_again"].strides
    assert given["dy"].flags.c_contiguous != in_backward
    assert np.shares_memory(given["dy"], dy.numpy()) == (in_backward == dy_is_last)


def test_any_other_view_is_made_contiguous():
    given = device(channels_last=NORM)
    flow.nn.InstanceNorm2d(3).to("trial")(tensor(X, True)[:, :, ::2])
    assert given["x"].flags.c_contiguous


def test_a_kernel_without_a_channel_axis_gets_the_order_of_the_indices():
    given = device(channels_last=["observe_slices"])
    flow.nn.MinMaxObserver(per_layer_quantization=False)(tensor(X, True))
    assert given["x"].flags.c_contiguous and np.array_equal(given["x"], X.reshape(2, -1))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("alignment", "is_staged"), [(1, False), (16, False), (64, True)])
def test_a_view_that_is_not_aligned_is_copied(alignment, is_staged, channels_last):
    given = device(alignment=alignment, channels_last=NORM)
    x = tensor(X, channels_last)[1:]  # 240 bytes in.
    y = flow.nn.InstanceNorm2d(3).to("trial")(x)
    assert np.shares_memory(given["x"], x.numpy()) != is_staged
    assert given["x"].flags.c_contiguous != channels_last
    np.testing.assert_allclose(y.numpy(), flow.nn.InstanceNorm2d(3)(flow.tensor(X[1:])), atol=1e-6)


def test_a_staged_buffer_is_written_back():
    device(alignment=64)
    norm = flow.nn.InstanceNorm2d(3, track_running_stats=True, momentum=1.0).to("trial")
    memory = flow.zeros(4, device="trial")
    norm.running_mean = memory[1:]
    norm(tensor(X, False))
    np.testing.assert_allclose(memory.numpy(), [0, *X.mean((0, 2, 3))], atol=1e-6)


def test_channels_last_needs_a_channel_axis_and_a_plane():
    with pytest.raises(RuntimeError, match="three axes"):
        flow.ones(2, 3).contiguous(flow.channels_last)
