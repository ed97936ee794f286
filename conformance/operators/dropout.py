"""Dropout. A device draws its own masks, so `conformance.clauses.dropout` says the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.expected.dropout import check_dropout
from conformance.harness.kit import Kit
from conformance.model.layer_spec import LayerSpec, Raises, Workloads
from conformance.model.spaces import Sample
from conformance.timing.workload import Inputs, Outputs, Workload
from spec_ref.kernels import dropout

SPATIAL_AXES = {"Dropout": 0, "Dropout1d": 1, "Dropout2d": 2, "Dropout3d": 3}
"""Of each class, the last axes along which one draw serves all elements."""


class Dropping(Workload):
    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        return 2 * math.prod(shape) * itemsize

    def fresh_inputs(self) -> Inputs:
        return (self.noise(self.shape),)

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        module = kit.make(self.options["p"])
        return lambda x: (module(x),)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        (x,), p = inputs, self.options["p"]
        for sample in self.some(len(x)):
            check_dropout(x[sample], p, kit.host(outputs[0][sample]))
        # A thin slice of all samples, so that none can be left undone.
        place = (slice(None), self.some(x.shape[1])[-1])
        check_dropout(x[place], p, kit.host(outputs[0][place]))


def _declare(name: str, statement: str, refused_axes: int | None = None, **more: Any) -> None:
    def call(p: float = 0.5, axes: int = SPATIAL_AXES[name] + 2) -> Sample:
        return Sample({"p": p}, {"x": np.ones([2] * axes, np.float32)})

    errors = {
        "p-below-0": Raises(ValueError, call(-0.1)),
        "p-above-1": Raises(ValueError, call(1.1)),
    }
    if refused_axes is not None:
        errors["too-few-axes"] = Raises(RuntimeError, call(axes=refused_axes))
    LayerSpec(
        path=f"nn.{name}",
        profile="dropout",
        operator=dropout.dropout,
        statement=statement,
        signatures={
            "__init__": "p=0.5, inplace=False, generator=None",
            "forward": "x, addend=None",
        },
        extra_repr="p=0.5, inplace=False",
        settings={"p": 0.25, "inplace": True},
        errors=errors,
        **more,
    )


_declare(
    "Dropout",
    "In training each element is zeroed with probability p, and the rest are divided by 1 - p.",
    workloads=Workloads(Dropping, large={"tokens": {"shape": (32, 197, 768), "p": 0.1}}),
)
_declare("Dropout1d", "Dropout of whole channels of (N, C, L) or (C, L).", refused_axes=1)
_declare("Dropout2d", "Dropout of whole channels of (N, C, H, W) or (N, C, L).", refused_axes=1)
_declare("Dropout3d", "Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W).")
