"""QatConv, in one to three dimensions. The convolutions and quantisers have sweeps of their own."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from conformance.model.clause import FLOAT32, FLOATS
from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.operators import convolution
from conformance.operators.convolution_windows import AXES, REFUSAL

HIGH, LOW = (f"input_min_max_observer.moving_{end}" for end in ("max", "min"))
SCHEMES: dict[str, dict[str, Any]] = {
    "symmetric": {},
    "affine": {"quantization_scheme": "affine"},
    "symmetric-by-channel": {"weight_quant_per_layer": False},
    "affine-by-channel": {"quantization_scheme": "affine", "weight_quant_per_layer": False},
    "cambricon": {"quantization_formula": "cambricon"},
}
CHILDREN = {
    "input_min_max_observer": "MovingAverageMinMaxObserver",
    "weight_min_max_observer": "MinMaxObserver",
    "fake_quantizer": "FakeQuantization",
}


def _sample(rank: int, point: Point, noise: Noise) -> Sample:
    steps = dict.fromkeys(("stride", "dilation", "groups"), 1 + point["strided"])
    fixed = {"kernel_size": 2, "padding": 1, "many_groups": 0}
    sample = convolution.sample_at(rank, False, point | steps | fixed, noise)
    # With both signs in each filter, its zero point is one of its levels.
    filters = sample.state["weight"].reshape(sample.options["out_channels"], -1)
    filters[:, 0], filters[:, -1] = abs(filters[:, 0]), -abs(filters[:, -1])
    sample.options |= SCHEMES[point["scheme"]]
    sample.options |= {"quantization_bit": point["bits"], "input_quant_momentum": 0.75}
    if point["range"] != "fresh":  # It is narrower than the input's, so that some values saturate.
        high = noise.uniform(1, 1, 2)
        low = noise.uniform(1, -2, -1) if "affine" in point["scheme"] else high.copy()
        sample.state |= {HIGH: high, LOW: low}
    sample.training = point["range"] != "frozen"
    return sample


def _call(rank: int, state: Any = None, training: bool = True, **options: Any) -> Sample:
    """The weight [8, 5] has the levels 8 and 8, and the input [4, 1, -3] has 4, 0 and -4."""
    x, weight = (np.reshape(v, (1,) * (rank + 1) + (-1,)).tolist() for v in ([4, 1, -3], [8, 5]))
    sizes = {"in_channels": 1, "out_channels": 1, "kernel_size": (1, 1, 2)[-rank:]}
    state = {"weight": weight, "bias": [0.5]} | (state or {})
    return Sample(sizes | {"quantization_bit": 2} | options, {"x": x}, state, training)


def _declare(rank: int) -> None:
    narrow = {HIGH: [1], LOW: [1]}
    plain = f"3, 2, kernel_size={(3,) * rank}, stride={(1,) * rank}"
    lines = [plain, *(f"({name}): {child}()" for name, child in CHILDREN.items())]
    LayerSpec(
        path=f"nn.QatConv{rank}d",
        profile="convolution",
        own_kernels=("convolution",),
        brief=True,
        dtypes=FLOATS if rank == 2 else FLOAT32,
        statement=(
            "It is the convolution of the fake-quantised input with the fake-quantised weight, "
            "plus the bias as it is. A MovingAverageMinMaxObserver gives the input's scale, and a "
            "MinMaxObserver the weight's. Training moves the input's range while "
            "current_train_step is at most 1. Gradients pass straight through the quantisers."
        ),
        signatures={
            "__init__": (
                "in_channels, out_channels, kernel_size, stride=1, padding=0, dilation=1, "
                "groups=1, bias=True, padding_mode='zeros', quantization_formula='google', "
                "quantization_bit=8, quantization_scheme='symmetric', "
                "weight_quant_per_layer=True, input_quant_momentum=0.95"
            ),
            "forward": "x",
        },
        arguments={"in_channels": 3, "out_channels": 2, "kernel_size": 3},
        extra_repr="".join(f"\n  {line}" for line in lines) + "\n",
        parameters=("weight", "bias"),
        buffers=("current_train_step", HIGH, LOW),
        settings={"in_channels": 4, "out_channels": 6, "kernel_size": (2,) * rank, "groups": 2},
        results_follow_state=True,
        worked={
            "first-call": Example(
                _call(rank),
                y=[32.5, -31.5],
                **{HIGH: [4], "current_train_step": [0]},
                dy=[1, 2],
                dx=[8, 24, 16],
                dweight=[4, -8],
                dbias=[3],
            ),
            # The range becomes 2.5, so the input has the levels 2.5, 0 and -2.5.
            "moving": Example(
                _call(rank, narrow, input_quant_momentum=0.5), y=[20.5, -19.5], **{HIGH: [2.5]}
            ),
            "default-momentum": Example(
                _call(rank, narrow), **{HIGH: [4 - 3 * float(np.float32(0.95))]}
            ),
            # The input saturates at 1 and at -2.
            "eval": Example(
                _call(rank, narrow, training=False), y=[16.5, -7.5], dy=[1, 2], dx=[8, 24, 16]
            ),
            "stopped": Example(
                _call(rank, narrow | {"current_train_step": np.array([2])}),
                y=[16.5, -7.5],
                **{HIGH: [1]},
            ),
            "last-step": Example(_call(rank, {"current_train_step": np.array([1])}), **{HIGH: [4]}),
        },
        errors={
            "other-channels": Raises(REFUSAL, _call(rank, in_channels=2)),
            "too-many-bits": Raises(REFUSAL, _call(rank, quantization_bit=9)),
        },
        elements_made=partial(convolution.elements_made, rank, False),
        space=Space(
            build=partial(_sample, rank),
            choices={
                "scheme": list(SCHEMES),
                "range": ["moving", "fresh", "frozen"],
                "bits": [8, 3],
                "strided": [False, True],
                "bias": [True, False],
                "batch": Extent(2, 1, 64),
                "channels": Extent(3, 2, 256),
                "out_channels": Extent(2, 4, 256),
                **dict.fromkeys(AXES[-rank:], 3),
                "width": Extent(5, 4, 1024),
            },
            specials={"x": (1.0, 0.0, "tiny", 64.0)},
            special_state=False,
        ),
    )


for _rank in (1, 2, 3):
    _declare(_rank)
