"""The paths of the elementwise and row kernels that depend on shapes, strides and threads."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spec_ref.kernels.host import OracleKernels
from tests.numba_backend.values import RANDOM, normal, seeded

pytestmark = pytest.mark.numba
oracle = OracleKernels()
shapes = st.lists(st.sampled_from([1, 2, 7, 8, 33, 130]), max_size=4).filter(
    lambda shape: np.prod(shape) < 300_000
)


@pytest.fixture(scope="module")
def kernels():
    import spec_ref_numba

    return spec_ref_numba.kernels()


def view(data, shape, dtype="float32"):
    """In any order of axes, and perhaps with gaps."""
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, 1, 1, 2])) for _ in shape]
    stored = [shape[axis] * step for axis, step in zip(order, steps, strict=True)]
    whole = np.array(9 * RANDOM.standard_normal(stored)).astype(dtype)
    return whole[(*(slice(0, None, step) for step in steps), ...)].transpose(np.argsort(order))


def channels_last(x):
    return x.transpose(0, 2, 1).copy().transpose(0, 2, 1)


def assert_close(found, due):
    for got, expected in zip(found, due, strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@settings(seeded, max_examples=40)
@given(st.data(), shapes)
def test_any_views_broadcast(kernels, data, shape):
    left, right = (
        view(data, [data.draw(st.sampled_from([n, n, 1])) for n in shape[skipped:]])
        for skipped in (0, data.draw(st.integers(0, 2)))
    )
    assert np.array_equal(kernels.add(left, right), left + right)


@pytest.mark.slow
@seeded
@given(st.data(), shapes, st.sampled_from(["int8", "int16", "float32", "int64"]))
def test_any_view_is_copied_to_any_other(kernels, data, shape, dtype):
    destination, source = view(data, shape, dtype), view(data, shape, dtype)
    kernels.copy_into(destination, source)
    assert np.array_equal(destination, source)


@pytest.mark.slow
@seeded
@given(st.data(), shapes)
def test_any_view_is_summed_over_any_axes(kernels, data, shape):
    x = view(data, shape)
    axes = tuple(axis for axis in range(len(shape)) if data.draw(st.booleans()))
    found = kernels.sum(x, axes)
    error = np.abs(found - x.sum(axes, np.float64, keepdims=True))
    assert found.flags.c_contiguous
    assert (error <= 1e-6 * np.abs(x).sum(axes, keepdims=True)).all()


def norm_calls(device, x, dy, weight, bias):
    for training in (True, False):
        running = bias.copy(), np.abs(weight)
        y, saved = device.batch_norm(x, weight, bias, *running, 0.1, 1e-5, training)
        yield from (y, *running, *device.batch_norm_backward(dy, x, weight, saved, training, True))
    for groups, centred in ((1, False), (2, True)):
        y, saved = device.group_norm(x, weight, bias, groups, 1e-5, centred)
        yield from (y, *device.group_norm_backward(dy, x, weight, saved, groups, centred, True))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [np.asarray, channels_last])
@pytest.mark.parametrize(
    "shape", [(300, 70, 1), (40, 70, 4), (1, 900, 6), (19, 38, 49), (3, 6, 5003), (2, 6, 3)]
)
def test_each_path_of_the_norms(kernels, shape, layout):
    x, dy, parameters = *normal((2, *shape), "float32"), normal((2, shape[1]), "float32")
    found = norm_calls(kernels, layout(x), layout(dy), *parameters)
    assert_close(found, norm_calls(oracle, x, dy, *parameters))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_a_norm_whose_squares_leave_float32(kernels, scale):
    x = normal((3, 4, 50), "float32") * np.float32(scale)
    assert_close(*([d.group_norm(x, None, None, 2, 0.0, True)[0]] for d in (kernels, oracle)))


@pytest.mark.slow
def test_a_sum_whose_partial_sums_overflow(kernels):
    x = np.repeat(np.float32([3e38, -3e38, 1]), 256)
    assert kernels.sum(x, (0,)) == 256


@pytest.mark.slow
def test_results_do_not_depend_on_the_threads(kernels, monkeypatch):
    from spec_ref_numba import launch

    x, dy, parameters = *normal((2, 37, 66, 301), "float32"), normal((2, 66), "float32")
    index = RANDOM.randint(0, 9, (1, 66, 1))

    def results(threads):
        monkeypatch.setattr(launch, "THREADS", threads)
        yield from norm_calls(kernels, x, dy, *parameters)
        yield from (kernels.sum(x, axes) for axes in [(0,), (0, 2), (0, 1, 2)])
        yield from kernels.dropout(x, 0.3, 5, 7)
        yield kernels.scatter_sum(x, index, 9)
        yield kernels.elementwise_loss(x, dy, None, None, "mse", 0.0, "sum")

    for one, three in zip(list(results(1)), list(results(3)), strict=True):
        assert np.array_equal(one, three)


@pytest.mark.slow
def test_an_index_out_of_range_is_refused(kernels):
    with pytest.raises(IndexError, match="index 3 is out of range"):
        kernels.gather(normal((1, 3, 2), "float32"), np.int32([0, 3]).reshape(1, 2, 1))
    with pytest.raises(IndexError, match="the class -1"):
        kernels.cross_entropy(normal((1, 3), "float32"), np.int64([-1]), None, -100, 0.0, "sum")


@pytest.mark.parametrize("arrange", [np.copy, channels_last])
def test_an_activation_writes_into_out_unless_that_is_read_only(kernels, arrange):
    x = arrange(normal((3, 37, 5003), "float32"))
    before, due = x.copy(), np.where(x > 0, x, x / 4)
    x.flags.writeable = False
    np.testing.assert_array_equal(kernels.activation(x, "leaky_relu", 0.25, 0.0, out=x), due)
    np.testing.assert_array_equal(x, before)
    out = np.copy(x)
    assert kernels.activation(out, "leaky_relu", 0.25, 0.0, out=out) is out
    np.testing.assert_array_equal(out, due)


@pytest.mark.parametrize("word", ["uint16", "uint32", "uint64"])
@pytest.mark.parametrize("axes", [(0, 3, 1, 4, 2), (0, 2, 4, 1, 3), (3, 4, 0, 1, 2)], ids=str)
def test_a_shuffle_of_short_and_long_axes_keeps_every_bit(kernels, axes, word):
    source = RANDOM.randint(0, np.iinfo(word).max, (9, 2, 3, 37, 41), word).transpose(axes)
    destination = np.empty(source.shape, word)
    kernels.copy_into(destination, source[::-1])
    np.testing.assert_array_equal(destination, source[::-1])
