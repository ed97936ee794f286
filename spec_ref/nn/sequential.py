"""Sequential."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from spec_ref.nn.module import Module


class Sequential(Module):
    """Calls its children in turn. They are named "0", "1", ..., or by one ``OrderedDict``."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        children = args[0] if named else {str(place): child for place, child in enumerate(args)}
        for name, child in children.items():
            self.add_module(name, child)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, index: int | slice) -> Any:
        children = list(self._modules.items())
        if isinstance(index, slice):
            return Sequential(OrderedDict(children[index]))
        if not -len(children) <= operator.index(index) < len(children):
            raise IndexError(f"index {index} is out of range for {len(children)} children")
        return children[index][1]

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input
