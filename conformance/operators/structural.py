"""What the declarations of the views and of the copies share. None of them has a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Form, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space

MATRIX = [[1, 2, 3], [4, 5, 6]]
EXTENTS = {"batch": Extent(2, 1, 256), "rows": Extent(3, 4, 2048), "columns": Extent(5, 8, 2048)}
# Frameworks differ in which of these a bad axis or length is.
REFUSALS = (RuntimeError, IndexError, ValueError)

Call = Callable[[Point, tuple[int, ...]], tuple[dict[str, Any], list[tuple[int, ...]]]]
"""From a point and its ``(batch, rows, columns)``, the options and the shape of each input."""


def example(y: Any, dx: Any, x: Any = MATRIX, more: Any = None, **options: Any) -> Example:
    """The output's gradient is 1, 2, 3, ... in row-major order.

    `more` has further inputs, further outputs and the gradients of further inputs, by name.
    """
    more = more or {}
    inputs = {"x": x} | {name: value for name, value in more.items() if name[0] not in "dy"}
    due = {name: value for name, value in more.items() if name not in inputs}
    return Example(Sample(options, inputs), list(range(1, np.size(y) + 1)), y=y, dx=dx, **due)


def refusal(*shapes: tuple[int, ...], **options: Any) -> Raises:
    """The inputs are ``x`` and ``other``. By default there is one, of 2 x 3."""
    arrays = (np.ones(shape, np.float32) for shape in shapes or [(2, 3)])
    return Raises(REFUSALS, Sample(options, dict(zip(("x", "other"), arrays, strict=False))))


def as_method(name: str) -> dict[str, Form]:
    """The form in which the options are passed by name to a method of Tensor."""
    return {f"Tensor.{name}": lambda flow, x, **options: getattr(x, name)(**options)}


def _in_integers(worked: Example, dtype: str) -> Example:
    inputs = {name: np.array(values).astype(dtype) for name, values in worked.call.inputs.items()}
    due = {name: np.array(v).astype(dtype) for name, v in worked.due.items() if name[0] == "y"}
    return Example(Sample(worked.call.options, inputs), **due)


def declare(
    path: str,
    statement: str,
    choices: Mapping[str, Any],
    build: Call,
    worked: Mapping[str, Example],
    **more: Any,
) -> None:
    """The first worked example is also tried on integers and on truth values."""
    inputs = more.setdefault("inputs", ("x",))

    def sample(point: Point, noise: Noise) -> Sample:
        options, shapes = build(point, tuple(point[name] for name in EXTENTS))
        return Sample(options, dict(zip(inputs, map(noise.normal, shapes), strict=True)))

    first = next(iter(worked.values()))
    defaults: dict[str, Any] = {
        "profile": "tensor",
        "is_module": False,
        "dtypes": ("float32",),
        "gradients": inputs,
    }
    LayerSpec(
        path=path,
        statement=statement,
        worked={**worked, **{dtype: _in_integers(first, dtype) for dtype in ("int64", "bool")}},
        space=Space(build=sample, choices={**EXTENTS, **choices}),
        brief=True,
        **defaults | more,
    )
