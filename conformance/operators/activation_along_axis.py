"""The activations that work along an axis: Softmax, LogSoftmax, GLU and PReLU."""

from __future__ import annotations

from math import e, inf, log
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import FINITE, NON_FINITE, Edit, Extent, Noise, Point, Sample, Space
from conformance.operators.elementwise import TAILS, spellings
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.softmax import softmax

# For each way to name the axis: `dim`, and the extents that make the shape.
AXES: dict[str, tuple[int | None, tuple[str | int, ...]]] = {
    "last": (-1, ("batch", "length")),
    "middle": (1, ("batch", "length", "inner")),
    "first": (0, ("length", "inner")),
    "third-of-four": (-2, ("batch", 2, "length", "inner")),
    "implicit-1d": (None, ("length",)),
    "implicit-2d": (None, ("batch", "length")),
    "implicit-3d": (None, ("length", "batch", "inner")),
    "implicit-4d": (None, ("batch", "length", 2, "inner")),
}
OUT_OF_RANGE = Raises((IndexError, RuntimeError), Sample({"dim": 2}, {"x": [[1, 2]]}))


def along_axis(point: Point, noise: Noise, scale: int = 1) -> Sample:
    dim, names = AXES[point["axis"]]
    lengths = point | {"length": point["length"] * scale}
    shape = [lengths[name] if isinstance(name, str) else name for name in names]
    return Sample({"dim": dim}, {"x": noise.normal(shape, spread=3)})


def _moved_by(offset: float) -> Edit:
    def edit(sample: Sample, noise: Noise) -> None:
        sample.inputs["x"] = noise.array(sample.inputs["x"].astype(np.float64) + offset)

    return edit


def _masked_by(value: float) -> Edit:
    """All but the last element along each axis, so a running maximum starts at the mask."""

    def edit(sample: Sample, noise: Noise) -> None:
        x = sample.inputs["x"]
        x[(slice(-1),) * x.ndim] = -6e4 if noise.dtype == "float16" and value > -inf else value

    return edit


SCORES: dict[str, Any] = {
    "x": (*FINITE, *NON_FINITE, 89, -1e4),
    **{f"around {size}": _moved_by(size) for size in (TAILS[1], -2 * TAILS[1], TAILS[2])},
    **{f"masked by {value}": _masked_by(value) for value in (-inf, -1e9)},
}


class Rows(LayerWorkload):
    independent_axes = (0,)
    backward_reads_input = True


def _softmax(name: str, function: str, statement: str, **worked: Example) -> None:
    is_full = name == "Softmax"
    LayerSpec(
        path=f"nn.{name}",
        profile="activation",
        operator=softmax,
        variant=(lambda log: "log" if log else "plain") if is_full else None,
        statement=f"{statement} Without dim, the axis is 0 for 0, 1 or 3 axes, and else 1.",
        signatures={"__init__": "dim=None", "forward": "x"},
        arguments={"dim": -1},
        extra_repr="dim=-1",
        settings={"dim": 1},
        worked=worked,
        errors={"dim-out-of-range": OUT_OF_RANGE},
        forms=spellings(function, "F flow Tensor"),
        space=Space(
            build=along_axis,
            choices={
                "axis": list(AXES)[:3],
                "batch": Extent(3, 2, 4096),
                "length": Extent(5, 8, 2**16),
                "inner": Extent(3, 4, 4096),
            },
            nearby={"axis": list(AXES)[3:]},
            specials=SCORES,
            long_sums=[{"length": 2**11, "batch": 1}],
            huge={"rows": {"length": 1024}} if is_full else {},
        ),
        brief=not is_full,
        workloads=Workloads(
            Rows,
            large={
                "attention": {"shape": (32, 12, 197, 197), "dim": -1},
                "attention-backward": {"shape": (32, 12, 197, 197), "dim": -1, "backward": True},
            },
        )
        if is_full
        else None,
    )


