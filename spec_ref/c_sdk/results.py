"""The shape and dtype of what a kernel returns, so that it can be allocated before the call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from spec_ref.kernels.operators import Kernel, Operator

Shape = tuple[int, ...]

# The shapes that the operators' declarations do not give.
_SHAPES: dict[str, Callable[..., Shape]] = {
    "observe": lambda **_: (1,),
    "observe_slices": lambda x, **_: x.shape[:1],
    "resample_backward": lambda dy, axes: (*dy.shape[:2], *(axis.source for axis in axes)),
}


def described(
    operator: Operator, kernel: Kernel, arguments: Mapping[str, Any]
) -> list[tuple[Shape, np.dtype] | None]:
    """The shape and dtype of each result, or None for a gradient that is not needed."""
    first = arguments[kernel.parameters[0]]
    special = _SHAPES[kernel.name](**arguments) if kernel.name in _SHAPES else None
    if kernel is operator.forward:
        if special is not None:
            return [(special, first.dtype)] * len(operator.outputs)
        like = operator.empty(*(arguments[name] for name in kernel.parameters))
        return [(a.shape, a.dtype) for a in (like if isinstance(like, tuple) else [like])]

    x, *others = (operator.forward.parameters[place] for place in operator.gradient_places)
    own = special or arguments.get("x_shape", arguments.get(x, first).shape)
    shapes: list[Shape | None] = [own]
    for name in others:
        if not arguments["parameter_gradients"] or arguments.get(name, first) is None:
            shapes.append(None)
        else:
            # A parameter that the backward kernel does not take is a bias, with one for a channel.
            shapes.append(arguments[name].shape if name in arguments else first.shape[1:2])
    return [None if shape is None else (shape, first.dtype) for shape in shapes]
