"""The activation functions of each element on its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from math import e, erf, exp, inf, log, tanh
from typing import Any

from conformance.model.clause import FLOAT32, FLOATS
from conformance.model.layer_spec import Example, Form, LayerSpec, Raises, Workloads
from conformance.model.spaces import FINITE, NON_FINITE, Noise, Point, Sample, Space
from conformance.operators.elementwise import (
    PLANES,
    ROWS,
    Row,
    across,
    shape_at,
    spellings,
    worked_rows,
)
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels import activation

SWEPT_IN_FULL = ("ReLU", "Hardswish")


class Elementwise(LayerWorkload):
    backward_reads_input = True


WORKLOADS = Workloads(
    Elementwise,
    large={
        "112x112": {"shape": (16, 64, 112, 112)},
        "112x112-backward": {"shape": (16, 64, 112, 112), "backward": True},
    },
)


def _activation(
    name: str,
    statement: str,
    rows: Sequence[Row],
    forms: Mapping[str, Form | None],
    init: str = "",
    *,
    options: Sequence[dict[str, Any]] = ({},),
    kinks: Sequence[float] = (),
    reach: tuple[float, float] = (-inf, inf),
    worked: Mapping[str, Example] | None = None,
    **more: Any,
) -> None:
    """`rows` are for the first of `options`, and `init` is the constructor's signature.

    If a framework has a known fault beyond `reach`, the sweeps keep within it, and a `worked`
    example covers the rest.
    """

    def sample(point: Point, noise: Noise) -> Sample:
        return Sample(dict(point["options"]), {"x": noise.normal(shape_at(point), spread=3)})

    is_full, (low, high) = name in SWEPT_IN_FULL, reach
    specials = [v for v in (*FINITE, *NON_FINITE) if high == inf or v not in ("large", inf)]
    LayerSpec(
        path=f"nn.{name}",
        profile="activation",
        operator=activation.relu if name == "ReLU" else activation.activation,
        variant=(lambda function: function) if name == "Hardswish" else None,
        chapter=name.lower(),
        statement=statement,
        signatures={
            "__init__": init,
            "forward": "input" if name in ("GELU", "Tanh", "Threshold") else "x",
        },
        arguments=options[0],
        settings=options[-1] | ({"inplace": True} if "inplace" in init else {}),
        worked={"values": worked_rows(*rows, **options[0]), **(worked or {})},
        forms=forms,
        space=Space(
            build=sample,
            choices={"options": list(options), **(PLANES if is_full else ROWS)},
            nearby={"axes": [False]} if is_full else {},
            specials={"x": specials, "range": across(low, high, kinks)},
            huge={"planes": {"height": 64, "width": 64}} if is_full else {},
        ),
        has_channels=is_full,
        brief=not is_full,
        dtypes=FLOATS if is_full else FLOAT32,  # `activation.other-dtypes` has the rest.
        workloads=WORKLOADS if is_full or name == "GELU" else None,
        **more,
    )


def _refused(error: Any, **options: Any) -> Raises:
    return Raises(error, Sample(options, {"x": [1]}))


def _gelu_method(flow: Any, x: Any, approximate: str = "none") -> Any:
    """OneFlow's method has only the exact form."""
    return x.gelu() if approximate == "none" else flow.gelu(x, approximate=approximate)


IN_PLACE, EVERYWHERE = "inplace=False", "F flow Tensor"

# Those made of straight lines and parabolas

