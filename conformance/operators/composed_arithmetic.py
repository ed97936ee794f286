"""Functions of one or three tensors that are composed from arithmetic and selection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Form, LayerSpec, Raises
from conformance.model.spaces import FINITE, NON_FINITE, Noise, Point, Sample, Space
from conformance.operators.arithmetic import (
    DY,
    EVERY_DTYPE,
    LENGTHS,
    MATRIX,
    SINGLE,
    away_from_zero,
    broadcast_elements,
    shape_of,
    spread_out,
)
from spec_ref.kernels import arithmetic as kernels


def _elementwise(name: str, statement: str, build: Any, choices: Any, **more: Any) -> None:
    """A function whose inputs are tensors, and whose method is spelt as it is."""
    space = Space(build=build, choices={**choices, **LENGTHS}, specials=more.pop("specials", {}))
    usual: dict[str, Any] = {"brief": True, "dtypes": SINGLE, "elements_made": broadcast_elements}
    method = {f"Tensor.{name}": lambda flow, x, *rest, **named: getattr(x, name)(*rest, **named)}
    LayerSpec(
        path=name,
        profile="tensor",
        is_module=False,
        statement=statement,
        axes=tuple(LENGTHS),
        space=space,
        **usual | more | {"forms": method | more.get("forms", {})},
    )


def _overwriting(name: str) -> Form:
    def form(flow: Any, x: Any, *rest: Any, **named: Any) -> Any:
        getattr(target := x.clone(), f"{name}_")(*rest, **named)
        return target

    return form


def _one_operand(point: Point, noise: Noise) -> Sample:
    return Sample(
        dict(point.get("options", {})), {"x": away_from_zero(noise, shape_of(point["x"], point))}
    )


for _name, _statement, _y, _dx in (
    ("neg", "The result is -x.", [-2, 4], [-1, -1]),
    ("reciprocal", "The result is 1 / x.", [0.5, -0.25], [-0.25, -0.0625]),
    ("square", "The result is x * x.", [4, 16], [4, -8]),
):
    _elementwise(
        _name,
        _statement,
        _one_operand,
        {"x": ["brc", ""]},
        operator=kernels.binary if _name == "reciprocal" else None,
        worked={"signs": Example(Sample({}, {"x": [2, -4]}), 1, y=_y, dx=_dx)},
        specials={"x": (1.0, -1.0, "tiny", "large", np.inf, np.nan)},
        forms={"Tensor.__neg__": lambda flow, x: -x} if _name == "neg" else {},
    )


def _clamped(point: Point, noise: Noise) -> Sample:
    low, high = point["ends"]
    options = {name: end for name, end in (("min", low), ("max", high)) if end is not None}
    return Sample(options, {"x": noise.normal(shape_of(point["x"], point))})


def _by_each_end(flow: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    raised = x if min is None else flow.clamp_min(x, min)
    return raised if max is None else flow.clamp_max(raised, max)


_elementwise(
    "clamp",
    "Each element is raised to min and then lowered to max. The gradient passes where the value is "
    "kept, which includes both ends.",
    _clamped,
    {"ends": [(-1.0, 1.0), (0, None), (None, 0.5), (1.0, -1.0)], "x": ["brc", ""]},
    operator=kernels.select,
    worked={
        "ends": Example(
            Sample({"min": 0, "max": 1}, {"x": [-1, 0, 0.5, 1, 2]}),
            1,
            y=[0, 0, 0.5, 1, 1],
            dx=[0, 1, 1, 1, 0],
        )
    },
    errors={"no-ends": Raises((RuntimeError, TypeError, ValueError), Sample({}, {"x": [1]}))},
    specials={"x": (*FINITE, np.inf, -np.inf)},
    forms={"clip": None, "clamp_min": _by_each_end, "Tensor.clamp_": _overwriting("clamp")},
)


def _mask(noise: Noise, shape: Sequence[int]) -> np.ndarray:
    return np.array(noise.random.randint(2, size=shape), bool)


def _choice(point: Point, noise: Noise) -> Sample:
    x, other, condition = (shape_of(axes, point) for axes in point["operands"])
    inputs = {"x": spread_out(noise, x), "other": spread_out(noise, other)}
    return Sample({}, inputs | {"condition": _mask(noise, condition)})


def _masked(point: Point, noise: Noise) -> Sample:
    x = spread_out(noise, shape_of("brc", point))
    mask = _mask(noise, shape_of(point["mask"], point))
    return Sample({"value": point["value"]}, {"x": x, "mask": mask})


MASK = np.array([True, False])

_elementwise(
    "where",
    "The result is x where the condition holds, and other elsewhere. All three broadcast. What is "
    "not chosen has no effect, and gets a gradient of 0.",
    _choice,
    {"operands": [("brc",) * 3, ("brc", "", "rc"), ("c", "br1", "b1c"), ("", "", "brc")]},
    operator=kernels.select,
    brief=False,
    dtypes=EVERY_DTYPE,
    inputs=("x", "other", "condition"),
    gradients=("x", "other"),
    call=lambda flow, x, other, condition: flow.where(condition, x, other),
    forms={"Tensor.where": lambda flow, x, other, condition: condition.where(x, other)},
    worked={
        "row": Example(
            Sample({}, {"x": [[1, math.nan], [3, 4]], "other": [math.inf, 8], "condition": MASK}),
            DY,
            y=[1, 8, 3, 8],
            dx=[1, 0, 3, 0],
            dother=[0, 6],
        )
    },
    specials={"x": (0.0, *NON_FINITE), "other": (0.0, *NON_FINITE)},
)
_elementwise(
    "masked_fill",
    "The result is value where the mask holds, and x elsewhere. The mask broadcasts.",
    _masked,
    {"mask": ["brc", "rc", "b1c"], "value": [-100.0, 0, 0.3]},
    operator=kernels.select,
    inputs=("x", "mask"),
    worked={
        "infinite": Example(
            Sample({"value": -math.inf}, {"x": MATRIX, "mask": MASK}),
            DY,
            y=[-math.inf, 2, -math.inf, 4],
            dx=[0, 2, 0, 4],
        )
    },
    forms={"Tensor.masked_fill_": _overwriting("masked_fill")},
)


def _three_operands(point: Point, noise: Noise) -> Sample:
    x, first, second = (shape_of(axes, point) for axes in ("brc", *point["operands"]))
    inputs = {"x": spread_out(noise, x), "tensor1": spread_out(noise, first)}
    return Sample({"value": point["value"]}, inputs | {"tensor2": away_from_zero(noise, second)})


for _name, _sign, _y, _dx in (("addcmul", "*", [25], [3]), ("addcdiv", "/", [7], [0.75])):
    _elementwise(
        _name,
        f"The result is x + value * tensor1 {_sign} tensor2. The operands broadcast.",
        _three_operands,
        {"operands": [("brc", "brc"), ("c", "br1")], "value": [1, -0.3]},
        operator=kernels.binary if _sign == "/" else None,
        inputs=("x", "tensor1", "tensor2"),
        gradients=("x", "tensor1", "tensor2"),
        worked={
            "value": Example(
                Sample({"value": 1.5}, {"x": [1], "tensor1": [8], "tensor2": [2]}),
                1,
                y=_y,
                dtensor1=_dx,
            )
        },
        specials={"x": FINITE, "tensor2": (1.0, -1.0, "large")},
        forms={f"Tensor.{_name}_": _overwriting(_name)},
    )
