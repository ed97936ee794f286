from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.expected.instance_norm import Normalization
from conformance.harness.kit import Kit
from conformance.timing.workload import Inputs, Outputs, Workload, timed

# Checking two such channels in each round would take longer than all the rest.
LARGE_CHANNEL = 2**18


@timed(
    "norm",
    "InstanceNorm2d",
    large={
        "128x128": {"shape": (16, 64, 128, 128)},
        "128x128-backward": {"shape": (16, 64, 128, 128), "backward": True},
        "14x14": {"shape": (32, 256, 14, 14)},
        "14x14-backward": {"shape": (32, 256, 14, 14), "backward": True},
    },
    tiny={"8x8": {"shape": (1, 3, 8, 8)}},
)
class AffineNorm(Workload):
    def __init__(self, kit: Kit, shape: tuple[int, ...], backward: bool = False) -> None:
        super().__init__(kit, shape)
        self._backward = backward
        self._weight, self._bias = kit.normal(shape[1], 1, 0.2), kit.normal(shape[1])

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        # x and y; then x again, dy and dx.
        return (5 if options.get("backward") else 2) * math.prod(shape) * itemsize

    def fresh_inputs(self) -> Inputs:
        return tuple(self.noise(self.shape) for _ in range(1 + self._backward))

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module = kit.make(self.shape[1], affine=True)
        for parameter, values in ((module.weight, self._weight), (module.bias, self._bias)):
            kit.assign(parameter, values)
            parameter.requires_grad = self._backward

        def with_backward(x: Any, dy: Any) -> Outputs:
            y = module(x.requires_grad_())
            y.backward(dy)
            outputs = y.detach(), x.grad, module.weight.grad, module.bias.grad
            x.grad = module.weight.grad = module.bias.grad = None
            return outputs

        return with_backward if self._backward else lambda x: (module(x),)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        channels = self.some(self.shape[1])
        if inputs[0][:, 0].size > LARGE_CHANNEL:
            channels = [channels[self.random.randint(len(channels))]]
        for channel in channels:
            x, *dy = (np.ascontiguousarray(values[:, channel]) for values in inputs)
            due = Normalization(x, self._weight[channel], self._bias[channel])
            expected = (due.y, *(due.gradients(*dy) if dy else ()))
            for output, values in zip(outputs, expected, strict=True):
                kit.expect(output[:, channel] if output.ndim > 1 else output[channel], values)