_activation(
    "ReLU",
    "Each element becomes max(x, 0). The gradient at 0 is 0.",
    [(-2, 0, 0), (0, 0, 0), (3, 3, 1)],
    spellings("relu", EVERYWHERE) | {"Tensor.relu_": lambda flow, x: x.clone().relu_()},
    IN_PLACE,
)
_activation(
    "ReLU6",
    "Each element becomes clip(x, 0, 6). The gradient at 0 and at 6 is 0.",
    [(-1, 0, 0), (0, 0, 0), (2.5, 2.5, 1), (6, 6, 0), (1024, 6, 0)],
    spellings("relu6"),
    IN_PLACE,
    kinks=[6],
)
_activation(
    "LeakyReLU",
    "Each element that is not positive is multiplied by negative_slope, which is also the gradient "
    "at 0.",
    [(-1024, -10.24, 0.01), (-2, -0.02, 0.01), (0, 0, 0.01), (3, 3, 1)],
    {
        "nn.functional.leaky_relu": lambda flow, x, negative_slope=0.01: (
            flow.nn.functional.leaky_relu(x, negative_slope)
        )
    },
    f"negative_slope=0.01, {IN_PLACE}",
    options=[{}, {"negative_slope": -0.5}, {"negative_slope": 3.0}],
    extra_repr="negative_slope=0.01",
)
_activation(
    "SquareReLU",
    "Each element becomes max(x, 0) squared.",
    [(-2, 0, 0), (0, 0, 0), (0.5, 0.25, 1), (3, 9, 6)],
    spellings("square_relu", "F flow"),
)
_activation(
    "Threshold",
    "Each element that is not above threshold becomes value, and has a gradient of 0.",
    [(-3, 7, 0), (0.5, 7, 0), (0.75, 0.75, 1), (1024, 1024, 1)],
    spellings("threshold", "F flow"),
    "threshold, value",
    options=[{"threshold": 0.5, "value": 7.0}, {"threshold": -1.1, "value": -0.3}],
    kinks=[0.5, -1.1],
)
_activation(
    "Hardtanh",
    "Each element becomes clip(x, min_val, max_val). The gradient at both ends is 0.",
    [(-2, -1, 0), (-1, -1, 0), (0.25, 0.25, 1), (1, 1, 0), (1024, 1, 0)],
    {
        "nn.functional.hardtanh": lambda flow, x, min_val=-1.0, max_val=1.0: (
            flow.nn.functional.hardtanh(x, min_val, max_val)
        )
    },
    f"min_val=-1, max_val=1, {IN_PLACE}, min_value=None, max_value=None",
    options=[{}, {"min_val": 0.3, "max_val": 2.5}],
    kinks=[-1, 1, 0.3, 2.5],
    extra_repr="min_val=-1, max_val=1",
)
_activation(
    "Hardshrink",
    "Each element from -lambd to lambd, both included, becomes 0 and has a gradient of 0.",
    [(-2, -2, 1), (-0.5, 0, 0), (0.25, 0, 0), (0.5, 0, 0), (0.75, 0.75, 1)],
    spellings("hardshrink"),
    f"lambd=0.5, {IN_PLACE}",
    options=[{}, {"lambd": 1.7}],
    kinks=[-0.5, 0.5, -1.7, 1.7],
    extra_repr="lambd=0.5",
)
_activation(
    "Softshrink",
    "Each element moves towards 0 by lambd, and no further than 0. The gradient is 0 from -lambd "
    "to lambd, both included.",
    [(-2, -1.5, 1), (-0.5, 0, 0), (0.25, 0, 0), (0.5, 0, 0), (0.75, 0.25, 1)],
    {
        "nn.functional.softshrink": lambda flow, x, lambd=0.5: flow.nn.functional.softshrink(
            x, alpha=lambd
        ),
        "softshrink": lambda flow, x, lambd=0.5: flow.softshrink(x, alpha=lambd),
    },
    f"lambd=0.5, {IN_PLACE}",
    options=[{}, {"lambd": 1.7}],
    kinks=[-0.5, 0.5, -1.7, 1.7],
    errors={"negative-lambd": _refused(RuntimeError, lambd=-1.0)},
    extra_repr="lambd=0.5",
)
_activation(
    "Hardsigmoid",
    "Each element becomes clip(x / 6 + 0.5, 0, 1). The gradient at -3 and at 3 is 0.",
    [(-4, 0, 0), (-3, 0, 0), (-1.5, 0.25, 1 / 6), (0, 0.5, 1 / 6), (3, 1, 0), (1024, 1, 0)],
    spellings("hardsigmoid"),
    IN_PLACE,
    kinks=[-3, 3],
)
_activation(
    "Hardswish",
    "Each element becomes x * clip(x + 3, 0, 6) / 6. The gradient is 0 at -3, and 1 at 3.",
    [(-4, 0, 0), (-3, 0, 0), (-1.5, -0.375, 0), (0, 0, 0.5), (3, 3, 1), (5, 5, 1)],
    spellings("hardswish"),
    IN_PLACE,
    kinks=[-3, 3],
)

# Those with an exponential on the left

_activation(
    "ELU",
    "Each element that is not positive becomes alpha * (exp(x) - 1). The gradient at 0 is alpha.",
    [(-1024, -2, 0), (-1, 2 / e - 2, 2 / e), (0, 0, 2), (1024, 1024, 1)],
    {"nn.functional.elu": lambda flow, x, alpha=1.0: flow.nn.functional.elu(x, alpha)},
    f"alpha=1.0, {IN_PLACE}",
    options=[{"alpha": 2.0}, {}, {"alpha": 0.3}],
    extra_repr="alpha=2.0",
)
_activation(
    "CELU",
    "Each element that is not positive becomes alpha * (exp(x / alpha) - 1).",
    [(-1024, -2, 0), (-2, 2 / e - 2, 1 / e), (0, 0, 1), (1024, 1024, 1)],
    spellings("celu"),
    f"alpha=1.0, {IN_PLACE}",
    options=[{"alpha": 2.0}, {}, {"alpha": 0.3}],
    extra_repr="alpha=2.0",
)
SCALE, DEPTH = 1.05070098735548049342, 1.75809934084737685994
_activation(
    "SELU",
    "Each element becomes 1.0507009873554805 times its ELU with an alpha of 1.6732632423543772.",
    [(-1024, -DEPTH, 0), (-1, DEPTH / e - DEPTH, DEPTH / e), (0, 0, DEPTH), (2, 2 * SCALE, SCALE)],
    spellings("selu", EVERYWHERE),
    IN_PLACE,
)

