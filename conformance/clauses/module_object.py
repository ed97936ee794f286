"""Module: what it keeps from ``object``, and its text."""

from __future__ import annotations

import operator

import numpy as np

from conformance.clauses.module_trees import clause, plain, with_extra_state
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same


def typical_text(kit: Kit) -> str:
    return f"{kit.subject.name}({kit.module().extra_repr()})"


@clause("identity", "__eq__", "__ne__")
def identity(kit: Kit) -> None:
    """A module equals itself and nothing else, however alike."""
    module, compare, due = kit.module(), getattr(operator, kit.member), kit.member == "__eq__"
    same(compare(module, module), due)
    for other in (kit.module(), typical_text(kit), None):
        same(compare(module, other), not due)


@clause("hash", "__hash__")
def hashing(kit: Kit) -> None:
    """A module hashes by identity, whatever happens to its state."""
    module, other = kit.module(), kit.module()
    holds(hash(module) == object.__hash__(module), "the hash that object gives it")
    module.eval().register_buffer("b", kit.tensor([1]))
    holds(hash(module) == object.__hash__(module), "the hash that object gives it")
    equal(len({module, other, module}), 2)


@clause("unordered", "__lt__", "__le__", "__gt__", "__ge__")
def unordered(kit: Kit) -> None:
    """Modules have no order: the method returns NotImplemented and the operator is a TypeError."""
    module = kit.module()
    for other in (module, kit.module(), 0):
        same(getattr(module, kit.member)(other), NotImplemented)
        with kit.raises(TypeError):
            getattr(operator, kit.member)(module, other)


@clause("sizeof", "__sizeof__")
def sizeof(kit: Kit) -> None:
    """__sizeof__ is a positive int that leaves out the tensors' data."""
    module = kit.module()
    size = module.__sizeof__()
    holds(type(size) is int and size > 0, f"a positive int, not {size!r}")
    module.register_buffer("large", kit.tensor(np.zeros(4096, np.float32)))
    holds(module.__sizeof__() == size, f"still {size} with a large buffer")


@clause("subclass-hook", "__subclasshook__")
def subclass_hook(kit: Kit) -> None:
    """__subclasshook__ returns NotImplemented, so that only inheritance makes a subclass."""
    for candidate in (kit.cls, kit.nn.Module, int):
        same(kit.cls.__subclasshook__(candidate), NotImplemented)
    equal(issubclass(kit.nn.Module, kit.cls), False)


@clause("subclassing", "__init_subclass__")
def subclassing(kit: Kit) -> None:
    """The class can be subclassed, and a class keyword is a TypeError."""
    same(kit.cls.__init_subclass__(), None)
    holds(isinstance(kit.module(extra=lambda self: 1), kit.cls), "an instance of the class")
    with kit.raises(TypeError):
        type("Sub", (kit.cls,), {}, flavour=1)


@clause("str", "__str__")
def as_str(kit: Kit) -> None:
    """str of a module is its repr."""
    equal(str(kit.module()), typical_text(kit))
    module = with_extra_state(kit)
    equal(str(module), repr(module))


@clause("format", "__format__")
def as_format(kit: Kit) -> None:
    """format of a module is its repr, and any format spec is a TypeError."""
    module = kit.module()
    equal(f"{module}", typical_text(kit))
    with kit.raises(TypeError):
        format(module, ">9")


@clause("name", "_get_name")
def name(kit: Kit) -> None:
    """_get_name is the name of the module's own class, and repr shows an override of it."""
    equal(kit.module()._get_name(), kit.subject.name)
    equal(type("Derived", (kit.cls,), {})(**kit.typical_arguments())._get_name(), "Derived")
    equal(repr(kit.module(_get_name=lambda self: "Other")), f"Other({kit.module().extra_repr()})")


@clause("extra-repr", "extra_repr")
def extra_repr(kit: Kit) -> None:
    """extra_repr gives the settings that the class shows, if any, and repr shows an override."""
    equal(kit.module().extra_repr(), kit.subject.extra_repr)
    equal(repr(kit.module(extra_repr=lambda self: "k=1")), f"{kit.subject.name}(k=1)")


@clause("repr", "__repr__")
def as_repr(kit: Kit) -> None:
    """repr is Name(extra) for one extra line and no children. Otherwise each extra line and each
    child slot has a line, indented by two spaces a level. Tensors never appear."""
    equal(repr(kit.module()), typical_text(kit))
    module = with_extra_state(kit, extra_repr=lambda self: "one\ntwo")
    module.child.inner = kit.module()
    module.add_module("hole", None)
    module.again = module.other = plain(kit)
    due = [
        f"{kit.subject.name}(",
        *("  one", "  two", "  (child): Module(", f"    (inner): {typical_text(kit)}", "  )"),
        *("  (hole): None", "  (again): Plain()", "  (other): Plain()", ")"),
    ]
    equal(repr(module).split("\n"), due)


@clause("shallow-repr", "_shallow_repr")
def shallow_repr(kit: Kit) -> None:
    """_shallow_repr is the repr that the module would have without children."""
    equal(with_extra_state(kit)._shallow_repr(), typical_text(kit))
    module = with_extra_state(kit, extra_repr=lambda self: "one\ntwo")
    equal(module._shallow_repr(), f"{kit.subject.name}(\n  one\n  two\n)")
