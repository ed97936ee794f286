"""Timing any layer. Random parts of its results are held to the reference's."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.harness.runs import Reference, construct, expect
from conformance.timing.workload import Inputs, Outputs, Workload

# Checking two such parts in each round would take longer than all the rest.
LARGE_PART = 2**18


class LayerWorkload(Workload):
    """As it stands, for a layer without state whose output has its input's shape."""

    independent_axes: tuple[int, ...] = (0, 1)
    """Of the samples (0) and the channels (1), those that can be checked one at a time."""
    backward_reads_input = False

    def __init__(
        self, kit: Kit, shape: tuple[int, ...], backward: bool = False, **options: Any
    ) -> None:
        super().__init__(kit, shape, **options)
        self._backward = backward
        self.state: dict[str, np.ndarray] = {}

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return shape

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        """The constructor's, for an input of this shape."""
        return self.options

    def operands(self) -> Inputs:
        return (self.noise(self.shape),)

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        backward, _ = options.pop("backward", False), options.pop("layout", None)
        x, y = math.prod(shape), math.prod(cls.output_shape(shape, **options))
        return (x + y + backward * (x + y + cls.backward_reads_input * x)) * itemsize

    def fresh_inputs(self) -> Inputs:
        dy = [self.noise(self.output_shape(self.shape, **self.options))] if self._backward else []
        return (*self.operands(), *dy)

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module = construct(kit, self.arguments(self.shape))
        for name, values in self.state.items():
            kit.assign(getattr(module, name), values)
        # A peer may be a plain function, or hold plain tensors.
        parameters = [getattr(module, name) for name in self.state]
        for parameter in parameters:
            parameter.requires_grad = self._backward

        def with_backward(x: Any, *others: Any) -> Outputs:
            y = module(x.requires_grad_(), *others[:-1])
            y.backward(others[-1])
            outputs = [y.detach()]
            for leaf in (x, *parameters):
                outputs.append(leaf.grad)
                leaf.grad = None
            return outputs

        return with_backward if self._backward else lambda *inputs: (module(*inputs),)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        shape, axes = inputs[0].shape, self.independent_axes
        samples, channels = (self.some(shape[a]) if a in axes else [slice(None)] for a in (0, 1))
        parts = [(n, c) for n in samples for c in (channels if len(axes) == 1 else channels[:1])]
        if inputs[0][parts[0]].size > LARGE_PART:
            parts = [parts[self.random.randint(len(parts))]]
        for part in parts:
            self._check_part(kit, part, [values[part[: values.ndim]] for values in inputs], outputs)

    def _check_part(
        self, kit: Kit, part: tuple[slice, slice], inputs: list[Any], outputs: Outputs
    ) -> None:
        state = {name: values[part[1]] for name, values in self.state.items()}
        reference = Reference(kit, self.arguments(inputs[0].shape))
        due = {"y": reference.call(state, inputs[: len(inputs) - self._backward], True)["y"]}
        if self._backward:
            due |= reference.gradients(inputs[-1])
        for (name, bounds), output in zip(due.items(), outputs, strict=True):
            index = part[: output.ndim] if name in ("y", "dx") else part[1]
            expect(kit, name, output[index], bounds)
