"""``nn.init``, by its properties."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from conformance.clauses import seeding
from conformance.clauses.sampling import drawn, require_normal, require_uniform
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics import layouts
from conformance.numerics.checks import equal, holds, same
from conformance.numerics.draws import require_distribution, require_independent, require_share
from conformance.numerics.tolerances import Expected, storage, unit
from spec_ref.backend import FLOAT_DTYPES

init = Chapter("init", ["init"], vectors=False)

XAVIER, KAIMING = ("xavier_uniform_", "xavier_normal_"), ("kaiming_uniform_", "kaiming_normal_")
RANDOM = ("uniform_", "normal_", "trunc_normal_", *XAVIER, *KAIMING, "orthogonal_")
FIXED = ("constant_", "ones_", "zeros_", "eye_")
MATRIX, FILTERS = (128, 512), (32, 128, 3, 5)


def _call(kit: Kit, *args: Any, **named: Any) -> Any:
    kit.last_call = kit.call_text(kit.member, args, named)
    return getattr(kit.cls, kit.member)(*args, **named)


def _unfilled(kit: Kit, shape: tuple[int, ...]) -> Any:
    """NaN shows an element that is missed, or whose old value is read."""
    return kit.named(kit.uploaded(np.full(shape, np.nan, kit.dtype)), f"{kit.dtype}{list(shape)}")


def _filled(kit: Kit, shape: tuple[int, ...], **named: Any) -> np.ndarray:
    _call(kit, tensor := _unfilled(kit, shape), **named)
    return drawn(kit, tensor, shape)


@init("constants", *FIXED, dtypes=("float32", "float64"))
def constants(kit: Kit) -> None:
    """constant_, ones_ and zeros_ set every element. eye_ gives a matrix of any shape 1 on its
    diagonal, and 0 elsewhere."""
    for shape in ((3, 5), (5, 3)):
        named = {"val": -2.5} if kit.member == "constant_" else {}
        due: Any = {"constant_": -2.5, "ones_": 1, "zeros_": 0, "eye_": np.eye(*shape)}[kit.member]
        kit.expect_values(_filled(kit, shape, **named), np.broadcast_to(due, shape))


@init("parameter", *FIXED, *RANDOM)
def parameter(kit: Kit) -> None:
    """It fills a parameter in place and returns it, still a leaf that requires a gradient."""
    weight = kit.named(kit.nn.Parameter(_unfilled(kit, (4, 6))), "parameter")
    alias = weight.detach()
    same(_call(kit, weight, *[3.0] * (kit.member == "constant_")), weight)
    equal((weight.is_leaf, weight.requires_grad), (True, True))
    holds(np.isfinite(drawn(kit, alias, (4, 6))).all(), "new values in the parameter's own memory")


@init("view", "constant_", "uniform_", "normal_", "trunc_normal_")
def view(kit: Kit) -> None:
    """It fills a view, and leaves the memory around that alone."""
    memory, window = layouts.embedded(np.full((4, 6), np.nan, np.float32), "window")
    _call(kit, window(base := kit.tensor(memory)), *[3.0] * (kit.member == "constant_"))
    after = kit.host(base)
    holds(np.isfinite(window(after)).all(), "a new value in each element of the view")
    window(after)[...] = np.nan
    kit.expect_values(after, memory)


@init("uniform", "uniform_", dtypes=FLOAT_DTYPES)
def uniform(kit: Kit) -> None:
    """The values are spread evenly from a to b, by default from 0 to 1."""
    require_uniform(kit, _filled(kit, MATRIX), 0, 1)
    require_uniform(kit, _filled(kit, MATRIX, a=-0.5, b=3.0), -0.5, 3)


@init("normal", "normal_", dtypes=FLOAT_DTYPES)
def normal(kit: Kit) -> None:
    """The values are normal, of this mean and standard deviation: by default 0 and 1."""
    require_normal(kit, _filled(kit, MATRIX), 0, 1)
    require_normal(kit, _filled(kit, MATRIX, mean=0.1, std=0.02), 0.1, 0.02)


@init(
    "truncated",
    "trunc_normal_",
    cases={
        "default": params(),
        "narrow": params(std=0.2, a=-0.2, b=0.2),
        "wide": params(std=0.02),
        "lopsided": params(mean=1.0, std=2.0, a=1.5, b=6.0),
    },
)
def truncated(kit: Kit, **named: float) -> None:
    """The values are normal, given that they lie from a to b: none pile up at a bound. The bounds
    are values, not numbers of deviations."""
    mean, std, a, b = ({"mean": 0, "std": 1, "a": -2, "b": 2} | named).values()
    values, whole = _filled(kit, MATRIX, **named), NormalDist(mean, std)
    rounding, below, within = (
        storage(kit.dtype, max(-a, b)),
        whole.cdf(a),
        whole.cdf(b) - whole.cdf(a),
    )
    holds(a - rounding <= values.min() and values.max() <= b + rounding, f"values from {a} to {b}")
    require_distribution(values, lambda share: whole.inv_cdf(below + share * within), rounding)


def _require_spread(kit: Kit, values: np.ndarray, variance: float) -> None:
    if "uniform" in kit.member:
        require_uniform(kit, values, -math.sqrt(3 * variance), math.sqrt(3 * variance))
    else:
        require_normal(kit, values, 0, math.sqrt(variance))


@init(
    "xavier",
    *XAVIER,
    cases={
        "matrix": params(shape=MATRIX, variance=2 / 640),
        "gain": params(shape=FILTERS, gain=3.0, variance=18 / 2400),
        "channels-last": params(shape=(32, 3, 5, 128), data_format="NHWC", variance=2 / 2400),
    },
)
def xavier(kit: Kit, shape: tuple[int, ...], variance: float, **named: Any) -> None:
    """The values are uniform or normal about 0, of variance 2 * gain**2 / (fan_in + fan_out)."""
    _require_spread(kit, _filled(kit, shape, **named), variance)


@init(
    "kaiming",
    *KAIMING,
    cases={
        "matrix": params(shape=MATRIX, variance=2 / 512),
        "slope": params(shape=FILTERS, a=2.0, variance=0.4 / 1920),
        "fan-out": params(shape=FILTERS, mode="fan_out", nonlinearity="relu", variance=2 / 480),
        "linear": params(shape=MATRIX, a=2.0, nonlinearity="linear", variance=1 / 512),
        "channels-last": params(
            shape=(32, 3, 5, 128), mode="fan_out", data_format="NHWC", variance=2 / 480
        ),
    },
)
def kaiming(kit: Kit, shape: tuple[int, ...], variance: float, **named: Any) -> None:
    """The values are uniform or normal about 0, of variance calculate_gain(nonlinearity, a)**2
    over the fan that mode names."""
    _require_spread(kit, _filled(kit, shape, **named), variance)


@init("orthogonal", "orthogonal_")
def orthogonal(kit: Kit) -> None:
    """The rows, or the columns if they are fewer, are orthogonal and of length gain. The axes after
    the first count as one. An element is as often negative as positive."""

    def returned(shape: tuple[int, ...], gain: float) -> np.ndarray:
        return kit.host(_call(kit, _unfilled(kit, shape), gain)).astype(np.float64)

    for shape, gain in (((7, 7), 1.0), ((5, 2, 6), 2.0), ((12, 5), 0.5)):
        matrix = returned(shape, gain).reshape(shape[0], -1)
        matrix = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
        allowed = 8 * matrix.shape[1] * unit(kit.dtype) * gain**2
        kit.expect_values(matrix @ matrix.T, Expected(gain**2 * np.eye(len(matrix)), allowed))
    calls = 80
    counts = np.sum([returned((3, 3), 1.0) > 0 for _ in range(calls)], 0)
    require_share("calls that made one element positive", counts, calls, 0.5)


@init("seed", *RANDOM)
def seed(kit: Kit) -> None:
    """After manual_seed the draws repeat. Each call, and each seed, gives other values."""
    seeding.require_repeatable(kit, lambda: _call(kit, _unfilled(kit, (8, 8))))


@init("independence", *RANDOM[:-1])
def independence(kit: Kit) -> None:
    """Draws are independent between elements and calls."""
    median = 0.5 if kit.member == "uniform_" else 0
    require_independent(np.array([_filled(kit, (64, 128)) for _ in range(3)]) > median)


@init("gain", "calculate_gain")
def gain(kit: Kit) -> None:
    """It is 1 for linear, the convolutions and sigmoid, 5 / 3 for tanh, sqrt(2) for relu, 3 / 4 for
    selu, and sqrt(2 / (1 + slope**2)) for leaky_relu, whose slope is 0.01 by default. Any other
    name is a ValueError."""
    plain = ["linear", "sigmoid", *(f"conv{k}{n}d" for k in ("", "_transpose") for n in (1, 2, 3))]
    due = dict.fromkeys(plain, 1.0) | {"tanh": 1.666666667, "relu": 1.414213562, "selu": 0.75}
    for name, value in (due | {"leaky_relu": 1.414142857}).items():
        kit.expect_values(_call(kit, name), Expected(value, 1e-9))
    kit.expect_values(_call(kit, "leaky_relu", 7), Expected(0.2, 1e-9))
    with kit.raises(ValueError):
        _call(kit, "gelu")


@init("fans", "_calculate_fan_in_and_fan_out")
def fans(kit: Kit) -> None:
    """For a weight (out, in, *window), they are in and out, each times the size of the window. A
    tensor of fewer than two axes is a ValueError."""
    for shape, due in (((2, 3), (3, 2)), ((2, 3, 5), (15, 10)), ((2, 3, 5, 7, 2), (210, 140))):
        equal(tuple(_call(kit, _unfilled(kit, shape))), due)
    with kit.raises(ValueError):
        _call(kit, _unfilled(kit, (4,)))


@init("too-few-axes", "eye_", "orthogonal_", *XAVIER, *KAIMING)
def too_few_axes(kit: Kit) -> None:
    """A vector is a ValueError, or an AssertionError."""
    with kit.raises(ValueError, AssertionError):
        _call(kit, _unfilled(kit, (4,)))
