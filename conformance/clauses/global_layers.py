"""The layers on global input. The output's sbp is the backend's own choice."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.instance_norm import norm, output_gradient, planes
from conformance.clauses.module_trees import snapshot
from conformance.clauses.observer import AFFINE, EACH_RULE
from conformance.expected import crop_mirror_normalize, observer, quantization, resample
from conformance.expected.instance_norm import Normalization, running_update
from conformance.harness.kit import Kit
from conformance.harness.ranks import Ranks
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal
from conformance.operators import FIVE


def about(*classes: str) -> Chapter:
    return Chapter("global", classes, kind="distributed")


LAYOUTS = {sbp: params(sbp=sbp) for sbp in ("split-0", "split-1", "split-2", "broadcast")}


def backward(ranks: Ranks, y: Any, dy: np.ndarray) -> None:
    (y * ranks.spread(dy, "split-0")).sum().backward()


def shared(ranks: Ranks, module: Any) -> Any:
    return module.to_global(ranks.all, ranks.sbp("broadcast"))


@about("InstanceNorm2d")("norm", "forward", cases=LAYOUTS)
def instance_norm(kit: Kit, sbp: str) -> None:
    """On an input that is split unevenly along any axis, the output and the gradients are those of
    one process on the whole batch. Each rank has the parameters' whole gradients."""
    ranks = Ranks(kit)
    x = planes(kit, (ranks.uneven, ranks.uneven, ranks.uneven, 4))
    module, weight, bias = norm(kit, ranks.uneven, affine=True)
    dy, due, leaf = (
        output_gradient(kit, x),
        Normalization(x, weight, bias),
        ranks.spread(x, sbp).requires_grad_(),
    )
    y = kit.run(shared(ranks, module), leaf)
    ranks.expect(y, due.y)
    backward(ranks, y, dy)
    dx, dweight, dbias = due.gradients(dy)
    ranks.expect(leaf.grad, dx)
    ranks.expect(module.weight.grad, dweight, "broadcast")
    ranks.expect(module.bias.grad, dbias, "broadcast")


@about("InstanceNorm2d")("running-statistics", "forward", cases=LAYOUTS)
def running_statistics(kit: Kit, sbp: str) -> None:
    """The running statistics cover the whole batch, on every rank, and eval mode uses them."""
    ranks = Ranks(kit)
    module = kit.make(ranks.count, momentum=0.5, affine=True, track_running_stats=True)
    module = shared(ranks, module)
    for _ in range(2):
        x = planes(kit, (ranks.uneven, ranks.count, ranks.uneven, 4))
        mean, variance = running_update(
            x, kit.host(module.running_mean), kit.host(module.running_var), 0.5
        )
        ranks.expect(kit.run(module, ranks.spread(x, sbp)), Normalization(x).y)
        ranks.expect(module.running_mean, mean, "broadcast")
        ranks.expect(module.running_var, variance, "broadcast")
    frozen = kit.host(module.running_mean), kit.host(module.running_var)
    ranks.expect(kit.run(module.eval(), ranks.spread(x, sbp)), Normalization(x, frozen=frozen).y)
    ranks.expect(module.running_mean, frozen[0], "broadcast")


@about("upsample")("resample", "forward", cases=LAYOUTS)
def upsample(kit: Kit, sbp: str) -> None:
    """On an input that is split along any axis, the output and the gradient are those of one
    process."""
    ranks = Ranks(kit)
    x = kit.normal((ranks.uneven, ranks.count, ranks.uneven, 3))
    for mode in ("nearest", "bilinear"):
        axes, leaf = (
            resample.axes_for(x.shape, size=(11, 7), mode=mode),
            ranks.spread(x, sbp).requires_grad_(),
        )
        y = kit.run(kit.make(size=(11, 7), mode=mode), leaf)
        ranks.expect(y, resample.forward(x, axes))
        dy = kit.normal(tuple(y.shape))
        backward(ranks, y, dy)
        ranks.expect(leaf.grad, resample.backward(dy, axes))


@about("CropMirrorNormalize")(
    "crop", "forward", cases={s: LAYOUTS[s] for s in ("split-0", "broadcast")}
)
def crop(kit: Kit, sbp: str) -> None:
    """On a split batch each image gets its own flip, whether the flips are split or broadcast."""
    ranks = Ranks(kit)
    images = kit.random.randint(0, 256, (ranks.uneven, 4, 6, 3), np.uint8)
    mirror = (np.arange(ranks.uneven) % 4 < 2).astype(np.int8)
    options: dict[str, Any] = {"crop_h": 3, "crop_w": 4, "mean": [1.0, 2.0, 3.0], "std": [4.0]}
    y = kit.run(kit.make(**options), ranks.spread(images, "split-0"), ranks.spread(mirror, sbp))
    ranks.expect(y, crop_mirror_normalize.forward(images, mirror, **options))


