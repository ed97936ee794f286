"""The kernels for long planes and rows, tiny planes and strong shrinking."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spec_ref as flow
from conformance.expected import resample as expected
from conformance.expected.instance_norm import Normalization, running_update
from conformance.numerics.tolerances import compare
from spec_ref.kernels import resample as oracle

# Collection comes before `-m "not numba"` can leave this file out.
pytest.importorskip("numba")

from spec_ref_numba import launch, resample
from spec_ref_numba.instance_norm_long import PIECE
from tests.numba_backend.values import DTYPES, RANDOM, dtypes, normal, seeded, there

pytestmark = pytest.mark.numba

LENGTHS = [2, 7, 8, 9, 32, 33, 2 * PIECE - 1, 2 * PIECE, 3 * PIECE + 1, 6 * PIECE - 1]


def check_resampling(x, **options):
    leaf, axes = there(x, requires_grad=True), expected.axes_for(x.shape, **options)
    y = flow.nn.Upsample(**options)(leaf)
    y.backward(there(dy := normal(y.shape, x.dtype)))
    compare(y.numpy(), expected.forward(x, axes))
    compare(leaf.grad.numpy(), expected.backward(dy, axes))


def norm_with(weight, bias, **options):
    norm = flow.nn.InstanceNorm1d(len(weight), affine=True, **options)
    norm.to("numba", there(weight).dtype)
    with flow.no_grad():
        norm.weight.copy_(there(weight))
        norm.bias.copy_(there(bias))
    return norm


@pytest.mark.parametrize("frozen", [False, True], ids=["training", "frozen"])
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_norm_with_parameters_and_running_statistics(dtype, length, frozen):
    x, dy = normal((2, 7 if length < PIECE else 1, 3, length), dtype)
    # A slope gives each piece of a long plane a mean of its own.
    x += np.linspace(0, 5, length).astype(dtype)
    (weight, bias), start = normal((2, 3), dtype), (np.zeros(3, dtype), np.ones(3, dtype))
    norm = norm_with(weight, bias, track_running_stats=True).train(not frozen)
    leaf = there(x, requires_grad=True)
    y = norm(leaf)
    y.backward(there(dy := dy / 64))

    due = Normalization(x, weight, bias, frozen=start if frozen else None)
    compare(y.numpy(), due.y)
    for tensor, gradient in zip((leaf, norm.weight, norm.bias), due.gradients(dy), strict=True):
        compare(tensor.grad.numpy(), gradient)
    statistics = running_update(x, *start, 0.0 if frozen else 0.1)
    for buffer, values in zip((norm.running_mean, norm.running_var), statistics, strict=True):
        compare(buffer.numpy(), values)


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_plane_that_is_constant_or_not_finite_leaves_the_others_alone(dtype, length):
    x = normal((1, 5, length), dtype)
    x[0, 0], x[0, 1, -1], x[0, 3, 0] = 0.1, np.nan, np.inf
    y = flow.nn.InstanceNorm1d(5)(there(x)).numpy()
    assert not y[0, 0].any()
    assert np.isnan(y[0, 1::2]).all()
    compare(y[:, 2::2], Normalization(x[:, 2::2]).y)


@pytest.mark.parametrize("length", [4, 40, 4 * PIECE])
@pytest.mark.parametrize("size", [1e-25, 1e20, 3e38])
def test_a_step_whose_variance_is_beyond_float32(size, length):
    signs = np.float32([[np.repeat([1, -1], length // 2)]])
    y = flow.nn.InstanceNorm1d(1, eps=0)(there(signs * np.float32(size)))
    np.testing.assert_allclose(y.numpy(), signs, 1e-6)


@seeded
@given(st.data(), dtypes, st.integers(1, 3), st.sampled_from(["nearest", "linear", "area"]))
def test_resampling_a_long_row(data, dtype, rows, mode):
    lengths = [data.draw(st.integers(4096, 20_000)), data.draw(st.integers(1, 30_000))]
    source, target = data.draw(st.permutations(lengths))
    amounts = [{"size": target}, {"scale_factor": (target + 0.7) / source}]
    options = data.draw(st.sampled_from(amounts))
    aligned = data.draw(st.booleans()) if mode == "linear" else None
    check_resampling(normal((1, rows, source), dtype), mode=mode, align_corners=aligned, **options)


@pytest.mark.parametrize("mode", ["nearest", "linear", "area"])
@pytest.mark.parametrize(("source", "target"), [(2**18, 5001), (5001, 2**18), (5000, 6001)])
def test_resampling_many_long_rows(source, target, mode):
    check_resampling(normal((3, 3, source), "float32"), size=target, mode=mode)


@pytest.mark.parametrize("length", [24, 256, 257, 5000])
def test_a_mean_of_the_largest_values_is_finite(length):
    y = flow.nn.Upsample(1, mode="area")(there(np.full((1, 2, length), 3e38, np.float32)))
    np.testing.assert_allclose(y.numpy(), 3e38, 1e-6)


@pytest.mark.parametrize("options", [{"size": 5_000_011}, {"scale_factor": 1.1}], ids=str)
def test_nearest_takes_the_same_places_far_along_a_row(options):
    x = np.arange(4_000_037, dtype=np.float32).reshape(1, 1, -1)
    (axis,) = expected.axes_for(x.shape, **options)
    y = flow.nn.Upsample(**options)(there(x))
    assert np.array_equal(y.numpy().ravel(), oracle.matrix(axis).indices)


@seeded
@given(st.data(), dtypes, st.integers(1, 3), st.integers(1, 100))
def test_resampling_tiny_planes(data, dtype, rank, planes):
    lengths = st.tuples(*[st.integers(1, (20, 10, 5)[rank - 1])] * rank)
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = data.draw(st.sampled_from(["nearest", "area", *smooth]))
    x = normal((planes, 1, *data.draw(lengths)), dtype)
    check_resampling(x, size=data.draw(lengths), mode=mode)


GEOMETRIES = [
    *[((90, 700), (7, 19), mode) for mode in ("nearest", "bilinear", "bicubic", "area")],
    *[((9, 20, 300), (2, 3, 9), mode) for mode in ("nearest", "trilinear", "area")],
    *[((900, 2), (500, 3), mode) for mode in ("nearest", "bilinear", "bicubic", "area")],
    *[((7, 7), (3, 9), mode) for mode in ("nearest", "bilinear", "bicubic", "area")],
    *[((5000,), (size,), mode) for mode in ("nearest", "linear", "area") for size in (70, 9001)],
    *[((2, 70_000), (3, 5001), mode) for mode in ("nearest", "bilinear", "bicubic")],
    ((9, 1000), (4, 19), "bicubic"),
    ((5000,), (2001,), "area"),
    ((5000, 1), (300, 1), "area"),
    ((33, 35), (1, 1), "area"),
    ((3000,), (5,), "linear"),
]


@pytest.mark.parametrize(("source", "size", "mode"), GEOMETRIES, ids=str)
@pytest.mark.parametrize("dtype", DTYPES)
def test_resampling_spreads_nan_and_infinity_by_its_taps_alone(dtype, source, size, mode):
    x = normal((2, 3 if source[0] > 1000 else 5, *source), dtype)
    for plane, value in zip(x[1], [np.nan, np.inf, -np.inf], strict=False):
        plane.flat[RANDOM.randint(plane.size, size=plane.size // 50 + 1)] = value
    check_resampling(x, size=size, mode=mode)


@pytest.mark.parametrize("source", [(5000,), (90, 700), (3, 3), (900, 2)], ids=str)
def test_nearest_keeps_the_sign_of_zero(source):
    y = flow.nn.Upsample(2)(there(np.full((1, 2, *source), -0.0, np.float32)))
    assert np.signbit(y.numpy()).all()


@pytest.mark.parametrize(
    ("shape", "layer"),
    [
        ((1, 1, 700_001), flow.nn.InstanceNorm1d(1)),
        ((9, 1, 70_001), flow.nn.InstanceNorm1d(1)),
        ((40_001, 1, 5), flow.nn.InstanceNorm1d(1)),
        ((2, 1, 300_001), flow.nn.Upsample(410_003, mode="linear")),
        ((2, 1, 300_001), flow.nn.Upsample(1003, mode="area")),
        ((40_001, 1, 2, 2), flow.nn.Upsample((1, 3), mode="bilinear")),
        ((3, 1, 1000, 1000), flow.nn.Upsample(99, mode="bilinear")),
    ],
    ids=lambda value: str(value) if isinstance(value, tuple) else type(value).__name__,
)
def test_results_depend_on_neither_the_threads_nor_the_batch(shape, layer, monkeypatch):
    x = normal(shape, "float32")

    def bits(values, threads):
        monkeypatch.setattr(launch, "THREADS", threads)
        leaf = there(values, requires_grad=True)
        y = layer(leaf)
        y.backward(y.detach() * y.detach())
        return [tensor.numpy().view(np.uint32) for tensor in (y.detach(), leaf.grad)]

    alone = bits(x, 1)
    for threads in (2, 5):
        assert all(map(np.array_equal, bits(x, threads), alone))
    assert all(map(np.array_equal, bits(x[-1:], 2), (whole[-1:] for whole in alone)))


def test_a_plan_and_its_gradient_stay_however_large_they_are(monkeypatch):
    monkeypatch.setattr(resample, "CACHE_BYTES", 0)
    monkeypatch.setattr(resample, "_plans", {})
    for size in (3, 4):
        check_resampling(normal((1, 1, 9), "float32"), size=size)
    assert [(key[0][0].target, key[1]) for key in resample._plans] == [(4, False), (4, True)]
