from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.expected import observer as expected
from conformance.harness.kit import Kit
from conformance.timing.workload import Inputs, Outputs, Workload, timed

# Without momentum, each result follows from its own input alone.
OPTIONS: dict[str, Any] = {"quantization_scheme": "affine", "momentum": 0.0}


@timed("observer", "MovingAverageMinMaxObserver", large={"affine": {"shape": (32, 64, 112, 112)}})
class Observing(Workload):
    _extreme = 3.0

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        return math.prod(shape) * itemsize

    def fresh_inputs(self) -> Inputs:
        """All windows on the noise have one range, so each gets extremes beyond all before."""
        x = self.noise(self.shape)
        self._extreme += 1
        top, bottom = self.random.randint(x.size // 2, size=2)
        x.flat[2 * top], x.flat[2 * bottom + 1] = self._extreme, -self._extreme / 2
        return (x,)

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module, step = kit.make(**OPTIONS), kit.tensor([0], "int64")
        return lambda x: module(x, step)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        (x,) = inputs
        # By their bits, since NumPy takes seconds to compare so many float16. Both signs occur.
        bits = (x.view(f"{kind}{x.itemsize}").max() for kind in "iu")
        high, low = (np.array([extreme]).view(x.dtype) for extreme in bits)
        due = expected.parameters(high, low, expected.observation_for(**OPTIONS))
        for output, values in zip(outputs, due, strict=True):
            kit.expect(output, values)
