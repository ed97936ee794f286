"""Sequential."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spec_ref.nn.module import Module


def name_at(slots: Mapping[str, Any], index: int) -> str:
    """The name of the slot at this position, which may count from the end."""
    if not -len(slots) <= operator.index(index) < len(slots):
        raise IndexError(f"index {index} is out of range for {len(slots)} items")
    return list(slots)[index]


def names_at(slots: Mapping[str, Any], index: int | slice) -> list[str]:
    return list(slots)[index] if isinstance(index, slice) else [name_at(slots, index)]


class Sequential(Module):
    """Calls its children in turn. They are named "0", "1", ..., or by one ``OrderedDict``.

    >>> import spec_ref as flow
    >>> net = flow.nn.Sequential(flow.nn.ReLU(), flow.nn.ReLU(), flow.nn.ReLU())
    >>> del net[0]
    >>> [name for name, _ in net.named_children()]
    ['1', '2']
    """

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        children = args[0] if named else {str(place): child for place, child in enumerate(args)}
        for name, child in children.items():
            self.add_module(name, child)

    def __len__(self) -> int:
        """The number of children. One that is there twice counts twice."""
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        """The children, in order."""
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        """The child at a position. A slice gives a new container, and keeps the names."""
        if not isinstance(index, slice):
            return self._modules[name_at(self._modules, index)]
        children = OrderedDict(list(self._modules.items())[index])
        try:
            return type(self)(children)
        except TypeError:  # A subclass's constructor often takes other arguments.
            return Sequential(children)

    def __setitem__(self, index: int, module: Module) -> None:
        """Replace the child at a position. The new one takes over its name."""
        self.add_module(name_at(self._modules, index), module)

    def __delitem__(self, index: int | slice) -> None:
        """Remove a child, or a slice of them. The others keep their names."""
        for name in names_at(self._modules, index):
            delattr(self, name)

    def __dir__(self) -> Iterable[str]:
        """Its attributes, without those that are named by a number."""
        return [name for name in super().__dir__() if not name.isdigit()]

    def forward(self, input: Any) -> Any:
        """Give `input` to the first child, and each child's output to the next."""
        for module in self:
            input = module(input)
        return input