P, Q, TINY = 1 / (1 + e), e / (1 + e), e**-512
COLUMNS = Sample({"dim": 0}, {"x": [[0, 127, -256], [1, 128, 256]]})
MASKED = Sample({"dim": 1}, {"x": [[-inf, 2, 2], [-inf, -inf, -5]]})
_softmax(
    "Softmax",
    "softmax",
    "Each element becomes exp(x) over the sum of those along dim. No finite input overflows, and "
    "-inf gives 0.",
    columns=Example(
        COLUMNS,
        dy=[[1, 0, 1], [0, 2, 0]],
        y=[[P, P, TINY], [Q, Q, 1]],
        dx=[[P * Q, -2 * P * Q, TINY], [-P * Q, 2 * P * Q, -TINY]],
    ),
    masked=Example(
        MASKED,
        dy=[[1, 4, 0], [1, 2, 3]],
        y=[[0, 0.5, 0.5], [0, 0, 1]],
        dx=[[0, 1, -1], [0, 0, 0]],
    ),
)
_softmax(
    "LogSoftmax",
    "log_softmax",
    "Each element becomes x less the logarithm of the sum of exp(x) along dim. A finite input "
    "gives a finite result, and -inf gives -inf.",
    columns=Example(
        COLUMNS,
        dy=[[1, 0, 1], [0, 2, 0]],
        y=[[log(P), log(P), -512], [log(Q), log(Q), 0]],
        dx=[[Q, -2 * P, 1], [-Q, 2 * P, -1]],
    ),
    masked=Example(
        MASKED,
        dy=[[1, 4, 0], [1, 2, 3]],
        y=[[-inf, -log(2), -log(2)], [-inf, -inf, 0]],
        dx=[[1, 1.5, -2.5], [1, 2, -3]],
    ),
)

LayerSpec(
    path="nn.GLU",
    profile="activation",
    statement="The first half of the input along dim is multiplied by the sigmoid of the second.",
    signatures={"__init__": "dim=-1", "forward": "input"},
    settings={"dim": 0},
    worked={
        "halves": Example(
            Sample({}, {"x": [[4, -2, 0, 1]]}),
            dy=[[1, 3]],
            y=[[2, -2 * Q]],
            dx=[[0.5, 3 * Q, 1, -6 * P * Q]],
        )
    },
    errors={
        "odd-length": Raises(RuntimeError, Sample({}, {"x": [1, 2, 3]})),
        "no-axes": Raises(RuntimeError, Sample({}, {"x": np.ones((), np.float32)})),
        "dim-out-of-range": OUT_OF_RANGE,
    },
    forms=spellings("glu"),
    space=Space(
        build=lambda point, noise: along_axis(point, noise, scale=2),
        choices={"axis": list(AXES)[:3], "batch": 2, "length": Extent(3, 4, 4096), "inner": 3},
        specials={"x": (*FINITE, np.nan, *TAILS, *(-tail for tail in TAILS))},
    ),
    brief=True,
)


def _prelu_sample(point: Point, noise: Noise) -> Sample:
    shape = (2, point["channels"], point["width"], 2)[: point["axes"]]
    count = 1 if point["shared"] else point["channels"]
    inputs = {"x": noise.normal(shape, spread=3)}
    return Sample({"num_parameters": count}, inputs, {"weight": noise.normal([count])})


LayerSpec(
    path="nn.PReLU",
    profile="activation",
    chapter="prelu",
    statement="Each element that is not positive is multiplied by weight, which is also the "
    "gradient at 0. It has one entry, or one for each index of axis 1. Each starts as init.",
    signatures={
        "__init__": "num_parameters=1, init=0.25, device=None, dtype=None",
        "forward": "x",
    },
    extra_repr="num_parameters=1",
    parameters=("weight",),
    settings={"num_parameters": 3},
    worked={
        "channels": Example(
            Sample({"num_parameters": 2}, {"x": [[-2, -4], [3, 0]]}, {"weight": [0.5, -2]}),
            dy=[[1, 2], [3, 4]],
            y=[[-1, 8], [3, 0]],
            dx=[[0.5, -4], [3, -8]],
            dweight=[-2, -8],
        )
    },
    errors={
        "wrong-channels": Raises(RuntimeError, Sample({"num_parameters": 2}, {"x": [[1, 2, 3]]}))
    },
    forms={"nn.functional.prelu": lambda flow, x, weight: flow.nn.functional.prelu(x, weight)},
    space=Space(
        build=_prelu_sample,
        choices={
            "shared": [False, True],
            "axes": [4, 2, 3],
            "channels": Extent(3, 4, 2048),
            "width": Extent(3, 4, 4096),
        },
    ),
    brief=True,
)
