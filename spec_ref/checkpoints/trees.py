"""Walking nested containers without recursion, and converting the tensors among them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from spec_ref.checkpoints import storable
from spec_ref.core.tensor import Tensor
from spec_ref.limits import Limit
from spec_ref.nn.parameter import Parameter

# Python's default recursion limit, so its own pickler writes nothing deeper.
NESTING = Limit("the nesting of a checkpoint", 1_000, "levels")
# A flat list of entries that each refer to the one before is deep only in this sense. Python
# hashes a tuple by unchecked recursion, which at this depth takes under 1 MB of the C stack.
SHARED_NESTING = Limit("the nesting of a checkpoint through shared containers", 10_000, "levels")

Steps: TypeAlias = Generator[Any, Any, Any]


@dataclass(slots=True)
class _Frame:
    container: object
    steps: Steps
    height: int = 0


def walk(root: Any, visit: Callable[[Any], Steps]) -> Any:
    """The result of ``visit(root)``, a generator that yields a container to get its result.

    `visit` must keep each container alive, and not enter one twice. The root is not a level.
    """
    heights: dict[int, int] = {}
    stack, result = [_Frame(root, visit(root))], None
    while stack:
        try:
            inner = stack[-1].steps.send(result)
        except StopIteration as stop:
            frame, result = stack.pop(), stop.value
            key = id(frame.container)
            height = heights[key] = max(frame.height, heights.get(key, 0))
            if height > SHARED_NESTING.most:
                raise SHARED_NESTING.error() from None
            if stack:
                stack[-1].height = max(stack[-1].height, height + 1)
        else:
            if len(stack) > NESTING.most:
                raise NESTING.error()
            stack.append(_Frame(inner, visit(inner)))
            result = None
    return result


def collect(results: list[Any], items: Sequence[Any], convert: Callable[[Any], Steps]) -> Steps:
    """Extend `results` with the converted items that it lacks.

    A tuple that holds itself through a list is entered again before it exists. Given the same
    `results`, the second visit goes on where the first stands, and does not repeat its work.
    """
    while (place := len(results)) < len(items):
        result = yield from convert(items[place])
        if len(results) == place:
            results.append(result)
    return results


def mapped(root: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """A copy of the containers around each tensor's result. Ties and parameters stay so."""
    done: dict[int, Any] = {}
    begun: dict[int, list[Any]] = {}

    def converted(value: Any) -> Steps:
        if isinstance(value, (dict, list, tuple)):
            return (yield value)
        if isinstance(value, Tensor) and id(value) not in done:
            result = function(value.detach())
            done[id(value)] = Parameter(result) if isinstance(value, Parameter) else result
        return done.get(id(value), value)

    def visit(container: Any) -> Steps:
        if id(container) in done:
            return done[id(container)]
        if isinstance(container, tuple):
            # The copy is a plain tuple, in which the pickler would find nothing to refuse.
            storable.check(container)
            items = yield from collect(begun.setdefault(id(container), []), container, converted)
            if id(container) not in done:
                done[id(container)] = tuple(items)
        else:
            result = done[id(container)] = copy.copy(container)
            for key in container if isinstance(container, dict) else range(len(container)):
                result[key] = yield from converted(container[key])
        return done[id(container)]

    return walk([root], visit)[0]
