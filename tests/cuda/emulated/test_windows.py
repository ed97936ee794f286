"""Paths through the window kernels that the corpus's small tensors do not take."""

import copy
import sys

import cupy
import cupy_backends.cuda.libs as libraries
import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn
from spec_ref_cupy import tuning
from spec_ref_cupy.windows import blas, convolving, small_windows
from spec_ref_cupy_emulated import KernelFault
from spec_ref_cupy_emulated.emulator import Manner

pytestmark = pytest.mark.slow


def whole_numbers(shape, seed=0):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, tuple(shape)).astype(np.float32)


def results(module, values, device):
    module = copy.deepcopy(module).to(device)
    # A view that starts one element into its memory.
    x = flow.tensor(np.append(values.flat[0], values), device=device)[1:].reshape(values.shape)
    y = module(x := x.detach().requires_grad_())
    y.backward(flow.tensor(whole_numbers(y.shape, 1), dtype=y.dtype, device=device))
    return [t.detach().numpy() for t in (y, x.grad, *(p.grad for p in module.parameters()))]


def assert_as_on_cpu(module, values):
    with flow.no_grad():
        for parameter in module.parameters():
            parameter.copy_(flow.tensor(whole_numbers(parameter.shape, 2)))
    for got, due in zip(*(results(module, values, d) for d in ("cuda", "cpu")), strict=True):
        np.testing.assert_array_equal(got, due)


@pytest.fixture
def little_scratch(monkeypatch):
    monkeypatch.setattr(convolving, "SCRATCH_BYTES", 4096)
    tuning.use(tuning.current)
    yield
    tuning.use(tuning.current)


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Conv2d(2, 4, 3, padding=1, groups=2), (7, 2, 4, 5)),
        (nn.Conv2d(2, 3, (3, 2), (2, 1), (9, 1), (2, 1)), (2, 2, 31, 9)),
        (nn.Conv1d(3, 2, 2, stride=5), (1, 3, 2000)),
        (nn.ConvTranspose3d(2, 3, 2, 2, output_padding=1), (2, 2, 5, 4, 3)),
    ],
    ids=["samples", "rows", "line", "transposed"],
)
def test_a_convolution_in_pieces(little_scratch, module, shape):
    libraries.cublas.recent_products.clear()
    assert_as_on_cpu(module, whole_numbers(shape))
    assert len(libraries.cublas.recent_products) > 6


@pytest.mark.parametrize("shape", [(9, 5, 21, 61), (2, 70, 7, 6), (1, 2, 17, 300)], ids=str)
@pytest.mark.parametrize("padding", [0, 1])
def test_tiles_that_span_planes_or_cut_them(shape, padding):
    x, channels = whole_numbers(shape), shape[1]
    assert_as_on_cpu(nn.MaxPool2d(3, 2, padding, ceil_mode=True), x)
    assert_as_on_cpu(nn.Conv2d(channels, channels, 3, 2, padding, groups=channels), x)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(3, 5, 37, 29), (2, 45, 7, 8), (1, 2, 18, 200)], ids=str)
