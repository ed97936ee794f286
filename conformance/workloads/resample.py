from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from conformance.expected import resample as expected
from conformance.harness.kit import Kit
from conformance.timing.workload import Inputs, Outputs, Workload, timed

DOUBLED = {"shape": (8, 64, 128, 128), "scale_factor": 2.0}


def _output_shape(shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
    return (*shape[:2], *(axis.target for axis in expected.axes_for(shape, **options)))


@timed(
    "resample",
    "upsample",
    large={
        "nearest": {**DOUBLED, "mode": "nearest"},
        "bilinear": {**DOUBLED, "mode": "bilinear"},
        "bicubic": {**DOUBLED, "mode": "bicubic"},
        "bilinear-backward": {**DOUBLED, "mode": "bilinear", "backward": True},
        "171-to-300": {"shape": (8, 32, 171, 171), "size": (300, 300), "mode": "bilinear"},
        "trilinear": {"shape": (2, 16, 32, 32, 32), "scale_factor": 2.0, "mode": "trilinear"},
    },
    tiny={"8x8": {"shape": (1, 3, 8, 8), "scale_factor": 2.0, "mode": "bilinear"}},
)
class Resampling(Workload):
    def __init__(
        self, kit: Kit, shape: tuple[int, ...], backward: bool = False, **options: Any
    ) -> None:
        super().__init__(kit, shape, **options)
        self._shapes = [shape, _output_shape(shape, **options)][: 1 + backward]

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        passes = 1 + options.pop("backward", False)
        return passes * (math.prod(shape) + math.prod(_output_shape(shape, **options))) * itemsize

    def fresh_inputs(self) -> Inputs:
        return tuple(map(self.noise, self._shapes))

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module = kit.make(**self.options)

        def with_backward(x: Any, dy: Any) -> Outputs:
            y = module(x.requires_grad_())
            y.backward(dy)
            dx, x.grad = x.grad, None
            return y.detach(), dx

        return with_backward if len(self._shapes) > 1 else lambda x: (module(x),)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        axes = expected.axes_for(self.shape, **self.options)
        for sample in self.some(len(inputs[0])):
            plane = sample, self.some(self.shape[1])[0]
            oracles = expected.forward, expected.backward
            for values, output, oracle in zip(inputs, outputs, oracles, strict=False):
                kit.expect(output[plane], oracle(values[plane], axes))
