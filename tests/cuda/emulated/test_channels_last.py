"""Each way in which the channels-last kernels share out their work, against the oracle."""

import cupy
import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import spec_ref as flow
from conformance.expected import resample
from conformance.expected.instance_norm import Normalization, running_update
from conformance.numerics.tolerances import compare
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref.core.devices import kernels_for
from spec_ref.kernels import resample as oracle
from spec_ref.kernels.arrays import from_channels_last_order, to_channels_last_order
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import uploading
from spec_ref_cupy_emulated.interception import install

PHASES = (Phase.explicit, Phase.generate)
SEEDED = settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=PHASES)
FLOATS, SKEWS = st.sampled_from(ALL_FLOAT_DTYPES), st.sampled_from([0, 0, 0, 1])
CHANNELS = st.sampled_from([2, 3, 4, 7, 8, 9, 24, 31, 64, 72, 129])


def placed(values, skew=0):
    """A channels-last tensor that starts `skew` elements into its allocation."""
    dense = to_channels_last_order(values)
    flat = uploading.upload(np.concatenate([np.zeros(skew, values.dtype), dense.ravel()]))
    return flow.from_dlpack(from_channels_last_order(flat[skew:].reshape(dense.shape)))


def both_ways(module, x, dy, skew=0):
    leaf, seed = placed(x, skew).requires_grad_(), placed(dy, skew)
    launches = install().recent_launches
    launches.clear()
    y = module(leaf)
    assert not any(launch.expression.startswith("strided") for launch in launches)
    y.backward(seed)
    assert y.is_contiguous(flow.channels_last)
    # A seed of one pixel is in both layouts, and counts as contiguous.
    assert leaf.grad.is_contiguous(flow.channels_last) or seed.is_contiguous()
    return y.detach().numpy(), leaf.grad.numpy()


