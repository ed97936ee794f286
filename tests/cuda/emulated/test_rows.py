"""Paths through the row kernels that need two large extents, odd views or extreme values."""

import numpy as np
import pytest

import spec_ref as flow
from conformance import corpus
from conformance.harness import bounds_device
from conformance.harness.kit import Kit
from conformance.model.clause import BEYOND_INT32
from conformance.numerics.tolerances import compare
from conformance.sweeps.beyond_int32 import check_beyond
from spec_ref.nn import functional as F
from spec_ref_cupy_emulated.stand_in import DEVICE_TO_HOST, HOST_TO_DEVICE

slow = pytest.mark.slow
# Each further dtype costs its own builds.
DTYPES = ["float32", *(pytest.param(d, marks=slow) for d in ("float16", "bfloat16", "float64"))]


def noise(shape, dtype, mean=0.0, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) + mean).astype(dtype)


def placed(values, device, skew, layout):
    """So many elements past the start of its allocation."""
    flat = np.concatenate([values.ravel()[:1]] * skew + [values.ravel()])
    tensor = flow.tensor(flat, device=device)[skew:].reshape(values.shape)
    return tensor.contiguous(layout if values.ndim > 2 else flow.contiguous_format).detach()


def check(function, *arrays, skew=0, layout=flow.contiguous_format):
    """The result and the floating operands' gradients, within the suite's allowed errors."""
    found = []
    for device in ("cuda", bounds_device.backend().device):
        tensors = [placed(array, device, skew, layout) for array in arrays]
        leaves = [tensor.requires_grad_() for tensor in tensors if tensor.is_floating_point()]
        y = function(*tensors)
        y.backward(flow.tensor(noise(tuple(y.shape), arrays[0].dtype, seed=9), device=device))
        found.append([y.detach(), *(leaf.grad for leaf in leaves if leaf.grad is not None)])
    for got, due in zip(*found, strict=True):
        compare(got.numpy(), bounds_device.due(due).expected())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
@pytest.mark.parametrize(
    ("shape", "skew"),
    [
        ((9, 197), 0),
        ((9, 11), 0),
        ((3, 197), 1),
        ((4, 32_769), 0),
        ((2, 70_001), 0),
        ((2, 150, 37), 0),
        ((1, 1100, 9), 0),
    ],
)
def test_softmax_of_rows_that_start_anywhere(shape, skew, function, dtype):
    x = noise(shape, dtype) + np.linspace(9, 0, shape[-1]).astype(dtype)
    x[0, shape[1] // 3 :] = -np.inf
    check(lambda x: function(x, 1), x, skew=skew)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("shape", [(37, 37), (5, 33_001), (2, 40, 5, 9), (3, 3, 1500)])
def test_cross_entropy_finds_a_class_at_any_place(shape, smoothing, dtype):
    count = shape[0] * int(np.prod(shape[2:]))
    classes = np.linspace(0, shape[1] - 1, count).astype(np.int32).reshape(shape[0], *shape[2:])
    x = noise(shape, dtype)
    check(lambda *a: F.cross_entropy(*a, ignore_index=1, label_smoothing=smoothing), x, classes)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shape", [(9, 37), (2, 17_001), (2, 40, 5, 9)])
def test_cross_entropy_of_probabilities(shape, is_weighted, dtype):
    x, target = noise(shape, dtype), np.abs(noise(shape, dtype, seed=1) / 16).astype(dtype)
    weight = [np.abs(noise(shape[1], dtype, seed=2))] * is_weighted
    check(lambda *a: F.cross_entropy(*a, reduction="none", label_smoothing=0.1), x, target, *weight)


def test_a_class_out_of_range_counts_as_ignored():
    x = flow.tensor(noise((4, 9), "float32"), device="cuda", requires_grad=True)
    loss = F.cross_entropy(x, flow.tensor([2**40, 3, -7, 9], device="cuda"))
    loss.backward()
    due = F.cross_entropy(x.detach().cpu()[1:2], flow.tensor([3]))
    np.testing.assert_allclose(loss.item(), due.item(), rtol=1e-6)
    assert x.grad.numpy().any(1).tolist() == [False, True, False, False]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "skew"),
    [((70, 96), 0), ((41, 768), 0), ((19, 33), 1), ((5, 1032), 0), ((3, 8200), 0)],
)
def test_a_layer_norm_keeps_its_columns_over_many_rows(shape, skew, dtype):
    x, parameters = noise(shape, dtype, 3), noise((2, shape[1]), dtype, seed=1)
    check(lambda x, *p: F.layer_norm(x, shape[1:], *p), x, *parameters, skew=skew)


def batch_norm(x, weight, bias):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def group_norm(x, weight, bias):
    return F.group_norm(x, 2, weight, bias)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", [flow.contiguous_format, flow.channels_last])
@pytest.mark.parametrize("norm", [batch_norm, group_norm])
@pytest.mark.parametrize(
    "shape", [(5, 6, 49), (3, 4, 2400), (9, 2, 3136), (2, 20, 2000), (33, 8, 1)]
)
def test_planes_pool_their_sums(shape, norm, layout, dtype):
    parameters = noise((2, shape[1]), dtype, seed=1)
    parameters[0, 1] = 0
    check(norm, noise(shape, dtype, 3), *parameters, layout=layout)


@pytest.mark.parametrize("size", [3e38, 3e-38])
@pytest.mark.parametrize("length", [8, 20_000])
def test_float32_rows_at_the_ends_of_the_range(size, length):
    signs = np.resize([-1, 1], (2, 2, length))
    # The second channel is ordinary, and may share a warp with the first.
    x = flow.tensor((signs * [[size], [1]]).astype(np.float32), device="cuda")
    for y in (
        F.layer_norm(x, (length,), eps=0),
        flow.nn.RMSNorm(length, eps=0, elementwise_affine=False)(x),
        F.group_norm(x, 2, eps=0),
        F.batch_norm(x, None, None, training=True, eps=0),
    ):
        np.testing.assert_allclose(y.numpy(), signs, rtol=1e-6)


def test_a_warm_step_stays_on_the_device(gpu):
    layers = flow.nn.BatchNorm1d(6), flow.nn.GroupNorm(2, 6), flow.nn.LayerNorm(33)
    model = flow.nn.Sequential(*layers, flow.nn.Softmax(1)).cuda()
    x = flow.tensor(noise((5, 6, 33), "float32"), device="cuda")
    classes = flow.tensor(np.ones((5, 33), np.int64), device="cuda")
    for _ in range(2):
        gpu.waits = 0
        gpu.recent_copies.clear()
        model.zero_grad(set_to_none=True)
        F.cross_entropy(model(x), classes).backward(x[0, 0, 0])
    with_the_host = {copy.kind for copy in gpu.recent_copies} & {HOST_TO_DEVICE, DEVICE_TO_HOST}
    assert (gpu.waits, with_the_host) == (0, set())


HUGE = [
    case
    for case in corpus.cases_in([BEYOND_INT32])
    if case.dtype == "float16" and case.class_name in ("Softmax", "CrossEntropyLoss", "GroupNorm")
]


@slow
@pytest.mark.parametrize("case", HUGE, ids=lambda case: case.id)
def test_the_last_rows_lie_past_2_to_the_31(gpu, case, tmp_path):
    gpu.manner = gpu.manner._replace(last_blocks=40)
    kit = Kit(flow.load_backend("cupy-emulated"), case, tmp_path)
    check_beyond(kit, case.arguments["call"], 2**31, ends=[slice(-1, None)])
    assert max(launch.blocks for launch in gpu.recent_launches) > 10_000
