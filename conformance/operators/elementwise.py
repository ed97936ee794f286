"""What the declarations of the activations and of the plain functions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, Form
from conformance.model.spaces import Edit, Extent, Noise, Point, Sample
from spec_ref.kernels.floats import finfo

Row = tuple[float, float, float]
"""An input, its result, and the derivative there."""

# Where 1 - sigmoid rounds to 0 in float32, where exp overflows there, and where it does in float64.
TAILS = (20, 89, 1e4)

PLANES: dict[str, Any] = {
    "axes": [True],
    "batch": Extent(2, 1, 4096),
    "channels": Extent(1, 2, 8192),
    "height": Extent(3, 2, 8192),
    "width": Extent(3, 4, 8192),
    "elements": Extent(0, 0, 2**22, costly=True),
}
"""For a declaration that sweeps a layer's kernel in full."""
ROWS: dict[str, Any] = {"batch": 3, "width": Extent(7, 16, 2**14)}


def shape_at(point: Point) -> list[int]:
    if point.get("elements"):
        return [point["elements"]]
    names = ("batch", "channels", "height", "width") if point.get("axes", True) else ()
    return [point[name] for name in names if name in point]


def across(low: float, high: float, kinks: Sequence[float] = ()) -> Edit:
    """Make ``x`` run from `low` to `high`: densely where functions bend, and then by ratios.

    It also holds the tails, and each kink with the nearest number on either side.
    """

    def edit(sample: Sample, noise: Noise) -> None:
        sizes = np.r_[np.linspace(0, 12, 257), np.geomspace(2.0**-30, 1e4, 256), TAILS]
        beside = np.outer(kinks, 1 + float(finfo(noise.dtype).eps) * np.array([-1, 0, 1]))
        values = noise.array(np.r_[sizes, -sizes, beside.ravel()])
        sample.inputs["x"] = values[(low <= values) & (values <= high)]

    return edit


def worked_rows(*rows: Row, **options: Any) -> Example:
    x, y, slopes = map(list, zip(*rows, strict=True))
    return Example(Sample(options, {"x": x}), dy=[2] * len(x), y=y, dx=[2 * s for s in slopes])


def spellings(name: str, places: str = "F") -> dict[str, Form | None]:
    """The function `name` in some of F, flow and Tensor."""
    every: dict[str, tuple[str, Form | None]] = {
        "F": (f"nn.functional.{name}", None),
        "flow": (name, None),
        "Tensor": (f"Tensor.{name}", lambda flow, x, **options: getattr(x, name)(**options)),
    }
    return dict(every[place] for place in places.split())
