"""MovingAverageMinMaxObserver."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.module_trees import snapshot
from conformance.expected import observer as expected
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds, same, same_items
from conformance.numerics.layouts import VIEWS

clause = Chapter("observer", ["MovingAverageMinMaxObserver"])

AFFINE = {"quantization_scheme": "affine"}
CAMBRICON = {"quantization_formula": "cambricon"}
RULES: dict[str, dict[str, Any]] = {
    "symmetric": {},
    "affine": AFFINE,
    "cambricon": CAMBRICON,
    "cambricon-affine": CAMBRICON | AFFINE,
}
EACH_RULE = {name: params(**options) for name, options in RULES.items()}


class Observed:
    """An observer whose every call is checked in full."""

    def __init__(self, kit: Kit, **options: Any) -> None:
        self.module = kit.make(**options)
        self._kit, self._options = kit, options

    def state(self) -> tuple[np.ndarray, np.ndarray]:
        return self._kit.host(self.module.moving_max), self._kit.host(self.module.moving_min)

    def __call__(
        self,
        x: Any,
        step: int = 0,
        *,
        layout: str = "dense",
        state: Any = (None, None),
        result: Any = (None, None),
    ) -> None:
        """`state` is moving_max and moving_min, and `result` the outputs, if they are known."""
        kit, module, x = self._kit, self.module, self._kit.array(x)
        observation = expected.observation_for(module.training, **self._options)
        high, low = expected.next_state(x, step, *self.state(), observation)
        outputs = kit.run(module, kit.input(x, layout), kit.input(np.array([step], np.int64)))
        holds(isinstance(outputs, tuple) and len(outputs) == 2, "a tuple of scale and zero point")
        kit.expect(module.moving_max, high.worked(state[0]))
        kit.expect(module.moving_min, low.worked(state[1]))
        scale, zero_point = expected.parameters(*self.state(), observation)
        kit.expect(outputs[0], scale.worked(result[0]))
        kit.expect(outputs[1], zero_point if result[1] is None else [result[1]])


BITS = range(2, 9)


@clause("symmetric", "forward", dtypes=FLOATS)
def symmetric(kit: Kit) -> None:
    """With google's symmetric scheme both buffers follow max(abs(x)). The scale is moving_max /
    (2^(bits - 1) - 1), and the zero point 0. Both have shape (1,) and the input's dtype."""
    Observed(kit)([-254, 1], state=(254, 254), result=(2, 0))
    Observed(kit, quantization_bit=3)([-1, 6], state=(6, 6), result=(2, 0))
    for bits in BITS:
        Observed(kit, quantization_bit=bits)(kit.normal((3, 5), spread=3))


@clause("affine", "forward", dtypes=FLOATS)
def affine(kit: Kit) -> None:
    """With google's affine scheme the buffers follow max(x) and min(x). The scale is their
    difference over 2^bits - 1, and the zero point is -round(moving_min / scale)."""
    Observed(kit, **AFFINE)([-1, 2.5], state=(2.5, -1), result=(3.5 / 255, 73))
    Observed(kit, quantization_bit=2, **AFFINE)([-4, 2], result=(2, 2))
    for bits in BITS:
        for mean in (-1, 0, 1):
            Observed(kit, quantization_bit=bits, **AFFINE)(kit.normal((3, 5), mean))


@clause("affine-range", "forward", dtypes=FLOATS)
def affine_range(kit: Kit) -> None:
    """The affine range is not widened to hold 0, and the zero point is not clamped."""
    Observed(kit, **AFFINE)([1, 2, 3], state=(3, 1), result=(2 / 255, None))
    # In bfloat16 the scale's own rounding moves such a zero point, so it is held to its bound.
    below, above = (None, None) if kit.dtype == "bfloat16" else (-255, 510)
    Observed(kit, **AFFINE)([1, 2], result=(1 / 255, below))
    Observed(kit, **AFFINE)([-2, -1], state=(-1, -2), result=(1 / 255, above))


@clause("zero-point-ties", "forward", dtypes=FLOATS)
def zero_point_ties(kit: Kit) -> None:
    """The zero point rounds ties away from 0."""
    for low, due in [(-0.5, 1), (-1.5, 2), (-2.5, 3), (0.5, -1), (2.5, -3)]:
        Observed(kit, quantization_bit=2, **AFFINE)([low, low + 3], result=(1, due))


