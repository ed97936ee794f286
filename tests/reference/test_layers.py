"""What the reference promises beyond what a backend is held to."""

import doctest
import importlib
import math
import pkgutil

import numpy as np
import pytest

import spec_ref as flow
from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from spec_ref import nn
from spec_ref.core.creation import buffer_of
from spec_ref.kernels import instance_norm, resample
from spec_ref.kernels.host import HostMemory
from tests.long_sums import each_long_sum
from tests.running import with_classes, with_kernels


def test_the_examples_in_the_docstrings_run():
    names = [module.name for module in pkgutil.walk_packages(flow.__path__, "spec_ref.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_a_variance_beyond_float32_is_no_obstacle():
    y = nn.InstanceNorm2d(1)(flow.tensor([[[[1e20, -1e20]]]]))
    assert y.tolist() == [[[[1, -1]]]]


def test_nearest_keeps_the_sign_of_zero():
    assert np.signbit(nn.Upsample(size=2)(flow.tensor([[[-0.0]]])).numpy()).all()


def test_a_refused_to_global_changes_nothing():
    norm = nn.InstanceNorm2d(2, affine=True, track_running_stats=True)
    weight = norm.weight
    with pytest.raises(RuntimeError, match="0 axes"):
        norm.to_global(flow.placement("cpu", [0]), flow.sbp.split(0))
    assert norm.weight is weight
    assert all(tensor.is_local for tensor in norm.state_dict().values())


def ragged(*widths):
    rows = [np.arange(width, dtype=np.uint8).reshape(1, width, 1) for width in widths]
    return buffer_of(rows, flow.device("cpu"))


def test_each_image_of_a_buffer_has_its_own_window():
    crop = nn.CropMirrorNormalize("GRAY", crop_h=1, crop_w=2)
    y = crop(ragged(2, 6, 9), flow.tensor([0, 0, 1], dtype=flow.int8))
    assert y.reshape(3, 2).tolist() == [[0, 1], [2, 3], [4, 3]]
    assert crop(ragged()).shape == (0, 1, 1, 2)


def test_images_of_different_sizes_need_a_window():
    with pytest.raises(RuntimeError, match=r"image 1 is \(1, 6, 1\) but image 0 is \(1, 2, 1\)"):
        nn.CropMirrorNormalize("GRAY")(ragged(2, 6))


def test_a_small_network_learns():
    random = np.random.RandomState(0)
    norm = nn.InstanceNorm2d(2, affine=True)
    network = nn.Sequential(nn.Upsample(scale_factor=2, mode="bicubic"), norm)
    x = flow.tensor(random.standard_normal((4, 2, 3, 3)), dtype=flow.float32)
    target = network(x).detach() * 3 - 1
    for _ in range(40):
        network.zero_grad()
        error = network(x) - target
        (error * error).sum().backward()
        with flow.no_grad():
            for parameter in network.parameters():
                parameter -= parameter.grad * 1e-3
    np.testing.assert_allclose([norm.weight.tolist(), norm.bias.tolist()], [[3, 3], [-1, -1]], 1e-4)


def test_a_refused_conversion_changes_nothing():
    norm = nn.InstanceNorm2d(2, affine=True).requires_grad_(False)
    norm.count = nn.Parameter(flow.tensor([1]), requires_grad=False)
    with pytest.raises(RuntimeError, match=r"count is oneflow\.int64"):
        norm.requires_grad_()
    norm.to_global(flow.placement("cpu", [0]), flow.sbp.broadcast)
    norm.register_buffer("local", flow.zeros(1))
    with pytest.raises(RuntimeError, match="to_local needs a global tensor"):
        norm.to_local()
    assert (norm.weight.requires_grad, norm.weight.is_global) == (False, True)


IMAGES = flow.zeros(1, 2, 2, 3, dtype=flow.uint8)
PLANES = flow.zeros(1, 1, 2, 2)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda: nn.CropMirrorNormalize(mean=np.ones(3))(IMAGES), TypeError, "tolist"),
        (lambda: nn.CropMirrorNormalize(std=[1, 2])(IMAGES), ValueError, "each of 3 channels"),
        (lambda: nn.CropMirrorNormalize(crop_h=-1)(IMAGES), ValueError, "crop_h must be at least"),
        (lambda: nn.InstanceNorm2d(1, eps="0")(PLANES), TypeError, "eps must be a number"),
        (lambda: nn.InstanceNorm2d(1)._forward(PLANES), ValueError, "expected 3D input"),
        (lambda: nn.Upsample(scale_factor=np.inf)(PLANES), ValueError, "must be finite"),
        (lambda: nn.Upsample((2, 2, 2))(PLANES), ValueError, "3 entries, but the input has 2"),
        (lambda: nn.OFRecordReader(None)(), TypeError, "ofrecord_dir must be a str or a path"),
        (lambda: nn.OFRecordReader(".", 1, 1, 5)(), TypeError, "part_name_prefix must be a str"),
        (lambda: nn.OFRecordBytesDecoder(5)(PLANES), TypeError, "blob_name must be a str"),
        (lambda: nn.Module().load_state_dict({5: PLANES}), TypeError, "keys must be str"),
    ],
)
def test_a_bad_argument_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call()


