"""A network, built from its file on one backend."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from conformance.audit.model_files import ModelFile
from conformance.harness.kit import Kit
from conformance.numerics.checks import shown


class BadModel(Exception):
    """The file is at fault, or it needs what the specification lacks."""


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """Tuples, lists and dicts, with `function` applied to all else in them."""
    if isinstance(value, dict):
        return {key: mapped(item, function) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [mapped(item, function) for item in value]
        if hasattr(value, "_make"):
            return value._make(items)
        return tuple(items) if isinstance(value, tuple) else items
    return function(value)


def flattened(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(value, found.append)
    return found


class Instance:
    def __init__(self, kit: Kit, path: Path, function: str) -> None:
        """`function` returns a module and its inputs. Both are moved to the kit's device."""
        self.kit, self.path, self.function = kit, path, function
        # So that a second run of a command meets the same weights.
        random.seed(0)
        np.random.seed(0)
        kit.flow.manual_seed(0)
        self.file = ModelFile(path, kit.flow)
        if not callable(build := getattr(self.file.names, function, None)):
            raise BadModel(f"{path} has no function {function}")
        with self.file.running():
            built = build()
        match built:
            case (kit.nn.Module() as module, inputs):
                self.module = module.to(kit.device)
            case _:
                raise BadModel(f"{function} must return a module and its inputs: {shown(built)}")
        inputs = mapped(inputs, self._on_device)
        self.arguments = inputs if isinstance(inputs, (tuple, list)) else (inputs,)
        self.named: dict[str, Any] = {}
        if isinstance(inputs, dict):
            self.arguments, self.named = (), inputs

    def _on_device(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return self.kit.uploaded(value)
        return value.to(self.kit.device) if self.is_tensor(value) else value

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, self.kit.flow.Tensor)

    def tensors(self, value: Any) -> list[Any]:
        return list(filter(self.is_tensor, flattened(value)))

    def on_host(self, value: Any) -> Any:
        return mapped(value, lambda item: self.kit.host(item) if self.is_tensor(item) else item)

    def uploaded(self, value: Any) -> Any:
        return mapped(value, lambda a: self.kit.uploaded(a) if isinstance(a, np.ndarray) else a)

    @cached_property
    def modules(self) -> dict[str, Any]:
        """By path."""
        return dict(self.module.named_modules())

    def state(self, path: str) -> dict[str, Any]:
        """The parameters and buffers of the module there."""
        module = self.modules[path]
        return dict((*module.named_parameters(), *module.named_buffers()))

    def load(self, path: str, state: Mapping[str, np.ndarray]) -> None:
        """Frameworks differ in the counters that they keep, so a name may be absent."""
        with self.kit.flow.no_grad():
            for name, tensor in self.state(path).items():
                if name in state:
                    tensor.copy_(self.kit.uploaded(state[name]).to(tensor.device))

    @contextmanager
    def intercepting(self, intercept: Callable[..., Any]) -> Iterator[None]:
        """``intercept(path, forward, arguments, named)`` stands for each module's `forward`."""

        def replace(path: str, module: Any, stack: ExitStack) -> None:
            forward, attributes = module.forward, vars(module)
            stack.callback(
                attributes.update, {n: attributes[n] for n in {"forward"} & {*attributes}}
            )
            stack.callback(attributes.pop, "forward")
            attributes["forward"] = lambda *given, **named: intercept(path, forward, given, named)

        with ExitStack() as stack:
            for path, module in self.modules.items():
                replace(path, module, stack)
            yield

    def run(self, backward: bool) -> None:
        """One forward pass, and perhaps a backward pass from each output."""
        with self.file.running():
            if not backward:
                with self.kit.flow.no_grad():
                    self.module(*self.arguments, **self.named)
                return
            if not any(parameter.requires_grad for parameter in self.module.parameters()):
                for tensor in self.tensors([self.arguments, self.named]):
                    tensor.requires_grad_(tensor.is_floating_point())
            result = self.module(*self.arguments, **self.named)
            if not (outputs := [y for y in self.tensors(result) if y.requires_grad]):
                raise BadModel("--backward: no output of the model has a gradient")
            noise = np.random.RandomState(0)
            for y in outputs:
                dy = noise.normal(0.3, 1, tuple(y.shape)).astype(self.kit.host(y).dtype)
                y.backward(self.kit.uploaded(dy), retain_graph=y is not outputs[-1])
