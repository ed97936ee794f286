"""Module: walking the tree."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

from conformance.clauses.module_trees import clause, names, parameter, plain, with_extra_state
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same, same_items


def tree(kit: Kit) -> Any:
    """Children z, hole (empty), a and again (z once more); z.shared is a too, and z.leaf is new."""
    root, shared = kit.module(), kit.nn.Module()
    root.z = kit.nn.Module()
    root.z.shared, root.z.leaf = shared, kit.module()
    root.add_module("hole", None)
    root.a, root.again = shared, root.z
    return root


def expect_walk(kit: Kit, walk: Any, due: Mapping[str, Any]) -> None:
    """`walk` is what the member under test returned: pairs if it is named so, else values."""
    holds(inspect.isgenerator(walk), f"a generator, not {type(walk).__name__}")
    items = list(walk)
    if "named" in kit.member:
        equal(names(items), list(due))
        items = [value for _, value in items]
    same_items(items, due.values())


@clause("walk-modules", "named_modules", "modules")
def walk_modules(kit: Kit) -> None:
    """The walk goes depth first, parents before children, in registration order. It gives each
    module once, under its first name, and passes over empty slots."""
    root = tree(kit)
    due = {"": root, "z": root.z, "z.shared": root.a, "z.leaf": root.z.leaf}
    expect_walk(kit, getattr(root, kit.member)(), due)


@clause("walk-memo", "named_modules")
def walk_memo(kit: Kit) -> None:
    """The root is named by the prefix. A module in the memo is passed over with all below it, and
    the memo is filled in."""
    root = tree(kit)
    memo = {root.z}
    expect_walk(kit, root.named_modules(memo, "net"), {"net": root, "net.a": root.a})
    equal(memo, {root, root.z, root.a})
    empty: set[Any] = set()
    equal(len(list(root.named_modules(memo=empty))), len(empty))


@clause("walk-children", "named_children", "children")
def walk_children(kit: Kit) -> None:
    """The walk gives each direct child once, in registration order, even if it occurs deeper."""
    root = tree(kit)
    expect_walk(kit, getattr(root, kit.member)(), {"z": root.z, "a": root.a})


@clause("walk-tensors", "named_parameters", "parameters", "named_buffers", "buffers")
def walk_tensors(kit: Kit) -> None:
    """The walk gives a module's own tensors and then, unless recurse is false, its children's.
    Each object comes once, and equal ones all do. Non-persistent buffers count. A prefix is
    joined with a dot."""
    module = with_extra_state(kit)
    module.twin, module.child.tied = parameter(kit, 1, 2), module.w
    module.register_parameter("no_parameter", None)
    module.register_buffer("scratch", kit.tensor([3, 4]), persistent=False)
    module.register_buffer("no_buffer", None)
    module.child.register_buffer("tied_buffer", module.b)
    if "parameters" in kit.member:
        own, below = [*kit.subject.parameters, "w", "twin"], "child.v"
    else:
        own, below = [*kit.subject.buffers, "b", "scratch"], "child.c"

    def under(paths: list[str], prefix: str = "") -> dict[str, Any]:
        return {prefix + path: attrgetter(path)(module) for path in paths}

    walk = getattr(module, kit.member)
    expect_walk(kit, walk(), under([*own, below]))
    expect_walk(kit, walk(recurse=False), under(own))
    if "named" in kit.member:
        expect_walk(kit, walk(prefix="net"), under([*own, below], "net."))
        expect_walk(kit, walk("net", False), under(own, "net."))


@clause("walk-members", "_named_members")
def walk_members(kit: Kit) -> None:
    """_named_members walks the pairs that a function gives for each module, with dotted names,
    and drops None and values that it has met."""
    module = with_extra_state(kit)
    module.tags, module.child.tags = {"a": "x", "b": None}, {"a": "y", "b": "x"}

    def tags(owner: Any) -> Any:
        return owner.tags.items()

    expect_walk(kit, module._named_members(tags), {"a": "x", "child.a": "y"})
    expect_walk(kit, module._named_members(tags, "net"), {"net.a": "x", "net.child.a": "y"})
    expect_walk(kit, module._named_members(tags, recurse=False), {"a": "x"})


@clause("get-submodule", "get_submodule")
def get_submodule(kit: Kit) -> None:
    """get_submodule follows a dotted path, and the empty one is the module itself. A missing step
    is an AttributeError."""
    root = tree(kit)
    found = [root.get_submodule(path) for path in ("", "z", "z.leaf", "again.shared")]
    same_items(found, [root, root.z, root.z.leaf, root.a])
    for path in ("leaf", "z.missing", "missing.z"):
        with kit.raises(AttributeError):
            root.get_submodule(path)


@clause("get-submodule-kind", "get_submodule")
def get_submodule_kind(kit: Kit) -> None:
    """A step of the path that is not a module, an empty slot included, is a TypeError."""
    module = with_extra_state(kit)
    module.add_module("hole", None)
    for path in ("w", "child.c", "hole", "training"):
        with kit.raises(TypeError):
            module.get_submodule(path)


@clause("get-parameter", "get_parameter")
def get_parameter(kit: Kit) -> None:
    """get_parameter gives the very Parameter at a dotted path. A missing or empty path is an
    AttributeError."""
    module = with_extra_state(kit)
    same_items(map(module.get_parameter, ("w", "child.v")), [module.w, module.child.v])
    for path in ("", "v", "child.w", "missing.v"):
        with kit.raises(AttributeError):
            module.get_parameter(path)


@clause("get-parameter-kind", "get_parameter")
def get_parameter_kind(kit: Kit) -> None:
    """A path to anything but a Parameter, a buffer included, is a TypeError."""
    module = with_extra_state(kit)
    for path in ("b", "child", "child.c", "training"):
        with kit.raises(TypeError):
            module.get_parameter(path)


@clause("apply", "apply")
def apply(kit: Kit) -> None:
    """apply calls the function on the children and then on the module, which it returns. A module
    is visited once for each of its parents."""
    root = tree(kit)
    visited: list[Any] = []
    same(root.apply(visited.append), root)
    same_items(visited, [root.a, root.z.leaf, root.z, root.a, root])


@clause("train", "train")
def train(kit: Kit) -> None:
    """train stores the mode, calls each child's own train with it, and returns the module."""
    root = tree(kit)
    told: list[bool] = []
    root.custom = plain(kit, train=lambda self, mode=True: told.append(mode))
    for arguments, mode in [((False,), False), ((), True), ((False,), False), ((True,), True)]:
        same(root.train(*arguments), root)
        same_items([m.training for m in (root, root.z, root.z.leaf, root.a)], [mode] * 4)
    equal(told, [False, True, False, True])


@clause("eval", "eval")
def evaluate(kit: Kit) -> None:
    """eval calls the module's own train with False, and returns the module."""
    root = tree(kit)
    same(root.eval(), root)
    same_items([module.training for module in root.modules()], [False] * 4)
    told: list[bool] = []
    kit.module(train=lambda self, mode=True: told.append(mode)).eval()
    equal(told, [False])
