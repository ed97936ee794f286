"""The weight that weight_norm gives a module. `conformance.clauses.weight_norm` has the rest."""

from __future__ import annotations

from typing import Any

from conformance.model.layer_spec import Example, LayerSpec
from conformance.model.spaces import Extent, Noise, Point, Sample, Space


def weight_of(flow: Any, v: Any, g: Any, dim: int | None) -> Any:
    """What a module's forward finds, once these two tensors stand for its parameters."""
    module = type("Weighted", (flow.nn.Module,), {"forward": lambda self: self.weight})()
    module.weight = flow.nn.Parameter(v.detach().clone())
    flow.nn.utils.weight_norm(module, dim=dim)
    del module.weight_v, module.weight_g
    module.weight_v, module.weight_g = v, g
    return module()


def _sample(point: Point, noise: Noise) -> Sample:
    shape = (point["rows"], point["columns"], 2, 3)[: point["axes"]]
    dim = len(shape) - 1 if point["dim"] == "last" else point["dim"]
    lengths = () if dim is None else [n if axis == dim else 1 for axis, n in enumerate(shape)]
    inputs = {"x": noise.uniform(shape, 0.25, 1), "g": noise.normal(lengths)}
    inputs["x"] *= noise.array(noise.random.choice([-1, 1], shape))
    return Sample({"dim": dim}, inputs)


def _call(g: Any, dim: int | None) -> Sample:
    return Sample({"dim": dim}, {"x": [[3, 4], [0, 12]], "g": g})


LayerSpec(
    path="nn.utils.weight_norm",
    profile="utilities",
    is_module=False,
    brief=True,
    statement=(
        "Before each call, the weight becomes g * v / norm(v). The norm is that of each slice "
        "along dim, or with None that of the whole tensor."
    ),
    inputs=("x", "g"),
    gradients=("x", "g"),
    call=weight_of,
    axes=("rows", "columns"),
    worked={
        "rows": Example(
            _call([[10], [-3]], 0),
            y=[6, 8, 0, -3],
            dy=[25, 0, 4, 1],
            dx=[32, -24, -1, 0],
            dg=[15, 1],
        ),
        "columns": Example(_call([[2, 0]], 1), y=[2, 0, 0, 0]),
    },
    space=Space(
        build=_sample,
        choices={
            "dim": [0, "last", None],
            "axes": [2, 4],
            "rows": Extent(3, 2, 1024),
            "columns": Extent(5, 4, 4096),
        },
        specials={"x": (1.0, 0.0, 64.0)},
    ),
)