@SEEDED
@given(
    shape=st.tuples(st.integers(1, 3), CHANNELS, st.sampled_from([2, 9, 196, 520, 1027])),
    dtype=FLOATS,
    skew=SKEWS,
    training=st.booleans(),
    mean=st.sampled_from([0, 1000, np.nan]),
)
@example(shape=(1, 3, 20_000), dtype="float16", skew=0, training=True, mean=1000)
@example(shape=(2, 2, 4096), dtype="bfloat16", skew=0, training=True, mean=0)
@example(shape=(1, 2056, 5), dtype="float32", skew=0, training=True, mean=0)
def test_the_norm_matches_the_oracle(shape, dtype, skew, training, mean):
    random, channels = np.random.RandomState(0), shape[1]
    x, dy = random.standard_normal((2, *shape))
    x[0, -1] += mean
    x, dy = x.astype(dtype), dy.astype(dtype)
    names = ("weight", "bias", "running_mean", "running_var")
    weight, bias, *running = state = random.uniform(0.5, 2, (4, channels)).astype(dtype)
    norm = flow.nn.InstanceNorm1d(channels, affine=True, track_running_stats=True)
    norm.to(getattr(flow, dtype)).cuda().train(training)
    with flow.no_grad():
        for name, values in zip(names, state, strict=True):
            getattr(norm, name).copy_(flow.tensor(values))

    y, dx = both_ways(norm, x, dy, skew)
    due = Normalization(x, weight, bias, frozen=None if training else tuple(running))
    compare(y, due.y)
    found = dx, norm.weight.grad.numpy(), norm.bias.grad.numpy()
    for values, expected in zip(found, due.gradients(dy), strict=True):
        compare(values, expected)
    after = running_update(x, *running, 0.1) if training else ()
    for buffer, expected in zip((norm.running_mean, norm.running_var), after, strict=False):
        compare(buffer.numpy(), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("length", [2, 196, 6000])
@pytest.mark.parametrize(("size", "seed_size"), [(3e38, 1e20), (3e-38, 1e-20)])
def test_a_plane_at_the_ends_of_the_range(dtype, length, size, seed_size):
    signs = np.resize([-1, 1], (1, 2, length))
    x = (signs * [[size], [1]]).astype(dtype)
    dy = (np.random.RandomState(0).standard_normal(x.shape) * seed_size).astype(dtype)
    y, dx = both_ways(flow.nn.InstanceNorm1d(2, eps=0), x, dy)
    np.testing.assert_allclose(y.astype(float), signs, rtol=1e-6)
    compare(dx, Normalization(x, eps=0).gradients(dy)[0])


@st.composite
def resamplings(draw):
    rank = draw(st.integers(1, 3))
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    lengths = st.tuples(*[st.integers(1, 3), st.integers(1, 20), st.integers(2, 11)][-rank:])
    mode = draw(st.sampled_from([*smooth, *smooth, "nearest", "area"]))
    return (2, draw(CHANNELS), *draw(lengths)), {"size": draw(lengths), "mode": mode}


@SEEDED
@given(resampling=resamplings(), dtype=FLOATS, skew=SKEWS, odd=st.sampled_from([0, np.nan, np.inf]))
@example(((2, 24, 40, 41), {"size": 1, "mode": "area"}), "float16", 0, 0)
@example(((1, 3, 2, 2), {"size": (70, 90), "mode": "bilinear"}), "float64", 0, np.nan)
@example(((1, 3, 2, 9000), {"size": 3, "mode": "bicubic"}), "float32", 0, 0)
def test_resampling_matches_the_oracle(whole_bands, resampling, dtype, skew, odd):
    (shape, options), random = resampling, np.random.RandomState(0)
    axes = resample.axes_for(shape, **options)
    x = random.standard_normal(shape).astype(dtype)
    dy = random.standard_normal((*shape[:2], *(axis.target for axis in axes))).astype(dtype)
    # The first output has a tap of weight 0 on the second input.
    dy[0, 0].flat[0] = dy[0, 1].flat[-1] = x[0, 0].flat[1] = x[0, 1].flat[-1] = odd
    y, dx = both_ways(flow.nn.Upsample(**options), x, dy, skew)
    compare(y, resample.forward(x, axes))
    compare(dx, resample.backward(dy, axes))


def ending_in(tail, rows):
    """One float16 sample of so many rows, of which only the last few are set."""
    _, channels, known, width = tail.shape
    dense = cupy.empty((1, rows, width, channels), np.float16)
    end = uploading.upload(np.ascontiguousarray(to_channels_last_order(tail)))
    dense[0, -known:].data.copy_from_device(end.data, end.nbytes)
    return from_channels_last_order(dense)


def last_row(array):
    return to_channels_last_order(array)[0, -1].get().T


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_last_rows_of_a_sample_lie_past_2_to_the_31(gpu, whole_bands, mode):
    gpu.manner, rows, device = gpu.manner._replace(last_blocks=32), 2**16 + 16, kernels_for("cuda")
    x, dy = np.random.RandomState(0).standard_normal((2, 1, 32, 4, 1024)).astype(np.float16)
    across = Axis(mode, 1024, 1024)
    small, large = ((Axis(mode, n, n), across) for n in (4, rows))
    y = device.resample_forward(ending_in(x, rows), large)
    np.testing.assert_array_equal(last_row(y), oracle.forward(x, small)[0, :, -1])
    dx = device.resample_backward(ending_in(dy, rows), large)
    np.testing.assert_array_equal(last_row(dx), oracle.backward(dy, small)[0, :, -1])


def test_the_last_chunks_of_a_plane_lie_past_2_to_the_31(gpu):
    gpu.manner = gpu.manner._replace(last_blocks=4)
    x = np.random.RandomState(0).standard_normal((1, 32, 1, 1024)).astype(np.float16)
    norm = flow.nn.InstanceNorm2d(32, track_running_stats=True).half().cuda().eval()
    y = cupy.from_dlpack(norm(flow.from_dlpack(ending_in(x, 2**16 + 1))))
    frozen = np.zeros(32), np.ones(32)
    compare(last_row(y)[None, :, None], Normalization(x, frozen=frozen).y)
