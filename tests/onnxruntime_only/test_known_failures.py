"""Each reason for a known failure, shown on a model of one node, without the backend."""

import math

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

NEAREST = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def results(op_type, x, *constants, **attributes):
    """The CPU provider's, and on demand those of ONNX's reference evaluator, which is slow."""
    names = ["" if array is None else f"constant{n}" for n, array in enumerate(constants)]
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        [helper.make_node(op_type, ["x", *names], ["y"], **attributes)],
        "one node",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [
            numpy_helper.from_array(a, name)
            for a, name in zip(constants, names, strict=True)
            if name
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=["CPUExecutionProvider"]
    )
    return (runner.run(None, {"x": x})[0] for runner in (session, ReferenceEvaluator(model)))


@pytest.mark.parametrize(("source", "target"), [(26, 64), (8193, 12289), (16385, 24577)])
def test_resize_divides_by_a_ratio_in_float32(source, target):
    j = np.arange(target)
    x = np.arange(source, dtype=np.float32)
    chosen = next(results("Resize", x, None, None, np.array([target]), **NEAREST))
    assert np.abs(chosen - j * source // target).max() == 1
    ratio = np.float32(target) / np.float32(source)
    np.testing.assert_array_equal(chosen, np.floor(j.astype(np.float32) / ratio))


@pytest.mark.parametrize(("source", "factor", "j", "due"), [(90, 0.3, 9, 30), (64, 1.08, 27, 25)])
def test_a_factor_in_float32_moves_an_index_in_onnx_itself(source, factor, j, due):
    x = np.arange(source, dtype=np.float32)
    chosen, reference = results("Resize", x, None, np.array([factor], np.float32), **NEAREST)
    assert chosen[j] == reference[j] == due - 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op_type", ["ReduceMax", "ReduceMin"])
def test_a_reduction_passes_over_nan(op_type, dtype):
    found, reference = results(op_type, np.array([1, np.nan, 2], dtype), keepdims=0)
    assert np.isnan(reference)
    assert found in (1, 2)


def test_the_sum_of_losses_drifts():
    count = 30_000
    scores, classes = np.tile([0.1, 0.3], (count, 1)), np.zeros(count, np.int64)
    losses, _ = results("SoftmaxCrossEntropyLoss", scores, classes, reduction="none")
    total, pairwise = results("SoftmaxCrossEntropyLoss", scores, classes, reduction="sum")
    exact = math.fsum(losses)
    allowed = 4 * (math.log2(count) + 2) * 2**-53 * exact
    assert abs(pairwise - exact) < allowed < abs(total - exact)


def test_an_output_padding_of_a_stride_is_refused():
    x, weight = np.ones((1, 1, 3), np.float32), np.ones((1, 1, 2), np.float32)
    assert next(results("ConvTranspose", x, weight, dilations=[2])).shape == (1, 1, 5)
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        next(results("ConvTranspose", x, weight, dilations=[2], output_padding=[1]))
