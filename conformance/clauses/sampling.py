"""Generators and random tensors, by their properties."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np

from conformance.clauses import seeding
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics import layouts
from conformance.numerics.checks import equal, holds, same
from conformance.numerics.draws import require_distribution, require_independent, require_share
from conformance.numerics.tolerances import storage
from spec_ref.backend import FLOAT_DTYPES

SHAPE = (64, 1031)


def _chapter(*classes: str) -> Chapter:
    return Chapter("sampling", classes, vectors=False)


def drawn(kit: Kit, tensor: Any, shape: tuple[int, ...], dtype: str = "") -> np.ndarray:
    """The values of a tensor that has this shape and dtype, and is on the device."""
    kit.on_device(tensor)
    values = kit.host(tensor)
    equal((values.shape, values.dtype.name), (shape, dtype or kit.dtype))
    return values.astype(np.float64) if "float" in values.dtype.name else values


def require_uniform(kit: Kit, values: np.ndarray, low: float, high: float) -> None:
    rounding = storage(kit.dtype, max(abs(low), abs(high)))
    is_within = low - rounding <= values.min() and values.max() <= high + rounding
    holds(is_within, f"values from {low:.6g} to {high:.6g}, not {values.min()} to {values.max()}")
    require_distribution(values, lambda share: low + share * (high - low), rounding)


def require_normal(kit: Kit, values: np.ndarray, mean: float, std: float) -> None:
    rounding = storage(kit.dtype, abs(mean) + 2 * std)
    require_distribution(values, NormalDist(mean, std).inv_cdf, rounding)


def _where(kit: Kit) -> dict[str, Any]:
    return {"dtype": getattr(kit.flow, kit.dtype), "device": kit.device}


def _halves(kit: Kit, shape: tuple[int, ...]) -> Any:
    return kit.tensor(np.full(shape, 0.5, kit.dtype))


def _with_shape(kit: Kit, shape: tuple[int, ...], **named: Any) -> Any:
    return kit.run(kit.cls, shape, **_where(kit), **named)


def _of_tensor(kit: Kit, shape: tuple[int, ...], **named: Any) -> Any:
    return kit.run(kit.cls, _halves(kit, shape), **named)


# A call of each function, and the median of its values.
DRAWS: dict[str, tuple[Callable[..., Any], float]] = {
    "rand": (_with_shape, 0.5),
    "randn": (_with_shape, 0),
    "randn_like": (_of_tensor, 0),
    "uniform_": (_of_tensor, 0.5),
    "normal_": (_of_tensor, 0),
    "bernoulli": (_of_tensor, 0.5),
    "bernoulli_": (lambda kit, shape, **o: kit.run(kit.cls, _halves(kit, shape), 0.5, **o), 0.5),
    "normal": (lambda kit, shape, **o: kit.run(kit.cls, 0, 1, shape, **_where(kit), **o), 0),
    "randint": (lambda kit, shape, **o: kit.run(kit.cls, 8, shape, device=kit.device, **o), 3.5),
}


def _draw(kit: Kit, shape: tuple[int, ...], **named: Any) -> Any:
    if kit.class_name == "randperm":
        return kit.run(kit.cls, shape[0], device=kit.device, **named)
    return DRAWS[kit.class_name][0](kit, shape, **named)


@_chapter("rand", "uniform_")("uniform", "forward", dtypes=FLOAT_DTYPES)
def uniform(kit: Kit) -> None:
    """The values are spread evenly over [0, 1)."""
    require_uniform(kit, drawn(kit, _draw(kit, SHAPE), SHAPE), 0, 1)


@_chapter("rand")("below-one", "forward", dtypes=("float16", "float32"))
def below_one(kit: Kit) -> None:
    """No value rounds up to 1."""
    # Rounding to float16 would carry about 64 of these up.
    values = kit.host(_draw(kit, (2**18,)))
    holds(values.min() >= 0 and values.max() < 1, "values of at least 0, and below 1")


@_chapter("randn", "randn_like", "normal_", "normal")("normal", "forward", dtypes=FLOAT_DTYPES)
def normal(kit: Kit) -> None:
    """The values are normal, of mean 0 and standard deviation 1."""
    require_normal(kit, drawn(kit, _draw(kit, SHAPE), SHAPE), 0, 1)


@_chapter("uniform_", "normal_")("in-place", "forward")
def in_place(kit: Kit) -> None:
    """uniform_(a, b) fills from a to b, and normal_(mean, std) with that mean and deviation. Each
    returns its tensor, which may be a view: the memory around that stays as it was."""
    memory, view = layouts.embedded(np.zeros(SHAPE, np.float32), "window")
    window = view(base := kit.tensor(memory))
    same(kit.run(kit.cls, window, -3.0, 0.5), window)
    after = kit.host(base)
    require = require_uniform if kit.class_name == "uniform_" else require_normal
    require(kit, view(after), -3, 0.5)
    view(after)[...] = 0
    kit.expect_values(after, memory)


@_chapter("normal")("normal-numbers", "forward")
def normal_numbers(kit: Kit) -> None:
    """normal(mean, std, size) has that mean and standard deviation."""
    y = kit.run(kit.cls, 2.0, 0.25, SHAPE, device=kit.device)
    require_normal(kit, drawn(kit, y, SHAPE), 2, 0.25)


@_chapter("normal")("normal-tensors", "forward")
def normal_tensors(kit: Kit) -> None:
    """If the mean or the deviation is a tensor, each element follows its own."""
    means, stds = kit.normal(SHAPE, spread=3), kit.array(kit.random.uniform(1, 9, SHAPE))
    for mean, std in ((means, stds), (means, 3.0), (-2.0, stds)):
        given = (kit.input(v) if isinstance(v, np.ndarray) else v for v in (mean, std))
        require_normal(kit, (drawn(kit, kit.run(kit.cls, *given), SHAPE) - mean) / std, 0, 1)


@_chapter("bernoulli", "bernoulli_")("bernoulli", "forward")
def bernoulli(kit: Kit) -> None:
    """Each element is 1 with its probability, and else 0. For bernoulli that is the input's own
    element, and for bernoulli_ the argument."""
    chances, count = (0.0, 0.03, 0.5, 0.8, 1.0), 2**15
    if kit.class_name == "bernoulli":
        y = kit.run(kit.cls, kit.input(kit.array(np.tile(chances, (count, 1)))))
        columns = list(drawn(kit, y, (count, len(chances))).T)
    else:
        filled = (kit.run(kit.cls, _halves(kit, (count,)), chance) for chance in chances)
        columns = [drawn(kit, y, (count,)) for y in filled]
    for chance, values in zip(chances, columns, strict=True):
        holds(np.isin(values, (0, 1)).all(), "only 0 and 1")
        require_share("ones", values.sum(), count, chance)


@_chapter("randint")("integers", "forward")
def integers(kit: Kit) -> None:
    """Each integer from low to high - 1 is as likely. By default low is 0, and the dtype int64."""
    for bounds, dtype in (((5,), ""), ((-3, 4), "int32"), ((2**40, 2**40 + 3), ""), ((7, 8), "")):
        named = {"dtype": getattr(kit.flow, dtype)} if dtype else {}
        y = kit.run(kit.cls, *bounds, SHAPE, device=kit.device, **named)
        values, due = drawn(kit, y, SHAPE, dtype or "int64"), list(range(*bounds))
        found, counts = np.unique(values, return_counts=True)
        equal(found.tolist(), due)
        require_share("draws of one integer", counts, values.size, 1 / len(due))


@_chapter("randperm")("permutation", "forward")
def permutation(kit: Kit) -> None:
    """It has each integer from 0 to n - 1 once, as int64, and each order is as likely."""
    for n in (0, 1, 1031):
        kit.expect_values(np.sort(drawn(kit, _draw(kit, (n,)), (n,), "int64")), np.arange(n))
    calls = 600
    orders, counts = np.unique(
        [kit.host(kit.cls(3, device=kit.device)) for _ in range(calls)], axis=0, return_counts=True
    )
    equal(len(orders), 6)
    require_share("draws of one order", counts, calls, 1 / 6)


@_chapter(*DRAWS)("independence", "forward")
def independence(kit: Kit) -> None:
    """Draws are independent between elements and calls."""
    values = [kit.host(_draw(kit, (16, 1024))) for _ in range(3)]
    require_independent(np.array(values) > DRAWS[kit.class_name][1])


@_chapter(*DRAWS, "randperm")("seed", "forward")
def seed(kit: Kit) -> None:
    """After manual_seed the draws repeat. Each call, and each seed, gives other values."""
    seeding.require_repeatable(kit, lambda: _draw(kit, (256,)))


@_chapter("rand", "randn", "randn_like", "randint", "randperm", "normal", "bernoulli")(
    "generator", "forward"
)
def generator(kit: Kit) -> None:
    """With a generator, the draws follow its seed, and the default generator is left alone."""
    seeding.require_own_generator(kit, lambda own: _draw(kit, (256,), generator=own))


@_chapter("rand", "randn")("shapes", "forward")
def shapes(kit: Kit) -> None:
    """The lengths come one by one or as a tuple, and may be 0 or none. By default the result is
    float32, and requires no gradient."""
    for given, shape in (((2, 3), (2, 3)), (((2, 3),), (2, 3)), (((),), ()), ((0, 2), (0, 2))):
        drawn(kit, y := kit.run(kit.cls, *given, device=kit.device), shape)
        same(y.requires_grad, False)
    leaf = kit.run(kit.cls, 2, device=kit.device, requires_grad=True)
    equal((leaf.requires_grad, leaf.is_leaf), (True, True))


@_chapter("manual_seed")("default-generator", "forward")
def default_generator(kit: Kit) -> None:
    """initial_seed gives what manual_seed took, or what seed chose afresh and returned."""
    flow = kit.flow
    with seeding.reseeding(kit):
        equal(flow.manual_seed(2**40 + 3).initial_seed(), 2**40 + 3)
        equal((flow.initial_seed(), flow.default_generator.initial_seed()), (2**40 + 3,) * 2)
        fresh = flow.seed(), flow.seed()
        holds(fresh[0] != fresh[1] == flow.initial_seed(), "a new initial_seed from each seed()")


@_chapter("manual_seed")("first-weights", "forward")
def first_weights(kit: Kit) -> None:
    """After manual_seed, new layers have the same first weights."""
    seeding.require_repeatable(kit, lambda: kit.nn.Linear(8, 8).weight)
    seeding.require_repeatable(kit, lambda: kit.nn.Conv2d(2, 4, 3).weight)


@_chapter("Generator")("generator-state", "forward")
def generator_state(kit: Kit) -> None:
    """A generator knows its device. manual_seed returns it, and initial_seed gives that seed, or
    the one that seed chose. set_state takes the uint8 tensor of another's get_state."""
    own, other = kit.cls(kit.device), kit.cls(kit.device)
    equal(own.device.type, kit.flow.device(kit.device).type)
    equal(own.manual_seed(41).initial_seed(), 41)
    holds(own.seed() == own.initial_seed() != 41, "a new initial_seed from seed()")
    holds(own.get_state().dtype == kit.flow.uint8, "a state of uint8")
    other.set_state(own.get_state())
    draws = [kit.host(kit.flow.rand(64, generator=g, device=kit.device)) for g in (own, other)]
    holds(np.array_equal(draws[0], draws[1]), "the same draws from generators in one state")


@_chapter("Generator", "manual_seed")("resume", "forward")
def resume(kit: Kit) -> None:
    """set_state resumes the draws from just where get_state found them. set_rng_state and
    get_rng_state do so for the CPU's default generator."""
    if kit.class_name == "Generator":
        own = kit.cls(kit.device)
        get, put, named = own.get_state, own.set_state, {"generator": own, "device": kit.device}
    else:
        get, put, named = kit.flow.get_rng_state, kit.flow.set_rng_state, {}

    def draw() -> np.ndarray:
        return kit.host(kit.flow.rand(61, **named))

    for _ in range(2):
        state, due = get(), draw()
        holds(not np.array_equal(draw(), due), "other values from each call")
        put(state)
        holds(np.array_equal(draw(), due), "the draws that followed that state before")
