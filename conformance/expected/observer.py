"""The observer, a step at a time from the backend's own state, so that errors do not pile up."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import Expected, storage
from spec_ref.kernels import observer as oracle
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.rounding import ieee, wide


def observation_for(
    training: bool = True,
    stop_update_after_iters: int = 1,
    quantization_formula: str = "google",
    quantization_bit: int = 8,
    quantization_scheme: str = "symmetric",
    momentum: float = 0.95,
) -> Observation:
    rule = quantization_scheme if quantization_formula == "google" else quantization_formula
    return Observation(rule, quantization_bit, momentum, training, stop_update_after_iters)


@ieee
def next_state(
    x: np.ndarray, step: int, high: np.ndarray, low: np.ndarray, observation: Observation
) -> tuple[Expected, Expected]:
    new_high, new_low = wide(high).copy(), wide(low).copy()
    oracle.forward(x, np.array([step]), new_high, new_low, observation)
    kept = np.float32(observation.momentum)
    # The share of the new value may be rounded to float32, like the momentum itself.
    share_error = abs(float(np.float32(1) - kept) - (1 - float(kept)))

    def blended(old: np.ndarray, new: np.ndarray, extreme: float) -> Expected:
        if old[0] == 0 or not observation.training or step > observation.last_step:
            return Expected(new)
        terms = (1 + abs(float(kept))) * (np.abs(wide(old)) + abs(extreme))
        return Expected(new, storage(x.dtype, terms) + share_error * abs(extreme))

    if observation.rule != "affine":
        result = blended(high, new_high, float(np.abs(x).max()))
        return result, result._replace(values=new_low)
    return blended(high, new_high, float(x.max())), blended(low, new_low, float(x.min()))


@ieee
def parameters(
    high: np.ndarray, low: np.ndarray, observation: Observation, ties_to_even: bool = False
) -> tuple[Expected, Expected]:
    """The scale and zero point for a state."""
    scale, zero_point = oracle.quantization_parameters(
        wide(high), wide(low), observation, ties_to_even
    )
    if observation.rule == "cambricon":
        return Expected(scale), Expected(zero_point)
    scale_error = storage(high.dtype, np.abs(scale))
    if observation.rule == "symmetric":
        return Expected(scale, scale_error), Expected(zero_point)
    # Either neighbour will do where rounding could carry the quotient across a tie.
    steps = np.where(scale == 0, 0, np.abs(wide(low) / scale))
    blur = 2 * storage(high.dtype, steps)
    reach = np.floor(steps + blur + 0.5) - np.ceil(steps - blur - 0.5)
    return Expected(scale, scale_error), Expected(zero_point, reach, reach > 0)


def observe(
    x: Bounded, step: np.ndarray, moving_max: Bounded, moving_min: Bounded, observation: Observation
) -> tuple[Bounded, ...]:
    before = moving_max.nominal(), moving_min.nominal()
    state = next_state(x.nominal(), int(step[0]), *before, observation)
    moving_max[...], moving_min[...] = (Bounded.of(due, x.dtype) for due in state)
    results = _from_any_allowed_state(state, x.dtype, observation)
    return tuple(Bounded.of(due, x.dtype) for due in results)


@ieee
def _from_any_allowed_state(state: tuple[Expected, Expected], dtype: Any, how: Observation) -> Any:
    """A case judges these by the backend's own new state. A vector must allow for any."""
    if not any(np.any(s.allowed) for s in state):
        yield from parameters(state[0].values.astype(dtype), state[1].values.astype(dtype), how)
        return
    reaches = [np.where(np.isfinite(s.values), s.allowed, 0) for s in state]
    ends = (
        [s.values + side * r for side in (0, -1, 1)] for s, r in zip(state, reaches, strict=True)
    )
    first, *others = (parameters(a.astype(dtype), b.astype(dtype), how) for a, b in product(*ends))
    for place, centre in enumerate(first):
        reach = (np.abs(o[place].values - centre.values) + o[place].allowed for o in others)
        yield Expected(centre.values, np.nanmax([np.zeros(1), *reach], axis=0))
