"""What the reference promises beyond what a backend is held to."""

import doctest
import importlib
import pkgutil

import numpy as np
import pytest

import spec_ref as flow
from spec_ref.core.creation import object_tensor


def test_the_examples_in_the_docstrings_run():
    names = [module.name for module in pkgutil.walk_packages(flow.__path__, "spec_ref.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_a_variance_beyond_float32_is_no_obstacle():
    y = flow.nn.InstanceNorm2d(1)(flow.tensor([[[[1e20, -1e20]]]]))
    assert y.tolist() == [[[[1, -1]]]]


def test_nearest_keeps_the_sign_of_zero():
    assert np.signbit(flow.nn.Upsample(size=2)(flow.tensor([[[-0.0]]])).numpy()).all()


def test_a_refused_to_global_changes_nothing():
    norm = flow.nn.InstanceNorm2d(2, affine=True, track_running_stats=True)
    weight = norm.weight
    with pytest.raises(RuntimeError, match="0 axes"):
        norm.to_global(flow.placement("cpu", [0]), flow.sbp.split(0))
    assert norm.weight is weight
    assert all(tensor.is_local for tensor in norm.state_dict().values())


def ragged(*widths):
    rows = [np.arange(width, dtype=np.uint8).reshape(1, width, 1) for width in widths]
    return object_tensor(rows, flow.tensor_buffer, None)


def test_each_image_of_a_buffer_has_its_own_window():
    crop = flow.nn.CropMirrorNormalize("GRAY", crop_h=1, crop_w=2)
    y = crop(ragged(2, 6, 9), flow.tensor([0, 0, 1], dtype=flow.int8))
    assert y.reshape(3, 2).tolist() == [[0, 1], [2, 3], [4, 3]]
    assert crop(ragged()).shape == (0, 1, 1, 2)


def test_images_of_different_sizes_need_a_window():
    with pytest.raises(RuntimeError, match=r"image 1 is \(1, 6, 1\) but image 0 is \(1, 2, 1\)"):
        flow.nn.CropMirrorNormalize("GRAY")(ragged(2, 6))


def test_a_small_network_learns():
    random = np.random.RandomState(0)
    norm = flow.nn.InstanceNorm2d(2, affine=True)
    network = flow.nn.Sequential(flow.nn.Upsample(scale_factor=2, mode="bicubic"), norm)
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
