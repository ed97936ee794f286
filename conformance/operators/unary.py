"""The plain mathematical functions of each element."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import cos, e, erf, inf, log, pi, sin, sqrt
from typing import Any

import numpy as np

from conformance.model.clause import FLOAT32, FLOATS
from conformance.model.layer_spec import Example, Form, LayerSpec
from conformance.model.spaces import FINITE, NON_FINITE, Extent, Noise, Point, Sample, Space
from conformance.operators.elementwise import ROWS, Row, across, shape_at, spellings, worked_rows
from spec_ref.kernels.unary import unary

Draw = Callable[[Noise, list[int]], np.ndarray]

SWEPT_IN_FULL = "sqrt"
SHAPES = {"axes": [True], "batch": Extent(3, 3, 2**14, costly=True), "width": Extent(7, 16, 2**16)}
WITH_A_FORM_IN_PLACE = ("sin", "erfinv", "floor", "ceil", "round")
STEPS = ("sign", "floor", "ceil", "round")
HALVES = [whole + 0.5 for whole in (-3, -2, -1, 0, 1, 2)]


def _any(noise: Noise, shape: list[int]) -> np.ndarray:
    return noise.normal(shape, spread=2)


def _positive(noise: Noise, shape: list[int]) -> np.ndarray:
    return noise.array(np.exp(noise.normal(shape).astype(np.float64)))


def _function(
    name: str,
    statement: str,
    *rows: Row,
    draw: Draw = _any,
    reach: tuple[float, float] = (-inf, inf),
    kinks: Sequence[float] = (),
    specials: Sequence[Any] = (*FINITE, *NON_FINITE),
    **worked: Example,
) -> None:
    def sample(point: Point, noise: Noise) -> Sample:
        return Sample({}, {"x": draw(noise, shape_at(point))})

    is_full = name == SWEPT_IN_FULL
    forms: dict[str, Form | None] = spellings(name, "Tensor")
    if name in WITH_A_FORM_IN_PLACE:
        forms[f"Tensor.{name}_"] = lambda flow, x: getattr(x.clone(), f"{name}_")()
    if name == "abs":
        forms["Tensor.__abs__"] = lambda flow, x: abs(x)
    LayerSpec(
        path=name,
        is_module=False,
        profile="tensor",
        operator=unary,
        variant=(lambda function: function) if is_full else None,
        statement=statement,
        worked={"values": worked_rows(*rows), **worked},
        forms=forms,
        space=Space(
            build=sample,
            choices=SHAPES if is_full else ROWS,
            nearby={"axes": [False]} if is_full else {},
            specials={"x": specials, "range": across(*reach, kinks)},
        ),
        brief=not is_full,
        dtypes=FLOATS if is_full else FLOAT32,  # `unary.other-dtypes` has the rest.
        differentiable=name not in (*STEPS, "erfinv"),  # These have clauses of their own.
    )


DOMAIN = "Outside its domain it is NaN."

_function(
    "exp",
    "Each element becomes e to the power x.",
    *[(-1024, 0, 0), (0, 1, 1), (1, e, e), (-2, e**-2, e**-2)],
    reach=(-inf, 88),
)
_function(
    "expm1",
    "Each element becomes exp(x) - 1.",
    *[(-1024, -1, 0), (0, 0, 1), (1, e - 1, e)],
    reach=(-inf, 88),
)
_function(
    "log",
    f"Each element becomes its natural logarithm, which is -inf at 0. {DOMAIN}",
    *[(0.5, -log(2), 2), (1, 0, 1), (1024, 10 * log(2), 2**-10)],
    draw=_positive,
    kinks=[1],
)
_function(
    "log1p",
    f"Each element becomes log(1 + x), which is -inf at -1. {DOMAIN}",
    *[(-0.5, -log(2), 2), (0, 0, 1), (3, 2 * log(2), 0.25)],
    draw=_positive,
    kinks=[-1],
)
_function(
    "log2",
    f"Each element becomes its logarithm to base 2, which is -inf at 0. {DOMAIN}",
    *[(0.25, -2, 4 / log(2)), (1, 0, 1 / log(2)), (8, 3, 0.125 / log(2))],
    draw=_positive,
    kinks=[1],
)
_function(
    "sqrt",
    f"Each element becomes its square root. {DOMAIN}",
    *[(0.25, 0.5, 1), (2, 2**0.5, 8**-0.5), (9, 3, 1 / 6)],
    draw=_positive,
)
_function(
    "rsqrt",
    f"Each element becomes 1 / sqrt(x), which is infinite at 0. {DOMAIN}",
    *[(0.25, 2, -4), (1, 1, -0.5), (16, 0.25, -1 / 128)],
    draw=_positive,
)
_function(
    "abs",
    "Each element becomes its magnitude. The gradient at 0 is 0.",
    *[(-2.5, 2.5, -1), (0, 0, 0), (3, 3, 1)],
    specials=(*FINITE, inf, -inf),  # The gradient at NaN is left open.
    nan=Example(Sample({}, {"x": [np.nan]}), y=[np.nan]),
)
_function(
    "sign",
    "Each element becomes -1, 0 or 1, and NaN becomes 0. The gradient is 0.",
    *[(-2.5, -1, 0), (0, 0, 0), (0.125, 1, 0)],
)
_function(
    "sin",
    "Each element, in radians, becomes its sine.",
    *[(0, 0, 1), (1, sin(1), cos(1)), (-4, -sin(4), cos(4))],
)
_function(
    "cos",
    "Each element, in radians, becomes its cosine.",
    *[(0, 1, 0), (1, cos(1), -sin(1)), (-4, cos(4), sin(4))],
)
_function(
    "acos",
    f"Each element becomes the angle from 0 to pi whose cosine it is. {DOMAIN}",
    *[(-0.5, 2 * pi / 3, -2 / sqrt(3)), (0, pi / 2, -1), (0.5, pi / 3, -2 / sqrt(3))],
    draw=lambda noise, shape: noise.uniform(shape, -0.95, 0.95),
    ends=Example(Sample({}, {"x": [-1, 1]}), y=[pi, 0]),
)
_function(
    "erf",
    "Each element becomes 2 / sqrt(pi) times the integral of exp(-t^2) from 0 to x.",
    *[(-64, -1, 0), (0, 0, 2 / sqrt(pi)), (1, erf(1), 2 / sqrt(pi) / e)],
)
# The upper quartile of the normal distribution, over sqrt(2).
QUARTILE = 0.674489750196081743 / sqrt(2)
_function(
    "erfinv",
    f"Each element becomes the y for which erf(y) = x, which is infinite at -1 and 1. {DOMAIN}",
    *[(0, 0, sqrt(pi) / 2), (-0.5, -QUARTILE, sqrt(pi) / 2 * e ** (QUARTILE**2))],
    draw=lambda noise, shape: noise.uniform(shape, -0.95, 0.95),
    kinks=[sign * (1 - 2.0**-power) for power in range(4, 24) for sign in (-1, 1)],
)
_function(
    "floor",
    "Each element becomes the nearest integer that is not larger. The gradient is 0.",
    *[(-1.5, -2, 0), (-1, -1, 0), (0.75, 0, 0), (2, 2, 0)],
    kinks=[-1, 1],
)
_function(
    "ceil",
    "Each element becomes the nearest integer that is not smaller. The gradient is 0.",
    *[(-1.5, -1, 0), (-1, -1, 0), (0.25, 1, 0), (2, 2, 0)],
    kinks=[-1, 1],
)
_function(
    "round",
    "Each element becomes the nearest integer, and at a tie the even one. The gradient is 0.",
    *[(-2.5, -2, 0), (-0.75, -1, 0), (0.5, 0, 0), (1.5, 2, 0), (2.25, 2, 0)],
    kinks=HALVES,
)
