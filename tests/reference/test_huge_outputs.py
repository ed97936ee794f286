"""Sizes past a limit are refused by name, and those past the memory fail before any work."""

import resource
from pathlib import Path

import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref.core.creation import buffer_of
from spec_ref.kernels import resample
from spec_ref.kernels.host import HostMemory
from tests.running import with_kernels

interpolate, Resize = nn.functional.interpolate, nn.image.Resize


@pytest.fixture(autouse=True)
def little_memory():
    """A gigabyte of room, so that a missing check cannot exhaust the machine."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def images(*shapes):
    return buffer_of([np.zeros(shape, np.uint8) for shape in shapes], flow.device("cpu"))


@pytest.mark.parametrize("mode", ["nearest", "bicubic", "area"])
@pytest.mark.parametrize("batch", [0, 1])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("scale_factor", factor) for factor in (1e6, (1, 1e9), 1e308, np.inf, 10**400)),
        *(("size", size) for size in (10**6, [1, 2**28 + 1], 10**400, flow.tensor(2**62))),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_huge_resampling_is_refused(mode, batch, name, value):
    with pytest.raises(ValueError, match=rf"^{name}.*(past the|finite)"):
        interpolate(flow.zeros(batch, 1, 4, 4), mode=mode, **{name: value})


def test_a_hugely_negative_factor_is_a_bad_length():
    with pytest.raises(RuntimeError, match="must be positive"):
        interpolate(flow.zeros(1, 1, 4), scale_factor=-1e308)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "area"])
@pytest.mark.parametrize("size", [(2**17, 2**17), (2**14, 2**15), (2**27, 1)])
def test_a_resampling_that_cannot_fit_fails_before_its_tables(monkeypatch, mode, size):
    monkeypatch.setattr(resample, "_TAPS", {})
    with pytest.raises(MemoryError):
        interpolate(flow.zeros(1, 1, 4, 4), size, mode=mode)


def test_a_device_is_asked_for_a_large_output_before_its_kernel_runs():
    x = flow.zeros(1, 1, 4, 4, device=with_kernels(HostMemory).device)
    with pytest.raises(MemoryError):
        interpolate(x, 2**17)


def test_an_output_past_int32_is_allowed():
    class Roomy(HostMemory):
        def empty(self, shape, dtype, index):
            return np.broadcast_to(np.zeros((), dtype), shape)

        def resample_forward(self, x, axes):
            return self.empty((*x.shape[:2], *(axis.target for axis in axes)), x.dtype, 0)

    x = flow.tensor(np.zeros((1, 1, 4, 4), np.float16), device=with_kernels(Roomy).device)
    assert interpolate(x, 2**18).numel() == 2**36


def test_an_axis_grows_only_after_the_others_have_shrunk():
    x = flow.ones(1, 1, 1, 2**15, requires_grad=True)
    y = interpolate(x, (2**15, 1), mode="area")
    y.sum().backward()
    assert y.numpy().ravel().tolist() == x.grad.numpy().ravel().tolist() == [1] * 2**15


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize(
    "size", [(10**5, 10**5), (1, 10**9), (10**400, 1)], ids=["2d", "1d", "all"]
)
def test_a_huge_fixed_size_is_refused(count, size):
    with pytest.raises(ValueError, match=r"^target_size.*past the limit"):
        Resize(size)(images(*[(4, 4, 3)] * count))


@pytest.mark.parametrize(
    ("shape", "options", "name"),
    [
        ((4, 4, 3), {"target_size": 10**5}, "target_size"),
        ((4, 4, 3), {"target_size": 10**400}, "target_size"),
        ((1, 10**4, 3), {"target_size": 256}, "image 0 of 1 x 10000"),
        ((1, 10**4, 3), {"target_size": 256, "min_size": 256, "resize_side": "longer"}, "min_size"),
    ],
)
def test_a_huge_size_that_keeps_the_aspect_ratio_is_refused(shape, options, name):
    with pytest.raises(ValueError, match=rf"{name}.*past the limit"):
        Resize(keep_aspect_ratio=True, **options)(images(shape))


@pytest.mark.parametrize("options", [((8192, 8192),), (8192, None, None, True)])
def test_a_resized_batch_that_cannot_fit_fails_before_its_first_image(monkeypatch, options):
    monkeypatch.setattr(resample, "_TAPS", {})
    with pytest.raises(MemoryError):
        Resize(*options)(images(*[(4, 4, 3)] * 16))


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("name", ["crop_h", "crop_w"])
def test_a_huge_window_is_refused_on_a_buffer_and_shrinks_on_a_batch(count, name):
    crop = nn.CropMirrorNormalize(**{"crop_h": 4, "crop_w": 4, name: 10**30})
    with pytest.raises(ValueError, match=rf"^{name}.*past the limit"):
        crop(images(*[(4, 4, 3)] * count))
    assert crop(flow.zeros(count, 4, 4, 3, dtype=flow.uint8)).shape == (count, 3, 4, 4)
