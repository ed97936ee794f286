"""Activation functions."""

from __future__ import annotations

from typing import Any

from conformance.model.layer_spec import Example, LayerSpec, Workloads
from conformance.model.spaces import FINITE, NON_FINITE, Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels import activation
from spec_ref.kernels.operators import Operator


def _sample(point: Point, noise: Noise) -> Sample:
    lengths = [point[axis] for axis in ("batch", "channels", "height", "width")]
    shape = [point["elements"]] if point["elements"] else lengths if point["axes"] else []
    return Sample({}, {"x": noise.normal(shape, spread=3)})


def _activation(
    name: str, operator: Operator, statement: str, *, x: Any, gated: bool = False, **due: Any
) -> None:
    """`x` includes the function's kinks. `due` has ``y``, and ``dx`` for a ``dy`` of 1.

    A `gated` function is ``x`` times a gate that closes. At -inf it may give 0 or NaN.
    """
    non_finite = [value for value in NON_FINITE if not (gated and value < 0)]
    LayerSpec(
        path=f"nn.{name}",
        profile="activation",
        operator=operator,
        chapter=name.lower(),
        statement=statement,
        signatures={"__init__": "inplace=False", "forward": "x"},
        settings={"inplace": True},
        worked={"kinks": Example(Sample({}, {"x": x}), dy=[1] * len(x), **due)},
        space=Space(
            build=_sample,
            choices={
                "axes": [True],
                "batch": Extent(2, 1, 4096),
                "channels": Extent(1, 2, 8192),
                "height": Extent(3, 2, 8192),
                "width": Extent(3, 4, 8192),
                "elements": Extent(0, 0, 2**22, costly=True),
            },
            nearby={"axes": [False]},
            specials={"x": (*FINITE, *non_finite, *x)},
            huge={"planes": {"height": 64, "width": 64}},
        ),
        workloads=Workloads(
            Elementwise,
            large={
                "112x112": {"shape": (16, 64, 112, 112)},
                "112x112-backward": {"shape": (16, 64, 112, 112), "backward": True},
            },
        ),
    )


class Elementwise(LayerWorkload):
    backward_reads_input = True


_activation(
    "ReLU",
    activation.relu,
    "Each element becomes max(x, 0). The gradient at 0 is 0.",
    x=[-2, 0, 3],
    y=[0, 0, 3],
    dx=[0, 0, 1],
)


_activation(
    "Hardswish",
    activation.activation,
    "Each element becomes x * clip(x + 3, 0, 6) / 6. The gradient is 0 at -3, and 1 at 3.",
    x=[-4, -3, -1.5, 0, 3, 5],
    y=[0, 0, -0.375, 0, 3, 5],
    dx=[0, 0, 0, 0.5, 1, 1],
    gated=True,
)
