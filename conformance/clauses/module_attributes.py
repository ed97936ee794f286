"""Module: construction, attributes, and the three kinds of slot."""

from __future__ import annotations

from typing import Any

from conformance.clauses.module_trees import clause, names, parameter, with_extra_state
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same, same_items

REGISTRIES = {
    "register_parameter": "_parameters",
    "register_buffer": "_buffers",
    "add_module": "_modules",
}


def kinds_of(module: Any, name: str) -> list[str]:
    """Every place where a module keeps something under `name`."""
    places = [registry for registry in REGISTRIES.values() if name in getattr(module, registry)]
    return places + ["plain"] * (name in vars(module))


def fitting(kit: Kit) -> Any:
    """A value for the slot that the member under test makes."""
    if kit.member == "add_module":
        return kit.nn.Module()
    return parameter(kit, 7) if kit.member == "register_parameter" else kit.tensor([7])


@clause("new", "__new__")
def new(kit: Kit) -> None:
    """__new__ gives a fresh, uninitialised instance. It takes plain attributes, but giving it a
    parameter, buffer or child before __init__ is an AttributeError."""
    bare = kit.cls.__new__(kit.cls)
    same(type(bare), kit.cls)
    holds(bare is not kit.cls.__new__(kit.cls), "a new object each time")
    equal(vars(bare), {})
    bare.note = 1
    equal(bare.note, 1)
    with kit.raises(AttributeError):
        bare.w = parameter(kit, 1)
    with kit.raises(AttributeError):
        bare.child = kit.nn.Module()
    with kit.raises(AttributeError):
        bare.register_buffer("b", kit.tensor([1]))


@clause("init", "__init__")
def init(kit: Kit) -> None:
    """A new module is a Module in training mode, with no children and only its class's own state,
    in registries that no other instance shares. Module itself takes no arguments."""
    module, other = kit.module(), with_extra_state(kit)
    holds(isinstance(module, kit.nn.Module), "an instance of nn.Module")
    same(module.training, True)
    equal(names(module.named_parameters()), list(kit.subject.parameters))
    equal(names(module.named_buffers()), list(kit.subject.buffers))
    equal((list(module._modules), list(other._modules)), ([], ["child"]))
    with kit.raises(TypeError):
        kit.nn.Module(1)


@clause("assign-kinds", "__setattr__")
def assign_kinds(kit: Kit) -> None:
    """Assigning a Parameter registers a parameter, and a Module a child. Anything else, a bare
    tensor or a list of parameters included, is a plain attribute."""
    module = kit.module()
    values = {
        "p": (parameter(kit, 1), "_parameters"),
        "m": (kit.nn.Module(), "_modules"),
        "t": (kit.tensor([1]), "plain"),
        "ps": ([parameter(kit, 1)], "plain"),
        "nothing": (None, "plain"),
    }
    for name, (value, kind) in values.items():
        setattr(module, name, value)
        equal(kinds_of(module, name), [kind])
        same(getattr(module, name), value)


@clause("assign-evicts", "__setattr__")
def assign_evicts(kit: Kit) -> None:
    """A Parameter takes its name from a plain attribute, buffer or child; a Module takes it from
    a plain attribute or buffer."""
    module = with_extra_state(kit)
    module.note = 1
    for name in ("note", "b", "child"):
        setattr(module, name, parameter(kit, 1))
        equal(kinds_of(module, name), ["_parameters"])
    module = with_extra_state(kit)
    module.note = 1
    for name in ("note", "b"):
        setattr(module, name, kit.nn.Module())
        equal(kinds_of(module, name), ["_modules"])


@clause("assign-slots", "__setattr__")
def assign_slots(kit: Kit) -> None:
    """A slot takes None or a value of its own kind, and keeps its place and a buffer's
    persistence. Another value is a TypeError, and changes nothing."""
    module = with_extra_state(kit)
    module.last = parameter(kit, 0)
    module.register_buffer("scratch", kit.tensor([0]), persistent=False)
    w = module.w
    for name, wrong in [("w", kit.tensor([1])), ("w", kit.nn.Module()), ("child", 1), ("b", 1.0)]:
        with kit.raises(TypeError):
            setattr(module, name, wrong)
    same(module.w, w)

    for name, registry in {"w": "_parameters", "b": "_buffers", "child": "_modules"}.items():
        setattr(module, name, None)
        same(getattr(module, name), None)
        equal(kinds_of(module, name), [registry])
    module.w, module.b, module.scratch = parameter(kit, 8), kit.tensor([9]), kit.tensor([10])
    equal(names(module.named_parameters())[-2:], ["w", "last"])
    equal(names(module.named_buffers())[-2:], ["b", "scratch"])
    equal(list(module.state_dict())[-1], "b")
    kit.expect(module.b, [9])