def test_a_deprecated_argument_warns():
    with pytest.warns(UserWarning, match="name is deprecated"):
        nn.OFRecordReader(".", name="old")
    with pytest.warns(UserWarning, match="use truncate"):
        nn.OFRecordRawDecoder("x", (), flow.int32, auto_zero_padding=True)


def test_a_remembered_size_does_not_excuse_one_of_another_type():
    assert nn.Upsample((2, 2))(PLANES).shape == (1, 1, 2, 2)
    with pytest.raises(TypeError, match="size must be a Python int"):
        nn.Upsample((2, 2.0))(PLANES)


@pytest.mark.parametrize("place", [0, 300, -1])
def test_the_mean_stays_exact_to_rounding_beside_an_outlier(place):
    x = np.random.RandomState(0).standard_normal((1, 1, 544)) + 1
    x.flat[place] = 300
    mean, _, _ = instance_norm.moments(x)
    assert abs(mean.item() - math.fsum(x.flat) / x.size) <= 4 * np.spacing(mean.item())


@each_long_sum
def test_a_long_sum_does_not_drift(check):
    check("cpu")


def test_a_tensor_as_a_length_is_read_at_each_call():
    length, x = flow.tensor(5), flow.zeros(1, 1, 2, 2)
    upsample = nn.Upsample((length, 3))
    assert upsample(x).shape[2:] == (5, 3)
    length += 1
    assert upsample(x).shape[2:] == (6, 3)


@pytest.mark.parametrize("length", [[5], 5.0, True])
def test_only_a_0d_integer_tensor_is_a_length(length):
    with pytest.raises(TypeError, match="0-d"):
        nn.Upsample(flow.tensor(length))
    with pytest.raises(TypeError, match="0-d"):
        nn.functional.interpolate(flow.zeros(1, 1, 2, 2), (flow.tensor(length), 3))


def test_an_unchanged_length_gives_a_copy_even_from_a_kernel_that_follows_the_formula():
    class Formula(HostMemory):
        resample_forward = staticmethod(resample.forward)
        resample_backward = staticmethod(resample.backward)

    for device in ("cpu", with_kernels(Formula).device):
        x = flow.tensor([[[[0.0, 1, 2, 3]]]], device=device, requires_grad=True)
        y = nn.Upsample(scale_factor=1.2, mode="bicubic")(x)
        y.backward(x.detach())
        assert y.tolist() == x.grad.tolist() == x.tolist()
        assert not np.shares_memory(y.numpy(), x.numpy())


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_suite_accepts_a_framework_that_follows_the_formula_for_an_unchanged_length(
    mode, tmp_path
):
    class Upsample(nn.Upsample):
        def forward(self, x):
            in_5d = nn.Upsample(scale_factor=1.2, mode=mode.replace("linear", "trilinear"))
            return in_5d(x[:, :, None, None])[:, :, 0, 0]

    (case,) = corpus.matching(f"*-resample.length-unchanged-{mode}")
    assert run_case(with_classes(Upsample=Upsample), case, tmp_path).status is Status.PASSED
