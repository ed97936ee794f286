"""One call of a module without children, with its inputs and state on the host."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from conformance.audit.calls import described
from conformance.audit.instances import Instance, flattened, mapped
from conformance.harness.traits import PLAIN
from spec_ref.kernels.floats import is_floating


def is_leaf(module: Any) -> bool:
    return next(iter(module.children()), None) is None


@dataclass(frozen=True)
class LeafCall:
    path: str
    arguments: Any
    named: dict[str, Any]
    """In both, an array stands for a tensor."""
    state: dict[str, np.ndarray]
    training: bool
    with_gradients: list[bool]
    """For each tensor among the inputs, whether it has one."""

    @classmethod
    def of(cls, instance: Instance, path: str, arguments: Any, named: Any) -> LeafCall | None:
        """None unless it takes tensors of numbers, and besides them only plain values."""
        items, tensors = flattened([arguments, named]), instance.tensors([arguments, named])
        opaque = [getattr(instance.kit.flow, name, None) for name in ("record", "tensor_buffer")]
        if not (
            tensors
            and all(isinstance(item, PLAIN) or instance.is_tensor(item) for item in items)
            and all(tensor.dtype not in opaque for tensor in tensors)
        ):
            return None
        inputs = instance.on_host([arguments, named, instance.state(path)])
        flags = [bool(tensor.requires_grad) for tensor in tensors]
        return cls(path, *inputs, bool(instance.modules[path].training), flags)  # type: ignore[call-arg]

    @property
    def arrays(self) -> list[np.ndarray]:
        return [a for a in flattened([self.arguments, self.named]) if isinstance(a, np.ndarray)]

    def text(self, instance: Instance) -> str:
        operands = [*map(described, self.arguments), *filter(None, [described(self.named)])]
        module = " ".join(repr(instance.modules[self.path]).split())
        return f"{module}{'.eval()' * (not self.training)}({', '.join(operands)})"

    def ready(self, instance: Instance, backward: bool = False) -> tuple[Any, dict[str, Any]]:
        """A function that makes the call there, and the tensors that are to get a gradient."""
        module, flags = instance.modules[self.path], iter(self.with_gradients)
        instance.load(self.path, self.state)
        module.train(self.training)
        inputs = instance.uploaded([self.arguments, self.named])
        leaves = {
            f"dx{place or ''}": tensor.requires_grad_()
            for place, tensor in enumerate(instance.tensors(inputs))
            if next(flags) and backward
        }
        leaves |= {f"d{n}": p for n, p in module.named_parameters() if p.requires_grad and backward}

        def unshared(value: Any) -> Any:
            return value.clone() if instance.is_tensor(value) else value

        def call(in_place: bool = True) -> Any:
            """A module that may overwrite its inputs is given copies."""
            for leaf in leaves.values():
                leaf.grad = None
            arguments, named = mapped(inputs, unshared) if in_place else inputs
            for hook in module._forward_pre_hooks.values():
                if type(hook).__name__ == "WeightNorm":  # It sets the weight that forward reads.
                    hook(module, arguments)
            return module.forward(*arguments, **named)

        return call, leaves

    def as_program(self, instance: Instance, seeds: Any = None) -> dict[str, Any]:
        """`seeds` are the outputs' gradients, for a backward pass."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        return {"model": str(instance.path), "function": instance.function, "seeds": seeds, **own}

    @classmethod
    def of_program(cls, program: Mapping[str, Any]) -> LeafCall:
        return cls(**{field.name: program[field.name] for field in fields(cls)})

    @property
    def dtype(self) -> str:
        return next((a.dtype.name for a in self.arrays if is_floating(a.dtype)), "float32")