@clause("find-slots", "__getattr__")
def find_slots(kit: Kit) -> None:
    """__getattr__ finds parameters, buffers and children, and gives None for an empty slot. For
    another name its AttributeError reads: 'X' object has no attribute 'y'."""
    module = with_extra_state(kit)
    module.register_buffer("hole", None)
    same_items(
        [module.__getattr__(name) for name in ("w", "b", "child", "hole")],
        [module._parameters["w"], module._buffers["b"], module._modules["child"], None],
    )
    with kit.raises(AttributeError, naming=(f"'{kit.subject.name}' object has no attribute 'v'",)):
        module.__getattr__("v")


@clause("find-attributes", "__getattribute__")
def find_attributes(kit: Kit) -> None:
    """__getattribute__ finds plain attributes and methods, and leaves slots to __getattr__."""
    module = with_extra_state(kit)
    module.note = note = object()
    same(module.__getattribute__("note"), note)
    same(module.__getattribute__("forward").__self__, module)
    for name in ("w", "b", "child", "unknown"):
        with kit.raises(AttributeError):
            module.__getattribute__(name)


@clause("delete", "__delattr__")
def delete(kit: Kit) -> None:
    """del removes a plain attribute or a slot of any kind, empty or not, with a buffer's mark as
    non-persistent. An unknown name is an AttributeError."""
    module = with_extra_state(kit)
    module.note = 1
    module.register_parameter("hole", None)
    module.register_buffer("scratch", kit.tensor([0]), persistent=False)
    for name in ("w", "b", "child", "note", "hole", "scratch"):
        delattr(module, name)
        equal(kinds_of(module, name), [])
        with kit.raises(AttributeError):
            delattr(module, name)
    equal(module._non_persistent_buffers_set, set())
    equal(list(module.state_dict()), [*kit.subject.parameters, *kit.subject.buffers])


@clause("dir", "__dir__")
def listing(kit: Kit) -> None:
    """dir lists methods and plain attributes, and no parameter, buffer or child."""
    module = with_extra_state(kit)
    module.note = 1
    asked = {"forward", "state_dict", "training", "note", "w", "b", "child"}
    equal(asked & set(dir(module)), {"forward", "state_dict", "training", "note"})


@clause("register", *REGISTRIES)
def register(kit: Kit) -> None:
    """Registering returns None and makes a slot of that kind, an empty one for None. Registering
    a name again replaces the value and keeps its place."""
    module, first, second = kit.module(), fitting(kit), fitting(kit)
    add = getattr(module, kit.member)
    same(add("first", first), None)
    add("hole", None)
    same_items([module.first, module.hole], [first, None])
    add("first", second)
    same(module.first, second)
    equal(list(getattr(module, REGISTRIES[kit.member]))[-2:], ["first", "hole"])
    equal(kinds_of(module, "first"), [REGISTRIES[kit.member]])


@clause("register-refuses", *REGISTRIES)
def register_refuses(kit: Kit) -> None:
    """A name that is no str, or a value of another kind, is a TypeError. A name that is empty,
    dotted or taken by another kind of attribute is a KeyError. Neither changes anything."""
    module = with_extra_state(kit)
    add, slots = getattr(module, kit.member), getattr(module, REGISTRIES[kit.member])
    before = list(slots)
    with kit.raises(TypeError):
        add(1, fitting(kit))
    for wrong in (1.0, [1.0] if kit.member == "register_buffer" else kit.tensor([1])):
        with kit.raises(TypeError):
            add("fresh", wrong)
    for name in ("", "a.b", "forward", "training", *({"w", "b", "child"} - set(before))):
        with kit.raises(KeyError):
            add(name, fitting(kit))
    equal(list(slots), before)


@clause("buffer-persistence", "register_buffer")
def buffer_persistence(kit: Kit) -> None:
    """Only a persistent buffer is in state_dict, and registering again sets that anew. A Parameter
    that is registered as a buffer is only a buffer."""
    module = kit.module()
    for persistent in (False, True, False):
        module.register_buffer("b", kit.tensor([1]), persistent=persistent)
        equal("b" in module.state_dict(), persistent)
        equal(names(module.named_buffers())[-1], "b")
    module.register_buffer("p", parameter(kit, 1))
    equal(kinds_of(module, "p"), ["_buffers"])
    holds("p" in module.state_dict(), "a buffer is persistent by default")
