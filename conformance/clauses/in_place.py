"""Changes in place of views that take part in a gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params

clause = Chapter("in-place", ["copy_"], vectors=False)

# A program runs on NumPy arrays as on tensors. It changes x of (3, 4), and only reads y of (3, 4).
Program = Callable[[Any, Any], Any]
PROGRAMS: dict[str, Program] = {}


def _program(function: Program) -> Program:
    PROGRAMS[function.__name__.strip("_").replace("_", "-")] = function
    return function


@_program
def _add_to_slice(x: Any, y: Any) -> Any:
    x[:, :2] += y[:, 2:]
    return x


@_program
def _assign_row(x: Any, y: Any) -> Any:
    x[0] = y[1]
    return x


@_program
def _assign_broadcast(x: Any, y: Any) -> Any:
    x[1:, ::2] = y[0, :2]
    return x


@_program
def _assign_number(x: Any, y: Any) -> Any:
    x[:, 1] = 7
    return x + y


@_program
def _assign_from_itself(x: Any, y: Any) -> Any:
    x[0] = x[2] * 3
    return x + y


@_program
def _fill_a_constant(x: Any, y: Any) -> Any:
    result = x.detach() * 0 if hasattr(x, "detach") else x * 0
    for row in range(2):
        result[row] = x[row + 1] * y[row]
    return result


@_program
def _scale_view(x: Any, y: Any) -> Any:
    view = x[1:]
    view *= y[:2]
    return x


@_program
def _base_changes_later(x: Any, y: Any) -> Any:
    view = x[:, 1:3]
    x *= y
    return view


@_program
def _sibling_changes_later(x: Any, y: Any) -> Any:
    rows, columns = x[:2], x[:, 2:]
    columns += y[:, :2]
    columns *= 2
    return rows


@_program
def _view_of_view(x: Any, y: Any) -> Any:
    turned = x.reshape(2, 6).T
    inner = turned[1:5].reshape(2, 2, 2)[1]
    inner *= y[:2, :2]
    return turned


@_program
def _used_before_and_after(x: Any, y: Any) -> Any:
    view = x[1]
    before = view + y[0]
    view *= 3
    return before + view + x


def _whole_numbers(kit: Kit, shape: tuple[int, ...] = (3, 4)) -> np.ndarray:
    return kit.random.choice([-4, -3, -2, -1, 1, 2, 3, 4], shape).astype(np.float32)


EACH_PROGRAM = {name: params(program=name) for name in PROGRAMS}


@clause("views", "forward", cases=EACH_PROGRAM)
def views(kit: Kit, program: str) -> None:
    """A view may be changed in place or assigned to, and the change shows in its base and in each
    other view of those elements."""
    x, y = _whole_numbers(kit), _whole_numbers(kit)
    kit.expect(PROGRAMS[program](kit.tensor(x), kit.input(y)), PROGRAMS[program](x.copy(), y))


@clause("views-backward", "forward", cases=EACH_PROGRAM)
def views_backward(kit: Kit, program: str) -> None:
    """After such a change, the gradients are those of what was computed. They pass through a base
    whose view was changed, and through a view whose base was changed. A value that was overwritten
    gets none."""
    run, arrays = PROGRAMS[program], np.stack([_whole_numbers(kit), _whole_numbers(kit)])
    leaves = [kit.input(values, gradient=True) for values in arrays]
    result, due = run(leaves[0].clone(), leaves[1]), run(*arrays.copy())
    kit.expect(result, due)
    dy = _whole_numbers(kit, due.shape)
    kit.backward(result, dy)
    # Each program is linear in each element, so a step of 1 gives the derivative exactly.
    steps = np.eye(arrays.size, dtype=np.float32).reshape(-1, *arrays.shape)
    slopes = np.reshape([np.vdot(run(*(arrays + step)) - due, dy) for step in steps], arrays.shape)
    for leaf, slope in zip(leaves, slopes, strict=True):
        kit.expect(leaf.grad, slope)


@clause("trainable-leaf", "forward")
def trainable_leaf(kit: Kit) -> None:
    """Changing a view of a trainable leaf in place is a RuntimeError, except under no_grad."""
    leaf = kit.tensor([1, 2, 3]).requires_grad_()
    with kit.raises(RuntimeError):
        leaf[1:].mul_(2)
    with kit.flow.no_grad():
        leaf[1:].mul_(2)
        leaf[0] = 5
    kit.expect(leaf, [5, 4, 6])


@clause("needed-value-backward", "forward")
def needed_value(kit: Kit) -> None:
    """If a value that a gradient needs is changed through a view, the backward pass is a
    RuntimeError, or gives the gradient of what was computed."""
    leaf = kit.input([1, 2, 3], gradient=True)
    x = leaf.clone()
    y = (x * x).sum()
    x[1:].mul_(2)
    try:
        y.backward()
    except RuntimeError:
        kit.expect(x, [1, 4, 6])
    else:
        kit.expect(leaf.grad, [2, 4, 6])


@Chapter("in-place", ["ReLU"], vectors=False)("layer-backward", "forward")
def layer(kit: Kit) -> None:
    """A layer with inplace=True may be given a view. The gradient of the base passes through the
    layer at the view's elements, and unchanged at the others."""
    leaf = kit.input([[-1, 2, -3], [4, -5, 6]], gradient=True)
    x = leaf.clone()
    kit.make(inplace=True)(x[:, 1:])
    kit.expect(x, [[-1, 2, 0], [4, 0, 6]])
    kit.backward(x, kit.array([[1, 2, 3], [4, 5, 6]]))
    kit.expect(leaf.grad, [[1, 2, 0], [4, 0, 6]])
