"""The functions that make tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.clauses.module_trees import one_rank
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds, same
from conformance.numerics.tolerances import Expected, storage
from conformance.operators.factories import LIKE, TYPED

# For each function, its arguments and the values that they give. None stands for a tensor's.
CALLS: dict[str, tuple[tuple[Any, ...], Any]] = {
    "arange": ((1, 7, 2), [1, 3, 5]),
    "linspace": ((0, 8, 5), [0, 2, 4, 6, 8]),
    "full": (((2, 1), 3), [[3], [3]]),
    "eye": ((2, 3), [[1, 0, 0], [0, 1, 0]]),
    "full_like": ((None, 3), [[3, 3]]),
    "zeros_like": ((None,), [[0, 0]]),
    "ones_like": ((None,), [[1, 1]]),
}


def about(name: str, *functions: str, **options: Any) -> Callable[[Any], Any]:
    return Chapter("factory", functions, vectors=False)(name, "forward", **options)


def _made(kit: Kit, *arguments: Any, **named: Any) -> Any:
    return kit.run(kit.cls, *arguments, **{"device": kit.device} | named)


def _typical(kit: Kit, **options: Any) -> tuple[Any, Any]:
    """The result of the function's call in `CALLS`, and the values that are due."""
    arguments, due = CALLS[kit.class_name]
    like = kit.tensor([[5, 6]], "float32", "cpu")
    return kit.run(kit.cls, *(like if a is None else a for a in arguments), **options), due


@about("floating", *CALLS, dtypes=FLOATS)
def floating(kit: Kit) -> None:
    """It makes a leaf with the given device and dtype, which requires a gradient if asked."""
    dtype = getattr(kit.flow, kit.dtype)
    for asked in (False, True):
        made, due = _typical(kit, dtype=dtype, device=kit.device, requires_grad=asked)
        kit.expect(made, due)
        equal((made.requires_grad, made.is_leaf), (asked, True))


@about("integers", *CALLS)
def integers(kit: Kit) -> None:
    """The dtype may be one of integers. Each call gives new memory, by default on the CPU."""
    for dtype in ("uint8", "int32", "int64"):
        kit.expect(*_typical(kit, dtype=getattr(kit.flow, dtype), device=kit.device), dtype)
        _typical(kit, dtype=getattr(kit.flow, dtype))[0].fill_(9)
        kit.expect(*_typical(kit, dtype=getattr(kit.flow, dtype)), dtype, "cpu")


@about("global", "arange", "linspace", "full", "eye")
def global_result(kit: Kit) -> None:
    """With a placement and an sbp it makes a global tensor, whose whole value is the same."""
    placement, sbp = one_rank(kit), kit.flow.sbp.broadcast
    arguments, due = CALLS[kit.class_name]
    made = kit.cls(*arguments, dtype=kit.flow.float32, placement=placement, sbp=sbp)
    equal((made.placement == placement, made.sbp == (sbp,)), (True, True))
    kit.expect(made.to_local(), due)


@about("like", *LIKE)
def like(kit: Kit) -> None:
    """It has the shape, dtype and device of its input, of any strides, and no gradient."""
    (_, *rest), ((value, _),) = CALLS[kit.class_name]
    for x, dtype in (
        (kit.input(np.full((2, 3), np.nan, np.float32), "strided", gradient=True), "float32"),
        (kit.input(np.array(4, np.int32)), "int32"),
        (kit.input(np.zeros((0, 2), np.int64)), "int64"),
    ):
        made = kit.run(kit.cls, x, *rest)
        kit.expect(made, np.full(tuple(x.shape), value), dtype)
        same(made.requires_grad, False)


@about("like-global", *LIKE)
def like_global(kit: Kit) -> None:
    """Of a global input, it has the placement and the sbp too."""
    (_, *rest), due = CALLS[kit.class_name]
    x = kit.tensor([[5, 6]]).to_global(one_rank(kit), kit.flow.sbp.split(1))
    made = kit.cls(x, *rest)
    equal((made.placement == x.placement, made.sbp == x.sbp), (True, True))
    kit.expect(made.to_local(), due)


