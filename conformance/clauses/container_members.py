"""The members by which a container is a sequence or a dict."""

from __future__ import annotations

from collections import OrderedDict

import numpy as np

from conformance.clauses.containers import about, expect_items, has_parameters, holding, new_items
from conformance.clauses.module_trees import names, plain
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, same, same_items

sequences = about("Sequential", "ModuleList", "ParameterList")
lists = about("ModuleList", "ParameterList")
dicts = about("ModuleDict", "ParameterDict")
sequential, module_list = about("Sequential"), about("ModuleList")


# Sequences


@sequences("index", "__getitem__")
def index(kit: Kit) -> None:
    """An index is any integer, and may count from the end. One past either end is an IndexError."""
    items = new_items(kit, 3)
    container = holding(kit, items)
    same_items((container[place] for place in (0, 1, np.int64(2), -3, -2, -1)), items * 2)
    for place in (3, -4):
        with kit.raises(IndexError):
            container[place]
    with kit.raises(TypeError):
        container[1.0]


@sequences("slice", "__getitem__")
def slices(kit: Kit) -> None:
    """A slice gives a new container of the same class with the same objects. In a Sequential they
    keep their names, and in a list they are numbered from 0."""
    items = new_items(kit, 5)
    container = holding(kit, items)
    for part in (slice(1, 3), slice(None, None, -2), slice(7, 9)):
        same(type(taken := container[part]), kit.cls)
        keys = "01234"[part if kit.class_name == "Sequential" else slice(len(items[part]))]
        expect_items(kit, taken, keys, items[part])
    expect_items(kit, container, "01234", items)


@sequences("replace", "__setitem__")
def replace(kit: Kit) -> None:
    """Assigning to an index replaces that item. One past either end is an IndexError."""
    a, b, c, d, e = new_items(kit, 5)
    container = holding(kit, [a, b, c])
    container[0], container[-2] = d, e
    for place in (3, -4):
        with kit.raises(IndexError):
            container[place] = a
    expect_items(kit, container, "012", [d, e, c])


@sequences("dir", "__dir__")
def attribute_names(kit: Kit) -> None:
    """dir lists its methods, but not the numbers that name its items."""
    equal({"0", "1", "parameters"} & {*dir(holding(kit, new_items(kit, 2)))}, {"parameters"})


@about("Sequential", "ModuleList")("delete", "__delitem__")
def delete(kit: Kit) -> None:
    """del removes an item or a slice. An index past either end is an IndexError."""
    items = new_items(kit, 6)
    container = holding(kit, items)
    for part in (1, -1, slice(None, None, 2)):
        del container[part], items[part]
        same_items(container, items)
    with kit.raises(IndexError):
        del container[2]
    same_items(container.parameters(), [item.w for item in items])


@about("Sequential", "ModuleList")("names-after-delete", "__delitem__")
def names_after_delete(kit: Kit) -> None:
    """After del, a Sequential's children keep their names, and a ModuleList's are numbered anew."""
    items = new_items(kit, 3)
    container = holding(kit, items)
    del container[0]
    expect_items(kit, container, "12" if kit.class_name == "Sequential" else "01", items[1:])


@sequential("named-children", "__init__", "__setitem__")
def named_children(kit: Kit) -> None:
    """One OrderedDict names the children. An index is still a position, and a child that is
    assigned there takes over the name."""
    a, b, c = new_items(kit, 3)
    container = kit.construct(kit.cls, OrderedDict(z=a, y=b))
    expect_items(kit, container, "zy", [a, b])
    container[0] = c
    expect_items(kit, container, "zy", [c, b])
    same(container[1], b)


@sequential("chain", "forward")
def chain(kit: Kit) -> None:
    """Each child is called, hooks and all, with what the one before it returned, as one argument.
    Without children the input is returned."""
    steps = [plain(kit, forward=lambda self, value, n=n: (*value, n)) for n in range(2)]
    steps[1].register_forward_hook(lambda module, inputs, output: (*output, "hook"))
    equal(holding(kit, [*steps, steps[0]])(("x",)), ("x", 0, 1, "hook", 0))
    same(kit.cls()(x := kit.tensor([1])), x)