@clause(
    "cambricon", "forward", dtypes=FLOATS, cases={"symmetric": params(), "affine": params(**AFFINE)}
)
def cambricon(kit: Kit, **options: Any) -> None:
    """With the cambricon formula, in either scheme, both buffers follow max(abs(x)). The scale is
    the exponent floor(log2(moving_max)) - (bits - 2), and the zero point 0."""
    for x, due in [([-8, 1], -3), ([7.5], -4), ([0.3, -0.1], -8), ([1], -6), ([1000], 3)]:
        Observed(kit, **CAMBRICON, **options)(x, result=(due, 0))
    for bits in BITS:
        Observed(kit, quantization_bit=bits, **CAMBRICON, **options)([-5, 3], result=(4 - bits, 0))


@clause("cambricon-exponent", "forward", dtypes=FLOATS)
def cambricon_exponent(kit: Kit) -> None:
    """The exponent is exact: the last float below a power of two belongs to the power before."""
    for exponent in (3, 12, -9):
        below = np.nextafter(kit.array([2.0**exponent]), kit.array([0]))
        Observed(kit, **CAMBRICON)(below, result=(exponent - 7, 0))


@clause(
    "moving-average",
    "forward",
    dtypes=FLOATS,
    cases={
        **EACH_RULE,
        **{f"momentum-{k}": params(momentum=k, **AFFINE) for k in (0.0, 0.1, 0.999, 1.0, 1.5)},
        "symmetric-momentum": params(momentum=0.3, quantization_bit=5),
        "cambricon-momentum": params(momentum=0.3, **CAMBRICON),
    },
)
def moving_average(kit: Kit, **options: Any) -> None:
    """The first update takes the batch's values. Each later one gives momentum * old + (1 -
    momentum) * new, with the momentum rounded to float32, and the result follows the new state."""
    worked = Observed(kit, momentum=0.75, quantization_bit=2, **AFFINE)
    worked([-4, 8], state=(8, -4))
    worked([-8, 4], 1, state=(7, -5), result=(4, 1))
    observed = Observed(kit, stop_update_after_iters=100, **options)
    for step, spread in enumerate([1, 4, 0.25, 9, 2, 2]):
        observed(kit.normal((4, 5), spread=spread), step)


@clause("zero-is-fresh", "forward", dtypes=FLOATS)
def zero_is_fresh(kit: Kit) -> None:
    """The two buffers are the whole state: one that holds 0 takes the next value unblended, and
    one that was loaded goes on from there."""
    observed = Observed(kit, momentum=0.5, **AFFINE)
    observed([0, 2], state=(2, 0))
    observed([-4, 4], state=(3, -4))
    loaded = Observed(kit, momentum=0.5, **AFFINE)
    state = {"moving_max": [0], "moving_min": [-6]}
    loaded.module.load_state_dict({k: kit.tensor(v, device="cpu") for k, v in state.items()})
    loaded([-2, 5], state=(5, -4))


@clause("stop-step", "forward", dtypes=FLOATS, cases=EACH_RULE)
def stop_step(kit: Kit, **options: Any) -> None:
    """A call updates the state if its step is at most stop_update_after_iters, by default 1. The
    module counts no steps of its own."""
    by_default = Observed(kit, momentum=0.5, **options)
    for step, size, due in [
        (0, 4, 4),
        (1, 8, 6),
        (2, 100, 6),
        (1, 10, 8),
        (-3, 16, 12),
        (2**32, 100, 12),
    ]:
        by_default([-size, size], step, state=(due, None))
    late = Observed(kit, stop_update_after_iters=2**31 + 5, momentum=0.5, **options)
    for step, size, due in [(2**31 + 5, 4, 4), (2**31 + 6, 100, 4), (7, 8, 6)]:
        late([-size, size], step, state=(due, None))


@clause("eval", "forward", dtypes=FLOATS, cases=EACH_RULE)
def evaluating(kit: Kit, **options: Any) -> None:
    """In eval mode the input's values are ignored and the state stands. Training afterwards goes
    on from it."""
    observed = Observed(kit, momentum=0.5, **options)
    observed([-4, 4])
    observed.module.eval()
    observed([np.nan, 100], state=(4, None))
    observed.module.train()
    observed([-8, 8], state=(6, None))


