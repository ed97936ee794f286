"""Converting the tensors among nested containers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from spec_ref.core.tensor import Tensor
from spec_ref.nn.parameter import Parameter


def mapped(root: Any, function: Callable[[Tensor], Tensor]) -> Any:
    """A copy of the containers around each tensor's result. Ties and parameters stay so."""
    done: dict[int, Any] = {}

    def visit(value: Any) -> Any:
        if id(value) in done:
            return done[id(value)]
        if isinstance(value, Tensor):
            result = function(value.detach())
            done[id(value)] = Parameter(result) if isinstance(value, Parameter) else result
        elif isinstance(value, (dict, list)):
            container = done[id(value)] = copy.copy(value)
            for key in value if isinstance(value, dict) else range(len(value)):
                container[key] = visit(value[key])
        else:
            return tuple(map(visit, value)) if isinstance(value, tuple) else value
        return done[id(value)]

    return visit(root)