@about("arange", "arange")
def arange(kit: Kit) -> None:
    """It gives start + i * step for each i below ceil((end - start) / step). One number alone is
    the end. The dtype is int64 if all are integers, and else float32."""
    for arguments, due in {
        (3,): [0, 1, 2],
        (-2, 1): [-2, -1, 0],
        (5, -2, -3): [5, 2, -1],
        (0, 6, 3): [0, 3],
        (4, 4): [],
        (2**40, 2**40 + 2): [2**40, 2**40 + 1],
    }.items():
        kit.expect(_made(kit, *arguments), np.array(due, np.int64), "int64")
    kit.expect(_made(kit, 2.5), [0, 1, 2])
    kit.expect(_made(kit, 1, 2, 0.25), [1, 1.25, 1.5, 1.75])
    kit.expect(_made(kit, 1, 0, -0.375), [1, 0.625, 0.25])


@about("long", "arange", "linspace")
def long_range(kit: Kit) -> None:
    """Each value is within rounding of the larger end, however many come before it. Adding the step
    again and again is not."""
    arguments = (0, 999.95, 0.1) if kit.class_name == "arange" else (0, 999.9, 10_000)
    kit.expect(_made(kit, *arguments), Expected(np.arange(10_000) / 10, storage("float32", 1000)))


@about("linspace", "linspace")
def linspace(kit: Kit) -> None:
    """It gives so many evenly spaced values, from start to end, in float32. One step gives
    start."""
    for arguments, due in {
        (0, 1, 5): [0, 0.25, 0.5, 0.75, 1],
        (3, -3, 4): [3, 1, -1, -3],
        (2, 5, 1): [2],
        (2, 5, 0): [],
    }.items():
        kit.expect(_made(kit, *arguments), np.array(due, np.float32))


@about("equal-ends", "linspace")
def equal_ends(kit: Kit) -> None:
    """With equal ends every value is that number, and the options still apply."""
    kit.expect(_made(kit, 2, 2, 3, dtype=kit.flow.int32), [2, 2, 2], "int32")


@about("integer-steps", "linspace")
def integer_steps(kit: Kit) -> None:
    """In a dtype of integers each value is rounded toward 0, so the last is still the end."""
    kit.expect(_made(kit, 0, 10, 4, dtype=kit.flow.int64), [0, 3, 6, 10], "int64")


@about("full", "full")
def full(kit: Kit) -> None:
    """Unless it is given, the dtype is bool, int64 or float32, as the value is. Nothing of the
    value is lost that the dtype can hold."""
    for value, dtype in ((True, "bool"), (2**60 + 1, "int64"), (-np.inf, "float32")):
        made = _made(kit, (2,), value)
        kit.expect(made, np.full(2, value), dtype)
        equal(made.tolist(), [value] * 2)
    kit.expect(_made(kit, [0, 2], 0.5), np.zeros((0, 2)))
    kit.expect(_made(kit, (1,), -2.75, dtype=kit.flow.int32), [-2], "int32")


@about("no-axes", "full")
def no_axes(kit: Kit) -> None:
    """An empty size gives a 0-d tensor."""
    kit.expect(_made(kit, (), 0.5), 0.5)


@about("empty", "empty")
def empty(kit: Kit) -> None:
    """It takes lengths or one sequence of them, and gives a contiguous tensor that can be written.
    The dtype is float32 unless it is given."""
    for lengths, shape in (((2, 3), (2, 3)), (([2, 3],), (2, 3)), (((),), ()), ((0,), (0,))):
        made = kit.cls(*lengths, device=kit.device)
        holds(made.is_contiguous(), "a contiguous tensor")
        kit.expect(made.fill_(4), np.full(shape, 4))
    kit.expect(kit.cls(2, dtype=kit.flow.int32).fill_(4), [4, 4], "int32", "cpu")
    same(kit.cls(2, requires_grad=True).requires_grad, True)


