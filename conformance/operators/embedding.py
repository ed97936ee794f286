"""Embedding."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.harness.runs import construct
from conformance.model.layer_spec import Example, LayerSpec, Raises, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.operators.indexing import REFUSAL, drawn_indices, longs
from conformance.timing.workload import Inputs, Outputs, Workload
from spec_ref.kernels.indexing import gather


def _sample(point: Point, noise: Noise) -> Sample:
    shape = point["rows"], point["width"]
    x = drawn_indices(point, noise, (point["batch"], 2, 1)[: point["axes"]], point["rows"])
    options = {"num_embeddings": shape[0], "embedding_dim": shape[1]}
    return Sample(options, {"x": x}, {"weight": noise.normal(shape)})


class LookingUp(Workload):
    """`shape` is that of the indices."""

    def __init__(self, kit: Kit, shape: tuple[int, ...], rows: int, width: int) -> None:
        super().__init__(kit, shape)
        self._table = self.noise((rows, width))

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        """A row that is named again may come from a cache."""
        count = math.prod(shape)
        rows_read = options["rows"] * -math.expm1(-count / options["rows"])
        return int(count + rows_read) * options["width"] * itemsize + 8 * count

    def fresh_inputs(self) -> Inputs:
        return (self.random.randint(len(self._table), size=self.shape, dtype=np.int64),)

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        rows, width = self._table.shape
        module = construct(kit, {"num_embeddings": rows, "embedding_dim": width})
        kit.assign(module.weight, self._table)
        module.weight.requires_grad = False
        return lambda x: (module(x),)

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        for sample in self.some(len(inputs[0])):
            kit.expect(outputs[0][sample], self._table[inputs[0][sample]])


def _call(x: Any, **options: Any) -> Sample:
    sizes = {"num_embeddings": 3, "embedding_dim": 2}
    return Sample(sizes | options, {"x": x}, {"weight": [[3, 4], [6, -8], [0.5, 1]]})


TWICE, ROWS, DY = longs(2, 0, 2), [0.5, 1, 3, 4, 0.5, 1], [1, 2, 3, 4, 5, 6]
FIFTH = 2 / (10 + 1e-7)

LayerSpec(
    path="nn.Embedding",
    profile="linear",
    operator=gather,
    statement=(
        "Each index becomes that row of the weight, exactly. A row's gradient is the sum of those "
        "of its uses, or with scale_grad_by_freq their mean; that of padding_idx is 0. With "
        "max_norm, each row that is named and has a larger norm is first multiplied in place by "
        "max_norm / (norm + 1e-7)."
    ),
    signatures={
        "__init__": (
            "num_embeddings, embedding_dim, padding_idx=None, max_norm=None, norm_type=2.0, "
            "scale_grad_by_freq=False, sparse=False, _weight=None, device=None, dtype=None"
        ),
        "forward": "indices",
        "reset_parameters": "",
    },
    arguments={"num_embeddings": 5, "embedding_dim": 3},
    extra_repr="5, 3",
    parameters=("weight",),
    settings={
        "num_embeddings": 4,
        "embedding_dim": 6,
        "padding_idx": 1,
        "max_norm": 2.5,
        "norm_type": 1.0,
        "scale_grad_by_freq": True,
    },
    gradients=(),
    forms={
        "nn.functional.embedding": lambda flow, x, weight: flow.nn.functional.embedding(x, weight)
    },
    worked={
        "repeated": Example(_call(TWICE), y=ROWS, dy=DY, dweight=[3, 4, 0, 0, 6, 8]),
        "padding": Example(_call(TWICE, padding_idx=-1), y=ROWS, dy=DY, dweight=[3, 4, 0, 0, 0, 0]),
        "by-frequency": Example(
            _call(TWICE, scale_grad_by_freq=True), y=ROWS, dy=DY, dweight=[3, 4, 0, 0, 3, 4]
        ),
        "max-norm": Example(
            _call(longs(1, 2), max_norm=2.0),
            y=[6 * FIFTH, -8 * FIFTH, 0.5, 1],
            weight=[3, 4, 6 * FIFTH, -8 * FIFTH, 0.5, 1],
        ),
    },
    errors={
        "padding-out-of-range": Raises((*REFUSAL, AssertionError), _call(TWICE, padding_idx=3)),
        "other-weight": Raises((*REFUSAL, AssertionError), _call(TWICE, _weight=[[1, 2]])),
        "floating-indices": Raises(REFUSAL, _call([1.0])),
    },
    elements_made=lambda options, step: (
        abs(options["embedding_dim"])
        * (abs(options["num_embeddings"]) + np.size(step.get("x", ())))
    ),
    space=Space(
        build=_sample,
        choices={
            "index_dtype": ["int64", "int32"],
            "axes": [2, 1, 3],
            "batch": Extent(3, 2, 4096),
            "rows": Extent(5, 4, 131072, costly=True),
            "width": Extent(3, 4, 4096),
        },
        fast_paths={"wide": {"width": 64}},
        specials={"weight": (0.0, -0.0, "tiny", "large", np.nan, np.inf)},
        long_sums=[{"batch": 1500, "rows": 2}],
    ),
    workloads=Workloads(
        LookingUp, large={"tokens": {"shape": (32, 512), "rows": 8192, "width": 512}}
    ),
)
