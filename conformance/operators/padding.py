"""The paddings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from conformance.harness.traits import PLANE_AXES
from conformance.model.clause import FLOATS
from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.operators.pooling_spaces import extents
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.padding import Margin, pad

ORDER = (
    "The amounts are for the front and the back of the last axis, then of the one before it. A "
    "negative amount crops."
)
KINDS = {
    "Constant": ("constant", "the value"),
    "Zero": ("constant", "zeros"),
    "Reflection": ("reflect", "its mirror image, which leaves out the edge itself"),
    "Replication": ("replicate", "copies of its edge"),
}
# The third differs at the two ends of each axis, and the last two crop.
PADDINGS = [1, 0, (2, 1, 0, 3, 1, 2), (-1, 2, 1, -1, 0, 1), (3, -2, -1, -1, -1, 0)]


def _amounts(padding: Any, rank: int) -> Sequence[int]:
    return padding if isinstance(padding, (tuple, list)) else (padding,) * (2 * rank)


def _sample(rank: int, mode: str, point: Point, noise: Noise) -> Sample:
    """The lengths grow where the amounts would not fit."""
    amounts = _amounts(point["padding"], rank)[: 2 * rank]
    if far := point["far_padding"]:
        at = 2 if rank > 1 and far % 2 == 0 else 0  # Two far axes at once would take long.
        amounts = (*amounts[:at], far, far - 1, *amounts[at + 2 :])
    least = [
        1 - min(before, 0) - min(after, 0) + (mode == "reflect") * max(before, after, 0)
        for before, after in zip(amounts[-2::-2], amounts[::-2], strict=True)
    ]
    lengths = map(max, least, (point[axis] for axis in PLANE_AXES[-rank:]))
    leading = [point["batch"], point["channels"]][-point["leading_axes"] :]
    options = {"padding": amounts[0] if len(set(amounts)) == 1 else amounts}
    options |= {"value": point["value"]} if "value" in point else {}
    return Sample(options, {"x": noise.normal((*leading, *lengths))})


def _output_shape(shape: tuple[int, ...], amounts: Sequence[int]) -> tuple[int, ...]:
    gains = [sum(amounts[2 * axis : 2 * axis + 2]) for axis in range(len(shape))]
    return tuple(length + gain for length, gain in zip(shape, gains[::-1], strict=True))


def _elements(rank: int, options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    amounts = [abs(amount) for amount in _amounts(options["padding"], rank)]
    return math.prod(_output_shape(step["x"].shape, amounts)) if "x" in step else 0


class Padding(LayerWorkload):
    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return _output_shape(shape, _amounts(options["padding"], 2))


def _variant(margins: Sequence[Margin], mode: str) -> str:
    return f"{mode}-{len(margins) if len(margins) < 4 else 'n'}d"


def _call(x: Any, padding: Any, **options: Any) -> Sample:
    return Sample({"padding": padding, **options}, {"x": x})


def _padding(kind: str, rank: int, example: Example, **fields: Any) -> None:
    (mode, surround), takes_value = KINDS[kind], kind == "Constant"

    def function(flow: Any, x: Any, padding: Any, value: float = 0.0) -> Any:
        return flow.nn.functional.pad(x, _amounts(padding, rank), mode, value)

    choices = {"padding": PADDINGS, "leading_axes": [2, 1], "far_padding": Extent(0, 0, 256)}
    fields.setdefault("brief", True)
    fields.setdefault("dtypes", FLOATS if rank == 2 else ("float16", "float32"))
    LayerSpec(
        path=f"nn.{kind}Pad{rank}d",
        profile="padding",
        operator=pad,
        statement=f"The input is surrounded by {surround}. {ORDER}",
        signatures={"__init__": "padding" + ", value=0" * takes_value, "forward": "x"},
        arguments={"padding": 1} | ({"value": 0} if takes_value else {}),
        extra_repr="" if mode == "constant" else str((1,) * (2 * rank)),
        settings={"padding": (1, 2) * rank, "value": 3} if takes_value else {},
        worked={"plain": example, **fields.pop("worked", {})},
        forms={"nn.functional.pad": function},
        elements_made=partial(_elements, rank),
        space=Space(
            build=partial(_sample, rank, mode),
            choices=choices | extents(rank) | ({"value": [0.0, 0.1, -3.0]} if takes_value else {}),
            fast_paths={"": {"channels": 16, "height": 8, "width": 8}},
            long_sums=[{"far_padding": 513}] if mode == "replicate" else [],
            huge={} if fields["brief"] else {"planes": {"height": 64, "width": 64}},
        ),
        **fields,
    )


ROW, SQUARE = [[[1, 2, 3]]], [[[[1, 2, 3], [4, 5, 6]]]]
POWERS = [1, 2, 4, 8, 16, 32]

_padding(
    "Constant",
    1,
    Example(_call(ROW, (2, -1), value=9), y=[9, 9, 1, 2], dy=POWERS[:4], dx=[4, 8, 0]),
    errors={
        "odd-amounts": Raises(
            (AssertionError, RuntimeError, ValueError), _call(ROW, (1,), value=0)
        ),
        "cropping-too-much": Raises(RuntimeError, _call(ROW, (-2, -2), value=0)),
    },
)
_padding(
    "Constant",
    2,
    Example(
        _call(SQUARE, (-1, 0, 1, 0), value=9),
        y=[9, 9, 2, 3, 5, 6],
        dy=POWERS,
        dx=[0, 4, 8, 0, 16, 32],
    ),
)
_padding(
    "Constant",
    3,
    Example(
        _call([SQUARE], (0, -1, -1, 0, 1, 1), value=9),
        y=[9, 9, 4, 5, 9, 9],
        dy=POWERS,
        dx=[0, 0, 0, 4, 8, 0],
    ),
)
_padding(
    "Zero",
    2,
    Example(_call(SQUARE, (1, -1, 0, 0)), y=[0, 1, 2, 0, 4, 5], dy=POWERS, dx=[2, 4, 0, 16, 32, 0]),
    dtypes=("float32",),
)
_padding(
    "Reflection",
    1,
    Example(_call(ROW, (2, 1)), y=[3, 2, 1, 2, 3, 2], dy=POWERS, dx=[4, 42, 17]),
)
_padding(
    "Reflection",
    2,
    Example(_call(SQUARE, (-2, 1, 1, 0)), y=[6, 5, 3, 2, 6, 5], dy=POWERS, dx=[0, 8, 4, 0, 34, 17]),
    brief=False,
    variant=_variant,
    errors={
        "large-padding": Raises(RuntimeError, _call(SQUARE, (0, 0, 2, 0))),
        "three-amounts": Raises(
            (AssertionError, RuntimeError, ValueError), _call(SQUARE, (1, 1, 1))
        ),
        "five-axes": Raises(RuntimeError, _call([SQUARE], 1)),
    },
    workloads=Workloads(
        Padding,
        {
            "128x128": {"shape": (8, 64, 128, 128), "padding": 1},
            "128x128-backward": {"shape": (8, 64, 128, 128), "padding": 1, "backward": True},
        },
    ),
)
_padding(
    "Replication",
    1,
    Example(_call(ROW, (2, 1)), y=[1, 1, 1, 2, 3, 3], dy=POWERS, dx=[7, 8, 48]),
    worked={"one-element": Example(_call([[[5]]], (1, 0)), y=[5, 5], dy=POWERS[:2], dx=[3])},
)
_padding(
    "Replication",
    2,
    Example(_call(SQUARE, (-2, 1, 1, 0)), y=[3, 3, 3, 3, 6, 6], dy=POWERS, dx=[0, 0, 15, 0, 0, 48]),
)
