"""clip_grad_norm_ and clip_grad_value_."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, same
from conformance.numerics.tolerances import Expected, storage, summation, unit

clipping = Chapter("clip-grad", ["utils"], vectors=False)
NORM, VALUE = "clip_grad_norm_", "clip_grad_value_"


def with_gradients(kit: Kit, gradients: Sequence[np.ndarray]) -> list[Any]:
    """Parameters of 1 that have these gradients."""
    parameters = [kit.nn.Parameter(kit.tensor(np.ones_like(values))) for values in gradients]
    for parameter, values in zip(parameters, gradients, strict=True):
        parameter.grad = kit.tensor(values)
    return parameters


def _call(kit: Kit, parameters: Any, *args: Any, **named: Any) -> Any:
    kit.last_call = kit.call_text(kit.member, (kit.named(parameters, "params"), *args), named)
    return getattr(kit.cls, kit.member)(parameters, *args, **named)


@clipping(
    "norm",
    NORM,
    cases={
        "2": params(FLOATS, order=2.0),
        "1": params(order=1.0),
        "3": params(order=3.0),
        "inf": params(order=math.inf),
        "minus-inf": params(order=-math.inf),
    },
)
def norm(kit: Kit, order: float) -> None:
    """It returns the norm of all the gradients as one vector, and multiplies each by max_norm /
    (norm + 1e-6), if that is below 1. Otherwise they stay exactly as they are."""
    gradients = [kit.normal(shape, mean=5) for shape in ((7, 9), (1,), (2, 3, 171))]
    gradients[0] = -gradients[0]
    every = np.concatenate([np.ravel(values).astype(np.float64) for values in gradients])
    total = float(np.linalg.norm(every, order))
    # Each gradient's own norm may be rounded before they are combined.
    share = summation(kit.dtype, every.size) + 2 * storage(kit.dtype, 1) + 16 * unit(np.float32)
    for limit in (0.3 * total, 2 * total):
        parameters = with_gradients(kit, gradients)
        kit.expect(_call(kit, iter(parameters), limit, order), Expected(total, share * total))
        for parameter, values in zip(parameters, gradients, strict=True):
            due = values.astype(np.float64) * min(limit / (total + 1e-6), 1)
            allowed = share * np.abs(due) + 2 * storage(kit.dtype, np.abs(due))
            kit.expect(parameter.grad, Expected(due, allowed * (limit < total)))


@clipping(
    "norm-worked",
    NORM,
    cases={
        "plain": params(given=[3, -4], limit=1, total=5, due=[0.6, -0.8]),
        "tiny": params(given=[0, 1e-6], limit=1e-6, total=1e-6, due=[0, 5e-7]),
        "zeros": params(given=[0, 0], limit=1, total=0, due=[0, 0]),
    },
)
def norm_worked(kit: Kit, given: Any, limit: float, total: float, due: Any) -> None:
    """The norm is Euclidean by default, and 1e-6 is added to it before it divides."""
    parameters = with_gradients(kit, [kit.array([value]) for value in given])
    kit.expect(_call(kit, parameters, limit), Expected(total, 1e-5 * total))
    for parameter, value in zip(parameters, due, strict=True):
        kit.expect(parameter.grad, Expected([value], 1e-5 * abs(value)))


@clipping("non-finite", NORM)
def non_finite(kit: Kit) -> None:
    """A norm that is NaN or infinite is returned. With error_if_nonfinite it is a RuntimeError, and
    the gradients stay as they are."""
    for stray in (np.nan, np.inf):
        parameters = with_gradients(kit, [kit.array([1, 2]), kit.array([stray, 3])])
        with kit.raises(RuntimeError):
            _call(kit, parameters, 1.0, error_if_nonfinite=True)
        kit.expect(parameters[0].grad, [1, 2])
        kit.expect(_call(kit, parameters, 1.0), stray)


@clipping("value", VALUE, dtypes=FLOATS)
def value(kit: Kit) -> None:
    """Each element of each gradient is brought within [-clip_value, clip_value]."""
    gradients = [kit.normal((7, 9), spread=2), kit.array([-np.inf, -1.5, 0, 1.5, np.inf])]
    for limit in (1.5, 0.25):
        parameters = with_gradients(kit, gradients)
        same(_call(kit, iter(parameters), limit), None)
        for parameter, values in zip(parameters, gradients, strict=True):
            kit.expect(parameter.grad, np.clip(values.astype(np.float64), -limit, limit))


@clipping("in-place", NORM, VALUE)
def in_place(kit: Kit) -> None:
    """It takes one tensor in place of a list. It works in the gradient's own memory, and leaves the
    parameter alone."""
    (parameter,) = with_gradients(kit, [kit.array([0, -8])])
    alias = parameter.grad.detach()
    _call(kit, parameter, 2.0)
    for gradient in (alias, parameter.grad):
        kit.expect(gradient, Expected([0, -2], 1e-5))
    kit.expect(parameter, [1, 1])


@clipping("no-gradient", NORM, VALUE)
def no_gradient(kit: Kit) -> None:
    """A parameter without a gradient is passed over. If none has one, the norm is 0."""
    idle, (used,) = kit.nn.Parameter(kit.tensor([9.0])), with_gradients(kit, [kit.array([8])])
    _call(kit, [idle, used], 2.0)
    same(idle.grad, None)
    kit.expect(used.grad, Expected([2], 1e-5))
    if kit.member == NORM:
        equal(kit.host(_call(kit, [idle], 2.0)).tolist(), 0)
