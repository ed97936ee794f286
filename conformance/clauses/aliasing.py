"""Which results share their input's memory, and what the declarations of views cannot say."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, same

SHAPE = (2, 4, 6)
Function = Callable[[Any, Any], Any]

# Each subject's call on a tensor, and the same on a NumPy array.
VIEWS: dict[str, tuple[Function, Callable[[np.ndarray], Any]]] = {
    "reshape": (lambda flow, x: flow.reshape(x, (8, 6)), lambda a: a.reshape(8, 6)),
    "view": (lambda flow, x: x.view(-1, 3), lambda a: a.reshape(-1, 3)),
    "Flatten": (lambda flow, x: flow.nn.Flatten()(x), lambda a: a.reshape(2, 24)),
    "squeeze": (lambda flow, x: x[:, 1:2].squeeze(1), lambda a: a[:, 1]),
    "unsqueeze": (lambda flow, x: x[..., ::2].unsqueeze(1), lambda a: a[:, None, :, ::2]),
    "permute": (lambda flow, x: x.permute(2, 0, 1), lambda a: a.transpose(2, 0, 1)),
    "transpose": (lambda flow, x: x.transpose(0, 2), lambda a: a.swapaxes(0, 2)),
    "t": (lambda flow, x: x[1].t(), lambda a: a[1].T),
    "movedim": (lambda flow, x: flow.movedim(x, 0, 2), lambda a: np.moveaxis(a, 0, 2)),
    "narrow": (lambda flow, x: x.narrow(2, 1, 3), lambda a: a[..., 1:4]),
    "select": (lambda flow, x: flow.select(x, 1, 2), lambda a: a[:, 2]),
    "split": (lambda flow, x: x.split([1, 3], dim=1)[1], lambda a: a[:, 1:]),
    "chunk": (lambda flow, x: x.chunk(3, dim=2)[1], lambda a: a[..., 2:4]),
    "unbind": (lambda flow, x: x.unbind(1)[3], lambda a: a[:, 3]),
}
# Calls that leave the values as they are, so that returning the input is tempting.
COPIES: dict[str, Function] = {
    "clone": lambda flow, x: x.clone(),
    "stack": lambda flow, x: flow.stack([x])[0],
    "cat": lambda flow, x: flow.cat([x]),
    "repeat": lambda flow, x: x.repeat(1, 1, 1),
    "tile": lambda flow, x: flow.tile(x, (1,)),
    "flip": lambda flow, x: x[None].flip((0,))[0],
    "roll": lambda flow, x: flow.roll(x, 0, 0),
    "tril": lambda flow, x: flow.tril(x, 9),
    "triu": lambda flow, x: flow.triu(x, -9),
}


def _numbered(kit: Kit) -> tuple[Any, np.ndarray]:
    values = np.arange(np.prod(SHAPE), dtype=np.float32).reshape(SHAPE)
    return kit.tensor(values), values


def _expect_shared(kit: Kit, x: Any, view: Any, values: np.ndarray, part: np.ndarray) -> None:
    kit.expect(view, part)
    view.mul_(2)
    part *= 2
    kit.expect(x, values)
    x.add_(1)
    kit.expect(view, part + 1)


@Chapter("aliasing", list(VIEWS), vectors=False)("shared", "forward")
def shared(kit: Kit) -> None:
    """The result is a view: a change to it shows in the input, and a change to the input in it."""
    (x, values), (function, in_numpy) = _numbered(kit), VIEWS[kit.class_name]
    _expect_shared(kit, x, function(kit.flow, x), values, in_numpy(values))


@Chapter("aliasing", ["view", "reshape"], vectors=False)("strided", "forward")
def strided(kit: Kit) -> None:
    """Of a transposed tensor too it gives a view, where it splits an axis or joins axes that
    follow each other in memory."""
    for shape in ((3, 2, 2, 4), (6, 8), (6, 1, 4, 2)):
        x, values = _numbered(kit)
        view = getattr(x.permute(2, 0, 1), kit.class_name)(*shape)
        _expect_shared(kit, x, view, values, values.transpose(2, 0, 1).reshape(shape))


@Chapter("aliasing", ["view"], vectors=False)("no-view", "forward")
def no_view(kit: Kit) -> None:
    """Where the strides allow no view, view is a RuntimeError, and reshape gives a copy."""
    x, values = _numbered(kit)
    with kit.raises(RuntimeError):
        x.transpose(1, 2).view(2, 24)
    copy = x.transpose(1, 2).reshape(2, 24)
    kit.expect(copy, values.swapaxes(1, 2).reshape(2, 24))
    copy.mul_(2)
    kit.expect(x, values)


@Chapter("aliasing", list(COPIES), vectors=False)("separate", "forward")
def separate(kit: Kit) -> None:
    """The result has memory of its own, even where it equals the input."""
    x, values = _numbered(kit)
    copy = COPIES[kit.class_name](kit.flow, x)
    copy.mul_(2)
    kit.expect(x, values)
    x.add_(1)
    kit.expect(copy, values * 2)


@Chapter("aliasing", ["Identity"], vectors=False)("identity", "__init__", "forward")
def identity(kit: Kit) -> None:
    """Identity ignores its constructor's arguments, and returns the very object it is given."""
    x, _ = _numbered(kit)
    same(kit.make(54, unused="anything")(x), x)


