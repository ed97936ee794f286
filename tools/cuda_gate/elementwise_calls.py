"""The counted calls of the elementwise kernels, and of sums, rankings and indexing."""

import operator
from functools import partial

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.functions.gathering import scattered
from tools.cuda_gate.calls import Call, layer, nbytes, ones

# Of ResNet-18, and of a small ViT's stream and hidden layer.
PLANES, LATE_PLANES = ((32, 64, 56, 56), (1, 26)), ((128, 512, 7, 7), (2,))
TOKENS, HIDDEN = ((12608, 384), (128,)), ((64, 197, 1536), (1, 16))
WEIGHTS = (3072, 768), (32,)
VOCABULARY = 50_000


def activation(shape, dtype, cls, backward=False, channels_last=False):
    return layer(cls(), backward, shape, dtype, channels_last, saved_inputs=1)


def function(shape, dtype, compute, other=None, channels_last=False):
    """A second operand has the axes in `other`, or with ``...`` all of them."""
    operands = [ones(shape, dtype, channels_last)]
    if other is not None:
        own = [n if other is ... or axis in other else 1 for axis, n in enumerate(shape)]
        operands.append(ones(own, dtype, channels_last))
    return lambda: compute(*operands), nbytes(*operands, compute(*operands))


def choice(shape, dtype):
    x, other, condition = ones(shape, dtype), ones(shape, dtype), ones(shape, flow.bool)
    return lambda: flow.where(condition, x, other), nbytes(x, other, condition, x)


def dropout(shape, dtype):
    module, x = nn.Dropout(0.1), ones(shape, dtype)
    return lambda: module(x), 2 * nbytes(x) + x.numel()


def loss(shape, dtype, cls, backward=False):
    module, x, target = cls(), ones(shape, dtype).requires_grad_(backward), ones(shape, dtype)
    if not backward:
        return lambda: module(x, target), nbytes(x, target)
    return _gradient(module(x, target), x), nbytes(x, target, x)


def _gradient(y, leaf):
    dy = ones(y.shape, y.dtype)

    def run():
        leaf.grad = None
        y.backward(dy, retain_graph=True)

    return run


def step(shape, dtype, make, arrays_moved):
    parameter = nn.Parameter(ones(shape, dtype))
    parameter.grad = ones(shape, dtype)
    return make([parameter]).step, arrays_moved * nbytes(parameter)


def embedding(shape, dtype, backward=False):
    """The table shrinks with the indices, for the emulator."""
    count, width = shape
    rows = VOCABULARY * count // TOKENS[0][0]
    weight, y = ones((rows, width), dtype), ones((1, *shape), dtype)
    index = flow.tensor(np.random.default_rng(0).integers(rows, size=count), device="cuda")
    if backward:
        # Without the tape, which would also copy the gradient into the leaf's.
        return lambda: scattered(y, index.reshape(1, -1, 1), rows), nbytes(index, y, weight)
    return lambda: nn.functional.embedding(index, weight), nbytes(index, y, y)


def _activation_calls():
    for cls, sizes in [
        (nn.ReLU, PLANES),
        (nn.ReLU6, PLANES),
        (nn.Hardswish, PLANES),
        (nn.SiLU, PLANES),
        (nn.Mish, PLANES),
        (nn.ELU, HIDDEN),
        (nn.Tanh, HIDDEN),
        (nn.Softplus, HIDDEN),
        (nn.GELU, HIDDEN),
    ]:
        for backward in (False, True):
            make = partial(activation, cls=cls, backward=backward)
            yield Call(cls.__name__ + ", backward" * backward, *sizes, make, 1.1, 1)
    relu = partial(activation, cls=nn.ReLU)
    yield Call("ReLU, odd size", (33, 63, 55, 55), (1, 9), relu, 1.1, 1)
    yield Call("ReLU, channels-last", *PLANES, partial(relu, channels_last=True), 1.1, 1)
    yield Call("exp", *HIDDEN, partial(function, compute=flow.exp), 1.1, 1)


def _arithmetic_calls():
    add, multiply = (partial(function, compute=each) for each in (operator.add, operator.mul))
    yield Call("Residual sum", *PLANES, partial(add, other=...), 1.1, 1)
    turning = partial(add, other=..., channels_last=True)
    yield Call("Residual sum, channels-last", PLANES[0], (1, 64, 8), turning, 1.1, 1)
    scaling = partial(function, compute=operator.methodcaller("mul", 0.125))
    for call in [
        Call("Bias of rows", *TOKENS, partial(add, other=[1]), 1.1, 1, by_blocks=True),
        Call("Scale of channels", *PLANES, partial(multiply, other=[1]), 1.1, 1),
        Call("Scale of channels, 7x7", *LATE_PLANES, partial(multiply, other=[1]), 1.1, 1),
        Call("Product with a number", *HIDDEN, scaling, 1.1, 2, main="binary"),
    ]:
        yield call._replace(streams=("x", "y"))
    yield Call("Quotient", *HIDDEN, partial(function, compute=operator.truediv, other=...), 1.1, 1)
    yield Call("where", *HIDDEN, choice, 1.1, 1)


def _reducing_calls():
    for name, shape, few, compute in [
        ("Sum of columns", TOKENS[0], (1024,), partial(flow.sum, dim=0)),
        ("Sum of channels", PLANES[0], (32, 1), partial(flow.sum, dim=(0, 2, 3))),
        ("Sum of rows", *HIDDEN, partial(flow.sum, dim=2)),
        ("Sum of all, odd size", (33, 63, 55, 55), (1, 21), flow.sum),
        ("argmax of rows", (4096, 32000), (8,), partial(flow.argmax, dim=1)),
    ]:
        yield Call(name, shape, few, partial(function, compute=compute), 1.1, 3, streams=("x",))


def all_calls():
    yield from _activation_calls()
    yield from _arithmetic_calls()
    yield from _reducing_calls()
    yield Call("Dropout", *HIDDEN, dropout, 1.1, 1)
    # Each element of the second takes an exponential and a logarithm, for only 4 bytes in 16 bits.
    for cls, limits in ((nn.MSELoss, {}), (nn.BCEWithLogitsLoss, {"most_instructions": 11})):
        forward = Call(cls.__name__, *PLANES, partial(loss, cls=cls), 1.1, 3)
        yield forward._replace(streams=("x", "target")).held_to(**limits)
        yield Call(
            cls.__name__ + ", backward", *PLANES, partial(loss, cls=cls, backward=True), 1.1, 1
        )
    sgd = partial(flow.optim.SGD, lr=0.1, momentum=0.9)
    yield Call("SGD step", *WEIGHTS, partial(step, make=sgd, arrays_moved=5), 1.1, 1)
    yield Call("Adam step", *WEIGHTS, partial(step, make=flow.optim.Adam, arrays_moved=7), 1.1, 1)
    yield Call("Embedding", *TOKENS, embedding, 1.1, 1)
    gradient = Call("Embedding, backward", *TOKENS, partial(embedding, backward=True), 1.1, 8)
    yield gradient._replace(main="scatter_sum", streams=("x", "y"), is_scaled=True)
