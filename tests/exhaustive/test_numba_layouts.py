"""The Numba kernels on channels-last input and on bfloat16, which take minutes to compile."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spec_ref as flow
from conformance.expected import resample as expected
from conformance.expected.instance_norm import Normalization, running_update
from conformance.numerics.tolerances import compare
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref_numba import buffers, launch, streaming
from tests.numba_backend import test_awkward_shapes as contiguous
from tests.numba_backend.values import GUARDED_BUFFERS, RANDOM, normal, seeded, there
from tests.running import run_python

pytestmark = pytest.mark.numba

each_dtype = pytest.mark.parametrize("dtype", ALL_FLOAT_DTYPES)
# Folded rows with and without a rest, partial vectors, several bands, and several pieces.
NORM_SHAPES = [
    (2, 2, 2),
    (3, 3, 63),
    (1, 3, 40_001),
    (2, 20, 1003),
    (2, 63, 2100),
    (9, 64, 1100),
    (1, 100, 700),
    (1, 2051, 300),
    (2, 4099, 5),
]


def laid_out(values):
    return there(values).contiguous(memory_format=flow.channels_last)


def results(layer, x, dy=None):
    """The output and the gradient, which must both be channels-last, and the `dy` that was used."""
    leaf = laid_out(x).requires_grad_()
    y = layer(leaf)
    dy = normal(y.shape, x.dtype) if dy is None else dy
    y.backward(laid_out(dy))
    assert y.is_contiguous(flow.channels_last)
    assert leaf.grad.is_contiguous(flow.channels_last)
    return y.numpy(), leaf.grad.numpy(), dy


def check_resampling(x, **options):
    y, dx, dy = results(flow.nn.Upsample(**options), x)
    axes = expected.axes_for(x.shape, **options)
    compare(y, expected.forward(x, axes))
    compare(dx, expected.backward(dy, axes))


@pytest.mark.parametrize("frozen", [False, True], ids=["training", "frozen"])
@pytest.mark.parametrize("shape", NORM_SHAPES, ids=str)
@each_dtype
def test_norm_with_parameters_and_running_statistics(dtype, shape, frozen):
    channels = shape[1]
    x = (normal(shape, "float64") + np.linspace(0, 5, shape[2])).astype(dtype)
    dy, (weight, bias) = (normal(shape, "float64") / 64).astype(dtype), normal((2, channels), dtype)
    start = np.zeros(channels, dtype), np.ones(channels, dtype)
    norm = contiguous.norm_with(weight, bias, track_running_stats=True).train(not frozen)
    y, dx, _ = results(norm, x, dy)

    due = Normalization(x, weight, bias, frozen=start if frozen else None)
    compare(y, due.y)
    gradients = dx, norm.weight.grad.numpy(), norm.bias.grad.numpy()
    for found, gradient in zip(gradients, due.gradients(dy), strict=True):
        compare(found, gradient)
    statistics = running_update(x, *start, 0.0 if frozen else 0.1)
    for buffer, values in zip((norm.running_mean, norm.running_var), statistics, strict=True):
        compare(buffer.numpy(), values)


@pytest.mark.parametrize("length", [2, 65, 30_001])
@each_dtype
def test_a_channel_that_is_constant_or_not_finite_leaves_the_others_alone(dtype, length):
    x = normal((1, 5, length), dtype)
    x[0, 0], x[0, 1, -1], x[0, 3, 0] = 0.1, np.nan, np.inf
    norm = flow.nn.InstanceNorm1d(5, track_running_stats=True).to("numba", there(x).dtype)
    y = norm(laid_out(x)).numpy().astype(float)
    assert not y[0, 0].any()
    assert np.isnan(y[0, 1::2]).all()
    compare(y[:, 2::2], Normalization(x[:, 2::2]).y)
    assert norm.running_mean.tolist()[3] == np.inf


@pytest.mark.parametrize("first", [0, 1e6], ids=["level", "outlier"])
@pytest.mark.parametrize(("dtype", "mean"), [("float32", 0), ("float32", 1e4), ("float64", 1e12)])
def test_long_sums_neither_drift_nor_cancel(dtype, mean, first):
    x = (RANDOM.standard_normal((1, 3, 2**20)) + mean).astype(dtype)
    x[..., 0] += first
    y, dx, dy = results(flow.nn.InstanceNorm1d(3), x, np.full_like(x, 0.1))
    due = Normalization(x)
    compare(y, due.y)
    compare(dx, due.gradients(dy)[0])


@pytest.mark.parametrize("size", [1e-25, 1e20, 3e38])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("upload", [there, laid_out])
def test_a_variance_beyond_float32_is_no_obstacle(upload, dtype, size):
    signs = np.tile([1.0, -1.0], (1, 3, 50))
    y = flow.nn.InstanceNorm1d(3, eps=0)(upload((signs * size).astype(dtype)))
    np.testing.assert_allclose(y.numpy().astype(float), signs, 1e-6)


@seeded
@given(st.data(), st.sampled_from(ALL_FLOAT_DTYPES), st.integers(1, 3), st.integers(2, 70))
def test_resampling_any_geometry(data, dtype, rank, channels):
    lengths = st.tuples(*[st.integers(1, (300, 40, 10)[rank - 1])] * rank)
    source = data.draw(lengths.filter(lambda drawn: max(drawn) > 1))
    size = data.draw(lengths.filter(lambda drawn: max(drawn) > 1))
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = data.draw(st.sampled_from(["nearest", "area", *smooth]))
    aligned = data.draw(st.booleans()) if mode in smooth else None
    x = normal((2, channels, *source), dtype)
    check_resampling(x, size=size, mode=mode, align_corners=aligned)


@pytest.mark.parametrize("channels", [3, 13])
@pytest.mark.parametrize(("source", "size", "mode"), contiguous.GEOMETRIES, ids=str)
@each_dtype
def test_resampling_spreads_nan_and_infinity_by_its_taps(dtype, source, size, mode, channels):
    x = normal((1, channels, *source), dtype)
    for plane, value in zip(x[0], [np.nan, np.inf, -np.inf], strict=False):
        plane.flat[RANDOM.randint(plane.size, size=plane.size // 50 + 1)] = value
    if max(size) > 1:
        check_resampling(x, size=size, mode=mode)
    else:
        y = flow.nn.Upsample(size, mode=mode)(laid_out(x))
        compare(y.numpy(), expected.forward(x, expected.axes_for(x.shape, size, mode=mode)))


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "area"])
def test_resampling_thousands_of_channels(mode):
    check_resampling(normal((1, 3001, 3, 40), "float32"), size=(5, 33), mode=mode)


@pytest.mark.parametrize("channels", [3, 9])
def test_nearest_keeps_the_sign_of_zero(channels):
    y = flow.nn.Upsample(2)(laid_out(np.full((1, channels, 5, 70), -0.0, np.float32)))
    assert np.signbit(y.numpy()).all()


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((1, 3, 200_004), flow.nn.InstanceNorm1d(3)),
        ((9, 68, 2001), flow.nn.InstanceNorm1d(68)),
        ((2, 1028, 300), flow.nn.InstanceNorm1d(1028)),
        ((3, 20, 70, 500), flow.nn.Upsample((99, 601), mode="bilinear")),
        ((3, 3, 300, 300), flow.nn.Upsample((401, 400), mode="bicubic")),
    ],
    ids=lambda value: str(value) if isinstance(value, tuple) else type(value).__name__,
)
def test_results_depend_on_neither_threads_nor_batch_nor_streaming(shape, layer, monkeypatch):
    x = normal(shape, "float32")
    *_, dy = results(layer, x)

    def bits(threads, streams, first=0):
        monkeypatch.setattr(launch, "THREADS", threads)
        monkeypatch.setattr(streaming, "_choices", {})
        monkeypatch.setattr(streaming, "_read", lambda file: streams)
        found = results(layer, x[first:], dy[first:])[:2]
        assert streaming._choices
        return [values.view(np.uint32) for values in found]

    monkeypatch.setattr(streaming, "STREAMED_BYTES", buffers.SMALLEST_POOLED)
    alone = bits(1, False)
    for threads, streams in ((2, True), (5, False)):
        assert all(map(np.array_equal, bits(threads, streams), alone))
    assert all(map(np.array_equal, bits(2, False, -1), (whole[-1:] for whole in alone)))


def test_no_kernel_touches_memory_past_a_channels_last_array():
    printed = run_python(f"""{GUARDED_BUFFERS}