@clause(
    "whole-input",
    "forward",
    dtypes=FLOATS,
    cases={
        "0d": params(shape=()),
        "one": params(shape=(1,)),
        "prime": params(shape=(131,)),
        "5d": params(shape=(2, 3, 2, 5, 3)),
        "aligned": params(shape=(16, 64)),
        "past-4096": params(shape=(67, 63)),
        "past-65536": params(shape=(263, 251)),
        "past-65535-planes": params(FLOAT32, shape=(65539, 1, 1, 2)),
        "million": params(FLOAT32, shape=(3, 5, 269, 263), places=2),
    },
)
def whole_input(kit: Kit, shape: tuple[int, ...], places: int = 6) -> None:
    """Every element counts, at any rank and size, wherever the extremes lie."""
    count = int(np.prod(shape))
    if count == 1:
        Observed(kit)(np.full(shape, -7), state=(7, 7))
        return
    background = kit.random.uniform(-1, 1, count)
    spots = [count - 1, 0, count // 2, count - 2, *kit.random.choice(count, 2, replace=False)]
    for top in spots[:places]:
        x = background.copy()
        x[top], x[(top + count // 3 + 1) % count] = 5, -3
        Observed(kit, **AFFINE)(x.reshape(shape), state=(5, -3))
        Observed(kit, **AFFINE)(-x.reshape(shape), state=(3, -5))
        Observed(kit)(-x.reshape(shape), state=(5, 5))
    # No padding or starting value may pass for an element.
    for sign in (1, -1):
        Observed(kit, **AFFINE)((background.reshape(shape) + 9) * sign)


@clause(
    "views", "forward", dtypes=FLOATS, cases={layout: params(layout=layout) for layout in VIEWS}
)
def views(kit: Kit, layout: str) -> None:
    """A view of any strides, offset and alignment is observed without what lies around it."""
    for shape in ((3, 4, 8), (3, 37, 41)):
        x = kit.random.uniform(-1, 1, shape)
        x.flat[0], x.flat[-1] = -3, 5
        Observed(kit, **AFFINE)(x, layout=layout, state=(5, -3))
    module, step = kit.make(), kit.input(np.array([1], np.int64), layout)
    kit.run(module, kit.input([2]), step)
    kit.expect(module.moving_max, [2])


@clause("no-range", "forward", dtypes=FLOATS)
def no_range(kit: Kit) -> None:
    """Zeros, or a fresh observer that does not update, give a symmetric scale of 0 and a cambricon
    scale of -inf."""
    Observed(kit)([0, 0], result=(0, 0))
    Observed(kit)([3], step=2, state=(0, 0), result=(0, 0))
    Observed(kit, **CAMBRICON)([0, 0], result=(-np.inf, 0))


@clause("constant-input", "forward", dtypes=FLOATS)
def constant_input(kit: Kit) -> None:
    """A constant input gives an affine scale of 0, and then the zero point is 0."""
    for value in (2, 0, -2):
        Observed(kit, **AFFINE)([value, value], state=(value, value), result=(0, 0))


@clause("infinity", "forward", dtypes=FLOATS)
def infinity(kit: Kit) -> None:
    """An infinity in an update gives an infinite scale."""
    Observed(kit)([1, -np.inf], state=(np.inf, np.inf), result=(np.inf, 0))
    Observed(kit, **CAMBRICON)([np.inf, 1], result=(np.inf, 0))
    Observed(kit, **AFFINE)([-1, np.inf], state=(np.inf, -1), result=(np.inf, 0))


@clause(
    "nan",
    "forward",
    dtypes=FLOATS,
    cases={name: EACH_RULE[name] for name in ("symmetric", "affine")},
)
def nan(kit: Kit, **options: Any) -> None:
    """A NaN at any place in an update, of either sign, makes both buffers and the scale NaN."""
    for count, place, sign in [
        (3, 0, 1),
        (3, 1, 1),
        (3, 2, -1),
        (70001, 40000, -1),
        (70001, 70000, 1),
    ]:
        x = kit.normal(count)
        x[place] = np.copysign(np.nan, sign)
        Observed(kit, **options)(x, state=(np.nan, np.nan), result=(np.nan, None))


@clause("no-gradient", "forward")
def no_gradient(kit: Kit) -> None:
    """Neither the results nor the buffers require a gradient, and the buffers change in place."""
    module = kit.make()
    buffers = module.moving_max, module.moving_min
    outputs = kit.run(module, kit.input([1, 127], gradient=True), kit.input(np.zeros(1, np.int64)))
    equal([tensor.requires_grad for tensor in (*outputs, *buffers)], [False] * 4)
    same_items((module.moving_max, module.moving_min), buffers)
    kit.expect(buffers[0], [127])


@clause("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """The arguments are stop_update_after_iters=1, quantization_formula="google",
    quantization_bit=8, quantization_scheme="symmetric" and momentum=0.95. Each is kept as an
    attribute of its name, and none shows in repr. Both buffers start as float32 [0]."""
    names = (
        "stop_update_after_iters",
        "quantization_formula",
        "quantization_bit",
        "quantization_scheme",
        "momentum",
    )
    others = [9, "cambricon", 4, "affine", 0.5]
    for module, due in [
        (kit.make(), [1, "google", 8, "symmetric", 0.95]),
        (kit.make(*others), others),
    ]:
        equal([getattr(module, name) for name in names], due)
        equal(repr(module), "MovingAverageMinMaxObserver()")
        kit.expect(module.moving_max, [0])
        kit.expect(module.moving_min, [0])


@clause("reset", "reset_running_stats")
def reset(kit: Kit) -> None:
    """reset_running_stats zeroes both buffers in place and returns None, so that the next update
    is a first one."""
    observed = Observed(kit, **AFFINE)
    observed([-4, 8])
    buffers = observed.module.moving_max, observed.module.moving_min
    same(observed.module.reset_running_stats(), None)
    for buffer in buffers:
        kit.expect(buffer, [0])
    observed([-1, 2], state=(2, -1))


@clause("any-stop-step", "forward")
def any_stop_step(kit: Kit) -> None:
    """stop_update_after_iters may be 0 or negative."""
    Observed(kit, stop_update_after_iters=0)([3], 0, state=(3, 3))
    Observed(kit, stop_update_after_iters=0)([3], 1, state=(0, 0))
    Observed(kit, stop_update_after_iters=-2)([3], -1, state=(0, 0))


BAD_SETTINGS = {
    "1-bit": params(quantization_bit=1),
    "9-bits": params(quantization_bit=9),
    "scheme": params(quantization_scheme="asymmetric"),
    "formula": params(quantization_formula="other"),
}


@clause("bad-settings", "forward", cases=BAD_SETTINGS)
def bad_settings(kit: Kit, **options: Any) -> None:
    """Bits outside 2 to 8, and an unknown scheme or formula, are ValueErrors."""
    with kit.raises(ValueError):
        kit.run(kit.make(**options), kit.input([1, 2]), kit.input(np.zeros(1, np.int64)))


def refused(kit: Kit, error: type[Exception], x: Any, step: Any) -> None:
    module = kit.make(**AFFINE)
    kit.run(module, kit.input([-1, 2]), kit.input(np.zeros(1, np.int64)))
    with kit.raises(error):
        kit.run(module, kit.input(x), kit.input(step) if isinstance(step, np.ndarray) else step)
    equal(snapshot(kit, module), {"moving_max": [2], "moving_min": [-1]})


@clause(
    "bad-operands",
    "forward",
    cases={
        "integers": params(
            error=RuntimeError, x=np.array([5], np.int32), step=np.zeros(1, np.int64)
        ),
        "python-step": params(error=TypeError, x=[5], step=0),
        "0d-step": params(error=RuntimeError, x=[5], step=np.zeros((), np.int64)),
    },
)
def bad_operands(kit: Kit, **case: Any) -> None:
    """Integer input and a 0-d step are RuntimeErrors, and a Python int as the step is a TypeError.
    The state is left untouched."""
    refused(kit, **case)


@clause(
    "unfit-operands",
    "forward",
    cases={
        "empty": params(x=np.zeros((0, 2), np.float32), step=np.zeros(1, np.int64)),
        "int32-step": params(x=[5], step=np.zeros(1, np.int32)),
        "wider-than-state": params(x=np.array([5], np.float64), step=np.zeros(1, np.int64)),
    },
)
def unfit_operands(kit: Kit, **case: Any) -> None:
    """An empty input, one whose dtype is not the buffers', and a step that is not int64 are
    RuntimeErrors. The state is left untouched."""
    refused(kit, RuntimeError, **case)
