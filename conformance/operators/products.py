"""Linear and the matrix products."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.timing.layer_workload import LayerWorkload
from spec_ref.kernels.matmul import matmul


def _features(point: Point, noise: Noise) -> Sample:
    inputs, outputs = point["in_features"], point["out_features"]
    state = {"weight": noise.normal((outputs, inputs), spread=inputs**-0.5)}
    if point["bias"]:
        state["bias"] = noise.uniform(outputs, -1, 1)
    options = {"in_features": inputs, "out_features": outputs, "bias": point["bias"]}
    return Sample(options, {"x": noise.normal((point["batch"], *point["between"], inputs))}, state)


class Projecting(LayerWorkload):
    independent_axes = (0,)

    def __init__(self, kit: Kit, shape: tuple[int, ...], **options: Any) -> None:
        super().__init__(kit, shape, **options)
        weight = kit.normal((options["out_features"], shape[-1]), 0, 0.05)
        self.state = {"weight": weight, "bias": kit.normal(len(weight))}

    @classmethod
    def output_shape(cls, shape: tuple[int, ...], **options: Any) -> tuple[int, ...]:
        return *shape[:-1], options["out_features"]

    @classmethod
    def products(cls, shape: tuple[int, ...], **options: Any) -> int:
        return math.prod(shape) * options["out_features"]

    def arguments(self, shape: tuple[int, ...]) -> dict[str, Any]:
        return self.options | {"in_features": shape[-1]}


def _linear_elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    rows = math.prod(step["x"].shape[:-1]) if "x" in step else 0
    return abs(int(options["out_features"])) * (abs(int(options["in_features"])) + rows + 1)


def _linear(x: Any, **state: Any) -> Sample:
    options = {"in_features": 2, "out_features": len(state["weight"]), "bias": "bias" in state}
    return Sample(options, {"x": x}, state)


SQUARE, OBLONG = [[1, 2], [3, 4]], [[1, 2], [3, 4], [5, 6]]

LayerSpec(
    path="nn.Linear",
    profile="linear",
    operator=matmul,
    variant=lambda transpose_x, transpose_other: "nt"[transpose_x] + "nt"[transpose_other],
    statement="Each output is its bias plus the sum, along the last axis, of input times weight.",
    signatures={
        "__init__": "in_features, out_features, bias=True, device=None, dtype=None",
        "forward": "x",
        "reset_parameters": "",
    },
    arguments={"in_features": 3, "out_features": 2},
    extra_repr="in_features=3, out_features=2, bias=True",
    parameters=("weight", "bias"),
    settings={"in_features": 4, "out_features": 6},
    axes=("batch",),
    forms={
        "nn.functional.linear": lambda flow, x, weight, bias=None: flow.nn.functional.linear(
            x, weight, None if isinstance(bias, bool) else bias
        )
    },
    worked={
        "plain": Example(
            _linear([[1, 0], [2, -1]], weight=OBLONG, bias=[10, 20, 30]),
            y=[11, 23, 35, 10, 22, 34],
            dy=[1, 0, 2, 0, 1, 1],
            dx=[11, 14, 8, 10],
            dweight=[1, 0, 2, -1, 4, -1],
            dbias=[1, 1, 3],
        ),
        "vector": Example(_linear([1, 0], weight=SQUARE), y=[1, 3], dy=[1, 2], dx=[7, 10]),
    },
    errors={
        "other-features": Raises(RuntimeError, _linear([[1, 2, 3]], weight=SQUARE)),
        "no-axes": Raises(RuntimeError, _linear(np.array(1, np.float32), weight=SQUARE)),
    },
    elements_made=_linear_elements,
    space=Space(
        build=_features,
        choices={
            "bias": [True, False],
            "between": [(), (2, 1)],
            "batch": Extent(3, 2, 8192),
            "in_features": Extent(3, 4, 2**14),
            "out_features": Extent(2, 4, 2**15),
        },
        fast_paths={"tiles": {"batch": 128, "in_features": 64, "out_features": 128}},
        huge={"rows": {"in_features": 64, "out_features": 64}},
    ),
    workloads=Workloads(
        Projecting,
        large={
            "tokens": {"shape": (8, 197, 384), "out_features": 1536},
            "odd-widths": {"shape": (16, 197, 190), "out_features": 577},
        },
    ),
)


LENGTHS = {
    "batch": Extent(2, 1, 4096),
    "rows": Extent(3, 2, 1024),
    "depth": Extent(5, 4, 4096),
    "columns": Extent(2, 4, 1024),
}


# Linear has tried the kernel on the others.
SPECIALS = {"x": (0.0, np.nan), **dict.fromkeys(("other", "third", "mat1", "mat2"), (1.0,))}


def _operands(point: Point, noise: Noise, axes: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Each letter of `axes` is the first of a length's name. "h" is 3 heads, and "1" is 1."""
    lengths = {name[0]: point[name] for name in LENGTHS} | {"h": 3, "1": 1}
    return {name: noise.normal([lengths[a] for a in own]) for name, own in axes.items()}


