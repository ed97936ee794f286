"""The families' layers on a global batch that is split among the ranks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from conformance.harness import forms, runs
from conformance.harness.kit import Kit
from conformance.harness.ranks import Ranks, SplitBatchKit
from conformance.model.clause import Chapter
from conformance.model.spaces import Point, Sample, Space
from conformance.numerics.checks import equal
from conformance.numerics.draws import require_share
from conformance.operators import SUBJECTS
from conformance.operators.dropout import SPATIAL_AXES

LAYERS = [n for n, s in SUBJECTS.items() if s.is_of_a_family and s.is_module and s.computes]
# These spaces do not name their first axis, which then has a fixed length.
UNNAMED_BATCH = {"PReLU"}


def split_sample(kit: SplitBatchKit, point: Point) -> Sample:
    assert kit.subject.space is not None
    sample = kit.subject.space.build(point | {"batch": kit.batch}, kit.noise)
    if kit.class_name in UNNAMED_BATCH and (x := sample.inputs["x"]).ndim > 1:
        sample.inputs["x"] = np.resize(x, (kit.batch, *x.shape[1:]))
    return sample


def _points(space: Space, variant: str) -> Iterator[Point]:
    """The usual one, and those of the options that move the batch axis or sum along it."""
    yield (usual := space.usual(variant))
    for name in ("reduction", "batch_first"):
        values = space.options(variant).get(name, ())
        yield from (usual | {name: value} for value in values if value != usual[name])


def _require_split(kit: SplitBatchKit, sample: Sample) -> None:
    module = runs.construct(kit, sample.options).train(sample.training)
    inputs = [None if v is None else kit.input(v) for v in sample.inputs.values()]
    result: Any = kit.run(forms.calling(kit, module, sample.options), *inputs)
    for output in result if isinstance(result, tuple) else (result,):
        if (sbp := kit.sbp_of(output.shape)) != "broadcast":
            equal(tuple(output.sbp), (kit.ranks.sbp(sbp),))


@Chapter("split-batch", LAYERS, kind="distributed")("whole", "forward")
def whole(kit: Kit) -> None:
    """With broadcast parameters, and inputs that are split unevenly along the batch, the results,
    the new state and the gradients are those of one process. No rank gathers the batch: a result
    that has its axis is split along it too."""
    split, space = kit.on(kit.backend, SplitBatchKit), kit.subject.space
    assert isinstance(split, SplitBatchKit) and space is not None
    try:
        for variant in space.variants:
            for point in _points(space, variant):
                sample = split_sample(split, point)
                runs.check(split, sample, dy={"seed": 0})
                _require_split(split, sample)
    finally:
        kit.inputs, kit.last_call = split.inputs, split.last_call
        kit.allowance_used = split.allowance_used


@Chapter("split-batch", list(SPATIAL_AXES), kind="distributed")("dropout", "forward")
def dropout(kit: Kit) -> None:
    """The result is split as the batch is, and each rank's piece has draws of its own."""
    ranks, ones = Ranks(kit), [1] * SPATIAL_AXES[kit.class_name]
    y = kit.run(
        kit.make(0.5), ranks.spread(kit.array(np.ones((ranks.count, 512, *ones))), "split-0")
    )
    kept = kit.host(y).reshape(ranks.count, 512) != 0
    ranks.expect(y, 2.0 * kept.reshape(tuple(y.shape)), "split-0")
    require_share("draws that agree with the first rank's", (kept[1:] == kept[0]).sum(1), 512, 0.5)