def lopsided(kit: Kit, ranks: Ranks) -> np.ndarray:
    """However it is split, the first rank has the least value and the last the greatest."""
    x = kit.random.uniform(-1, 1, (ranks.uneven,) * 3)
    x.flat[0], x.flat[-1] = kit.random.uniform(-3, -2), kit.random.uniform(4, 9)
    return kit.array(x)


@about("MovingAverageMinMaxObserver")(
    "observer",
    "forward",
    cases={name: params(**case.values, **AFFINE) for name, case in LAYOUTS.items()}
    | {"symmetric": params(sbp="split-0")},
)
def moving_observer(kit: Kit, sbp: str, **options: Any) -> None:
    """The state and the results cover the whole batch, and are the same on every rank."""
    ranks, observation = Ranks(kit), observer.observation_for(momentum=0.5, **options)
    module = shared(ranks, kit.make(momentum=0.5, **options))
    buffers = module.moving_max, module.moving_min
    for step in range(3):
        x = lopsided(kit, ranks)
        state = observer.next_state(
            x, step, kit.host(buffers[0]), kit.host(buffers[1]), observation
        )
        results = kit.run(
            module, ranks.spread(x, sbp), ranks.spread(np.array([step], np.int64), "broadcast")
        )
        due = observer.parameters(kit.host(buffers[0]), kit.host(buffers[1]), observation)
        for tensor, expected in zip((*buffers, *results), (*state, *due), strict=True):
            ranks.expect(tensor, expected, "broadcast")


@about("MovingAverageMinMaxObserver")(
    "observer-terms",
    "forward",
    cases={"input": params(state="broadcast"), "state": params(state="partial-sum")},
)
def observer_terms(kit: Kit, state: str) -> None:
    """A partial sum is observed as its sum. State that is not broadcast is updated too."""
    ranks = Ranks(kit)
    module = kit.make(**AFFINE).to_global(ranks.all, ranks.sbp(state))
    kit.run(
        module,
        ranks.spread([-4, 9], "partial-sum"),
        ranks.spread(np.zeros(1, np.int64), "broadcast"),
    )
    ranks.expect(module.moving_max, [9])
    ranks.expect(module.moving_min, [-4])


@about("MinMaxObserver")(
    "min-max", "forward", cases={s: LAYOUTS[s] for s in ("split-0", "split-1")}
)
def min_max(kit: Kit, sbp: str) -> None:
    """The results are those of one process, for the whole input or for each slice."""
    ranks = Ranks(kit)
    x = lopsided(kit, ranks)
    for per_layer in (True, False):
        options: dict[str, Any] = {"per_layer_quantization": per_layer, **AFFINE}
        results = kit.run(kit.make(**options), ranks.spread(x, sbp))
        for tensor, due in zip(results, quantization.observed(x, **options), strict=True):
            ranks.expect(tensor, due)


@about("Quantization", "FakeQuantization")("quantize", "forward", cases=EACH_RULE)
def quantize(kit: Kit, **options: Any) -> None:
    """On a split batch each slice gets its own scale, and the fake quantiser's gradient passes."""
    ranks, restores = Ranks(kit), kit.class_name == "FakeQuantization"
    for rows, count in ((ranks.uneven, 1), (ranks.uneven,) * 2, (ranks.count,) * 2):
        x, dy = kit.normal((2, rows, 5), spread=20)
        scale, zero_point = kit.array(np.arange(count) + 0.7), kit.array(99 + np.arange(count))
        leaf = ranks.spread(x, "split-0").requires_grad_(restores)
        y = kit.run(
            kit.make(**options), leaf, *(ranks.spread(v, "broadcast") for v in (scale, zero_point))
        )
        ranks.expect(y, quantization.forward(x, scale, zero_point, restores, **options))
        if restores:
            backward(ranks, y, dy)
            ranks.expect(leaf.grad, dy)


@about(*(name for name in FIVE if name not in ("upsample", "OFRecordReader")))(
    "placements-together", "forward"
)
def placements_together(kit: Kit) -> None:
    """An input on another placement than the other operands is a RuntimeError on every rank."""
    ranks = Ranks(kit)
    module, (x, *rest) = (
        shared(ranks, kit.module()),
        (shared(ranks, t) for t in kit.typical_inputs()),
    )
    before = snapshot(kit, module)
    with kit.raises(RuntimeError):
        kit.run(module, x.to_global(placement=ranks.placement([0])), *rest)
    equal(snapshot(kit, module), before)
