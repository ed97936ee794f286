"""One call of a kernel, with its arguments on the host: making it, judging it and storing it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from conformance.audit.calls import judged
from conformance.expected.dropout import check_dropout
from conformance.harness import bounds_device, kernel_calls
from conformance.harness.kernel_calls import OWNERS
from conformance.numerics.bounded import Bounded
from spec_ref import DeviceKernels
from spec_ref.c_sdk.abi import result_names
from spec_ref.core.devices import kernels_for
from spec_ref.kernels.introspection import argument_types

PLUMBING = (*kernel_calls.PLUMBING, "copy_into")
Arguments = dict[str, Any]


@cache
def parameters(name: str) -> list[str]:
    return list(inspect.signature(getattr(DeviceKernels, name)).parameters)[1:]


def _is_array(value: Any) -> bool:
    return hasattr(value, "strides") and not isinstance(value, np.generic)


def with_arrays(arguments: Mapping[str, Any], convert: Callable[[Any], Any]) -> Arguments:
    """Each array converted, also those in a record."""

    def converted(value: Any) -> Any:
        if is_dataclass(value) and not isinstance(value, type) and not _is_array(value):
            return replace(value, **with_arrays(vars(value), convert))
        return convert(value) if _is_array(value) else value

    return {name: v if name == "saved" else converted(v) for name, v in arguments.items()}


def arrays_in(arguments: Mapping[str, Any]) -> Arguments:
    found = {}
    for name, value in arguments.items():
        if _is_array(value) and name != "saved":
            found[name] = value
        elif is_dataclass(value) and name != "saved":
            found |= {f"{name}.{field}": a for field, a in arrays_in(vars(value)).items()}
    return found


def _memory_order(array: Any) -> list[int]:
    return np.argsort(np.negative(array.strides), kind="stable").tolist()


def downloaded(kernels: DeviceKernels, array: Any) -> np.ndarray:
    """A copy whose axes are in the same order in memory."""
    order = _memory_order(array)
    dense = np.array(kernels.to_host(array).transpose(order), order="C")
    return dense.transpose(np.argsort(order))


def uploaded(kernels: DeviceKernels, index: int, values: np.ndarray) -> Any:
    order = _memory_order(values)
    dense = kernels.from_host(np.array(values.transpose(order), order="C"), index)
    return dense.transpose(tuple(np.argsort(order).tolist()))


@dataclass(frozen=True)
class KernelCall:
    name: str
    arguments: Arguments
    forward: KernelCall | None = None
    """The call that saved something for this one. What it saved is the device's own business."""

    @property
    def saves(self) -> bool:
        operator, kernel = OWNERS.get(self.name, (None, None))
        return operator is not None and operator.saves and kernel is operator.forward

    def ready(self, kernels: Any, convert: Callable[[np.ndarray], Any]) -> Arguments:
        """Its arguments for a device, on which `convert` puts an array."""
        arguments = with_arrays(self.arguments, convert)
        if self.forward is not None:
            earlier = self.forward.ready(kernels, convert)
            arguments["saved"] = getattr(kernels, self.forward.name)(*earlier.values())[1]
        return arguments

    def ready_on(self, kernels: DeviceKernels, index: int = 0) -> Arguments:
        return self.ready(kernels, partial(uploaded, kernels, index))

    def outputs(self, results: Any) -> Arguments:
        """Those that are needed, by name."""
        if self.name in PLUMBING:
            return {} if self.name == "copy_into" else {"result": results}
        results, names = results[0] if self.saves else results, result_names(*OWNERS[self.name])
        every = results if len(names) > 1 else [results]
        needed = len(names) if self.arguments.get("parameter_gradients", True) else 1
        found = dict(zip(names[:needed], every, strict=False))
        # The gradient of a parameter that the layer does not have is not read.
        given = (self.forward.arguments if self.forward else {}) | self.arguments
        return {n: a for n, a in found.items() if n[0] != "d" or given.get(n[1:], n) is not None}

    def judge(self, kernels: DeviceKernels, arguments: Arguments, results: Any) -> float:
        """From the device's `arguments`, as the call has left them, and its results."""
        got = arrays_in(arguments) | self.outputs(results)
        got = {name: a if a is None else kernels.to_host(a) for name, a in got.items()}
        if self.name in OWNERS and OWNERS[self.name][0].is_random:
            check_dropout(self.arguments["x"], self.arguments["p"], got["y"], got["mask"])
            return judged(got, {"x": self.arguments["x"]})
        bounds = kernels_for(bounds_device.backend().device)
        exact = self.ready(bounds, lambda values: bounds.from_host(np.array(values, order="C"), 0))
        due = self.outputs(getattr(bounds, self.name)(*exact.values()))
        # An operand that it is not to change is due exactly as it was.
        due |= arrays_in(exact)
        return judged(got, {n: a for n, a in due.items() if isinstance(a, (Bounded, np.ndarray))})

    def as_program(self) -> dict[str, Any]:
        """Plain data and arrays."""
        return {
            "kernel": self.name,
            "arguments": {name: _stored(value) for name, value in self.arguments.items()},
            "forward": self.forward and self.forward.as_program(),
        }

    @classmethod
    def of_program(cls, program: Mapping[str, Any]) -> KernelCall:
        if (name := program["kernel"]) not in (*OWNERS, *PLUMBING):
            raise ValueError(f"this suite has no kernel {name!r}")
        records = {r.__name__: r for r in argument_types(OWNERS[name][0])} if name in OWNERS else {}
        arguments = {n: _restored(program["arguments"][n], records) for n in parameters(name)}
        return cls(name, arguments, program["forward"] and cls.of_program(program["forward"]))


def _stored(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        order = _memory_order(value)
        return {"values": value.transpose(order), "order": order}
    if isinstance(value, np.dtype):
        return {"type": value.name}
    if is_dataclass(value) or hasattr(value, "_asdict"):
        fields = vars(value) if is_dataclass(value) else value._asdict()
        return {
            "record": type(value).__name__,
            "fields": {n: _stored(v) for n, v in fields.items()},
        }
    if isinstance(value, (tuple, list)):
        return list(map(_stored, value))
    return value.item() if isinstance(value, np.generic) else value


def _restored(value: Any, records: Mapping[str, type]) -> Any:
    match value:
        case {"values": values, "order": order}:
            return values.transpose(np.argsort(order))
        case {"type": name}:
            return np.dtype(name)
        case {"record": name, "fields": fields}:
            return records[name](**{n: _restored(v, records) for n, v in fields.items()})
        case list():
            return tuple(_restored(item, records) for item in value)
    return value
