"""Paths through the kernels that the corpus does not set out to reach."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spec_ref as flow
from conformance.expected import resample
from conformance.expected.instance_norm import Normalization
from conformance.numerics.tolerances import compare
from spec_ref.backend import ALL_FLOAT_DTYPES

FLOATS = st.sampled_from(ALL_FLOAT_DTYPES)
SEEDED = settings(max_examples=80, derandomize=True, deadline=None, database=None)


def both_ways(module, x, dy):
    leaf = flow.tensor(x, device="cuda", requires_grad=True)
    y = module(leaf)
    y.backward(flow.tensor(dy, device="cuda"))
    return y.detach().numpy(), leaf.grad.numpy()


@pytest.mark.parametrize("length", [2, 196, 2000, 20_000])
@pytest.mark.parametrize(("size", "seed_size"), [(1e38, 1e20), (3e38, 1e20), (3e-38, 1e-20)])
def test_a_float32_plane_at_the_ends_of_the_range(length, size, seed_size):
    signs = np.resize([-1, 1], (1, 2, length))
    # The second plane is ordinary, and may share a warp with the first.
    x = (signs * [[size], [1]]).astype(np.float32)
    dy = (np.random.RandomState(0).standard_normal(x.shape) * seed_size).astype(np.float32)
    y, dx = both_ways(flow.nn.InstanceNorm1d(2, eps=0), x, dy)
    np.testing.assert_allclose(y, signs, rtol=1e-6)
    compare(dx, Normalization(x, eps=0).gradients(dy)[0])


def test_differences_that_are_subnormal_are_still_normalised():
    x = np.float32([[[2e-38, 2.5e-38]]])
    y = flow.nn.InstanceNorm1d(1, eps=0)(flow.tensor(x, device="cuda"))
    np.testing.assert_allclose(y.numpy(), [[[-1, 1]]], rtol=1e-5)


@st.composite
def resamplings(draw):
    rank, doubles = draw(st.integers(2, 3)), draw(st.booleans())
    smooth = ["bilinear", "bicubic"] if rank == 2 else ["trilinear"]
    heights = st.integers(1, 5 if doubles else 45)
    widths = st.integers(1, 3).map(lambda n: 8 * n) | st.integers(1, 40)
    lengths = st.tuples(*[st.integers(1, 4), heights, widths][-rank:])
    amount = {"scale_factor": 2.0} if doubles else {"size": draw(lengths)}
    mode = draw(st.sampled_from([*smooth, *smooth, "nearest", "area"]))
    return (1, 2, *draw(lengths)), amount | {"mode": mode}


@SEEDED
@given(resampling=resamplings(), dtype=FLOATS, odd_value=st.sampled_from([0, np.nan, np.inf]))
def test_resampling_matches_the_oracle_at_its_edges(whole_bands, resampling, dtype, odd_value):
    (shape, options), random = resampling, np.random.RandomState(0)
    axes = resample.axes_for(shape, **options)
    x = random.standard_normal(shape).astype(dtype)
    dy = random.standard_normal((1, 2, *(axis.target for axis in axes))).astype(dtype)
    # The first output has a tap of weight 0 on the second input.
    dy[0, 0].flat[0] = dy[0, 1].flat[-1] = odd_value
    x[(0, 0, *(min(1, n - 1) for n in shape[2:]))] = x[0, 1].flat[-1] = odd_value
    y, dx = both_ways(flow.nn.Upsample(**options), x, dy)
    compare(y, resample.forward(x, axes))
    compare(dx, resample.backward(dy, axes))
