"""The reference's norms, where no clause speaks."""

import pytest

import spec_ref as flow
from spec_ref import nn
from tests.running import python

F = nn.functional


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda x: nn.BatchNorm1d(3)(x.reshape(6)), ValueError, "expected 2D or 3D input"),
        (lambda x: nn.BatchNorm1d(3)(x.to(flow.int32)), RuntimeError, "floating dtype"),
        (lambda x: nn.FusedBatchNorm1d(3, momentum=None)(x), TypeError, "needs a momentum"),
        (lambda x: F.batch_norm(x, x[0], None), RuntimeError, "both running_mean and running_var"),
        (lambda x: F.batch_norm(x, None, None), RuntimeError, "without training"),
        (lambda x: F.group_norm(x, 2), ValueError, "3 channels cannot be divided into 2"),
        (lambda x: nn.GroupNorm(0, 3), ValueError, "num_groups must be at least 1"),
        (lambda x: nn.GroupNorm(1, 2, affine=False)(x), ValueError, "num_channels is 2"),
        (lambda x: nn.LayerNorm(()), ValueError, "at least one length"),
        (lambda x: nn.LayerNorm(2.5), TypeError, "normalized_shape must be an int"),
        (lambda x: nn.LayerNorm((1, 2, 3))(x), RuntimeError, r"does not end in .* \(1, 2, 3\)"),
        (lambda x: F.layer_norm(x, 3, bias=x), RuntimeError, r"bias is \(2, 3\)"),
        (lambda x: nn.RMSNorm(3)([1.0]), TypeError, "input must be a tensor"),
    ],
)
def test_a_mistake_is_named(call, error, says):
    with pytest.raises(error, match=says):
        call(flow.ones(2, 3))


def test_a_refused_addend_leaves_the_statistics_alone():
    norm = nn.FusedBatchNorm1d(3)
    with pytest.raises(RuntimeError, match=r"addend \(3,\)"):
        norm(flow.ones(2, 3), flow.ones(3))
    assert norm.running_mean.tolist() == [0, 0, 0]


def test_statistics_that_are_no_longer_tracked_still_serve_eval_mode():
    norm, x = nn.BatchNorm1d(1, eps=0), flow.tensor([[1.0], [3.0]])
    norm.track_running_stats = False
    assert norm(x).tolist() == [[-1], [1]]
    assert norm.eval()(x).tolist() == [[1], [3]]
    assert int(norm.num_batches_tracked) == 0


def test_a_layer_norm_takes_one_row_and_rows_of_nothing():
    assert nn.LayerNorm(2, eps=0)(flow.tensor([1.0, 3.0])).tolist() == [-1, 1]
    assert nn.LayerNorm(0)(flow.ones(2, 0)).shape == (2, 0)


def test_only_rms_norm_keeps_the_dtype_of_a_narrower_input():
    x = flow.ones(1, 2).half()
    assert (nn.RMSNorm(2)(x).dtype, nn.LayerNorm(2)(x).dtype) == (flow.float16, flow.float32)


@pytest.mark.mpi
def test_a_norm_of_a_split_tensor_equals_that_of_the_whole():
    code = """
import copy
import numpy as np
import spec_ref as flow
from spec_ref import nn

random, everywhere = np.random.RandomState(0), flow.placement.all("cpu")
x, dy = random.standard_normal((2, 3, 4, 5))
for alone in nn.LayerNorm(5), nn.LayerNorm(x.shape), nn.GroupNorm(2, 4), nn.FusedBatchNorm1d(4):
    for sbp in map(flow.sbp.split, (0, 2)):
        found = []
        shared = copy.deepcopy(alone).double().to_global(everywhere, flow.sbp.broadcast)
        where = {"placement": everywhere, "sbp": sbp}
        for norm, options in (copy.deepcopy(alone).double(), {}), (shared, where):
            leaf = flow.tensor(x, requires_grad=True, **options)
            y = norm(leaf)
            y.backward(flow.tensor(dy, **options))
            found.append([t.numpy() for t in (y, leaf.grad, norm.weight.grad, norm.bias.grad)])
        for one, other in zip(*found):
            np.testing.assert_allclose(one, other, atol=1e-12)
"""
    status, output, errors = python("-c", code, ranks=2)
    assert status == 0, output + errors
