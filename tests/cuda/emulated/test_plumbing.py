"""Tensor's own arithmetic on the device, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import spec_ref as flow
from spec_ref.backend import ALL_FLOAT_DTYPES as FLOATS
from spec_ref.kernels.floats import BFLOAT16
from tests.long_sums import each_long_sum

SEEDED = settings(max_examples=45, derandomize=True, deadline=None, database=None)


def whole_numbers(shape, dtype):
    return np.random.RandomState(0).randint(-2, 3, shape).astype(dtype)


def permuted(data, shape, dtype):
    """Values, and a view of them on the device whose axes lie in another order."""
    values, order = whole_numbers(shape, dtype), data.draw(st.permutations(range(len(shape))))
    stored = flow.tensor(np.array(values.transpose(order)), device="cuda")
    return values, stored.permute(np.argsort(order).tolist())


@pytest.mark.parametrize("dtype", FLOATS)
@SEEDED
@given(data=st.data())
def test_arithmetic_broadcasts_over_any_strides(dtype, data):
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, min_side=0))
    (a, left), (b, right) = (permuted(data, shape, dtype) for shape in shapes.input_shapes)
    np.testing.assert_array_equal((left * right - left).numpy(), a * b - a, strict=True)
    axes = data.draw(arrays.valid_tuple_axes(a.ndim))
    np.testing.assert_array_equal(
        left.sum(axes).numpy(), a.sum(axes, float).astype(dtype), strict=True
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_a_long_sum_is_made_in_chunks(dtype, axes):
    values = whole_numbers((3, 20_001), dtype)
    total = flow.tensor(values, device="cuda").sum(axes).numpy()
    np.testing.assert_array_equal(total, values.sum(axes, np.float64).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "int64", *FLOATS])
def test_fill_keeps_to_its_view(dtype):
    values = whole_numbers((4, 5), dtype)
    tensor = flow.tensor(values, device="cuda")
    tensor[1:, ::2]._values.fill(-3)
    values[1:, ::2] = -3
    np.testing.assert_array_equal(tensor.numpy(), values, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("start", "by_packs"), [(0, True), (8, True), (1, False)])
def test_aligned_rows_are_cast_and_added_by_packs(gpu, dtype, start, by_packs):
    values, other = whole_numbers((3, 48), dtype), "float32" if dtype != "float32" else "float16"
    a, rows = (
        values[:, start : start + 32],
        flow.tensor(values, device="cuda")[:, start : start + 32],
    )
    gpu.manner = gpu.manner._replace(counted=True)
    for compute, due in [
        (lambda: rows.to(getattr(flow, other)), a.astype(other)),
        (lambda: rows + rows, a + a),
        (lambda: rows * rows[:, :1], a * a[:, :1]),
        (lambda: rows.contiguous(), a),
    ]:
        result = compute()
        values_read = gpu.recent_launches[-1].traffic[1]
        # A cast to a wider dtype reads half packs.
        if due.itemsize <= a.itemsize:
            assert (values_read.in_128_bits > 0) is by_packs
        np.testing.assert_array_equal(result.numpy(), due, strict=True)


def test_a_cast_to_bfloat16_rounds_once_to_nearest_even():
    finite = np.arange(0x7F80, dtype=np.uint16).view(BFLOAT16).astype(float)[::7]
    above = (finite.astype(BFLOAT16).view(np.uint16) + 1).view(BFLOAT16).astype(float)
    ties, is_even = (finite + above) / 2, np.arange(len(finite)) % 2 == 0
    for dtype in (np.float32, np.float64):
        near = [np.nextafter(ties.astype(dtype), dtype(towards)) for towards in (0, np.inf)]
        x = np.stack([*near, ties.astype(dtype)])
        due = np.stack([finite, above, np.where(is_even, finite, above)])
        for sign in (1, -1):
            found = flow.tensor(sign * x, device="cuda").bfloat16()
            np.testing.assert_array_equal(found.float().numpy(), sign * due)
    ends = flow.tensor([3.4e38, 1e300, -np.inf, np.nan], flow.float64, "cuda").bfloat16()
    np.testing.assert_array_equal(ends.double().numpy(), [np.inf, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int32", "int64"])
def test_integers_stay_on_the_device(gpu, dtype):
    values = (whole_numbers((40, 9), "int64") * 60).astype(dtype)
    x, floats = flow.tensor(values, device="cuda"), flow.tensor([-2.7, 0, 99.9], device="cuda")
    gpu.recent_copies.clear()
    casts = [x.to(getattr(flow, name)) for name in ("bool", "int8", "int64", "float32", "float64")]
    arithmetic, truncated = x * x[0] + x, floats.to(x.dtype)
    totals = [x._values.sum([axis]) for axis in (0, 1)]
    assert not gpu.recent_copies
    for cast in casts:
        np.testing.assert_array_equal(cast.numpy(), values.astype(cast.dtype.numpy))
    np.testing.assert_array_equal(arithmetic.numpy(), values * values[0] + values, strict=True)
    np.testing.assert_array_equal(truncated.numpy(), np.array([-2, 0, 99]).astype(dtype))
    for axis, total in enumerate(totals):
        np.testing.assert_array_equal(total.host().ravel(), values.sum(axis).astype(dtype))


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_a_change_of_layout_is_turned_in_tiles(gpu, dtype):
    values = whole_numbers((2, 9, 16, 80), dtype)
    x, due = flow.tensor(values, device="cuda").permute(0, 3, 1, 2), values.transpose(0, 3, 1, 2)
    for compute, factor in [
        (x.contiguous, 1),
        (lambda: x.contiguous().contiguous(flow.channels_last), 1),
        *[(lambda: x + x, 2)] * (dtype != "uint8"),
    ]:
        result = compute()
        assert gpu.recent_launches[-1].shared_bytes
        np.testing.assert_array_equal(result.numpy(), factor * due)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((600, 72), (0,)), ((9, 5, 64), (0, 2)), ((4099,), (0,)), ((3, 2) * 3, (0, 2, 4))],
)
def test_each_way_to_sum(shape, axes):
    values = whole_numbers(shape, "float32")
    total = flow.tensor(values, device="cuda").sum(axes).numpy()
    np.testing.assert_array_equal(total, values.sum(axes), strict=True)


def test_a_view_with_many_axes_still_works():
    values = whole_numbers((2,) * 10, "float32")
    view = flow.tensor(values, device="cuda").permute(list(range(10))[::-1])
    np.testing.assert_array_equal((view + 1).numpy(), values.T + 1)
    np.testing.assert_array_equal(view.sum(()).numpy(), values.T)


@each_long_sum
def test_a_long_sum_does_not_drift(check):
    check("cuda")