for dtype in (flow.bfloat16, flow.float32):
    for channels in (*range(2, 42), 65, 2049):
        for plane in ((2, 3), (5, 13), (1, 6000 if channels < 10 else 300)):
            x = flow.ones(1, channels, *plane, dtype=dtype, device="numba")
            x = x.contiguous(memory_format=flow.channels_last).requires_grad_()
            norm = flow.nn.InstanceNorm2d(channels, affine=True).to("numba", dtype)
            norm.weight, norm.bias = (flow.nn.Parameter(p.clone()) for p in norm.parameters())
            modes, sizes = ("nearest", "bicubic", "area"), [(1, 2), (3, plane[1] + 1)]
            for layer in (norm, *(flow.nn.Upsample(s, mode=m) for s in sizes for m in modes)):
                y = layer(x)
                y.backward(y.detach())
print("untouched")
""")
    assert printed == "untouched\n"


@pytest.mark.parametrize("length", contiguous.LENGTHS)
def test_each_contiguous_norm_kernel_takes_bfloat16(length):
    for frozen in (False, True):
        contiguous.test_norm_with_parameters_and_running_statistics("bfloat16", length, frozen)
    contiguous.test_a_plane_that_is_constant_or_not_finite_leaves_the_others_alone(
        "bfloat16", length
    )


@pytest.mark.parametrize(("source", "size", "mode"), contiguous.GEOMETRIES, ids=str)
def test_each_contiguous_resampling_kernel_takes_bfloat16(source, size, mode):
    contiguous.test_resampling_spreads_nan_and_infinity_by_its_taps_alone(
        "bfloat16", source, size, mode
    )