@pytest.mark.parametrize("is_padded", [False, True])
def test_each_tiled_window(gpu, shape, is_padded, dtype):
    """The sums are small enough to be exact in 16 bits."""
    x, channels = whole_numbers(shape).clip(-1, 1).astype(dtype), shape[1]
    modules = [
        nn.Conv2d(channels, channels, taps, stride, taps // 2 * is_padded, groups=channels)
        for taps, stride in small_windows.CONVOLVED
    ]
    for taps, stride in (*small_windows.POOLED, ((1, 2), 2)):
        window = taps, stride, int(is_padded and taps != (1, 2))
        modules += [nn.MaxPool2d(*window), nn.AvgPool2d(*window, divisor_override=4)]
    for module in modules:
        gpu.recent_launches.clear()
        assert_as_on_cpu(module.to(getattr(flow, dtype)), x)
        assert sum("_small" in launch.expression for launch in gpu.recent_launches) == 2, module


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("shape", [(7, 11, 5, 9), (1, 33, 3, 3), (3, 5, 6, 14)], ids=str)
def test_slabs_of_planes_that_end_within_a_pack(shape, dtype):
    x = whole_numbers(shape).astype(dtype)
    for module in (nn.ReflectionPad2d((2, 0, 1, 1)), nn.ZeroPad2d((3, -1, 0, 2))):
        assert_as_on_cpu(module, x)
    assert_as_on_cpu(nn.Conv2d(shape[1], 7, 1).to(getattr(flow, dtype)), x.clip(-1, 1))


@pytest.mark.parametrize("special", [-np.inf, np.nan, 4])
def test_threads_that_share_a_window_agree_on_its_winner(special):
    x = whole_numbers((1, 2, 70, 90))
    x[0, 0], x[0, 1, 9::13, 5::17] = special, special
    assert_as_on_cpu(nn.AdaptiveMaxPool2d((1, 2)), x)


def test_constant_padding_of_more_axes_than_the_kernel_has():
    values, amounts = whole_numbers((2, 3, 4, 3, 5)), (1, -2, 0, 1, -1, 2, 2, 0)
    got, due = (
        nn.functional.pad(flow.tensor(values, device=device), amounts, value=7).numpy()
        for device in ("cuda", "cpu")
    )
    np.testing.assert_array_equal(got, due)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_integer_products_wrap_round(dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = (random.integers(limits.min, limits.max, (2, 5, n), dtype) for n in (3, 4))
    left, right = (flow.tensor(values, device="cuda") for values in (a, b))
    np.testing.assert_array_equal((left.transpose(1, 2) @ right).numpy(), a.swapaxes(1, 2) @ b)


def test_products_are_cut_at_the_limits_of_cublas(monkeypatch):
    monkeypatch.setattr(blas, "MAX_INT", 6)
    monkeypatch.setattr(blas, "MAX_MATRICES", 2)
    a, b = whole_numbers((5, 15, 4)), whole_numbers((5, 4, 3))
    left, right = (flow.tensor(values, device="cuda") for values in (a, b))
    np.testing.assert_array_equal((left @ right).numpy(), a @ b)
    with pytest.raises(RuntimeError, match="at most 6, got 15"):
        left.transpose(1, 2) @ left


def test_a_missing_cublas_spoils_only_products(monkeypatch):
    def not_found(name):
        raise ImportError("libcublas.so.13 is not found")

    monkeypatch.delitem(vars(libraries), "cublas")
    monkeypatch.setitem(vars(libraries), "__getattr__", not_found)
    monkeypatch.setitem(sys.modules, f"{libraries.__name__}.cublas", None)
    blas._library.cache_clear()
    x = flow.ones(1, 1, 4, 4, device="cuda")
    with pytest.raises(flow.BackendUnavailable, match=r"need cuBLAS.*libcublas.*\[cuda13\]"):
        x @ x
    assert nn.MaxPool2d(2)(x).tolist() == [[[[1, 1], [1, 1]]]]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"pitch": 3}, "leading dimension"),
        ({"start": 1}, "not in one device allocation"),
        ({"steps": (8, 0)}, "overlap each other"),
    ],
)
def test_the_stand_in_refuses_a_wrong_layout(change, problem):
    a, c = (blas.Matrices(cupy.empty(32, np.float32), 4, (16, 0)) for _ in range(2))
    with pytest.raises(KernelFault, match=problem):
        blas.multiply(a, a, c._replace(**change), (2, 1), (4, 4, 4))


@pytest.mark.parametrize(
    "module",
    [nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(3, 1, 1), nn.ReflectionPad2d(1)],
    ids=str,
)
def test_the_last_blocks_on_a_huge_tensor_stay_in_bounds(gpu, module):
    gpu.manner, gpu.capacity = Manner(last_blocks=2), 2**40
    x = flow.from_dlpack(cupy.empty((2**10 + 1, 2**9, 64, 64), np.float32)).requires_grad_()
    y = module(x)
    gpu.recent_launches.clear()
    y.backward(y.detach())
    assert any(t.written for t in gpu.recent_launches[0].traffic.values())
