"""ModuleList, ModuleDict, ParameterList and ParameterDict."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, NoReturn, TypeVar

from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter
from spec_ref.nn.sequential import name_at, names_at

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList"]

L = TypeVar("L", bound="_List")


class _Container(Module):
    """It holds modules, unless `_OfParameters` comes first among its bases."""

    def _contents(self) -> dict[str, Any]:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def __len__(self) -> int:
        """The number of items."""
        return len(self._contents())


class _OfParameters(_Container):
    def _contents(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        self.register_parameter(name, item)

    def extra_repr(self) -> str:
        """A line for each parameter, with its name and shape."""
        return "\n".join(f"  ({name}): {_summary(p)}" for name, p in self._parameters.items())

    def __call__(self, /, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise RuntimeError, since it computes nothing."""
        raise RuntimeError(f"a {self._get_name()} only holds parameters, and cannot be called")


def _summary(parameter: Parameter | None) -> str:
    if parameter is None:
        return "None"
    device, size = parameter._values.device, "x".join(map(str, parameter.shape))
    where = f" (GPU {device.index})" if device.type == "cuda" else ""
    return f"Parameter containing: [<class 'oneflow.nn.Parameter'> of size {size}{where}]"


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        """The items, in order."""
        return iter(self._contents().values())

    def __getitem__(self, index: int | slice) -> Any:
        """The item at a position. A slice gives a new list, numbered from 0."""
        if isinstance(index, slice):
            return type(self)(list(self)[index])  # type: ignore[call-arg]
        return self._contents()[name_at(self._contents(), index)]

    def __setitem__(self, index: int, item: Any) -> None:
        """Replace the item at a position."""
        self._put(name_at(self._contents(), index), item)

    def __iadd__(self: L, items: Iterable[Any]) -> L:
        """Add each of `items` at the end."""
        return self._extended(items)

    def __dir__(self) -> Iterable[str]:
        """Its attributes, without those that are named by a number."""
        return [name for name in super().__dir__() if not name.isdigit()]

    def _extended(self: L, items: Iterable[Any]) -> L:
        if not isinstance(items, Iterable):
            raise TypeError(f"{self._get_name()} takes an iterable, got {type(items).__name__}")
        for item in list(items):  # They may be its own.
            self._put(str(len(self)), item)
        return self


class ModuleList(_List):
    """A list of modules, which are its children "0", "1" and so on. It has no `forward`.

    >>> import spec_ref as flow
    >>> list(flow.nn.ModuleList([flow.nn.ReLU(), flow.nn.Linear(2, 3)]).state_dict())
    ['1.weight', '1.bias']
    """

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def append(self, module: Module) -> ModuleList:
        """Add a module at the end, and return the list."""
        return self._extended([module])

    def extend(self, modules: Iterable[Module]) -> ModuleList:
        """Add each of `modules` at the end, and return the list."""
        return self._extended(modules)

    def insert(self, index: int, module: Module) -> None:
        """Add a module before a position, as a list does, and number them all anew."""
        modules = list(self)
        modules.insert(operator.index(index), module)
        self.append(module)  # It checks the module before any other has moved.
        self._renumber(modules)

    def __delitem__(self, index: int | slice) -> None:
        """Remove a module, or a slice of them, and number the others anew."""
        for name in names_at(self._modules, index):
            del self._modules[name]
        self._renumber(list(self))

    def _renumber(self, modules: list[Module]) -> None:
        self._modules.clear()
        self._modules.update((str(place), module) for place, module in enumerate(modules))


class ParameterList(_OfParameters, _List):
    """A list of parameters, which it registers as "0", "1" and so on.

    >>> import spec_ref as flow
    >>> list(flow.nn.ParameterList([flow.nn.Parameter(flow.ones(2))]).state_dict())
    ['0']
    """

    def __init__(self, parameters: Iterable[Parameter] | None = None) -> None:
        super().__init__()
        if parameters is not None:
            self.extend(parameters)

    def append(self, parameter: Parameter) -> ParameterList:
        """Add a parameter at the end, and return the list."""
        return self._extended([parameter])

    def extend(self, parameters: Iterable[Parameter]) -> ParameterList:
        """Add each of `parameters` at the end, and return the list."""
        return self._extended(parameters)


class _Dict(_Container):
    def __iter__(self) -> Iterator[str]:
        """The keys, in order."""
        return iter(self._contents())

    def __contains__(self, key: object) -> bool:
        """Whether it has this key."""
        return key in self._contents()

    def __getitem__(self, key: str) -> Any:
        """The item with this key, or else a KeyError."""
        return self._contents()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        """Add an item at the end, or replace one where it stands."""
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        """Remove the item with this key."""
        del self._contents()[key]

    def keys(self) -> KeysView[str]:
        """The keys, in order."""
        return self._contents().keys()

    def values(self) -> ValuesView[Any]:
        """The items, in order."""
        return self._contents().values()

    def items(self) -> ItemsView[str, Any]:
        """Each key with its item, in order."""
        return self._contents().items()

    def pop(self, key: str) -> Any:
        """Remove the item with this key, and return it."""
        return self._contents().pop(key)

    def clear(self) -> None:
        """Remove every item."""
        self._contents().clear()

    def _update(self, items: Any) -> None:
        if not isinstance(items, Iterable):
            kind = type(items).__name__
            raise TypeError(f"{self._get_name()} takes a mapping or pairs, got {kind}")
        pairs = items.items() if isinstance(items, (Mapping, _Dict)) else items
        for place, pair in enumerate(list(pairs)):
            if not isinstance(pair, Iterable):
                raise TypeError(f"element {place} must be a pair, got {type(pair).__name__}")
            if len(parts := tuple(pair)) != 2:
                raise ValueError(f"element {place} must be a pair, got {len(parts)} values")
            self[parts[0]] = parts[1]


class ModuleDict(_Dict):
    """An ordered dict of modules, which are its children. It has no `forward`.

    A key is a name that `add_module` takes: it has no dot, and no other attribute has it.

    >>> import spec_ref as flow
    >>> list(flow.nn.ModuleDict({"head": flow.nn.Linear(2, 3)}).state_dict())
    ['head.weight', 'head.bias']
    """

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)

    def update(self, modules: Any) -> None:
        """Set each entry of a mapping, a ModuleDict or an iterable of pairs, in its order."""
        self._update(modules)


class ParameterDict(_OfParameters, _Dict):
    """An ordered dict of parameters, which it registers under their keys.

    >>> import spec_ref as flow
    >>> list(flow.nn.ParameterDict({key: flow.nn.Parameter(flow.ones(2)) for key in "ba"}))
    ['a', 'b']
    """

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def update(self, parameters: Any) -> None:
        """Set each entry of an OrderedDict, a ParameterDict or an iterable of pairs, in its order.

        Those of any other mapping, such as a plain dict, are sorted by key first.
        """
        if isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict):
            parameters = [(key, parameters[key]) for key in sorted(parameters)]
        self._update(parameters)
