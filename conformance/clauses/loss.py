"""What the declarations of the losses and the distances cannot say."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.tolerances import Expected
from spec_ref import UnsupportedOperator

cross_entropy = Chapter("cross-entropy", ["CrossEntropyLoss"], vectors=False)


@cross_entropy("empty-batch", "forward")
def scoring_nothing(kit: Kit) -> None:
    """A batch of no samples has no losses. Their sum is 0, and their mean is NaN."""
    x, target = np.zeros((0, 3, 4, 5), np.float32), np.zeros((0, 4, 5), np.int64)
    for reduction, due in {"none": np.zeros(target.shape), "sum": 0, "mean": np.nan}.items():
        kit.expect(kit.run(kit.make(reduction=reduction), kit.input(x), kit.input(target)), due)


@cross_entropy("unbatched", "forward")
def unbatched(kit: Kit) -> None:
    """Scores without a batch axis give their one loss, or else an exception."""
    _loss_or_exception(kit, [0, 0], 1, math.log(2))


@cross_entropy("target-backward", "forward")
def target_backward(kit: Kit) -> None:
    """The gradient of a target of probabilities is -weight * (1 - label_smoothing) *
    log(softmax(x)), times that of its loss."""
    target = kit.input([[0.25, 0.75]], gradient=True)
    module = kit.make(kit.tensor([2, 3]), reduction="none", label_smoothing=0.25)
    kit.backward(kit.run(module, kit.input([[1, 1]]), target), kit.array([4]))
    due = np.array([[6, 9]]) * math.log(2)
    kit.expect(target.grad, Expected(due, 1e-5 * due))


@cross_entropy("class-out-of-range", "forward")
def class_out_of_range(kit: Kit) -> None:
    """A class that is out of range raises by the next synchronisation, or else counts as ignored.
    The reference raises IndexError."""
    for stray in (2, -1, 2**20):
        _loss_or_exception(kit, [[0, 0], [0, 0]], [stray, 1], [0, math.log(2)])


def _loss_or_exception(kit: Kit, scores: Any, classes: Any, due: Any) -> None:
    operands = kit.input(scores), kit.input(np.array(classes, np.int64))
    try:
        y = kit.run(kit.make(reduction="none"), *operands)
    except UnsupportedOperator:
        raise
    except (IndexError, ValueError, RuntimeError):
        return
    kit.expect(y, Expected(due, 1e-5))