@lists("append", "append")
def append(kit: Kit) -> None:
    """It adds an item at the end, and returns the list."""
    a, b = new_items(kit, 2)
    container = holding(kit, [a])
    same(container.append(b), container)
    expect_items(kit, container, "01", [a, b])


@lists("extend", "extend", "__iadd__")
def extend(kit: Kit) -> None:
    """It adds the items of any iterable at the end, and returns the list. Anything else is a
    TypeError."""
    items = new_items(kit, 4)
    container = kit.construct(kit.cls, iter(items[:1]))
    for more in (iter(items[1:3]), holding(kit, items[3:]), ()):
        same(getattr(container, kit.member)(more), container)
    with kit.raises(TypeError):
        getattr(container, kit.member)(3)
    expect_items(kit, container, "0123", items)


@module_list("insert", "insert")
def insert(kit: Kit) -> None:
    """It adds a module before an index from 0 to the length, and numbers them all anew."""
    a, b, c, d = new_items(kit, 4)
    container = holding(kit, [a])
    for place, module in ((0, b), (2, c), (1, d)):
        same(container.insert(place, module), None)
    expect_items(kit, container, "0123", [b, d, a, c])


# Dicts


@dicts("look-up", "__getitem__", "__contains__", "keys", "values", "items")
def look_up(kit: Kit) -> None:
    """It is read as a dict is, in the order of insertion."""
    items = new_items(kit, 3)
    container = holding(kit, items)
    same_items((container[key] for key in "cab"), items)
    equal([key in container for key in ("a", "d", "training")], [True, False, False])
    equal((list(container.keys()), names(container.items())), (list("cab"), list("cab")))
    same_items([*container.values(), *(item for _, item in container.items())], items * 2)


@dicts("set", "__setitem__")
def set_item(kit: Kit) -> None:
    """A new key goes at the end, and one that is there keeps its place."""
    a, b, c, d = new_items(kit, 4)
    container = holding(kit, [a, b])
    container["b"], container["c"] = c, d
    expect_items(kit, container, "cab", [d, b, c])


@dicts("remove", "__delitem__", "pop")
def remove(kit: Kit) -> None:
    """It removes the item with a key, which pop returns."""
    a, b, c = new_items(kit, 3)
    container = holding(kit, [a, b, c])
    same(getattr(container, kit.member)("a"), b if kit.member == "pop" else None)
    expect_items(kit, container, "cb", [a, c])


@dicts("bad-keys", "__getitem__", "__setitem__", "__delitem__", "pop")
def bad_keys(kit: Kit) -> None:
    """An absent key is a KeyError. So is a new one that is empty, has a dot or names a method."""
    items = new_items(kit, 1)
    container = holding(kit, items)
    for key in ("d", "", "x.y", "keys")[kit.member == "__setitem__" :]:
        with kit.raises(KeyError):
            getattr(container, kit.member)(key, *items * (kit.member == "__setitem__"))
    expect_items(kit, container, "c", items)


@dicts("clear", "clear")
def clear(kit: Kit) -> None:
    """It removes every item, and its parameters with it."""
    container = holding(kit, new_items(kit, 2))
    container.clear()
    expect_items(kit, container, "", [])


@dicts("update", "update")
def update(kit: Kit) -> None:
    """It sets the entries of an OrderedDict, of another such container or of an iterable of pairs,
    in their order. A ModuleDict keeps the order of a plain dict too, but a ParameterDict sorts it
    by key. An element that is not a pair is a TypeError or a ValueError."""
    a, b, c = new_items(kit, 3)
    pairs = [("z", b), ("y", c)]
    for source in (OrderedDict(pairs), kit.cls(pairs), iter(pairs), dict(pairs)):
        container = holding(kit, [a])
        container.update(source)
        is_sorted = type(source) is dict and has_parameters(kit)
        expect_items(kit, container, *(("cyz", [a, c, b]) if is_sorted else ("czy", [a, b, c])))
    for source, error in ((3, TypeError), ([3], TypeError), ([("x", a, b)], ValueError)):
        with kit.raises(error):
            container.update(source)