@about("eye", "eye")
def eye(kit: Kit) -> None:
    """It is 1 on the diagonal and else 0, in float32. It is square unless the columns are given."""
    kit.expect(_made(kit, 2), [[1, 0], [0, 1]])
    kit.expect(_made(kit, 3, 2), [[1, 0], [0, 1], [0, 0]])


MISTAKES = {"arange": (0, 3, 0), "full": ((2, -1), 0), "empty": (2, -1)}


@about("errors", *MISTAKES)
def errors(kit: Kit) -> None:
    """A step of 0 and a negative length are each a RuntimeError or a ValueError."""
    with kit.raises(RuntimeError, ValueError):
        _made(kit, *MISTAKES[kit.class_name])


@about("shared-memory", "from_numpy", "as_tensor")
def shared_memory(kit: Kit) -> None:
    """An array gives a tensor on the CPU in the same memory and dtype, transposed or not. A change
    to either shows in the other."""
    for dtype in ("float32", "float64", "int64", "uint8"):
        for axes in ((0, 1), (1, 0)):
            array = np.array([[1, 2, 3], [4, 5, 6]], dtype).transpose(axes)
            made = kit.cls(array)
            array[0, 0] = 7
            kit.expect(made, np.transpose([[7, 2, 3], [4, 5, 6]], axes), dtype, "cpu")
            made[1, 1].fill_(9)
            kit.synchronize()
            equal(int(array[1, 1]), 9)


@about("as-tensor", "as_tensor")
def as_tensor(kit: Kit) -> None:
    """A tensor that has the dtype and the device is returned itself. Anything else is converted,
    and an array is then copied. Python's floats give float32, and its integers int64."""
    x, array = kit.tensor([1.5, -2.5]), np.array([1.5, -2.5])
    same(kit.cls(x), x)
    kit.expect(kit.cls(x, dtype=kit.flow.int32), [1, -2], "int32")
    made = kit.cls(array, dtype=kit.flow.float32, device=x.device)
    array[0] = 0
    kit.expect(made, [1.5, -2.5])
    kit.expect(kit.cls([[1, 2]], device=x.device), [[1, 2]], "int64")
    kit.expect(kit.cls(0.5, device=x.device), 0.5)


@about("as-tensor-backward", "as_tensor")
def as_tensor_backward(kit: Kit) -> None:
    """A tensor that is converted keeps its history."""
    x = kit.input([1, 2], gradient=True)
    kit.cls(x, device=kit.flow.device("cpu")).backward(kit.tensor([3, 4], device="cpu"))
    kit.expect(x.grad, [3, 4])


@about("named-device", "as_tensor")
def named_device(kit: Kit) -> None:
    """The device of an array may be given by its name."""
    kit.expect(_made(kit, np.array([1, 2], np.float32)), [1, 2])


@about("one-rounding", "as_tensor", "DoubleTensor")
def one_rounding(kit: Kit) -> None:
    """Python's floats reach float64 as they are, and not by way of float32."""
    options = {"dtype": kit.flow.float64} if kit.class_name == "as_tensor" else {}
    kit.expect(kit.run(kit.cls, [0.1], **options), [0.1], "float64", "cpu")


@about("typed", *TYPED, cases={"data": params(sizes=False), "sizes": params(sizes=True)})
def typed(kit: Kit, sizes: bool) -> None:
    """It makes a Tensor of its dtype on the CPU: from a sequence or an array, or with
    unspecified values from lengths. Without arguments it has no elements."""
    dtype = TYPED[kit.class_name]
    if sizes:
        made = kit.cls(2, 3)
        equal((tuple(made.shape), made.dtype == getattr(kit.flow, dtype)), ((2, 3), True))
        kit.expect(kit.cls(), np.zeros(0), dtype, "cpu")
        return
    array = np.array([[0, 1, 1]], dtype)
    for data in ([[0, 1, 1]], array.copy()):
        kit.expect(kit.run(kit.cls, data), array, dtype, "cpu")
