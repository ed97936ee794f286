"""What the declarations of indexing and of Embedding cannot say."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.loss import unless_refused
from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.model.spaces import Sample
from conformance.numerics.checks import equal, holds, same_items
from conformance.operators.indexing import longs

reading = Chapter("index-read", ["__getitem__"], vectors=False)
writing = Chapter("index-write", ["__setitem__"], vectors=False)
embedding = Chapter("embedding", ["Embedding"], vectors=False)


def _of(*functions: str) -> Chapter:
    return Chapter("indexing", functions, vectors=False)


ALL, BLOCK = slice(None), np.arange(24, dtype=np.float32).reshape(2, 3, 4)
KEYS: dict[str, Any] = {
    "list": [1, 0, 1],
    "lists": ([0, 1], ALL, [3, -1]),
    "array": (ALL, np.array([[2], [0]]), longs(1, 3)),
    "list-of-bools": (ALL, [True, False, True]),
    "mask-and-slice": (BLOCK[..., 0] > 6, slice(1, 3)),
    "no-indices": np.zeros(0, np.int64),
    "empty-mask": BLOCK < 0,
    "true": True,
}
KEY_CASES = {name: params(key=name) for name in KEYS}
STRAYS = {"just-past": params(stray=3), "far": params(stray=2**31 + 1)}


def _on_device(kit: Kit, key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(_on_device(kit, part) for part in key)
    return kit.input(key) if isinstance(key, np.ndarray) else key


@reading("keys", "forward", cases=KEY_CASES)
def reading_keys(kit: Kit, key: str) -> None:
    """A key may have lists, several indices that broadcast, masks and bools, and may select
    nothing. If indexed axes lie apart, the axes of the indices come first."""
    kit.expect(kit.input(BLOCK)[_on_device(kit, KEYS[key])], BLOCK[KEYS[key]])


@reading("int-first", "forward")
def int_first(kit: Kit) -> None:
    """An int, or a 0-d integer tensor, takes its axis away before the other indices apply. So
    x[1, :, index] is x[1][:, index], where NumPy would put the axis of the indices first."""
    x, index = kit.input(BLOCK), longs(3, 0)
    for first in (1, kit.input(np.array(1, np.int64))):
        kit.expect(x[first, :, kit.input(index)], BLOCK[1][:, index])


@reading("numpy-array", "forward")
def numpy_array(kit: Kit) -> None:
    """An index may be a NumPy array. The result is a copy."""
    y = kit.input(BLOCK)[longs(1, 1, 0)]
    kit.expect(y, BLOCK[[1, 1, 0]])
    y.fill_(0)


@writing("keys", "forward", cases=KEY_CASES)
def writing_keys(kit: Kit, key: str) -> None:
    """Each key that reads can be assigned a number. With += a place that is named twice gains
    once."""
    x, due, spelled = kit.tensor(BLOCK), BLOCK.copy(), _on_device(kit, KEYS[key])
    x[spelled] += 1
    due[KEYS[key]] += 1
    kit.expect(x, due)
    x[spelled] = due[KEYS[key]] = -1
    kit.expect(x, due)


@writing("through-a-view", "forward")
def through_a_view(kit: Kit) -> None:
    """An assignment to a view changes its base, and replaces even NaN and infinities."""
    x = kit.tensor([[1, 2, 3], [np.nan, np.inf, 6]])
    x[1][kit.input(np.array([True, True, False]))] = 0
    kit.expect(x, [[1, 2, 3], [0, 0, 6]])


@_of("scatter")("number", "forward")
def scattering_a_number(kit: Kit) -> None:
    """A number may stand for the source, and reduce="add" adds to what is there."""
    x, index = kit.input([[1, 2, 3]]), kit.input(longs([2, 0, 2]))
    kit.expect(kit.flow.scatter(x, 1, index, 7.0), [[7, 2, 7]])
    kit.expect(kit.flow.scatter(x, 1, index, 7.0, reduce="add"), [[8, 2, 17]])


def _called(kit: Kit, x: np.ndarray, index: np.ndarray) -> Any:
    """The case's function along the vector `x`, which is also the source if it takes one."""
    inputs = [kit.input(values) for values in (x, index, x[: len(index)])]
    return kit.run(runs.construct(kit, {"dim": 0}), *inputs[: len(kit.subject.inputs)])


@_of("gather", "index_select", "scatter_add")(
    "whole-numbers",
    "forward",
    cases={n: params(dtype=n) for n in ("int64", "int32", "uint8", "bool")},
)
def whole_numbers(kit: Kit, dtype: str) -> None:
    """Integers and bools keep their dtype and all their bits. The sum of bools is their or."""
    large = 1 if dtype == "bool" else np.iinfo(dtype).max // 4
    x = np.array([large, 1, 0], dtype)
    due = x + np.array([0, 0, x[0] + x[1]], dtype) if kit.class_name == "scatter_add" else x[[2, 0]]
    got = _called(kit, x, longs(2, 2) if kit.class_name == "scatter_add" else longs(2, 0))
    kit.expect(got, due, dtype)


