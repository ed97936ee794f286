"""Functions that reduce axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space
from spec_ref.kernels import arithmetic as kernels

LENGTHS = {
    "batch": Extent(2, 1, 1024),
    "rows": Extent(3, 2, 4096),
    "columns": Extent(3, 4, 2**15),
}
ONE_DIM, KEEPDIM = {"dim": [-1, 1, 0]}, {"keepdim": [False, True]}
ANY_DIMS = {"dim": [-1, 1, None, (0, 2), (1, 0)], **KEEPDIM}
LONG_SUMS = [{"batch": 1, "rows": 2, "columns": 30_000}, {"rows": 30_000, "columns": 2, "dim": 1}]
SINGLE, WITH_HALF, EVERY_DTYPE = ("float32",), ("float16", "float32"), LayerSpec.dtypes


def _sample(point: Point, noise: Noise) -> Sample:
    options = {name: value for name, value in point.items() if name not in LENGTHS}
    if options["dim"] is None:  # Frameworks take no keepdim then.
        del options["dim"], options["keepdim"]
    return Sample(options, {"x": noise.normal([point[name] for name in LENGTHS])})


def _two_or_more(point: Point, noise: Noise) -> Sample:
    return _sample(point | {name: max(point[name], 2) for name in LENGTHS}, noise)


def _distinct(point: Point, noise: Noise) -> Sample:
    """Without ties, at which frameworks differ. The noise would repeat in a long line."""
    sample = _two_or_more(point, noise)
    x = sample.inputs["x"]
    sample.inputs["x"] = noise.array(noise.random.permutation(x.size).reshape(x.shape) / 8 - 2)
    return sample


def _at_least_k(point: Point, noise: Noise) -> Sample:
    along = list(LENGTHS)[point["dim"]]
    return _distinct(point | {along: max(point[along], point["k"])}, noise)


def _shifted(by: float) -> Callable[[Sample, Noise], None]:
    def edit(sample: Sample, noise: Noise) -> None:
        sample.inputs["x"] = noise.array(sample.inputs["x"].astype(np.float64) + by)

    return edit


def _unchanged(sample: Sample, noise: Noise) -> None:
    """In place of the usual special values, which would make ties."""


def _tied(sample: Sample, noise: Noise) -> None:
    sample.inputs["x"] = noise.array(np.sign(sample.inputs["x"]))


def _reduction(
    name: str,
    statement: str,
    choices: Mapping[str, Any],
    specials: Mapping[str, Any],
    *,
    build: Callable[[Point, Noise], Sample] = _sample,
    space: Mapping[str, Any] | None = None,
    **more: Any,
) -> None:
    usual: dict[str, Any] = {"operator": kernels.reduce, "brief": True, "dtypes": SINGLE}
    LayerSpec(
        path=name,
        profile="tensor",
        is_module=False,
        statement=statement,
        axes=tuple(LENGTHS),
        forms={f"Tensor.{name}": lambda flow, x, **options: getattr(x, name)(**options)},
        space=Space(build=build, choices={**choices, **LENGTHS}, specials=specials, **space or {}),
        **usual | more,
    )


def _call(x: Any = None, **options: Any) -> Sample:
    return Sample(options, {"x": x or [[1, 7, 4], [-2, -8, -5]]})


NO_SUCH_DIM = {"no-such-dim": Raises((IndexError, RuntimeError), _call(dim=2))}
SIGNED = {"negative": _shifted(-100), "positive": _shifted(100)}
WITH_TIES = {"x": FINITE, "ties": _tied, **SIGNED}
IN_FULL: dict[str, Any] = {
    "brief": False,
    "dtypes": EVERY_DTYPE,
    "variant": lambda function, count: function + "-ranked" * (count > 1 and "arg" in function),
    "errors": NO_SUCH_DIM,
    "space": {"huge": {"rows": {"rows": 64, "columns": 64}}},
}

_reduction(
    "sum",
    "The result is the sum along dim, or of all elements.",
    ANY_DIMS,
    {},
    worked={"rows": Example(_call(dim=1), [1, 2], y=[12, -15], dx=[1, 1, 1, 2, 2, 2])},
    errors=NO_SUCH_DIM | {"dim-twice": Raises(RuntimeError, _call(dim=(1, -1)))},
    space={"long_sums": LONG_SUMS},
    operator=None,
    dtypes=EVERY_DTYPE,
)
_reduction(
    "mean",
    "The result is the mean along dim, or of all elements. In 16 bits its sum does not overflow.",
    ANY_DIMS,
    {"large": _shifted(40_000)},
    worked={"rows": Example(_call(dim=1), [3, 6], y=[4, -5], dx=[1, 1, 1, 2, 2, 2])},
    errors={"integers": Raises(RuntimeError, Sample({}, {"x": np.array([1, 2], np.int32)}))},
    operator=kernels.binary,
    dtypes=WITH_HALF,
)
for _name, _statement, _y, _dx in (
    ("var", "", [9, 9], [-3, 3, 0, 3, -3, 0]),
    ("std", "the root of ", [3, 3], [-0.5, 0.5, 0, 0.5, -0.5, 0]),
):
    _reduction(
        _name,
        f"The result is {_statement}the sum of squared deviations from the mean, over n - 1 if "
        "unbiased and else n. It stays accurate where the mean is large.",
        ANY_DIMS | {"unbiased": [True, False]},
        {"x": (1.0, 0.0, np.nan) if _name == "var" else _unchanged, "far": _shifted(1000)},
        build=_two_or_more,
        worked={"rows": Example(_call(dim=1), 1, y=_y, dx=_dx)},
        operator=kernels.binary,
        dtypes=WITH_HALF if _name == "var" else SINGLE,
    )
_reduction(
    "norm",
    "The result is the p-th root of the sum of the magnitudes' p-th powers along dim. With a p of "
    "infinity it is the largest magnitude.",
    {"p": [2, 1, 3, math.inf, 0.5], **ONE_DIM, **KEEPDIM},
    {"x": (1.0, -1.0)},
    chapter="vector-norm",
    worked={
        "rows": Example(_call([[3, -4], [0, 5]], dim=1), 5, y=[5, 5], dx=[3, -4, 0, 5]),
        "all": Example(_call([[1, -2], [2, 4]]), y=5),
    },
    operator=kernels.binary,
)
for _name, _word, _y, _dx, _places in (
    ("max", "largest", [7, -2], [0, 1, 0, 1, 0, 0], [1, 0]),
    ("min", "smallest", [1, -8], [1, 0, 0, 0, 1, 0], [0, 1]),
):
    _is_chief = _name == "max"
    _tie = [3, 1, 3] if _is_chief else [1, 3, 1]
    _reduction(
        f"a{_name}",
        f"The result is the {_word} element along dim. Tied elements share the gradient evenly.",
        ANY_DIMS,
        WITH_TIES,
        worked={"tie": Example(_call(_tie, dim=0), 2, y=_tie[0], dx=[1, 0, 1])},
        **IN_FULL if _is_chief else {},
    )
    _reduction(
        _name,
        f"The result is the {_word} element; or with dim, those along it and their places.",
        {"dim": [-1, None, 1, 0], **KEEPDIM},
        {"x": _unchanged, **SIGNED},
        build=_distinct,
        worked={"rows": Example(_call(dim=1), 1, y=_y, y1=_places, dx=_dx)},
    )
    _reduction(
        f"arg{_name}",
        f"The result is the place of the first {_word} element along dim, or among all, as int64.",
        {"dim": [-1, None, 1, 0], **KEEPDIM},
        WITH_TIES,
        worked={"rows": Example(_call([_tie, _tie[1:] + _tie[:1]], dim=1), y=[0, 1])},
        differentiable=False,
        dtypes=EVERY_DTYPE if _is_chief else SINGLE,
    )
_reduction(
    "topk",
    "The results are the k largest or smallest elements along dim, the most extreme first, and "
    "their places.",
    {"k": Extent(2, 1, 2048), **ONE_DIM, "largest": [True, False]},
    {"x": _unchanged, **SIGNED},
    build=_at_least_k,
    worked={
        "rows": Example(_call(k=2), 1, y=[7, 4, -2, -5], y1=[[1, 2], [0, 2]], dx=[0, 1, 1, 1, 0, 1])
    },
)
_reduction(
    "cumsum",
    "Each element becomes the sum of itself and those before it along dim.",
    ONE_DIM,
    {},
    worked={"rows": Example(_call(dim=1), 1, y=[1, 8, 12, -2, -10, -15], dx=[3, 2, 1] * 2)},
    dtypes=WITH_HALF,
)
