"""The paths of the elementwise, ranking and indexing kernels that the corpus seldom takes."""

import numpy as np
import pytest

import spec_ref as flow
from spec_ref.core.devices import kernels_for
from spec_ref.kernels.arrays import from_channels_last_order
from spec_ref.kernels.optimizer_steps import AdamStep, SgdStep
from spec_ref_cupy import tiles
from spec_ref_cupy.elementwise import activations, arithmetic, indexing, ranking
from spec_ref_cupy.walks import View

pytestmark = pytest.mark.slow

CUDA, CPU = kernels_for("cuda"), kernels_for("cpu")
F16 = np.dtype(np.float16)


def numbers(shape, dtype="float32", low=-9, high=10):
    return np.random.RandomState(len(shape)).randint(low, high, shape).astype(dtype)


def on_device(values, skipped=0):
    """It starts so many elements into its allocation."""
    padded = np.concatenate([np.zeros(skipped, values.dtype), values.ravel()])
    return CUDA.from_host(padded, 0)[skipped:].reshape(values.shape)


def check(kernel, *arguments, skipped=0):
    given = (on_device(a, skipped) if isinstance(a, np.ndarray) else a for a in arguments)
    found, due = CUDA.to_host(getattr(CUDA, kernel)(*given)), getattr(CPU, kernel)(*arguments)
    np.testing.assert_array_equal(found, due, strict=True)


def test_a_channels_last_activation_keeps_its_layout(gpu):
    values = numbers((2, 5, 7, 3))
    x = flow.tensor(values, device="cuda").permute(0, 3, 1, 2)
    gpu.recent_launches.clear()
    y = x.relu()
    assert len(gpu.recent_launches) == 1 and y.stride() == x.stride()
    np.testing.assert_array_equal(y.numpy(), from_channels_last_order(np.maximum(values, 0)))


@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((70, 260), (260,)),
        ((2, 50, 256), (256,)),
        ((3, 5, 7, 7), (5, 1, 1)),
        ((3, 5, 4, 4), (5, 1, 1)),
        ((2, 1, 2, 1, 2, 1, 3), (2, 1, 2, 1, 2, 1)),
        ((4099,), ()),
    ],
)
@pytest.mark.parametrize("skipped", [0, 1])
def test_each_way_to_read_a_broadcast_operand(shape, other, skipped):
    x, other = numbers(shape), numbers(other)
    check("add", x, other, skipped=skipped)
    check("binary", other, x, "less", skipped=skipped)
    check("select", other, x, np.array(other > 0), skipped=skipped)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integers_divide_and_wrap_as_the_reference_does(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, -7, -1, 0, 1, 2, 7, limits.max], dtype)
    for function in ("floor_divide", "trunc_divide", "fmod", "maximum", "less_equal"):
        check("binary", x[:, None], x, function)
    check("binary", x[:, None], x[1:-1], "pow")
    check("multiply", x[:, None], x)


@pytest.mark.parametrize("shape", [(2, 9000, 1), (1, 4099, 1), (2, 1100, 8), (3, 70, 3)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_long_lines_are_ranked_and_summed_in_pieces(shape, dtype):
    x = numbers(shape, dtype)
    check("reduce", x, "cumsum", shape[1])
    if dtype == "float32":
        x[0, -3::2] = np.nan
    for function, count in [("max", 1), ("argmin", 1), ("argmax", 1), ("argmax", 40)]:
        check("reduce", x, function, count)


@pytest.mark.parametrize("index_shape", [(1, 700, 1), (2, 700, 1), (1, 700, 32), (2, 130, 32)])
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_a_scatter_adds_long_runs_of_one_index(index_shape, dtype):
    x, index = numbers((2, index_shape[1], 32), dtype), numbers(index_shape, "int32", 0, 40)
    index[index > 8] = 3
    check("scatter_sum", x, index, 11)
    check("gather", x, index, skipped=1)


def test_an_index_out_of_range_reads_and_adds_nothing():
    x, index = on_device(np.ones((1, 3, 1), "f4")), on_device(np.array([[[-1], [1], [2**40]]]))
    assert CUDA.to_host(CUDA.gather(x, index)).ravel().tolist() == [0, 1, 0]
    assert CUDA.to_host(CUDA.scatter_sum(x, index, 2)).ravel().tolist() == [0, 1]


def test_a_scatter_into_a_long_table_is_not_quadratic(gpu):
    indices, rows = 2000, 20_000
    x, index = numbers((1, indices, 4)), numbers((1, indices, 1), "int64", 0, rows)
    gpu.recent_launches.clear()
    check("scatter_sum", x, index, rows)
    read = sum(t.read for launch in gpu.recent_launches for t in launch.traffic.values())
    assert read < indices * rows / 2


def test_dropout_draws_from_philox_whatever_the_dtype_and_start():
    def mask(p, dtype="float32", skipped=0):
        return CUDA.to_host(CUDA.dropout(on_device(np.ones(999, dtype), skipped), p, 0, 0)[1])

    # The generator's published words for a key and a counter of 0.
    for place, word in enumerate([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]):
        assert mask(word / 2**32)[place] and not mask((word + 1) / 2**32)[place]
    np.testing.assert_array_equal(mask(0.5, "float64", skipped=1), mask(0.5))


def test_optimizer_steps_keep_to_views_that_start_off_a_pack():
    def stepped(skipped):
        value, gradient, *state = (on_device(numbers((37,), low=1), skipped) for _ in range(5))
        CUDA.fused_sgd_step(value, gradient, state[0], SgdStep(-0.1, 0.2, 0.9, 0.1, True))
        CUDA.fused_adam_step(value, gradient, *state, AdamStep(0.1, 0.9, 0.99, 1e-8, 2, 0.1, 0.1))
        return [CUDA.to_host(array) for array in (value, *state)]

    np.testing.assert_array_equal(stepped(1), stepped(0))


def test_plans_reach_past_2_to_the_33():
    count = 2**33 + 8
    launch = activations.plan(count, F16, False, "gelu", 0.0, 0.0, False)
    assert launch.grid.blocks == -(-count // (256 * tiles.PACKS * 8))
    rows, bias = View((2**23, 1024), (2048, 2), F16), View((1024,), (2,), F16)
    launch, _ = arithmetic.plan_binary(rows, bias, "add")
    assert launch.grid.blocks == 2**33 // (256 * tiles.PACKS * 8)
    assert ranking.plan((1, count, 1), F16, 0, "argmax", 1)[-1].values["runs"].runs == 1
    launch = indexing.plan_gather((1, 9, 1024), 2, 0, (1, 2**23, 1), np.dtype("int64"))
    assert launch.grid.blocks == 2**33 // (256 * 4 * 8)


@pytest.mark.parametrize(("skipped", "launches"), [(0, 1), (4, 1), (1, 2)])
def test_an_aligned_activation_in_place_is_one_launch(gpu, skipped, launches):
    values = numbers((3000,))
    whole = flow.tensor(values, device="cuda")
    gpu.recent_launches.clear(), gpu.recent_copies.clear()
    whole[skipped:].relu_()
    assert len(gpu.recent_launches) + len(gpu.recent_copies) == launches
    values[skipped:] = np.maximum(values[skipped:], 0)
    np.testing.assert_array_equal(whole.numpy(), values)