@_of("gather", "index_select", "scatter_add")("out-of-range", "forward", cases=STRAYS)
def out_of_range(kit: Kit, stray: int) -> None:
    """An index past the end raises by the next synchronisation, or else reads 0 and adds nothing.
    The reference raises IndexError."""
    with unless_refused():
        y = _called(kit, kit.array([1, 2, 3]), longs(stray, 1))
        kit.expect(y, [1, 4, 3] if kit.class_name == "scatter_add" else [0, 2])


@_of("index_select")("no-indices", "forward")
def no_indices(kit: Kit) -> None:
    """With no indices the result is empty along dim, and the input's gradient is 0."""
    x = kit.input(BLOCK, gradient=True)
    y = kit.run(kit.cls, x, 1, kit.input(KEYS["no-indices"]))
    kit.expect(y, np.zeros((2, 0, 4)))
    kit.backward(y, np.zeros((2, 0, 4), np.float32))
    kit.expect(x.grad, np.zeros_like(BLOCK))


@_of("scatter_add")("repeatable", "forward")
def repeatable(kit: Kit) -> None:
    """The same call gives the same bits, however many terms meet in one place."""
    x, index = kit.normal(4096, spread=100), kit.random.randint(3, size=4096, dtype=np.int64)
    first = kit.host(_called(kit, x, index))
    for _ in range(4):
        kit.expect(_called(kit, x, index), first)


@_of("one_hot")("values", "forward")
def one_hot_values(kit: Kit) -> None:
    """on_value and off_value stand for 1 and 0. If either is a float, the result is float32."""
    y = kit.nn.functional.one_hot(kit.input(longs(1)), 3, on_value=2.5, off_value=-1)
    kit.expect(y, [[-1, 2.5, -1]])


@embedding("initial-state", "__init__", "reset_parameters")
def initial_state(kit: Kit) -> None:
    """The weight is drawn from the standard normal distribution, but for zeros at padding_idx,
    which may count from the end. reset_parameters draws it in place."""
    module = kit.make(65, 64, padding_idx=-1)
    weight = module.weight
    if kit.member == "reset_parameters":
        kit.assign(weight, np.ones((65, 64), np.float32))
        module.reset_parameters()
        same_items(module.parameters(), [weight])
    equal(module.padding_idx, 64)
    kit.expect(weight[64], np.zeros(64))
    values = kit.host(weight)[:64]
    # For 4,096 values, each of these bounds is over six deviations away.
    moments = abs(values.mean()) < 0.1 and abs(values.std() - 1) < 0.07
    holds(moments and abs(np.mean(np.abs(values) < 1) - 0.683) < 0.05, "standard normal values")


@embedding("given-weight", "__init__")
def given_weight(kit: Kit) -> None:
    """_weight becomes the parameter as it is, even at padding_idx."""
    module = kit.make(2, 1, padding_idx=0, _weight=kit.tensor([[5], [7]]))
    kit.expect(module.weight, [[5], [7]])
    holds(module.weight.requires_grad, "the weight requires a gradient")


OPTIONS: dict[str, dict[str, Any]] = {
    "padding": {"padding_idx": 2},
    "by-frequency": {"scale_grad_by_freq": True, "padding_idx": 0},
    "max-norm": {"max_norm": 2.0},
    "max-norm-1": {"max_norm": 4.0, "norm_type": 1.0},
}


def _with_options(kit: Kit, name: str, **call: Any) -> None:
    options = {"num_embeddings": 40, "embedding_dim": 5, **OPTIONS[name]}
    x = kit.random.randint(30, size=(7, 9), dtype=np.int64)
    x[0, :3] = 0, 2, 2
    runs.check(kit, Sample(options, {"x": x}, {"weight": kit.normal((40, 5))}), **call)


@embedding("options", "forward", cases={n: params(name=n) for n in OPTIONS})
def options(kit: Kit, name: str) -> None:
    """padding_idx, scale_grad_by_freq and max_norm hold among many indices, some of them repeated.
    max_norm changes no row that is not named."""
    _with_options(kit, name)


@embedding(
    "options-backward",
    "forward",
    cases={n: params(name=n) for n in OPTIONS},
    dtypes=("float16", "float32"),
)
def options_backward(kit: Kit, name: str) -> None:
    """So they do for the gradient, which does not pass through the scaling of max_norm."""
    _with_options(kit, name, dy={"seed": 1}, judges_forward=False)


@embedding("shapes", "forward")
def shapes(kit: Kit) -> None:
    """A 0-d index gives one row, and no indices give no rows."""
    module = kit.make(3, 2)
    for index in (np.array(2, np.int64), np.zeros((0, 4), np.int64)):
        kit.expect(kit.run(module, kit.input(index)), kit.host(module.weight)[index])


@embedding("out-of-range", "forward", cases=STRAYS | {"negative": params(stray=-1)})
def row_out_of_range(kit: Kit, stray: int) -> None:
    """An index that names no row raises by the next synchronisation, or else gives zeros. The
    reference raises IndexError."""
    with unless_refused():
        kit.expect(kit.run(kit.make(3, 2), kit.input(longs(stray))), [[0, 0]])
