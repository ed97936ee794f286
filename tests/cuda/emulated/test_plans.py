"""Launch plans for tensors far larger than this machine could hold."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spec_ref as flow
from conformance import corpus
from conformance.harness.kit import Kit
from conformance.model.clause import BEYOND_INT32, DEFAULT_PROFILES
from conformance.sweeps.beyond_int32 import check_beyond
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.resample import Axis
from spec_ref_cupy import (
    crop_mirror_normalize,
    instance_norm,
    instance_norm_channels_last,
    launcher,
    observer,
    quantization,
    resample,
    strided,
)
from spec_ref_cupy.walks import View

F16 = np.dtype(np.float16)
SCHEME = Scheme("affine", 8)


def is_launchable(launch):
    blocks, lanes, groups, shared_bytes = launch.grid
    return 0 < blocks < 2**31 and 0 < lanes * groups <= 512 and shared_bytes <= 48 * 1024


def covers(launch, count, per_block):
    """No block is missing, and none is idle."""
    return is_launchable(launch) and launch.grid.blocks == -(-count // per_block)


@pytest.mark.parametrize(
    "shape", [(2**17 + 1, 1, 2**14), (1, 1, 2**33 + 1), (2**33, 3, 2), (1, 70_000, 40_000)]
)
def test_the_norm_gives_each_chunk_a_group(shape):
    plans = (
        instance_norm.plan_forward(shape, F16, 0, 1e-5, 0.1, False),
        instance_norm.plan_backward(shape, F16, 0, False, True),
    )
    for first, merge, *_ in plans:
        planes = first.values["planes"]
        assert planes.total == shape[0] * shape[1]
        assert planes.chunks == -(-shape[2] // planes.chunk_length)
        assert planes.chunk_length <= first.grid.lanes * instance_norm.BYTES_HELD // 4
        assert covers(first, planes.total * planes.chunks, first.grid.groups)
        assert covers(merge, shape[1], 1)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "area"])
@pytest.mark.parametrize("lengths", [(128, 256), (171, 300), (70_000, 3), (3, 70_001)])
@pytest.mark.parametrize("backward", [False, True])
def test_resampling_plans_past_2_to_the_33(mode, lengths, backward):
    planes, axes = 2**33 // max(lengths) ** 2 + 1, (Axis(mode, *lengths),) * 2
    launch, _ = resample.plan(planes, axes, F16, 0, backward, 132)
    (_, lanes, groups, _), values = launch.grid, launch.values
    side = lengths[0] if backward else lengths[1]
    if tiling := values.get("tiling"):
        blocks = -(-planes * side // tiling.tile_rows) * tiling.across
        assert is_launchable(launch) and launch.grid.blocks == blocks
    elif "outputs" in values:
        assert covers(launch, planes * side**2, groups)
    else:
        # A thread of the doubling kernels makes two rows of the gradient, or four of the output.
        rows = values["bands"].rows if "bands" in values else 2 if backward else 4
        assert covers(
            launch, planes * -(-side // rows) * side // launch.variant.arguments[1], lanes
        )


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(divisor=st.integers(1, 2**63 - 1), number=st.integers(0, 2**63 - 1))
def test_a_divisor_gives_the_exact_quotient(divisor, number):
    _, multiplier, shift = launcher._with_divisors(divisor, launcher.DIVISOR)
    assert multiplier < 2**64
    for n in (number, max(number // divisor * divisor - 1, 0), number // divisor * divisor):
        assert 2 * n * multiplier >> 64 >> shift == n // divisor


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(divisor=st.integers(1, 2**31 - 1), number=st.integers(0, 2**31 - 1))
def test_the_top_of_a_divisor_gives_the_exact_quotient_of_an_int(divisor, number):
    _, multiplier, shift = launcher._with_divisors(divisor, launcher.DIVISOR)
    top = (multiplier >> 32) + 1
    assert top < 2**32
    for n in (number, max(number // divisor * divisor - 1, 0), number // divisor * divisor):
        assert 2 * n * top >> 32 >> shift == n // divisor


@pytest.mark.parametrize("shape", [(1, 3, 2**20), (1, 64, 128**2), (1, 4096, 196), (1, 67, 99**2)])
def test_one_channels_last_sample_fills_a_large_device(shape):
    first = instance_norm_channels_last.plan_forward(shape, F16, 0, 132, 1e-5, None, False).first
    assert is_launchable(first) and first.grid.blocks >= 132


def test_the_streaming_operators_plan_past_2_to_the_33():
    count = 2**33 + 5
    assert covers(quantization.plan((1, count), F16, 0, SCHEME, True), count, 256 * 4 * 8)
    assert covers(strided.plan_fill(View((count,), (2,), F16), b"ab"), count, 256)
    ranges = observer.plan(count, F16, 132, Observation("affine", 8, 0.5, True, 0)).find_ranges
    assert (ranges.grid.blocks, ranges.values["slices"].length) == (528, count)
    ranges = observer.plan_slices((count, 2), F16, 132, SCHEME).find_ranges
    assert covers(ranges, count, ranges.grid.groups)
    shape, crop = (70_000, 256, 256, 3), Crop(1, 2, 224, 224, (0,) * 3, (1,) * 3, False, F16)
    launch = crop_mirror_normalize.plan(shape, crop)
    assert covers(launch, 70_000 * 224, launch.grid.groups)
    assert launch.values["image_bytes"] == math.prod(shape)


def test_a_plan_at_the_limit_of_the_grid_is_made_and_one_beyond_is_refused():
    def plan(planes):
        return instance_norm.plan_forward((planes, 1, 2**14), F16, 0, 1e-5, None, False)

    assert plan(2**31 - 1).first.grid.blocks == 2**31 - 1
    with pytest.raises(RuntimeError, match="cannot be launched on 2147483648 blocks"):
        plan(2**31)
    with pytest.raises(RuntimeError, match="a resampled axis is at most"):
        resample.plan(1, (Axis("linear", 2, 2**28 + 1),), F16, 0, False, 132)
    with pytest.raises(RuntimeError, match="too large"):
        crop_mirror_normalize.plan((1, 1, 2**31, 1), Crop(0, 0, 1, 8, (0,), (1,), False, F16))


# Every block of the moving observer strides over the whole tensor, so it has no short tail.
# FakeQuantization shares Quantization's kernel, and its gradient would really copy 4 GB.
HUGE = [
    case
    for case in corpus.cases_in([BEYOND_INT32])
    if case.dtype == "float16"
    and case.subject.profile in DEFAULT_PROFILES
    and case.class_name not in ("MovingAverageMinMaxObserver", "FakeQuantization")
]


@pytest.mark.parametrize("case", HUGE, ids=lambda case: case.id)
def test_the_last_blocks_index_past_2_to_the_31(gpu, case, tmp_path):
    gpu.manner = gpu.manner._replace(last_blocks=40)
    kit = Kit(flow.load_backend("cupy-emulated"), case, tmp_path)
    check_beyond(kit, case.arguments["call"], 2**31, ends=[slice(-1, None)])
    assert max(launch.blocks for launch in gpu.recent_launches) > 10_000
