"""What the functions of tensors are declared with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar

from spec_ref.core import global_tensors
from spec_ref.core.operations import Result
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_together
from spec_ref.core.values import Values

F = TypeVar("F", bound=Callable[..., Any])


def method(*names: str) -> Callable[[F], F]:
    """Make a function a method of Tensor too, under these names or else its own."""

    def attach(function: F) -> F:
        for name in names or [function.__name__]:
            setattr(Tensor, name, function)
        return function

    return attach


def on_whole_tensors(function: F) -> F:
    """Let a function of local tensors take global ones, which each rank then gathers."""

    @wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        every: dict[Any, Any] = dict(enumerate(arguments)) | named
        tensors = {key: value for key, value in every.items() if isinstance(value, Tensor)}
        if not any(tensor.is_global for tensor in tensors.values()):
            return function(*arguments, **named)
        require_together(**{f"argument {key}": tensor for key, tensor in tensors.items()})

        def on_local(*wholes: Tensor) -> Any:
            local = every | dict(zip(tensors, wholes, strict=True))
            in_order = [local.pop(place) for place in range(len(arguments))]
            return function(*in_order, **local)

        return global_tensors.gathered(on_local, *tensors.values())

    return call  # type: ignore[return-value]


def with_gradient(
    name: str,
    y: Tensor,
    inputs: Sequence[Tensor | None],
    backward: Callable[..., Sequence[Tensor | None]],
    reads: Sequence[Tensor] = (),
    allocates: bool = False,
) -> Tensor:
    """`y` as a result of the local `inputs`, whose gradients ``backward(dy, *reads)`` gives.

    It is for a gradient that other operations compose, and which so needs no kernel of its own.
    """
    kept = [tensor._values for tensor in reads]

    def rule(dy: Values) -> list[Values | None]:
        gradients = backward(*map(Tensor._of, (dy, *kept)))
        return [None if gradient is None else gradient._values for gradient in gradients]

    first, *others = inputs
    assert first is not None
    return record(Result(name, y._values, rule, reads=kept, allocates=allocates), first, *others)