# The smooth steps and ramps

SIGMOID_1, SLOPE_1 = e / (e + 1), e / (e + 1) ** 2
RAMP = [(-1024, 0, 0), (1024, 1024, 1)]
_activation(
    "Sigmoid",
    "Each element becomes 1 / (1 + exp(-x)).",
    [(-1024, 0, 0), (0, 0.5, 0.25), (1, SIGMOID_1, SLOPE_1), (1024, 1, 0)],
    spellings("sigmoid", EVERYWHERE),
)
_activation(
    "Tanh",
    "Each element becomes its hyperbolic tangent.",
    [(-1024, -1, 0), (0, 0, 1), (0.5, (e - 1) / (e + 1), 4 * SLOPE_1), (1024, 1, 0)],
    spellings("tanh", EVERYWHERE),
)
_activation(
    "Softsign",
    "Each element becomes x / (1 + abs(x)).",
    [(-3, -0.75, 1 / 16), (0, 0, 1), (1, 0.5, 0.25), (127, 127 / 128, 2**-14)],
    spellings("softsign", EVERYWHERE),
    IN_PLACE,
)
_activation(
    "Softplus",
    "Each element becomes log(1 + exp(beta * x)) / beta, but stays as it is where beta * x is "
    "above threshold.",
    [(0, log(2) / 2, 0.5), (0.5, log(1 + e) / 2, SIGMOID_1), (0.75, 0.75, 1), *RAMP],
    spellings("softplus", "F flow"),
    "beta=1, threshold=20",
    options=[{"beta": 2, "threshold": 1}, {}, {"beta": 0.25}],
    kinks=[0.5, 20, 80],
    extra_repr="beta=2, threshold=1",
)
_activation(
    "LogSigmoid",
    "Each element becomes -log(1 + exp(-x)), which is finite for every finite x.",
    [(-64, -64, 1), (0, -log(2), 0.5), (1, 1 - log(1 + e), 1 / (1 + e)), (1024, 0, 0)],
    spellings("logsigmoid"),
    reach=(-700, inf),
    worked={"far": worked_rows((-1024, -1024, 1), (-1e4, -1e4, 1))},
)

# Those that are x times a gate

_activation(
    "SiLU",
    "Each element becomes x * sigmoid(x).",
    [
        (-1, -1 / (1 + e), 1 / (1 + e) - SLOPE_1),
        (0, 0, 0.5),
        (1, SIGMOID_1, SIGMOID_1 + SLOPE_1),
        *RAMP,
    ],
    spellings("silu", EVERYWHERE),
    IN_PLACE,
)
QUICK_1 = 1 / (1 + exp(-1.702))
_activation(
    "QuickGELU",
    "Each element becomes x * sigmoid(1.702 * x).",
    [(0, 0, 0.5), (1, QUICK_1, QUICK_1 + 1.702 * QUICK_1 * (1 - QUICK_1)), *RAMP],
    spellings("quick_gelu", "F flow"),
)
NORMAL_2 = (1 + erf(2**0.5)) / 2
ROOT = math.sqrt(2 / math.pi)
TANH_2 = tanh(ROOT * 2.35772)
_activation(
    "GELU",
    'Each element becomes x * (1 + erf(x / sqrt(2))) / 2, or with approximate="tanh", x * (1 + '
    "tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2. Neither may stand in for the other.",
    [(0, 0, 0.5), (2, 2 * NORMAL_2, NORMAL_2 + ROOT / e**2), *RAMP],
    spellings("gelu", "F flow") | {"Tensor.gelu": _gelu_method},
    "approximate='none'",
    options=[{}, {"approximate": "tanh"}],
    worked={
        "tanh": worked_rows(
            (2, 1 + TANH_2, (1 + TANH_2) / 2 + (1 - TANH_2**2) * ROOT * 1.53658),
            *RAMP,
            approximate="tanh",
        )
    },
    errors={
        "unknown-approximation": _refused((ValueError, RuntimeError), approximate="sigmoid"),
    },
)
# With n = (1 + exp(x))^2, Mish's gate is (n - 1) / (n + 1).
MISH_1 = ((1 + e) ** 2 - 1) / ((1 + e) ** 2 + 1)
_activation(
    "Mish",
    "Each element becomes x * tanh(log(1 + exp(x))), which is x itself where that is large.",
    [(-1024, 0, 0), (0, 0, 0.6), (1, MISH_1, MISH_1 + (1 - MISH_1**2) * SIGMOID_1), (32, 32, 1)],
    spellings("mish", EVERYWHERE),
    IN_PLACE,
    reach=(-inf, 88),
    worked={"large": worked_rows((89, 89, 1), (1024, 1024, 1), (1e4, 1e4, 1))},
)
