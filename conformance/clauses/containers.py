"""What Sequential, ModuleList, ModuleDict, ParameterList and ParameterDict have in common."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.clauses.module_trees import names, parameter, plain, snapshot
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds, same, same_items
from conformance.numerics.tolerances import Expected


def about(*classes: str) -> Chapter:
    return Chapter("container", classes, vectors=False)


every = about("Sequential", "ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
of_modules = about("Sequential", "ModuleList", "ModuleDict")
of_parameters = about("ParameterList", "ParameterDict")


def has_parameters(kit: Kit) -> bool:
    return kit.class_name.startswith("Parameter")


def _is_dict(kit: Kit) -> bool:
    return kit.class_name.endswith("Dict")


def _keys(kit: Kit) -> str:
    """The names of the items in a container from `holding`."""
    return "cab" if _is_dict(kit) else "012"


def new_items(kit: Kit, count: int) -> list[Any]:
    """Parameters with the values [0], [1] and so on, or modules that have such a one as ``w``."""
    parameters = [parameter(kit, value) for value in range(count)]
    if has_parameters(kit):
        return parameters
    modules = [plain(kit) for _ in parameters]
    for module, w in zip(modules, parameters, strict=True):
        module.w = w
    return modules


def holding(kit: Kit, items: Sequence[Any]) -> Any:
    if kit.class_name == "Sequential":
        return kit.construct(kit.cls, *items)
    return kit.construct(
        kit.cls, list(zip(_keys(kit), items, strict=False) if _is_dict(kit) else items)
    )


def expect_items(kit: Kit, container: Any, keys: Sequence[str], items: Sequence[Any]) -> None:
    """It has exactly these items, and has registered them under these names."""
    same_items(container.values() if _is_dict(kit) else container, items)
    suffix = "" if has_parameters(kit) else ".w"
    equal(list(container.state_dict()), [key + suffix for key in keys])
    same_items((getattr(container, key) for key in keys), items)


@every("contents", "__init__", "__len__", "__iter__")
def contents(kit: Kit) -> None:
    """It registers its items in order: a sequence as "0", "1" and so on, and a dict by their keys.
    Iterating gives a sequence's items and a dict's keys. An item that is there twice counts twice,
    though its parameters are listed once."""
    items = new_items(kit, 3)
    container = holding(kit, items)
    expect_items(kit, container, _keys(kit), items)
    equal((len(container), len(kit.cls()), list(kit.cls())), (3, 0, []))
    if _is_dict(kit):
        equal(list(container), ["c", "a", "b"])
    twice = holding(kit, items[:1] * 2)
    equal((len(twice), len(list(twice)), len(list(twice.parameters()))), (2, 2, 1))


@every("other-items", "__setitem__")
def other_items(kit: Kit) -> None:
    """An item that is neither a module, a tensor nor None is a TypeError."""
    items = new_items(kit, 1)
    container = holding(kit, items)
    with kit.raises(TypeError):
        container["c" if _is_dict(kit) else 0] = "text"
    expect_items(kit, container, _keys(kit)[:1], items)


@every("as-child", "__init__")
def as_child(kit: Kit) -> None:
    """As a module's child, its items' parameters are that module's. They are saved, loaded,
    converted and frozen with it, and its mode reaches every module."""
    parent, suffix = plain(kit), "" if has_parameters(kit) else ".w"
    parent.held = holding(kit, new_items(kit, 2))
    keys = [f"held.{key}{suffix}" for key in _keys(kit)[:2]]
    equal(names(parent.named_parameters()), keys)
    parent.load_state_dict({key: kit.tensor([7 + n]) for n, key in enumerate(keys)})
    parent.cpu().double().requires_grad_(False).eval()
    equal({module.training for module in parent.modules()}, {False})
    for n, item in enumerate(parent.held.values() if _is_dict(kit) else parent.held):
        held = item if has_parameters(kit) else item.w
        kit.expect(held, [7 + n], "float64", "cpu")
        same(held.requires_grad, False)


@every("copy", "__getstate__", "__reduce_ex__")
def copies(kit: Kit) -> None:
    """A deep copy or a pickle has the same class, names and values, and shares nothing."""
    is_pickled = kit.member == "__reduce_ex__"
    items = new_items(kit, 2) if has_parameters(kit) else [_scaling(kit, 2), _scaling(kit, 3)]
    container = holding(kit, items)
    before = snapshot(kit, container)
    twin = pickle.loads(pickle.dumps(container)) if is_pickled else copy.deepcopy(container)
    same(type(twin), kit.cls)
    equal((len(twin), list(snapshot(kit, twin).items())), (2, list(before.items())))
    for held in twin.parameters():
        holds(isinstance(held, kit.nn.Parameter), "a parameter stays a Parameter")
        held.data.fill_(9)
    twin["c" if _is_dict(kit) else 0] = new_items(kit, 1)[0]
    equal(snapshot(kit, container), before)


@of_modules("text", "__repr__")
def text(kit: Kit) -> None:
    """It prints each child on an indented line, after its name."""
    first, second = list(_keys(kit))[:2]
    container = holding(kit, [plain(kit, "One"), plain(kit, "Two")])
    equal(repr(container), f"{kit.class_name}(\n  ({first}): One()\n  ({second}): Two()\n)")


@of_parameters("parameters-text", "extra_repr")
def parameters_text(kit: Kit) -> None:
    """It has a line for each parameter, with its name and its lengths, which "x" joins."""
    items = [kit.nn.Parameter(kit.flow.ones(*shape)) for shape in ((2, 3), (4,))]
    line = "  ({}): Parameter containing: [<class 'oneflow.nn.Parameter'> of size {}]".format
    equal(holding(kit, items).extra_repr().split("\n"), list(map(line, _keys(kit), ("2x3", "4"))))


@about("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")("not-callable", "__call__")
def not_callable(kit: Kit) -> None:
    """Only a Sequential can be called. The others raise RuntimeError or TypeError."""
    with kit.raises(RuntimeError, TypeError):
        holding(kit, new_items(kit, 1))(kit.tensor([1]))


# Computing


def _scaling(kit: Kit, factor: float) -> Any:
    """A convolution that multiplies by `factor`, on the CPU."""
    layer = kit.nn.Conv2d(1, 1, 1, bias=False)
    layer.weight.data.fill_(factor)
    return layer


def _computed(kit: Kit, x: Any) -> tuple[Any, Any]:
    """A container of two convolutions or of their weights, once moved, and its result on `x`."""
    layers = [_scaling(kit, 2), _scaling(kit, 3)]
    items = [layer.weight for layer in layers] if has_parameters(kit) else layers
    container = holding(kit, items).to(kit.device)
    if kit.class_name == "Sequential":
        return container, kit.run(container, x)
    for item in container.values() if _is_dict(kit) else container:
        x = kit.run(kit.nn.functional.conv2d, x, item) if has_parameters(kit) else kit.run(item, x)
    return container, x


def _close(values: Any) -> Expected:
    return Expected(values, 1e-5 * np.abs(values))


@every("compute", "__iter__")
def compute(kit: Kit) -> None:
    """Moving it to the device moves its contents, which then compute there."""
    _, y = _computed(kit, kit.input([[[[1, -4]]]]))
    kit.expect(y, _close([[[[6, -24]]]]))


@every("compute-backward", "__iter__")
def compute_backward(kit: Kit) -> None:
    """Gradients reach the input and each parameter that it holds, on the device."""
    x = kit.input([[[[1, -4]]]], gradient=True)
    container, y = _computed(kit, x)
    kit.backward(y, kit.array([[[[9, 1]]]]))
    kit.expect(x.grad, _close([[[[54, 6]]]]))
    for held, due in zip(container.parameters(), (15, 10), strict=True):
        kit.expect(held.grad, _close([[[[due]]]]))
