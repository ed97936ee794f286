"""The poolings, each in 1d to 3d. The 2d class of a kind has the examples of its edge cases."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import Sample
from conformance.operators import pooling_spaces as spaces
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.pooling import PoolWindow, average_pool, max_pool
from spec_ref.nn import pool_windows

REFUSAL = (AssertionError, RuntimeError, TypeError, ValueError)

# An input of each rank, whose windows are easy to read off.
X = {
    1: [[[1, 5, 2, 8, 4]]],
    2: [[[[1, 5, 2], [8, 4, 3]]]],
    3: [[[[[1, 5, 2], [8, 4, 3]], [[0, 6, 9], [7, 1, 2]]]]],
}


def _call(x: Any, **options: Any) -> Sample:
    return Sample(options, {"x": x})


def _row(values: list[Any], kernel: int, stride: int, padding: int = 0, **options: Any) -> Sample:
    """A 2d pooling along one row."""
    window = {"kernel_size": (1, kernel), "stride": (1, stride), "padding": (0, padding)}
    return _call([[[values]]], **window, **options)


def _variant(windows: Sequence[PoolWindow]) -> str:
    return f"{'adaptive' if windows[0].adaptive else 'fixed'}-{len(windows)}d"


class Pooling(LayerWorkload):
    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        if "output_size" in options:
            windows = pool_windows.adaptive(shape[2:], options["output_size"])
        else:
            settings = (options[name] for name in ("kernel_size", "stride", "padding"))
            windows = pool_windows.fixed(shape[2:], *settings, 1, False)
        return (*shape[:2], *(window.outputs for window in windows))


def _timed(name: str, shape: tuple[int, ...], **options: Any) -> Workloads:
    forward = {"shape": shape, **options}
    return Workloads(Pooling, {name: forward, f"{name}-backward": forward | {"backward": True}})


def _declare(kind: str, function: str, rank: int, **fields: Any) -> None:
    places = ["nn.functional."] + [""] * ((kind, rank) == ("AdaptiveAvgPool", 2))
    LayerSpec(
        path=f"nn.{kind}{rank}d",
        profile="pooling",
        chapter=f"{function.replace('_', '-')}{rank}d",
        elements_made=partial(spaces.elements_made, rank),
        forms={f"{place}{function}{rank}d": None for place in places},
        **fields,
    )


def _fixed(rank: int, shown: str, **flags: Any) -> dict[str, Any]:
    """What the declarations of MaxPool and AvgPool share."""
    sizes = {"kernel_size": (5, 6, 7), "stride": (2, 3, 4), "padding": (0, 1, 2)}
    x, is_full = X[rank], rank == 2
    errors = {
        "large-padding": Raises(RuntimeError, _call(x, kernel_size=2, padding=2)),
        "no-stride": Raises(REFUSAL, _call(x, kernel_size=2, stride=0)),
        "three-sizes": Raises(REFUSAL, _call(x, kernel_size=(1, 1, 1))),
        "five-axes": Raises(REFUSAL, _call([x], kernel_size=1)),
    }
    return {
        "arguments": {"kernel_size": 2},
        "extra_repr": f"kernel_size={(2,) * rank}, stride={(2,) * rank}, padding={(0,) * rank}"
        + shown,
        "settings": {name: value[:rank] for name, value in sizes.items()} | flags,
        "errors": errors if is_full else {},
        "variant": _variant if is_full else None,
        "brief": not is_full,
        "has_channels": is_full,
    }


WINDOWS = (
    "An axis of n inputs has (n + 2 * padding - reach) / stride + 1 windows, rounded down, where "
    "reach is the distance that one covers. ceil_mode rounds up, unless the last window would then "
    "start behind the input."
)
MAXIMA = (
    "Its index counts within the flattened plane. The first of equal maxima has the index and the "
    "gradient. A NaN beats any number, and the last NaN wins."
)
ADAPTIVE = (
    "On an axis of n inputs and m outputs, window j has the inputs from floor(j * n / m) up to but "
    "not including ceil((j + 1) * n / m)."
)

MAXIMA_OF_TWO: dict[int, dict[str, Any]] = {
    1: {"y": [5, 5, 8, 8], "y1": [1, 1, 3, 3], "dy": [1, 2, 4, 8], "dx": [0, 3, 0, 12, 0]},
    2: {"y": [8, 5], "y1": [3, 1], "dy": [1, 2], "dx": [0, 2, 0, 1, 0, 0]},
    3: {"y": [8, 9], "y1": [3, 8], "dy": [1, 2], "dx": [0, 0, 0, 1, 0, 0, 0, 0, 2, 0, 0, 0]},
}
AVERAGES_OF_TWO: dict[int, dict[str, Any]] = {
    1: {"y": [3, 3.5, 5, 6], "dy": [2, 4, 8, 16], "dx": [1, 3, 6, 12, 8]},
    2: {"y": [4.5, 3.5], "dy": [4, 8], "dx": [1, 3, 2] * 2},
    3: {"y": [4, 4], "dy": [8, 16], "dx": [1, 3, 2] * 4},
}
# With these outputs, the adaptive windows are those of two inputs at a stride of 1.
OVERLAPPING = {1: (4,), 2: (1, 2), 3: (1, 1, 2)}


def _plain(due: dict[str, Any], rank: int, **options: Any) -> dict[str, Example]:
    if "y1" in due:
        options["return_indices"] = True
    return {"plain": Example(_call(X[rank], **options), **due)}


MAX_POOL_EDGES = {
    "ceil-mode": Example(_row([1, 5, 2, 8, 4], 2, 2, ceil_mode=True), y=[5, 8, 4]),
    "ceil-mode-behind": Example(_row([-1, -5, -2], 2, 2, 1, ceil_mode=True), y=[-1, -2]),
    "dilated": Example(_row([1, 5, 2, 8, 4], 2, 1, dilation=(1, 2)), y=[2, 8, 4]),
    "ties": Example(
        _call([[[[0, 7], [7, 7]]]], kernel_size=2, return_indices=True),
        y=[7],
        y1=[1],
        dy=[4],
        dx=[0, 4, 0, 0],
    ),
    "non-finite": Example(
        _row([-np.inf, -np.inf, np.nan, np.inf, np.nan], 3, 3, 1, return_indices=True),
        y=[-np.inf, np.nan],
        y1=[0, 4],
    ),
}
AVG_POOL_EDGES = {
    "padding-counted": Example(_row([3, 6, 9, 12], 3, 2, 1, ceil_mode=True), y=[3, 9, 6]),
    "padding-not-counted": Example(
        _row([3, 6, 9, 12], 3, 2, 1, ceil_mode=True, count_include_pad=False), y=[4.5, 9, 12]
    ),
    "ceil-mode-behind": Example(_row([2, 4, 8], 2, 2, 1, ceil_mode=True), y=[1, 6]),
    "divisor": Example(_row([2, 4, 8], 2, 2, 1, divisor_override=4), y=[0.5, 3]),
}


def _max_pool(rank: int) -> None:
    _declare(
        "MaxPool",
        "max_pool",
        rank,
        operator=max_pool,
        statement=f"Each output is its window's maximum; padding never wins. {MAXIMA} {WINDOWS}",
        signatures={
            "__init__": "kernel_size, stride=None, padding=0, dilation=1, return_indices=False, "
            "ceil_mode=False",
            "forward": "x",
        },
        worked=_plain(MAXIMA_OF_TWO[rank], rank, kernel_size=2, stride=1)
        | (MAX_POOL_EDGES if rank == 2 else {}),
        space=spaces.max_pool(rank),
        workloads=_timed("3x3", (16, 64, 112, 112), kernel_size=3, stride=2, padding=1)
        if rank == 2
        else None,
        **_fixed(
            rank,
            f", dilation={(1,) * rank}" * (rank > 1),
            dilation=(3, 2, 1)[:rank],
            return_indices=True,
            ceil_mode=True,
        ),
    )


def _avg_pool(rank: int) -> None:
    _declare(
        "AvgPool",
        "avg_pool",
        rank,
        operator=average_pool,
        statement=(
            "Each output is the sum of its window's inputs over their number. count_include_pad "
            "counts the padding too, but nothing past it."
            + " divisor_override, unless it is 0, takes that number's place." * (rank > 1)
            + f" {WINDOWS}"
        ),
        signatures={
            "__init__": "kernel_size, stride=None, padding=0, ceil_mode=False, "
            "count_include_pad=True" + ", divisor_override=0" * (rank > 1),
            "forward": "x",
        },
        worked=_plain(AVERAGES_OF_TWO[rank], rank, kernel_size=2, stride=1)
        | (AVG_POOL_EDGES if rank == 2 else {}),
        space=spaces.avg_pool(rank),
        workloads=_timed("2x2", (16, 128, 56, 56), kernel_size=2, stride=2, padding=0)
        if rank == 2
        else None,
        **_fixed(rank, ", ceil_mode=False", ceil_mode=True, count_include_pad=False),
    )


def _adaptive_errors(rank: int) -> dict[str, Raises]:
    errors = {
        "three-sizes": Raises(REFUSAL, _call(X[2], output_size=(1, 1, 1))),
        "five-axes": Raises(REFUSAL, _call(X[3], output_size=1)),
    }
    return errors if rank == 2 else {}


def _adaptive_max_pool(rank: int) -> None:
    _declare(
        "AdaptiveMaxPool",
        "adaptive_max_pool",
        rank,
        operator=max_pool,
        brief=True,
        statement=f"Each output is its window's maximum. {MAXIMA} {ADAPTIVE}",
        signatures={
            "__init__": "output_size, return_indices=False" + ", data_format=None" * (rank == 2),
            "forward": "input",
        },
        arguments={"output_size": 2},
        extra_repr="output_size=2",
        settings={"output_size": (2, 3, 4)[:rank], "return_indices": True},
        worked=_plain(MAXIMA_OF_TWO[rank], rank, output_size=OVERLAPPING[rank]),
        errors=_adaptive_errors(rank),
        space=spaces.adaptive_pool(rank, is_max=True),
    )


def _adaptive_avg_pool(rank: int) -> None:
    _declare(
        "AdaptiveAvgPool",
        "adaptive_avg_pool",
        rank,
        operator=average_pool,
        brief=True,
        statement=f"Each output is its window's average. {ADAPTIVE}",
        signatures={"__init__": "output_size" + ", data_format=None" * (rank == 2), "forward": "x"},
        arguments={"output_size": 2},
        settings={"output_size": (2, 3, 4)[:rank]},
        worked=_plain(AVERAGES_OF_TWO[rank], rank, output_size=OVERLAPPING[rank]),
        errors=_adaptive_errors(rank),
        space=spaces.adaptive_pool(rank, is_max=False),
        workloads=_timed("global", (64, 2048, 7, 7), output_size=1) if rank == 2 else None,
    )


def _max_unpool(rank: int) -> None:
    def call(x: list[int], indices: list[int], dtype: type = np.int64) -> Sample:
        front = (1,) * (rank + 1)
        inputs = {
            "x": np.reshape(x, (*front, -1)).tolist(),
            "indices": np.array(indices, dtype).reshape(*front, -1),
        }
        return Sample({"kernel_size": (1,) * (rank - 1) + (2,)}, inputs)

    shared = Example(call([5, 5], [1, 1]), y=[0, 5, 0, 0], dy=[1, 2, 4, 8], dx=[2, 2])
    errors = {
        "index-out-of-range": Raises((IndexError, RuntimeError), call([5, 7], [1, 4])),
        "few-indices": Raises(REFUSAL, call([5, 7], [1])),
        "floating-indices": Raises(REFUSAL, call([5, 7], [1, 2], np.float32)),
    }
    _declare(
        "MaxUnpool",
        "max_unpool",
        rank,
        brief=True,
        dtypes=("float32",),
        inputs=("x", "indices"),
        statement=(
            "Each input goes to the place that its index names in a flattened plane of zeros. An "
            "axis of n inputs has (n - 1) * stride + kernel_size - 2 * padding outputs. Each "
            "input has the gradient of its place, even if several share one."
        ),
        signatures={
            "__init__": "kernel_size, stride=None, padding=0",
            "forward": "x, indices, output_size=None",
        },
        arguments={"kernel_size": 2},
        worked={"plain": Example(call([5, 7], [1, 2]), y=[0, 5, 7, 0], dy=[1, 2, 4, 8], dx=[2, 4])}
        | ({"shared": shared} if rank == 2 else {}),
        errors=errors if rank == 2 else {},
        space=spaces.max_unpool(rank),
    )


for declare in (_max_pool, _avg_pool, _adaptive_max_pool, _adaptive_avg_pool, _max_unpool):
    for spatial_axes in (1, 2, 3):
        declare(spatial_axes)
