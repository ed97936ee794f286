"""The work behind ``Module._apply`` and ``Module.to``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from spec_ref.core import dtypes
from spec_ref.core.autograd import no_grad
from spec_ref.core.devices import Device, as_device, is_device_like
from spec_ref.core.dtypes import DType
from spec_ref.core.memory_format import MemoryFormat, checked_format
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.nn.parameter import Parameter


class Once:
    """One conversion of a tree, which meets each tensor once, however often it is tied."""

    def __init__(self, fn: Callable[[Tensor], Tensor]) -> None:
        self._fn = fn
        self._converted: dict[Tensor, Any] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        return require_tensor(self._fn(tensor), "the result of a conversion")

    def buffer(self, buffer: Tensor) -> Tensor:
        if isinstance(buffer, Parameter):
            # It may be tied to a parameter slot that has not been reached yet.
            return self.parameter(buffer)
        if buffer not in self._converted:
            self._remember(buffer, self(buffer))
        return self._converted[buffer]

    def parameter(self, parameter: Parameter) -> Parameter:
        if parameter not in self._converted:
            self._remember(parameter, self._convert_parameter(parameter))
        return self._converted[parameter]

    def _remember(self, old: Tensor, new: Tensor) -> None:
        # A module with two parents is visited again, and by then it holds the result.
        self._converted[old] = self._converted[new] = new

    def _convert_parameter(self, parameter: Parameter) -> Parameter:
        with no_grad():
            data = self(parameter)
            gradient = None if parameter.grad is None else self(parameter.grad)
        if data.is_global == parameter.is_global:
            parameter.data = data
        else:
            parameter = Parameter(data, parameter.requires_grad)
        parameter.grad = gradient
        return parameter


def parse_to(
    args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Device | None, DType | None, MemoryFormat | None]:
    """The device, dtype and memory format that a call of ``Module.to`` asks for."""
    names = _positional_names(args)
    for name in kwargs:
        if name not in ("device", "dtype", "tensor", "memory_format"):
            raise TypeError(f"to() has no argument {name!r}")
        if name in names:
            raise TypeError(f"to() got {name} twice")
    if names == ("dtype",) and "device" in kwargs:
        raise TypeError("to() takes the device first: write to(device, dtype)")
    given = dict(zip(names, args, strict=True)) | kwargs

    device, dtype, memory_format = map(given.get, ("device", "dtype", "memory_format"))
    if given.get("tensor") is not None:
        if device is not None or dtype is not None:
            raise TypeError("to() takes a tensor, or a device and dtype, not both")
        model = require_tensor(given["tensor"], "tensor")
        device, dtype = model.device, model.dtype
    if dtype is not None and not dtypes.checked(dtype).is_floating_point:
        raise TypeError(f"a module can be cast only to a floating dtype, got {dtype}")
    if memory_format is not None:
        checked_format(memory_format)
    return None if device is None else as_device(device), dtype, memory_format


def _positional_names(args: tuple[Any, ...]) -> tuple[str, ...]:
    match args:
        case [Tensor()]:
            return ("tensor",)
        case [DType()]:
            return ("dtype",)
        case [other] if other is not None and not is_device_like(other):
            raise ValueError(f"to() takes a device, a dtype or a tensor, got {other!r}")
    if len(args) > 2:
        raise TypeError(f"to() takes at most a device and a dtype, got {len(args)} arguments")
    return ("device", "dtype")[: len(args)]