def _matrices(point: Point, noise: Noise) -> Sample:
    """An operand that is to be transposed is drawn with its last two axes swapped."""
    flags = zip(("x", "other"), point["operands"].split(), point["transposed"], strict=True)
    axes = {name: own[:-2] + own[-2:][:: -1 if flag == "t" else 1] for name, own, flag in flags}
    options = {} if point["transposed"] == "nn" else {"transposed": point["transposed"]}
    return Sample(options, _operands(point, noise, axes))


def _spelled(spelling: Any) -> Any:
    """The transposes are views, which a kernel may be given as they lie."""

    def form(flow: Any, x: Any, other: Any, transposed: str = "nn") -> Any:
        flagged = zip((x, other), transposed, strict=True)
        return spelling(
            flow, *(t.transpose(-1, -2) if f == "t" and t.ndim > 1 else t for t, f in flagged)
        )

    return form


def _product_elements(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    """Of a matrix product, its result. Of einsum, all its terms, which bound any partial result."""
    shapes = [step[name].shape for name in ("x", "other") if step.get(name) is not None]
    if "mat1" in step and "mat2" in step:
        return math.prod(step["mat1"].shape[:1] + step["mat2"].shape[1:])
    if "equation" in options:
        shapes += [step["third"].shape] if step.get("third") is not None else []
        labels = re.split(",|->", options["equation"].replace(" ", ""))
    else:
        flags = zip(("ij", "jk"), options.get("transposed", "nn"), shapes, strict=False)
        labels = [
            "j" if len(s) < 2 else "..." + own[:: -1 if f == "t" else 1] for own, f, s in flags
        ]
    lengths: dict[Any, int] = {}
    for text, shape in zip(labels, shapes, strict=False):
        before, _, after = text.partition("...")
        unnamed = range(len(before) + len(after) - len(shape), 0)
        for label, length in zip([*before, *unnamed, *after], shape, strict=False):
            lengths[label] = max(lengths.get(label, 1), length)
    return math.prod(n for label, n in lengths.items() if label != "j" or "equation" in options)


def _product(name: str, statement: str, build: Any, choices: Any, **more: Any) -> None:
    usual: dict[str, Any] = {"inputs": ("x", "other"), "dtypes": ("float32",), "brief": True}
    LayerSpec(
        path=name,
        profile="tensor",
        is_module=False,
        operator=matmul,
        statement=statement,
        gradients=(usual | more)["inputs"],
        axes=("batch",),
        space=Space(build=build, choices={**choices, **LENGTHS}, specials=SPECIALS),
        **usual | more,
    )


def _pair(x: Any, other: Any, **options: Any) -> Sample:
    return Sample(options, {"x": x, "other": other})


def _by_rank(name: str, ndim: int) -> Any:
    """It takes only operands of one rank, and leaves the others to matmul."""

    def spelling(flow: Any, x: Any, other: Any) -> Any:
        fits = x.ndim == other.ndim == ndim and x.shape[:-2] == other.shape[:-2]
        return getattr(flow, name if fits else "matmul")(x, other)

    return _spelled(spelling)


_product(
    "matmul",
    "The result has the products of the matrices in the last two axes, and the other axes "
    "broadcast. A vector is a row on the left and a column on the right, and that axis is dropped.",
    _matrices,
    {
        "operands": [
            *("brd bdc", "rd dc", "bhrd bhdc", "brd dc", "rd bdc", "b1rd hdc"),
            *("rd d", "d dc"),
        ],
        "transposed": ["nn", "nt", "tn", "tt"],
    },
    brief=False,  # Linear gives the kernel no batch of matrices.
    dtypes=LayerSpec.dtypes,
    call=_spelled(lambda flow, x, other: flow.matmul(x, other)),
    forms={
        "Tensor.__matmul__": _spelled(lambda flow, x, other: x @ other),
        "Tensor.matmul": _spelled(lambda flow, x, other: x.matmul(other)),
        "bmm": _by_rank("bmm", 3),
        "mm": _by_rank("mm", 2),
    },
    worked={
        "oblong": Example(
            _pair(OBLONG, SQUARE),
            y=[7, 10, 15, 22, 23, 34],
            dy=[1, 0, 0, 1, 0, 0],
            dx=[1, 3, 2, 4, 0, 0],
            dother=[1, 3, 2, 4],
        )
    },
    errors={
        "inner-lengths": Raises(RuntimeError, _pair(SQUARE, OBLONG)),
        "two-dtypes": Raises(RuntimeError, _pair(SQUARE, np.array(SQUARE, np.float64))),
    },
    elements_made=_product_elements,
)


def _accumulating(point: Point, noise: Noise) -> Sample:
    inputs = _operands(point, noise, {"x": point["x"], "mat1": "rd", "mat2": "dc"})
    return Sample(dict(zip(("alpha", "beta"), point["scales"], strict=True)), inputs)


_product(
    "addmm",
    "The result is beta * x + alpha * (mat1 @ mat2), where x broadcasts.",
    _accumulating,
    {"x": ["c", "rc", "r1"], "scales": [(1, 1), (0.5, -2.0)]},
    inputs=("x", "mat1", "mat2"),
    forms={"Tensor.addmm": lambda flow, x, *rest, **scales: x.addmm(*rest, **scales)},
    worked={
        "scaled": Example(
            Sample({"alpha": 2, "beta": 3}, {"x": [1, -1], "mat1": [[1, 1]], "mat2": SQUARE}),
            y=[11, 9],
            dy=[1, 2],
            dx=[3, 6],
            dmat1=[10, 22],
        )
    },
    elements_made=_product_elements,
)

# With the axes of each operand, as `_operands` takes them.
EQUATIONS = {
    "bhid,bhjd->bhij": "bhrd bhcd",
    "...ij,...jk->...ik": "b1rd hdc",
    "ij,jk,kl->li": "rd dc cb",
    "ji,kj": "dr cd",
    "bij,bij->b": "brd brd",
    "ij,k->kji": "rd c",
    "ijk,kl->l": "brd dc",
    "b i j -> j b": "brd",
    "ii,ij->j": "hh hc",
}


def _terms(point: Point, noise: Noise) -> Sample:
    axes = dict(zip(("x", "other", "third"), EQUATIONS[point["equation"]].split(), strict=False))
    return Sample({"equation": point["equation"]}, _operands(point, noise, axes))


_product(
    "einsum",
    "The result is the sum of the operands' products over the subscripts that the output lacks. "
    "Without an output, it has the subscripts that occur once, in alphabetical order.",
    _terms,
    {"equation": list(EQUATIONS)},
    inputs=("x", "other", "third"),
    call=lambda flow, *inputs, equation: flow.einsum(
        equation, *(t for t in inputs if t is not None)
    ),
    worked={
        "implicit": Example(
            _pair([[1, 2]], OBLONG, equation="kj,ij"), y=[5, 11, 17], dy=[1, 0, 2], dx=[11, 14]
        ),
        "trace": Example(Sample({"equation": "ii"}, {"x": SQUARE}), y=5, dy=3, dx=[3, 0, 0, 3]),
    },
    errors={
        "lengths": Raises(RuntimeError, _pair(SQUARE, OBLONG, equation="ij,jk->ik")),
        "unknown-subscript": Raises(RuntimeError, _pair(SQUARE, SQUARE, equation="ij,jk->iz")),
    },
    elements_made=_product_elements,
)
