"""What the declarations of Linear and matmul cannot say."""

from __future__ import annotations

import math

import numpy as np

from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.model.spaces import Sample
from conformance.numerics.checks import equal, holds, same_items

linear = Chapter("linear", ["Linear"], vectors=False)
matmul = Chapter("matmul", ["matmul"], vectors=False)

# Wide enough for a library to choose its matrix units.
TILE = 64
DEPTHS = {"short": params(depth=8), "long": params(depth=4096)}
REDUCIBLE = ("float16", "bfloat16", "float32")


def _rounding_down(kit: Kit, *shape: int) -> np.ndarray:
    """Positive values. In float32 each loses nearly half a unit when it is cut to TF32."""
    values = kit.array(kit.random.uniform(1, 1.25, shape))
    if kit.dtype != "float32":
        return values
    low_bits = kit.random.randint(0x0C00, 0x1000, shape, np.int32)
    return np.asarray(values.view(np.int32) & ~0x1FFF | low_bits).view(np.float32)


def _positive_call(kit: Kit, batch: int, inputs: int, outputs: int) -> Sample:
    options = {"in_features": inputs, "out_features": outputs, "bias": False}
    x, weight = _rounding_down(kit, batch, inputs), _rounding_down(kit, outputs, inputs)
    return Sample(options, {"x": x}, {"weight": weight})


@linear("precision", "forward", cases=DEPTHS, dtypes=REDUCIBLE)
def precision(kit: Kit, depth: int) -> None:
    """Terms of one sign may be added in any order. But float32 operands keep all their bits, unless
    the backend declares TF32, and 16-bit terms are summed in float32."""
    runs.check(kit, _positive_call(kit, TILE, depth, TILE))


@linear("precision-backward", "forward", cases=DEPTHS, dtypes=REDUCIBLE)
def precision_backward(kit: Kit, depth: int) -> None:
    """The sums of the gradients, over the batch and over the outputs, are as precise."""
    for batch, outputs in ((depth, TILE), (TILE, depth)):
        dy = _rounding_down(kit, batch, outputs)
        runs.check(kit, _positive_call(kit, batch, TILE, outputs), dy=dy, judges_forward=False)


@linear("initial-state", "__init__", "reset_parameters")
def initial_state(kit: Kit) -> None:
    """The weight is (out_features, in_features). It and the bias are drawn uniformly within
    1 / sqrt(in_features). reset_parameters draws them in place."""
    module = kit.make(24, 512)
    parameters = list(module.parameters())
    if kit.member == "reset_parameters":
        for parameter in parameters:
            kit.assign(parameter, np.zeros(tuple(parameter.shape), np.float32))
        module.reset_parameters()
        same_items(module.parameters(), parameters)
    equal([tuple(parameter.shape) for parameter in parameters], [(512, 24), (512,)])
    for parameter in parameters:
        values = kit.host(parameter) * math.sqrt(24)
        # For 512 values, each of these bounds is over seven deviations away.
        is_uniform = abs(values.mean()) < 0.2 and abs(np.abs(values).mean() - 0.5) < 0.1
        holds(is_uniform and np.abs(values).max() < 1.001, "values spread within 1 / sqrt(24)")


@linear("device-and-dtype", "__init__")
def device_and_dtype(kit: Kit) -> None:
    """The parameters are made on the device and in the dtype that are given."""
    for parameter in kit.construct(kit.cls, 2, 3, True, kit.device, kit.flow.float32).parameters():
        kit.on_device(parameter)
    weight = kit.construct(kit.cls, 2, 3, dtype=kit.flow.float64).weight
    equal((weight.dtype, weight.requires_grad), (kit.flow.float64, True))


@linear("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """A batch of no rows gives one of no rows."""
    kit.expect(kit.run(kit.make(2, 3), kit.input(np.zeros((0, 2), np.float32))), np.zeros((0, 3)))


@linear("no-features", "forward")
def no_features(kit: Kit) -> None:
    """With in_features=0 the constructor raises an exception, or each output is its bias."""
    try:
        module = kit.make(0, 3)
    except (ZeroDivisionError, ValueError, RuntimeError):
        return
    kit.assign(module.bias, [1, 2, 3])
    kit.expect(kit.run(module, kit.input(np.zeros((2, 0), np.float32))), [[1, 2, 3]] * 2)


@matmul("flags", "forward")
def flags(kit: Kit) -> None:
    """transpose_a and transpose_b swap an operand's last two axes, and alpha scales the result."""
    x, other = kit.input([[1, 2], [3, 4]]), kit.input([[0, 1], [2, 0]])
    kit.expect(kit.run(kit.cls, x, other, transpose_a=True), [[6, 1], [8, 2]])
    kit.expect(kit.run(kit.cls, x, other, transpose_b=True, alpha=0.5), [[1, 1], [2, 3]])


@matmul("empty-backward", "forward")
def empty_backward(kit: Kit) -> None:
    """If x has no rows, then the other operand has a gradient of zeros."""
    for depth, columns in ((2, 3), (16, 40), (TILE, TILE + 1)):
        # The first product leaves values that are not 0 in memory which the second may be given.
        for rows in (1, 0):
            shapes = (rows, depth), (depth, columns)
            x, other = (kit.input(np.ones(shape, np.float32), gradient=True) for shape in shapes)
            kit.backward(kit.run(kit.cls, x, other), np.ones((rows, columns), np.float32))
            kit.expect(x.grad, np.full(shapes[0], columns))
            kit.expect(other.grad, np.full(shapes[1], rows))


@matmul("integers", "forward")
def integers(kit: Kit) -> None:
    """The product of int32 matrices is exact."""
    x, other = np.array([[2**25 + 1, 1], [-3, 2]], np.int32), np.array([[3], [-1]], np.int32)
    kit.expect(kit.run(kit.cls, kit.input(x), kit.input(other)), [[3 * 2**25 + 2], [-11]], "int32")
