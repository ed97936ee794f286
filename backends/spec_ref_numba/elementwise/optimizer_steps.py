"""A whole step of an optimiser on one parameter, in one pass."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.optimizer_steps import AdamStep, SgdStep
from spec_ref_numba.elementwise.mapping import update
from spec_ref_numba.lanes import Lanes, maximum, sqrt, where
from spec_ref_numba.loops import Formula


def _plus_share(base: Lanes, share: Lanes, value: Lanes) -> Lanes:
    """A share of 0 adds nothing, even of a value that is not finite."""
    return where(share.equals(0), base, base + share * value)


def _sgd(value: Lanes, gradient: Lanes, rate: Lanes, decay: Lanes) -> Lanes:
    return value + rate * _plus_share(gradient, decay, value)


def _momentum(value: Lanes, buffer: Lanes, gradient: Lanes, *settings: Lanes) -> list[Lanes]:
    rate, decay, momentum, undamped, nesterov = settings
    g = _plus_share(gradient, decay, value)
    buffer = momentum * buffer + undamped * g
    return [value + rate * where(nesterov > 0, g + momentum * buffer, buffer), buffer]


def _adam(value: Lanes, mean: Lanes, square: Lanes, *others: Lanes) -> list[Lanes]:
    *largest, gradient, rate, beta1, beta2, eps, root_scale, decay, shrinkage, new1, new2 = others
    g = _plus_share(gradient, decay, value)
    moments = [beta1 * mean + new1 * g, beta2 * square + new2 * g * g]
    moments += [maximum(old, moments[1]) for old in largest]
    change = rate * moments[0] / (sqrt(moments[-1]) * root_scale + eps)
    return [value - _plus_share(change, shrinkage, value), *moments]


SGD, MOMENTUM, ADAM = Formula("sgd", _sgd), Formula("momentum", _momentum), Formula("adam", _adam)


def sgd_step(
    value: np.ndarray, gradient: np.ndarray, buffer: np.ndarray | None, step: SgdStep
) -> None:
    numbers = float(step.rate), float(step.weight_decay)
    if buffer is None:
        update(SGD, (value,), (value, gradient), numbers)
    else:
        more = float(step.momentum), 1 - float(step.dampening), float(step.nesterov)
        update(MOMENTUM, (value, buffer), (value, buffer, gradient), numbers + more)


def adam_step(
    value: np.ndarray,
    gradient: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    largest: np.ndarray | None,
    step: AdamStep,
) -> None:
    state = (value, mean, square) if largest is None else (value, mean, square, largest)
    numbers = tuple(map(float, (*step, 1 - step.beta1, 1 - step.beta2)))
    update(ADAM, state, (*state, gradient), numbers)
