"""Watching which of a device's kernels a case calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import spec_ref
from conformance.model.cells import BACKWARD, CHANNELS_LAST, CONTIGUOUS, FORWARD, Cell
from conformance.model.layer_spec import SUBJECTS
from spec_ref import Backend, DeviceKernels
from spec_ref.core.devices import kernels_for
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.operators import OPERATORS, Kernel, Operator

ONLY_VARIANT = "any"
PLUMBING = ("add", "multiply", "sum", "cast")
OWNERS = {k.name: (operator, k) for operator in OPERATORS.values() for k in operator.kernels}


def kernels_of(backend: Backend) -> DeviceKernels | None:
    """None for a whole framework, whose kernels cannot be seen."""
    return kernels_for(backend.device.partition(":")[0]) if backend.flow is spec_ref else None


def has_own(kernels: DeviceKernels, name: str) -> bool:
    """Whether the device supplies this kernel, instead of lacking it or inheriting the oracle's."""
    method = getattr(kernels, name)
    function = getattr(method, "__func__", method)
    return all(function is not getattr(base, name) for base in (DeviceKernels, OracleKernels))


def keeps_default(kernels: DeviceKernels, name: str) -> bool:
    """Whether it has no such kernel at all. Plumbing then goes through the host."""
    return getattr(getattr(kernels, name), "__func__", None) is getattr(DeviceKernels, name)


@cache
def _variant_of(operator: Operator) -> tuple[Callable[..., str], list[str]]:
    found = (s.variant for s in SUBJECTS.values() if s.operator is operator and s.variant)
    variant = next(found, lambda: ONLY_VARIANT)
    return variant, list(inspect.signature(variant).parameters)


@cache
def _kernel_names() -> set[str]:
    return {*OWNERS, *PLUMBING, *(name for layer in SUBJECTS.values() for name in layer.kernels)}


def _dtype(arguments: tuple[Any, ...]) -> str:
    """That of its first floating array, or of a description of its output."""
    dtypes = (getattr(argument, "dtype", None) for argument in arguments)
    return next((d.name for d in dtypes if d is not None and is_floating(d)), "float32")


class KernelCalls:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.cells: list[Cell] = []
        """In the order of the calls. A kernel's own calls of other kernels are left out."""
        self.raised: Cell | None = None
        """The latest call, if it ended in an exception."""
        self._variants: dict[Operator, str] = {}
        self._depth = 0

    def suspect(self, operator: str) -> Cell | None:
        """The operator's call to blame for a wrong result. Training can spoil any that follows."""
        own = [cell for cell in self.cells if cell.operator == operator]
        training = [cell for cell in own if cell.is_training]
        return self.raised or next(reversed(training or own), None)

    def cell(self, operator: Operator, kernel: Kernel, arguments: tuple[Any, ...]) -> Cell:
        named = dict(zip(kernel.parameters, arguments, strict=False))
        variant, parameters = _variant_of(operator)
        # A backward kernel that lacks these arguments belongs to the latest forward call.
        if named.keys() >= set(parameters):
            self._variants[operator] = variant(*(named[name] for name in parameters))
        return Cell(
            operator.name,
            self._variants.get(operator, ONLY_VARIANT),
            FORWARD if kernel is operator.forward else BACKWARD,
            _dtype(arguments),
            CONTIGUOUS if arguments[0].flags.c_contiguous else CHANNELS_LAST,
        )

    def _watched(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        owner = OWNERS.get(name)

        def watched(*arguments: Any, **named: Any) -> Any:
            if self._depth:
                return method(*arguments, **named)
            self.names.add(name)
            if owner is not None:
                self.cells.append(self.cell(*owner, arguments))
                self.raised = self.cells[-1]
            self._depth += 1
            try:
                result = method(*arguments, **named)
            finally:
                self._depth -= 1
            self.raised = None
            return result

        return watched

    def watching(self, kernels: DeviceKernels) -> AbstractContextManager[None]:
        return wrapping(kernels, _kernel_names(), self._watched)


@contextmanager
def wrapping(
    kernels: DeviceKernels, names: Collection[str], wrap: Callable[[str, Any], Any]
) -> Iterator[None]:
    """For a while, ``wrap(name, method)`` stands for each of these methods."""
    attributes = vars(kernels)
    before = {name: attributes[name] for name in attributes.keys() & names}
    attributes.update({name: wrap(name, getattr(kernels, name)) for name in names})
    try:
        yield
    finally:
        for name in names:
            attributes.pop(name, None)
        attributes.update(before)
