"""The two results that every listed member has besides its behaviour: presence and signature."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from inspect import Parameter, Signature
from typing import Any

from conformance.harness.kit import Kit
from conformance.model import signatures
from conformance.model.clause import Clause
from conformance.model.pages import Page
from conformance.numerics.checks import Mismatch, holds, listener

PRESENCE = "The class has each member that its page lists, and each method is callable."
SIGNATURE = (
    "A method takes its documented parameters under their names, in their order and with their "
    "defaults. It may take further optional ones, or pass some on as *args and **kwargs."
)
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = {Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD}


def clauses_for(page: Page) -> list[Clause]:
    classes, methods = (
        [page.class_name],
        [m for m in page.members if m not in signatures.ATTRIBUTES],
    )
    return [
        Clause("member.presence", PRESENCE, classes, page.members, _presence, kind="presence"),
        Clause("member.signature", SIGNATURE, classes, methods, _signature, kind="signature"),
    ]


def is_specified(class_name: str, member: str) -> bool:
    return member in signatures.ATTRIBUTES or signatures.documented(class_name, member) is not None


def _presence(kit: Kit) -> None:
    # hasattr would also find the metaclass's members, such as its __call__.
    defined = any(kit.member in vars(base) for base in kit.cls.__mro__)
    holds(defined, f"{kit.cls.__name__} has a member {kit.member}")
    if kit.member not in signatures.ATTRIBUTES:
        holds(callable(getattr(kit.cls, kit.member)), f"{kit.member} is callable")


def _signature(kit: Kit) -> None:
    _presence(kit)
    owner = next(base for base in kit.cls.__mro__ if kit.member in vars(base))
    if owner is object and kit.member != "__init__":
        return  # Python's own, some of which cannot be inspected.
    require_signature(kit, vars(owner)[kit.member].__get__(object.__new__(kit.cls), kit.cls))


def require_signature(kit: Kit, function: Any) -> None:
    """`function`, which takes no ``self``, has the documented signature of the case's member."""
    due = signatures.documented(kit.class_name, kit.member)
    assert due is not None
    listener.get()(str(due))
    found = inspect.signature(function)
    problems = list(_differences(found, due, kit.flow))
    if problems:
        bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
        raise Mismatch(got=str(Signature(bare)), expected=str(due), problem="; ".join(problems))


def _differences(found: Signature, due: Signature, flow: Any) -> Iterator[str]:
    kinds = {parameter.kind for parameter in found.parameters.values()}
    positional = [p for p in found.parameters.values() if p.kind in POSITIONAL]
    matched = set()
    for place, wanted in enumerate(due.parameters.values()):
        if wanted.kind in VARIADIC:
            # What such a method accepts is a matter of behaviour, however it is spelt.
            return
        if wanted.kind in POSITIONAL and place < len(positional):
            actual: Parameter | None = positional[place]
        else:
            actual = found.parameters.get(wanted.name)
        if actual is None or actual.kind in VARIADIC:
            by_position = (
                wanted.kind is wanted.POSITIONAL_ONLY and Parameter.VAR_POSITIONAL in kinds
            )
            if not (by_position or kinds >= VARIADIC):
                yield f"{wanted.name} is missing"
            continue
        matched.add(actual.name)
        if wanted.kind is not wanted.POSITIONAL_ONLY:
            yield from _parameter_differences(actual, wanted, flow, kinds >= VARIADIC)
    for name, parameter in found.parameters.items():
        required = parameter.default is parameter.empty and parameter.kind not in VARIADIC
        if required and name not in matched:
            yield f"{name} is required, but not documented"


def _parameter_differences(
    actual: Parameter, wanted: Parameter, flow: Any, passes_on: bool
) -> Iterator[str]:
    if actual.name != wanted.name:
        yield f"{wanted.name} is due where {actual.name} stands"
    elif actual.kind is not wanted.kind and not passes_on:
        yield f"{wanted.name} must be {wanted.kind.description}"
    elif _comparable(actual.default, flow) != _comparable(wanted.default, flow):
        yield f"{wanted.name} has the wrong default"


def _comparable(default: object, flow: Any) -> object:
    if isinstance(default, signatures.InNamespace):
        return getattr(flow, default.name)
    return list(default) if isinstance(default, tuple) else default
