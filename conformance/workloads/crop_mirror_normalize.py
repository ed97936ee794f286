from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.clauses.crop_mirror_normalize import IMAGENET, crop
from conformance.expected import crop_mirror_normalize as expected
from conformance.harness.kit import Kit
from conformance.timing.workload import Inputs, Outputs, Workload, timed


@timed(
    "crop",
    "CropMirrorNormalize",
    large={"imagenet": {"shape": (128, 256, 256, 3), "crop_h": 224, "crop_w": 224}},
)
class Cropping(Workload):
    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        return shape[0] * options["crop_h"] * options["crop_w"] * shape[3] * (1 + itemsize)

    def fresh_inputs(self) -> Inputs:
        return self.noise(self.shape, np.uint8), self.random.randint(0, 2, self.shape[0], np.int8)

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module = crop(kit, **self.options, **IMAGENET)
        return lambda images, mirror: (module(images, mirror),)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        images, mirror = inputs
        for n in self.some(len(images)):
            due = expected.forward(images[n], mirror[n], kit.dtype, **self.options, **IMAGENET)
            kit.expect(outputs[0][n], due)