PARTS: dict[str, Callable[[Any], Any]] = {
    "split": lambda x: x.split([1, 2, 1], dim=1),
    "chunk": lambda x: x.chunk(3, dim=2),
    "unbind": lambda x: x.unbind(0) + x.unbind(1),
}
PLACES: dict[str, list[Any]] = {
    "split": [np.s_[:, :1], np.s_[:, 1:3], np.s_[:, 3:]],
    "chunk": [np.s_[..., :2], np.s_[..., 2:4], np.s_[..., 4:]],
    "unbind": [0, 1, *(np.s_[:, row] for row in range(4))],
}


@Chapter("aliasing", list(PARTS), vectors=False)(
    "parts-backward", "forward", cases={"all": params(step=1), "some": params(step=2)}
)
def parts_backward(kit: Kit, step: int) -> None:
    """Each part's gradient goes to that part's place. A part that is not used gives zeros."""
    x, values = _numbered(kit)
    parts, places = PARTS[kit.class_name](x.requires_grad_()), PLACES[kit.class_name]
    equal(len(parts), len(places))
    due: Any = np.zeros_like(values)
    terms = []
    for part, place in list(zip(parts, places, strict=True))[::-step]:
        weights = kit.random.randint(1, 9, tuple(part.shape)).astype(np.float32)
        terms.append((part * kit.tensor(weights)).sum())
        due[place] += weights
    sum(terms[1:], terms[0]).backward()
    kit.expect(x.grad, due)


joining = Chapter("cat", ["cat"], vectors=False)


@joining("many", "forward")
def many(kit: Kit) -> None:
    """It takes hundreds of tensors, of which some may have no entries along dim."""
    arrays = [kit.normal((2, place % 3)) for place in range(300)]
    kit.expect(kit.flow.cat([kit.input(a) for a in arrays], 1), np.concatenate(arrays, 1))


@joining("promotion", "forward")
def promotion(kit: Kit) -> None:
    """Tensors of different dtypes are joined in their common one."""
    whole, fraction = kit.tensor([1, 2], "int64"), kit.tensor([0.5])
    kit.expect(kit.flow.cat([whole, fraction]), [1, 2, 0.5])


@Chapter("expand", ["expand"], vectors=False)("together", "forward")
def together(kit: Kit) -> None:
    """broadcast_tensors expands each tensor to the shape to which they all broadcast."""
    column, row = kit.flow.broadcast_tensors(kit.input([[1], [2]]), kit.input([3, 4, 5]))
    kit.expect(column, [[1, 1, 1], [2, 2, 2]])
    kit.expect(row, [[3, 4, 5], [3, 4, 5]])
