"""Small module trees for the clauses about Module. The class under test is always the root."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.operators import FIVE

clause = Chapter("module", FIVE, vectors=False)
"""A clause written with this runs on each of the five classes."""


def parameter(kit: Kit, *values: float) -> Any:
    return kit.nn.Parameter(kit.tensor(values))


def trainable(kit: Kit, *values: float) -> Any:
    return kit.tensor(values).requires_grad_()


def plain(kit: Kit, name: str = "Plain", **methods: Callable[..., Any]) -> Any:
    """An instance of a direct subclass of Module."""
    return type(name, (kit.nn.Module,), methods)()


def with_extra_state(kit: Kit, **overrides: Callable[..., Any]) -> Any:
    """Besides its own state: parameter w, buffer b, and a child with parameter v and buffer c."""
    module = kit.module(**overrides)
    module.w = parameter(kit, 1, 2)
    module.register_buffer("b", kit.tensor([3, 4]))
    module.child = kit.nn.Module()
    module.child.v = parameter(kit, 5)
    module.child.register_buffer("c", kit.tensor([6]))
    return module


def one_rank(kit: Kit) -> Any:
    return kit.flow.placement(kit.flow.device(kit.device).type, ranks=[0])


def own_keys(kit: Kit) -> list[str]:
    """The state of a module from `with_extra_state`, without its child's."""
    return [*kit.subject.parameters, "w", *kit.subject.buffers, "b"]


def all_keys(kit: Kit) -> list[str]:
    return [*own_keys(kit), "child.v", "child.c"]


def names(pairs: Iterable[tuple[str, Any]]) -> list[str]:
    return [name for name, _ in pairs]


def tensors(module: Any) -> dict[str, Any]:
    return dict((*module.named_parameters(), *module.named_buffers()))


def snapshot(kit: Kit, module: Any) -> dict[str, Any]:
    return {name: kit.host(tensor).tolist() for name, tensor in tensors(module).items()}


def listed(kit: Kit, gradients: Iterable[Any]) -> list[Any]:
    return [None if gradient is None else kit.host(gradient).tolist() for gradient in gradients]


def give_gradients(module: Any) -> None:
    """Leave w with the gradient [3, 3], and the child's v with [2]."""
    ((module.w * 3).sum() + (module.child.v * 2).sum()).backward()


def noting(log: list[Any], entry: object = None, answer: object = None) -> Callable[..., Any]:
    """A hook or method that appends `entry`, or else its arguments, to `log`."""

    def note(*arguments: Any) -> Any:
        log.append(arguments if entry is None else entry)
        return answer

    return note
