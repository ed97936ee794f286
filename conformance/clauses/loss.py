"""What the declarations of the losses and the distances cannot say."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.model.spaces import Sample
from conformance.numerics.checks import equal
from conformance.numerics.tolerances import Expected
from spec_ref import UnsupportedOperator

NO_MASS = {
    "zero": params(x=-1.0, target=0.0),
    "masked": params(x=-math.inf, target=0.0),
    "negative": params(x=-1.0, target=-1.0),
}
POS_WEIGHTS = {"plain": params(pos_weight=None), "pos-weight": params(pos_weight=[2.0, 0.5])}
HALVES = [-math.log(2)] * 2
BINARY = ["BCELoss", "BCEWithLogitsLoss"]
ELEMENTWISE = ["L1Loss", "MSELoss", "SmoothL1Loss", "KLDivLoss", *BINARY]

cross_entropy = Chapter("cross-entropy", ["CrossEntropyLoss"], vectors=False)
classes = Chapter("class-loss", ["CrossEntropyLoss", "NLLLoss"], vectors=False)
elementwise = Chapter("elementwise-loss", ELEMENTWISE, vectors=False)
binary = Chapter("elementwise-loss", BINARY, vectors=False)
bce = Chapter("bce-loss", ["BCELoss"], vectors=False)
with_logits = Chapter("bce-with-logits-loss", ["BCEWithLogitsLoss"], vectors=False)
kl_div = Chapter("kl-div-loss", ["KLDivLoss"], vectors=False)
ranking = Chapter("margin-ranking-loss", ["MarginRankingLoss"], vectors=False)
triplet = Chapter("triplet-margin-loss", ["TripletMarginLoss"], vectors=False)
weighted = Chapter("loss", ["CrossEntropyLoss", "NLLLoss", *BINARY], vectors=False)
any_loss = Chapter(
    "loss", ["CrossEntropyLoss", "NLLLoss", "MarginRankingLoss", *ELEMENTWISE], vectors=False
)


@classes("empty-batch", "forward")
def scoring_nothing(kit: Kit) -> None:
    """A batch of no samples has no losses. Their sum is 0, and their mean is NaN."""
    x, target = np.zeros((0, 3, 4, 5), np.float32), np.zeros((0, 4, 5), np.int64)
    for reduction, due in {"none": np.zeros(target.shape), "sum": 0, "mean": np.nan}.items():
        kit.expect(kit.run(kit.make(reduction=reduction), kit.input(x), kit.input(target)), due)


@classes("unbatched", "forward")
def unbatched(kit: Kit) -> None:
    """Scores without a batch axis give their one loss, or else an exception."""
    _loss_or_exception(kit, HALVES, 1, math.log(2))


@cross_entropy("target-backward", "forward")
def target_backward(kit: Kit) -> None:
    """The gradient of a target of probabilities is -weight * (1 - label_smoothing) *
    log(softmax(x)), times that of its loss."""
    target = kit.input([[0.25, 0.75]], gradient=True)
    module = kit.make(kit.tensor([2, 3]), reduction="none", label_smoothing=0.25)
    kit.backward(kit.run(module, kit.input([[1, 1]]), target), kit.array([4]))
    due = np.array([[6, 9]]) * math.log(2)
    kit.expect(target.grad, Expected(due, 1e-5 * due))


@classes("class-out-of-range", "forward")
def class_out_of_range(kit: Kit) -> None:
    """A class that is out of range raises by the next synchronisation, or else counts as ignored.
    The reference raises IndexError."""
    for stray in (2, -1, 2**20):
        _loss_or_exception(kit, [HALVES, HALVES], [stray, 1], [0, math.log(2)])


def _loss_or_exception(kit: Kit, scores: Any, classes: Any, due: Any) -> None:
    operands = kit.input(scores), kit.input(np.array(classes, np.int64))
    with unless_refused():
        kit.expect(kit.run(kit.make(reduction="none"), *operands), Expected(due, 1e-5))


@contextmanager
def unless_refused(*others: type[Exception]) -> Iterator[None]:
    """The block may end in a clear exception."""
    refusals: tuple[type[Exception], ...] = (IndexError, ValueError, RuntimeError, *others)
    try:
        yield
    except UnsupportedOperator:
        raise
    except refusals:
        pass


@weighted("weight-is-buffer", "__init__")
def weight_is_buffer(kit: Kit) -> None:
    """A weight is a buffer, and the only entry of the state dict."""
    module = kit.make(weight=kit.tensor([1, 2]))
    equal((list(module.state_dict()), list(module.parameters())), (["weight"], []))
    kit.expect(module.weight, [1, 2])


@any_loss("half-mean", "forward", dtypes=("float16",))
def half_mean(kit: Kit) -> None:
    """A mean in float16 is right where the sum of the losses, and their count, are past 65504."""
    count = 70_000
    x, target = kit.array(np.tile([0.125, 0.25], (count, 1))), np.ones(count, np.int64)
    if kit.class_name in ELEMENTWISE:
        x, target = x[:, 0].copy(), kit.array(np.full(count, 0.875))
    inputs = {"x": x, "target": target}
    if kit.class_name == "MarginRankingLoss":
        inputs = {"x": x[:, 0].copy(), "x2": kit.array([2]), "target": kit.array([1])}
    runs.check(kit, Sample({}, inputs))


@elementwise("empty", "forward")
def comparing_nothing(kit: Kit) -> None:
    """Inputs without elements have no losses. Their sum is 0, and so is their mean."""
    x = np.zeros((0, 3), np.float32)
    for reduction, due in {"none": x, "sum": 0, "mean": 0}.items():
        kit.expect(kit.run(kit.make(reduction=reduction), kit.input(x), kit.input(x)), due)


@binary("broadcast-weight", "forward")
def broadcast_weight(kit: Kit) -> None:
    """A weight with fewer axes than the input is broadcast, or else gives an exception."""
    x, target = kit.noise.uniform((2, 2, 3), 0.1, 0.9)
    with unless_refused():
        runs.check(kit, Sample({"weight": kit.array([1, 2, 3])}, {"x": x, "target": target}))


@bce("not-a-probability", "forward")
def not_a_probability(kit: Kit) -> None:
    """An input that is not from 0 to 1 raises by the next synchronisation, or has the loss NaN.
    The reference raises RuntimeError."""
    for stray in (1.5, -0.5):
        with unless_refused():
            kit.expect(kit.run(kit.make(), kit.input([stray]), kit.input([0.5])), np.nan)


@with_logits("pos-weight-is-no-state", "__init__")
def pos_weight_is_no_state(kit: Kit) -> None:
    """pos_weight is a plain attribute, and is not in the state dict."""
    module = kit.make(pos_weight=kit.tensor([1, 2]))
    equal(list(module.state_dict()), [])
    kit.expect(module.pos_weight, [1, 2])


@with_logits("target-backward", "forward", cases=POS_WEIGHTS)
def target_of_scores_backward(kit: Kit, pos_weight: list[float] | None) -> None:
    """The gradient of the target is weight * (log(sigmoid(-x)) - pos_weight * log(sigmoid(x))),
    times that of its loss."""
    target, sigmoids = kit.input([0.25, 1], gradient=True), np.array([0.75, 0.2])
    positive = pos_weight and kit.tensor(pos_weight)
    module = kit.make(kit.tensor([2, 3]), reduction="none", pos_weight=positive)
    scores = kit.input([math.log(3), -math.log(4)])
    kit.backward(kit.run(module, scores, target), kit.array([4, -1]))
    due = (np.log(1 - sigmoids) - np.log(sigmoids) * (pos_weight or 1)) * [8, -3]
    kit.expect(target.grad, Expected(due, 1e-5 * np.abs(due)))


@kl_div("no-mass", "forward", cases=NO_MASS, forward_too=True)
def no_mass(kit: Kit, x: float, target: float) -> None:
    """A target of 0 or less has the loss 0 and gives the input the gradient 0, even at -inf."""
    scores = kit.input([x], gradient=True)
    kit.expect(y := kit.run(kit.make(reduction="none"), scores, kit.input([target])), [0])
    kit.backward(y, kit.array([1]))
    kit.expect(scores.grad, [0])


@ranking("tie-backward", "forward")
def tie_backward(kit: Kit) -> None:
    """Without a margin, two equal inputs have no loss, but have the gradients that part them."""
    x1, x2 = (kit.input([2, 2], gradient=True) for _ in range(2))
    y = kit.run(kit.make(reduction="none"), x1, x2, kit.input([1, -1]))
    kit.backward(y, kit.array([3, 3]))
    for tensor, due in ((y, [0, 0]), (x1.grad, [-3, 3]), (x2.grad, [3, -3])):
        kit.expect(tensor, due)


@triplet("three-axes", "forward")
def three_axes(kit: Kit) -> None:
    """With further axes in front of the vectors, a sum or a mean is still of all the losses."""
    inputs = dict(zip(kit.subject.inputs, kit.normal((3, 2, 4, 5)), strict=True))
    for reduction in ("none", "sum", "mean"):
        runs.check(kit, Sample({"reduction": reduction}, inputs))
